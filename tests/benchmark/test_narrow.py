"""What the parts of a run may see, and what a run may import."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import dlio_imagepipe

PACKAGE = Path(dlio_imagepipe.__file__).parent
# The top of a run, the translation of a config into its parts' arguments, and the code that derives and runs configs.
SEE_THE_CONFIG = {"command/tasks.py", "benchmark/run.py", "benchmark/from_config.py"}
STUDIES = ("diagnose", "dry_run", "scale", "search", "study", "sweep", "trial")
SEE_THE_CONFIG |= {f"studies/{name}.py" for name in STUDIES}


def sees_the_config(node):
    if isinstance(node, ast.ImportFrom):
        return "Config" in (alias.name for alias in node.names)
    is_a_frameworks = ast.unparse(node) in ("tf.config", "keras.config") if isinstance(node, ast.Attribute) else True
    return not is_a_frameworks and node.attr in ("config", "Config")


def test_only_the_top_of_a_run_and_of_a_study_takes_the_whole_config():
    found = {
        str(path.relative_to(PACKAGE))
        for folder in ("benchmark", "checkpoint", "command", "mpi", "results", "studies")
        for path in (PACKAGE / folder).rglob("*.py")
        if any(map(sees_the_config, ast.walk(ast.parse(path.read_bytes()))))
    }
    assert found == SEE_THE_CONFIG


@pytest.mark.slow
def test_a_plain_run_imports_no_study_comparison_checkpoint_or_generator(tmp_path, photos):
    script = "import sys; from dlio_imagepipe.__main__ import main; assert main() == 0; print(*sys.modules)"
    arguments = ["workload=resnet50", "loader=native", "accelerator=none", f"data={photos}"]
    done = subprocess.run([sys.executable, "-c", script, *arguments], cwd=tmp_path, capture_output=True, check=True)
    loaded = [name for name in done.stdout.decode().splitlines()[-1].split() if name.startswith("dlio_imagepipe.")]
    assert "dlio_imagepipe.results.report" in loaded
    unneeded = (".stud", ".changes", ".comparison", ".measured", ".checkpoint", ".generate.", ".models")
    assert [name for name in loaded if any(word in name for word in unneeded)] == []
