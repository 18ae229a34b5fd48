"""The folder .hydra in the results, with the three files that Hydra's users expect there. For rank 0."""

from contextlib import suppress
from pathlib import Path

from ..config import Config, to_yaml
from ..core.errors import ConfigError
from ..results.folder import write_text


def write(folder: Path, config: Config) -> Path:
    """Returns `folder`. An earlier job's files, or another program's, are kept."""
    files = _files(folder, config)
    if not any(path.exists() for path in files):
        try:
            for path, text in files.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                write_text(path, text)
        except OSError as error:
            raise ConfigError(str(error)) from error
    return folder


def withdraw(folder: Path, config: Config) -> None:
    """Refused work has no results. Files go only if they hold what `write` wrote, and the folder has no others."""
    files = _files(folder, config)
    with suppress(OSError):
        if (
            files
            and set(folder.iterdir()) == {path.parent for path in files}
            and all(path.read_bytes() == text.encode(errors="backslashreplace") for path, text in files.items())
        ):
            for path in files:
                path.unlink()
            next(folder.iterdir()).rmdir()


def _files(folder: Path, config: Config) -> dict[Path, str]:
    files = {folder / name: text for name, text in config.hydra_files.items()}
    return files | {path.with_name("config.yaml"): to_yaml(config) for path in list(files)[:1]}
