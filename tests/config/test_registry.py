"""The files of built-in formats, as a newcomer writes them."""

import pytest

from dlio_imagepipe.core import registry
from dlio_imagepipe.core.errors import ConfigError


@pytest.fixture
def target(tmp_path, monkeypatch):
    def of_file(text):
        (tmp_path / "format").mkdir()
        (tmp_path / "format" / "toy.yaml").write_text(text)
        return registry.target.__wrapped__("format", "toy")

    monkeypatch.setattr(registry, "_CONF", tmp_path)
    monkeypatch.setattr(registry, "names", registry.names.__wrapped__)
    return of_file


@pytest.mark.parametrize("value", ['"builtins.int"', "'builtins.int'  # why", "\n  builtins.int", ">-\n  builtins.int"])
def test_a_target_in_any_style(target, value):
    assert target(f"takes:\n  - compression\n_target_: {value}\n") is int


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("_target_: builtins.int\ntakes: []\nread_bytes: 4096", "sets read_bytes"),
        ("_target_: builtins.int", "`takes"),
        ("_target_:\ntakes: []", "names no class"),
    ],
)
def test_a_mistake_is_named(target, text, message):
    with pytest.raises(ConfigError, match=message):
        target(text)
