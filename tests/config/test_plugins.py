import pickle
import sys

import pytest

from dlio_imagepipe.config.plugins import instantiate_partial
from dlio_imagepipe.core.errors import ConfigError

SOURCE = "class {}:\n    def __init__(self, first, scale=1, tag=''):\n        self.got = (first, scale, tag)\n"


@pytest.fixture(autouse=True)
def fresh_imports(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] in ("mine", "format", "loader")]:
        del sys.modules[name]


@pytest.mark.slow
@pytest.mark.parametrize("place", ["format/mine.py", "mine.py", "cwd/mine.py"])
def test_a_plugin_is_found_and_gets_its_arguments(parse, own, tmp_path, place):
    own("_target_: mine.Mine\nscale: 1e3\ntag: '007'", "format/mine.yaml")
    own(SOURCE.format("Mine"), place)
    line = f"workload=resnet50 data=x format=mine -cd {tmp_path}"
    dataset = parse(line).workload.dataset
    assert dataset.format == "mine"
    assert pickle.loads(pickle.dumps(instantiate_partial(dataset.reader)("a"))).got == ("a", 1000, "007")
    dataset = parse(line, "workload.dataset.reader.scale=2").workload.dataset
    assert instantiate_partial(dataset.reader)("a").got == ("a", 2, "007")


def test_a_reader_and_a_loader_may_share_a_file_name(parse, own, tmp_path):
    for group, name in (("format", "Reads"), ("loader", "Loads")):
        own(f"_target_: mine.{name}", f"{group}/mine.yaml")
        own(SOURCE.format(name), f"{group}/mine.py")
    workload = parse(f"workload=resnet50 data=x format=mine loader=mine -cd {tmp_path}").workload
    made = [instantiate_partial(plugin)(0) for plugin in (workload.dataset.reader, workload.reader.loader)]
    assert [type(each).__name__ for each in made] == ["Reads", "Loads"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "source", "expected"),
    [
        ("_target_: absent.Mine", "", "needs absent.py"),
        ("_target_: Mine", "", "my_file.MyClass"),
        ("_target_: mine.Other", SOURCE.format("Mine"), "mine has no Other"),
        ("_target_: mine.Mine\nscal: 2", SOURCE.format("Mine"), "scal"),
        ("_target_: mine.Mine", "import no_such_library", "no_such_library"),
        ("_target_: mine.Mine", "def (", "mine.py, line 1"),
    ],
)
def test_a_broken_plugin_names_the_cause(parse, own, tmp_path, settings, source, expected):
    own(settings, "loader/mine.yaml")
    own(source, "loader/mine.py")
    plugin = parse(f"workload=resnet50 loader=mine -cd {tmp_path}").workload.reader.loader
    with pytest.raises(ConfigError, match=expected):
        instantiate_partial(plugin)


def test_a_plugin_needs_a_target(error_of, own, tmp_path):
    own("target: mine.Mine", "loader/mine.yaml")
    assert "_target_" in error_of(f"workload=resnet50 loader=mine -cd {tmp_path}")
    assert "no plug-in" in error_of("workload=resnet50 workload.reader.loader.scale=2")
