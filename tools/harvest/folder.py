"""A folder of shards, which holds the rows of one run whenever it is read."""

import fcntl
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from uuid import uuid4

from harvest.errors import InputError, blaming_input

LOADED_SUFFIXES = (".safetensors", ".npy", ".npz")  # train_sae reads all of these as one set
PARTIAL_SHARDS = ".shard-*.partial"


def _stamp(file: Path) -> tuple[int, int] | None:
    """Changes when the file is replaced or removed."""
    with suppress(FileNotFoundError):
        status = file.lstat()
        return status.st_ino, status.st_mtime_ns
    return None


class Folder:
    """Writes the shards from `first_index` on, and leaves earlier ones alone."""

    def __init__(self, path: Path, first_index: int) -> None:
        self._path = Path(os.path.realpath(path))
        self._first_index = self._index = first_index
        self._partial = self._path / PARTIAL_SHARDS.replace("*", uuid4().hex)
        self._stamps: dict[Path, object] = {}  # of the shards to replace, then of our latest
        self._made_folders: list[Path] = []
        self._descriptor: int | None = None

    def open(self, inputs: Sequence[Path], overwrite: bool) -> None:
        path = self._path
        with blaming_input(f"write in {path}"):
            if path.exists() and not path.is_dir():
                raise InputError(f"--out {path} is a file, not a folder")
            self._made_folders = list(takewhile(lambda p: not p.exists(), [path, *path.parents]))
            path.mkdir(parents=True, exist_ok=True)
            self._lock()
            replaced = self._later_shards()
            at_risk = [file for file in [path, *self._leftovers(), *replaced] if file.exists()]
            for given in inputs:
                if any(given.samefile(file) for file in at_risk):
                    raise InputError(f"--out would write over the input {given}")
            strangers = set(path.glob("[!.]*")) - set(self._shards().values())
            for file in sorted(strangers):
                if file.suffix in LOADED_SUFFIXES:
                    raise InputError(f"{file} would be read as a shard: choose another --out")
        if replaced and not overwrite:
            raise InputError(f"{replaced[0]} exists; --overwrite replaces the shards")
        self._stamps = {shard: _stamp(shard) for shard in replaced}

    def last_kept_shard(self) -> Path | None:
        kept = [shard for index, shard in self._shards().items() if index < self._first_index]
        return kept[-1] if kept else None

    def write(self, chunks: Iterable[memoryview]) -> None:
        final = self._path / f"shard-{self._index:05d}.safetensors"
        with self._partial.open("wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        is_first = self._index == self._first_index
        self._check_alone(self._later_shards() if is_first else [*self._stamps, final])
        if is_first:
            # Only now, so that a run that fails to start costs no old shards. The last goes
            # first, so that a kill leaves the start of the old set.
            for old in [*self._leftovers(), *reversed(self._stamps)]:
                old.unlink(missing_ok=True)
        self._partial.replace(final)
        self._stamps = {final: _stamp(final)}
        self._index += 1

    def close(self) -> None:
        """Remove a half-written shard, and the folders that were made for no shard."""
        with suppress(OSError):
            self._partial.unlink()
        for folder in self._made_folders:
            with suppress(OSError):
                folder.rmdir()
        if self._descriptor is not None:
            descriptor, self._descriptor = self._descriptor, None
            os.close(descriptor)

    def _shards(self) -> dict[int, Path]:
        names = (re.fullmatch(r"shard-(\d+)\.safetensors", p.name) for p in self._path.iterdir())
        return dict(sorted((int(name[1]), self._path / name[0]) for name in names if name))

    def _later_shards(self) -> list[Path]:
        return [shard for index, shard in self._shards().items() if index >= self._first_index]

    def _leftovers(self) -> list[Path]:
        """What killed runs were writing."""
        return [file for file in self._path.glob(PARTIAL_SHARDS) if file != self._partial]

    def _lock(self) -> None:
        self._descriptor = os.open(self._path, os.O_RDONLY)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            self._made_folders = []
            raise InputError(f"another run is writing in {self._path}") from error
        except OSError:
            pass  # this file system has no locks

    def _check_alone(self, shards: list[Path]) -> None:
        """On a cluster's file system, a lock may not reach other machines, or not exist."""
        if any(_stamp(shard) != self._stamps.get(shard) for shard in shards):
            raise InputError(f"another run is writing in {self._path}")
