import os
import subprocess
from pathlib import Path

from dlio_imagepipe.config import parse_command

SCRIPT = Path(__file__).parents[2] / "scripts" / "study.sbatch"


def test_each_step_is_a_valid_command_that_takes_the_users_overrides(tmp_path):
    srun = tmp_path / "srun"
    srun.write_text("#!/bin/sh\nprintf '%s\\t' \"$@\"; echo\n")
    srun.chmod(0o755)
    slurm = {"SLURM_CPUS_ON_NODE": "64", "SLURM_NTASKS_PER_NODE": "4", "SLURM_SUBMIT_DIR": str(tmp_path)}
    env = os.environ | slurm | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = ["bash", SCRIPT, "/scratch/my data", "out", "workload=unet3d_h100"]
    lines = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    steps = [line.rstrip("\t").split("\t") for line in lines.splitlines()]
    assert {step[0] for step in steps} == {"--cpus-per-task=16"}
    configs = [parse_command(step[step.index("dlio_imagepipe") + 1 :]).points[0].config for step in steps]
    assert [config.task for config in configs] == ["diagnose", "run", "scale"]
    for config in configs:
        assert (config.workload.name, config.workload.reader.cache, config.resume) == ("unet3d_h100", "evict", True)
        assert config.workload.dataset.data_folder == "/scratch/my data"
