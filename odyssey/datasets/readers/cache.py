"""Features that are slow to compute, kept until one of their files changes."""

import hashlib
import io
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from odyssey.errors import OdysseyError
from odyssey.files import cache_folder, write_atomically


def cached(recipe: str, files: list[Path], compute: Callable[[Path], np.ndarray]) -> list[np.ndarray]:
    """`compute` of each file. `recipe` must change whenever `compute` does."""
    stamps = [
        (str(file.resolve()), (stat := file.stat()).st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        for file in files
    ]
    # One entry for each folder, so that a changed corpus replaces its old features.
    name, stamp = (hashlib.sha256(repr((recipe, key)).encode()).hexdigest() for key in (stamps[0][0], stamps))
    path = cache_folder("features") / f"{name[:32]}.npz"
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), path.open("rb") as file:
        saved = np.load(file)
        if saved["stamp"] == stamp:
            return np.split(saved["rows"], saved["ends"][:-1])
    arrays, content = list(map(compute, files)), io.BytesIO()
    np.savez(content, stamp=stamp, rows=np.concatenate(arrays), ends=np.cumsum(list(map(len, arrays))))
    with suppress(OdysseyError):  # a cache that cannot be written costs only time
        write_atomically(path, content.getvalue())
    return arrays
