"""Files that are written whole or not at all, and the user's cache."""

import os
from contextlib import suppress
from pathlib import Path

from odyssey.errors import OdysseyError

UNFINISHED = ".tmp"  # not ".parquet": readers' globs match even hidden files


def cache_folder(name: str) -> Path:
    """A folder whose content can always be made again."""
    import pooch

    return Path(pooch.os_cache("odyssey")) / name


def write_atomically(path: Path, content: bytes) -> None:
    """Whatever happens meanwhile, `path` holds either what it held or all of `content`."""
    unfinished = path.with_name(f"{path.name}.{os.getpid()}{UNFINISHED}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with unfinished.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
        if os.name == "posix":  # the new name must be on disk before what it replaces is deleted
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
    except OSError as error:
        raise OdysseyError(f"Could not write {path}: {error.strerror}.") from error
    finally:
        with suppress(OSError):
            unfinished.unlink()
