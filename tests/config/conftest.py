import pytest

from dlio_imagepipe.config import command, parse_command
from dlio_imagepipe.config.composer import Composer
from dlio_imagepipe.core.errors import ConfigError


@pytest.fixture(autouse=True, scope="module")
def presets_composed_once():
    """Hydra takes a tenth of a second to compose a preset, and these tests parse hundreds of commands."""
    ours = Composer()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            command, "Composer", lambda folders=(), root=None: Composer(folders, root) if folders or root else ours
        )
        yield


@pytest.fixture
def parse():
    """The config of a command. The first argument is split at spaces, and the others are not."""

    def config_of(line, *words):
        (point,) = parse_command([*line.split(), *map(str, words)]).points
        return point.config

    return config_of


@pytest.fixture
def error_of():
    def message(line, *words):
        with pytest.raises(ConfigError) as caught:
            parse_command([*line.split(), *map(str, words)])
        assert "\n" not in str(caught.value)
        return str(caught.value)

    return message


@pytest.fixture
def own(tmp_path):
    """Save a workload file, and give the words that choose it."""

    def save(content, name="workload/mine.yaml"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return f"workload={path.stem} --config-dir {tmp_path}"

    return save
