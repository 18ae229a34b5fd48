"""Keeps a store's credentials out of the config.

Each is swapped for a placeholder as the command line or a file is read, so no later step can print or save it.
"""

import os
import re
from collections.abc import Sequence
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..core.errors import ConfigError

SECRET = re.compile(r"secret|passw|token|credential|access_?key", re.IGNORECASE)
HIDDEN = "HIDDEN"

_IN_BRACES = re.compile(rf"""([{{,]\s*\w*(?:{SECRET.pattern})\w*\s*:)\s*(\$\{{.*?}}|".*?"|'.*?'|[^,}}]*)""", re.I)
_URL_WITH_LOGIN = re.compile(r"""(^|[\[,'"])(s3://[^/,]*@|(s3|https?)://[^/]*:\S*@)""", re.IGNORECASE)
_ENDPOINT_WITH_LOGIN = re.compile(r"endpoint\w*['\"]?\s*[:=]\s*(\[[^\]]*|[^,}]*)[@?]")
_AWS_VARIABLE = re.compile(r"(AWS_(?:SECRET_ACCESS_KEY|SESSION_TOKEN)(?:=|: ))[\w/+=-]+")
_placeholders: dict[str, str] = {}  # by secret


def hide_in_words(words: Sequence[str]) -> list[str]:
    def hidden(word: str) -> str:
        key, equals, text = word.partition("=")
        if "storage" in key and equals and text and SECRET.search(key):
            return f"{key}={_placeholder(text)}"
        if "storage" in key:
            text = _IN_BRACES.sub(lambda found: found[1] + _placeholder(found[2].strip()), text)
        refuse_login(key if equals else "An argument", text if equals else word)
        return key + equals + text

    return list(map(hidden, words))


def for_saving(word: str) -> str:
    """An override without its placeholders or credentials, for the results and their folder's name."""
    return f"{word.partition('=')[0]}={HIDDEN}" if "storage" in word and SECRET.search(word) else hide_variables(word)


def hide_variables(text: str) -> str:
    """A launcher's settings may export AWS's credentials."""
    return _AWS_VARIABLE.sub(rf"\1{HIDDEN}", text)


def hide_in_tree(tree: Any, key: str) -> Any:
    """`key` is the dotted path to `tree`."""
    if isinstance(tree, dict):
        return {name: hide_in_tree(value, f"{key}.{name}".lstrip(".")) for name, value in tree.items()}
    if tree is not None and "storage" in key and SECRET.search(key):
        return _placeholder(str(tree))
    refuse_login(key, tree)
    return tree


def refuse_login(key: str, value: object) -> None:
    in_endpoint = "storage" in key and _ENDPOINT_WITH_LOGIN.search(f"{key}={value}")
    if in_endpoint or (_URL_WITH_LOGIN.search(str(value)) and not key.endswith("flush_command")):
        raise ConfigError(
            f"{key} has a URL with credentials in it, and results save every URL. "
            "Put them in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )


def revealed(value: object) -> str | None:
    """None for a placeholder of another process, as in a saved file or a submitted job."""
    text = next((secret for secret, placeholder in _placeholders.items() if placeholder == value), str(value))
    if value is None or text.startswith(HIDDEN):
        return None
    try:
        return str(OmegaConf.create({"value": text}).value) if text.startswith("${") else text
    except OmegaConfBaseException:
        raise ConfigError("A credential in storage_options refers to a variable that is not set.") from None


def _placeholder(secret: str) -> str:
    if secret.startswith(HIDDEN) or secret == "null":
        return secret
    return _placeholders.setdefault(secret.strip("'\""), f"{HIDDEN}_{os.urandom(4).hex()}")
