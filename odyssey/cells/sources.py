"""Python files as text: gathered by following imports, and imported from that text."""

import ast
import builtins
import importlib.abc
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

from odyssey.errors import OdysseyError

Files = tuple[tuple[str, str], ...]  # paths within the first one's folder, and their texts
_LARGEST_FILE = 1_000_000
_MOST_FILES = 200


def gather(path: Path) -> Files:
    texts: dict[str, str] = {}
    waiting = [path.name]
    while waiting:
        if (name := waiting.pop()) in texts:
            continue
        if len(texts) == _MOST_FILES:
            raise OdysseyError(
                f"{path} imports over {_MOST_FILES} files from beside it. Install them as a package."
            )
        texts[name], modules = _read(path.parent / name, PurePosixPath(name).parent.parts)
        stems = [
            "/".join(parts[:end])
            for parts in modules
            if parts[0] != "odyssey"
            for end in range(1, len(parts) + 1)
        ]
        files = [stem + ending for stem in stems for ending in (".py", "/__init__.py")]
        waiting += [file for file in files if (path.parent / file).is_file()]
    return tuple(texts.items())


def _read(path: Path, package: tuple[str, ...]) -> tuple[str, list[list[str]]]:
    """Its text, and the dotted names that it imports."""
    if path.stat().st_size > _LARGEST_FILE:
        raise OdysseyError(f"{path} is over {_LARGEST_FILE:,} bytes, the limit for a cell's file.")
    try:
        text = importlib.util.decode_source(path.read_bytes())
        tree = ast.parse(text, path.name)
    except (SyntaxError, ValueError) as error:
        raise OdysseyError(f"{path} is not valid Python: {error}.") from None
    modules = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules += [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            above = package[: len(package) + 1 - node.level] if node.level else ()
            modules += [
                [*above, *filter(None, (node.module or "").split(".")), alias.name] for alias in node.names
            ]
    return text, modules


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Its modules are in `sys.modules` only during an import, as another version may belong there."""

    def __init__(self, files: Files) -> None:
        self.files = {
            name.removesuffix(".py").removesuffix("/__init__").replace(".", "_").replace("/", "."): (
                name,
                text,
            )
            for name, text in files
        }
        self.packages = {
            ".".join(parent.parts) for name, _ in files for parent in PurePosixPath(name).parents[:-1]
        }
        self.names, self.modules = {*self.files, *self.packages}, dict[str, ModuleType]()

    def find_spec(self, name: str, *_: Any) -> Any:
        return (
            importlib.util.spec_from_loader(name, self, is_package=name in self.packages)
            if name in self.names
            else None
        )

    def exec_module(self, module: ModuleType) -> None:
        module.__file__, text = self.files.get(module.__name__, ("", ""))
        vars(module)["__builtins__"] = vars(builtins) | {
            "__import__": self.load
        }  # for imports within functions
        exec(compile(text, module.__file__, "exec"), vars(module))

    def load(self, *arguments: Any, **keywords: Any) -> ModuleType:
        with self._active():
            return builtins.__import__(*arguments, **keywords)

    @contextmanager
    def _active(self) -> Iterator[None]:
        if self in sys.meta_path:
            yield
            return
        displaced = {name: sys.modules.pop(name) for name in self.names if name in sys.modules}
        sys.modules.update(self.modules)
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self.modules = {name: sys.modules.pop(name) for name in self.names if name in sys.modules}
            sys.modules.update(displaced)


@cache
def imported(files: Files) -> dict[str, Any]:
    """The names in the first file."""
    importer = _Importer(files)
    return vars(importer.load(next(iter(importer.files))))
