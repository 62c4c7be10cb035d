"""Who may write to a store: one run, or its shards. The system frees a lock however its process ends."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Self

from filelock import FileLock, Timeout

from odyssey.errors import OdysseyError
from odyssey.store.files import CHECKPOINTS, LOCK, MANIFEST, MODELS, REPEATS, REPORT, figures_folder

MOST_SHARDS = 100_000
_TURN = ".turn"
_OURS = "epochs", "trials", MODELS, REPEATS, CHECKPOINTS, REPORT, figures_folder(Path(REPORT)).name


class Shard(NamedTuple):
    number: int = 1
    of: int = 1

    @classmethod
    def parse(cls, given: str | tuple[int, int] | None) -> Self:
        text = (
            "/".join(map(str, given))
            if isinstance(given, tuple | list)
            else "1/1"
            if given is None
            else str(given)
        )
        match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]) <= MOST_SHARDS:
            raise OdysseyError(
                f"A shard is I/N, with I from 1 to N and N at most {MOST_SHARDS:,}. Not '{text}'."
            )
        return cls(int(match[1]), int(match[2]))

    @property
    def lock(self) -> str:
        return LOCK if self.of == 1 else f"{LOCK}-{self.number}-of-{self.of}"


class Claim:
    """The right to add trials. Whatever else changes the store waits for a `turn`."""

    def __init__(self, folder: Path, shard: Shard) -> None:
        self.folder, self.shard = folder, shard
        self.lock, self._turn = FileLock(folder / shard.lock), FileLock(folder / _TURN)

    def others(self) -> Iterator[str]:
        return (name for name in _held(self.folder) if name != self.shard.lock)

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self._turn:
            yield

    @property
    def is_alone(self) -> bool:
        """Within a turn, it stays so."""
        return next(self.others(), None) is None


@contextmanager
def locked(folder: Path, shard: Shard = Shard()) -> Iterator[Claim]:  # noqa: B008
    for name in _OURS:
        if (folder / name).exists() and not (folder / MANIFEST).exists():
            raise OdysseyError(f"{folder} is not a store, and has a '{name}' of its own. Use another --out.")
    claim = Claim(folder, shard)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with claim.turn():
            # Shards of another count overlap with this one.
            if next(_held(folder, besides=f"-of-{shard.of}" if shard.of > 1 else shard.lock), None):
                raise Timeout(shard.lock)
            claim.lock.acquire(timeout=1)  # `status` takes it for an instant
    except Timeout:
        raise OdysseyError(
            f"Another run is writing to {folder}. Wait for it, or use another --out."
        ) from None
    except OSError as error:
        raise OdysseyError(f"Could not make a store in {folder}: {error.strerror}.") from error
    try:
        yield claim
    finally:
        claim.lock.release()


def is_locked(folder: Path) -> bool:
    return next(_held(folder, timeout=0), None) is not None


def _held(folder: Path, besides: str = "/", timeout: float = 0.2) -> Iterator[str]:
    """The wait outlasts another process that is only looking, as this one is."""
    for path in folder.glob(f"{LOCK}*"):
        try:
            if not path.name.endswith(besides):
                with FileLock(path).acquire(timeout=timeout):
                    pass
        except OSError as error:
            if isinstance(error, Timeout):
                yield path.name
