"""Jobs that are given one `output`."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from launch import finish, wait_until

from dlio_imagepipe.benchmark.from_config import results_folder
from dlio_imagepipe.config import parse_command
from dlio_imagepipe.mpi.world import World


@pytest.mark.parametrize("task", ["run", "diagnose", "scale"])
def test_claims_made_together_get_a_folder_each(job, task):
    config, start = parse_command(job.arguments(task=task)).points[0].config, threading.Barrier(6)

    def claim(_):
        start.wait()
        return stack.enter_context(results_folder(config, World()))

    with ExitStack() as stack, ThreadPoolExecutor(6) as pool:
        folders = set(pool.map(claim, range(6)))
    assert len(folders) == 6 and job.output in folders
    assert {path.name for path in job.output.rglob(".*")} == {".hydra"}  # and no lock


def test_a_running_study_is_left_alone_and_a_killed_one_resumes(job, photos):
    settings = {"data": photos, "reader__read_threads": "1,2", "resume": True, "reader__cache": "evict"}
    # The second point waits in its flush command for as long as the file `hold` exists.
    script = job.folder / "flush"
    script.write_text("#!/bin/sh\nwhile [ -e hold ] && [ -d out/01-2 ]; do sleep 0.1; done\n")
    script.chmod(0o755)
    settings["reader__flush_command"] = script
    (job.folder / "hold").touch()
    first = job.start("-m", **settings)
    try:
        wait_until((job.output / "01-2" / "config.yaml").exists, 120)
        before = (job.output / "results.json").read_bytes(), sorted(os.listdir(job.output))
        assert f"Another job (process {first.pid} on " in job.run("-m", status=2, ranks=2, **settings).stderr
        job.run(status=2, data="nowhere")
        assert ((job.output / "results.json").read_bytes(), sorted(os.listdir(job.output))) == before
    finally:
        first.kill()
        first.wait()
        (job.folder / "hold").unlink()
        finish(first)
    assert "1 finished run will not" in job.run("-m", **settings).stdout
    assert [point["runs"][0]["folder"] for point in job.results()["points"]] == ["00-1", "01-2-try2"]
    assert [path.name for path in job.output.glob(".*")] == [".hydra"]


def test_jobs_that_start_together_keep_their_results(job, photos):
    processes = [job.start(data=photos, reader__batch_size=size) for size in (2, 4)]
    assert [finish(process).returncode for process in processes] == [0, 0]
    summaries = [json.loads(path.read_bytes()) for path in job.output.rglob("summary.json")]
    assert sorted(summary["setup"]["batch_size"] for summary in summaries) == [2, 4]
