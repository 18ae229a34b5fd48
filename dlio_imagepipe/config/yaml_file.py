"""Read a user's YAML file within limits, and leave its scalars as text for their settings to convert."""

import re
from pathlib import Path
from typing import Any, ClassVar

import yaml

from ..core.errors import ConfigError, errors_from
from .secrets import hide_in_tree
from .values import Unquoted

MAX_BYTES = 256 << 10
MAX_DEPTH = 16
MAX_NODES = 10_000  # with aliases expanded


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, and guesses no type but null."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}

    def compose_mapping_node(self, anchor: Any) -> Any:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value} appears twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return node


_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"(~|null|Null|NULL|)$"), None)
_Loader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile(r"<<$"), None)
_Loader.add_implicit_resolver("!unquoted", re.compile(""), None)
_Loader.add_constructor("!unquoted", lambda _, node: Unquoted(node.value))


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise yaml.YAMLError(f"it is larger than {MAX_BYTES >> 10} KiB, the limit for a config file")
        _check_extent(content)
        tree = yaml.load(content, _Loader)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"{path} is not plain text at position {error.position}. Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line, advice = error.problem_mark.line + 1, _advice(error.problem, content)
        raise ConfigError(f"{path}, line {line}, is not valid YAML: {error.problem}.{advice}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"{path} cannot be used: {error}.") from None
    if not isinstance(tree, dict | None):
        raise ConfigError(f"{path} must hold lines of the form `key: value`, with a space after the colon.")
    with errors_from(path):
        return hide_in_tree(tree or {}, "storage" if path.parent.name == "storage" else "")


def _advice(problem: str, content: bytes) -> str:
    """Names the causes that an editor does not show."""
    if "'\\t'" in problem:
        return " Indent with spaces, not tabs."
    before, no_break_space, _ = content.partition("\N{NO-BREAK SPACE}".encode())
    line = before.count(b"\n") + 1
    return f" Line {line} has a no-break space, as copied text often does. Use a plain one." if no_break_space else ""


def _check_extent(content: bytes) -> None:
    """Measure the document from its events, before anything is built or expanded."""
    anchored: dict[str | None, tuple[int, int]] = {}  # by anchor: its nodes and its depth
    unclosed: list[list[Any]] = []  # of each open list or mapping: its anchor, the nodes before it, its depth so far
    nodes = 0
    for event in yaml.parse(content, _Loader):
        depth = 0
        if isinstance(event, yaml.CollectionStartEvent):
            anchored[event.anchor] = (MAX_NODES, MAX_DEPTH)  # an alias inside its own anchor has no end
            unclosed.append([event.anchor, nodes, 0])
            nodes += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, within = unclosed.pop()
            depth = within + 1
            anchored[anchor] = (nodes - before, depth)
        elif isinstance(event, yaml.AliasEvent):
            size, depth = anchored.get(event.anchor, (1, 0))
            nodes += size
        else:
            nodes += 1
        if unclosed:
            unclosed[-1][2] = max(unclosed[-1][2], depth)
        if nodes > MAX_NODES or len(unclosed) + depth > MAX_DEPTH:
            raise yaml.YAMLError(f"with aliases expanded, the limit is {MAX_NODES:,} values in {MAX_DEPTH} levels")
