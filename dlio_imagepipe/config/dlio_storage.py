"""DLIO's `storage` section, in upstream's form and in MLCommons', as our paths and the settings of S3."""

import os
from typing import Any

from ..core.errors import ConfigError
from ..storage import is_url
from ..storage.s3.settings import S3Settings
from .keys import CHECKPOINT, DATASET, READER, WORKFLOW, Values
from .secrets import revealed

TYPE, ROOT, OPTIONS = (f"workload.storage.storage_{name}" for name in ("type", "root", "options"))
PATH_STYLE = "workload.storage.s3_force_path_style"  # mlpstorage puts it beside the options
TYPES = ("local_fs", "parallel_fs", "direct_fs", "s3")

_DATA, _CHECKPOINTS = DATASET + "data_folder", CHECKPOINT + "checkpoint_folder"
_TARGET = "dlio_imagepipe.storage.s3.S3Storage"
_CREDENTIALS = ("access_key_id", "secret_access_key", "session_token")
_OUR_NAMES = {
    "endpoint_url": "endpoint_url",
    "region": "region",
    "s3_force_path_style": "path_style",
    "s3_max_attempts": "max_attempts",
    "use_full_object_uri": "whole_uri_keys",
}


def is_s3(values: Values) -> bool:
    return str(values.get(TYPE)).lower() == "s3"


def direct_settings(values: Values) -> Values:
    """MLCommons' `direct_fs` is a file system on which data and checkpoints all take O_DIRECT."""
    if str(values.get(TYPE)).lower() != "direct_fs":
        return {}
    return {READER + "odirect": True, READER + "cache": "direct", CHECKPOINT + "direct": True}


def folder_settings(values: Values) -> Values:
    """A URL stands as it is. With S3, any other folder lies in the bucket that `storage_root` names."""
    root, data = values.get(ROOT), values[_DATA] or "data"
    if not is_s3(values):
        return {_DATA: os.path.join(root, data)} if root and not is_url(data) else {}
    root = root or os.environ.get("DLIO_BUCKET") or (data.split("/")[2] if is_url(data) else None)
    if not root:
        return {}
    base = (root if is_url(root) else "s3://" + root.lstrip("/")).rstrip("/")
    typed = {_DATA: data, _CHECKPOINTS: values[_CHECKPOINTS]}
    return {key: base + os.path.normpath("/" + path.lstrip("/")) for key, path in typed.items() if not is_url(path)}


def store_settings(values: Values) -> tuple[Values, list[str]]:
    """`storage` and `credentials` for storage_type=s3, and warnings. What the user set under `storage` wins."""
    if not is_s3(values):
        return {}, []
    for key, is_used in ((_DATA, values["data"] is None), (_CHECKPOINTS, values[WORKFLOW + "checkpoint"])):
        if is_used and not is_url(values[key] or ""):
            raise ConfigError(f"storage_type=s3 needs a bucket. Give {key}=s3://BUCKET/PREFIX, or {ROOT}=BUCKET.")
    if not isinstance(given := values.get(OPTIONS) or {}, dict):
        raise ConfigError(f"{OPTIONS} needs keys and values, such as {{region:eu-west-1}}.")
    given = {"s3_force_path_style": values.get(PATH_STYLE)} | given
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if options.pop("uri_scheme", "s3") != "s3":
        raise ConfigError(f"{OPTIONS}.uri_scheme must be s3, since no other kind of object store is read.")
    scheme = "http" if options.pop("secure", True) is False else "https"
    if isinstance(endpoint := options.get("endpoint_url"), str) and not is_url(endpoint):
        options["endpoint_url"] = f"{scheme}://{endpoint}"
    ours = {"_target_": _TARGET} | {name: options.pop(key) for key, name in _OUR_NAMES.items() if key in options}
    if (chosen := values["storage"] or {}).get("_target_") == _TARGET:
        ours = chosen | ours | {name: one for name, one in chosen.items() if one != getattr(S3Settings, name, None)}
    stated = [options.pop(name, None) for name in _CREDENTIALS]
    access_key, secret, token = map(revealed, stated)
    warnings = [f"{OPTIONS}.{name} is ignored: the S3 client here has no such setting." for name in options]
    if any(stated) and not (access_key and secret):
        warnings.append(f"{OPTIONS} lacks an access key or its secret here, so the usual AWS credentials are used.")
    credentials = tuple(filter(None, (access_key, secret, token))) if access_key and secret else ()
    return {"storage": ours, "credentials": credentials}, warnings
