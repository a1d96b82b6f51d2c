"""Where files go: a folder of shards, or a pipe."""

import fcntl
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from harvest.errors import InputError, blaming_input

PIPE_BUFFER_BYTES = 1 << 20  # the most that Linux allows by default
# A write keeps the reader out until it ends, and one that fills the pipe then waits for it.
WRITE_BYTES = PIPE_BUFFER_BYTES // 4


class Folder:
    """Writes the shards from `first_index` on, and leaves earlier ones alone."""

    def __init__(self, path: Path, first_index: int, overwrite: bool) -> None:
        self._path = path
        self._index = first_index
        with blaming_input(f"write in {path}"):
            if path.exists() and not path.is_dir():
                raise InputError(f"--out {path} is a file, not a folder")
            path.mkdir(parents=True, exist_ok=True)
            self._replaced = [
                file
                for file in sorted(path.iterdir())
                if (match := re.fullmatch(r"shard-(\d+)\.safetensors", file.name))
                and int(match[1]) >= first_index
            ]
        if self._replaced and not overwrite:
            raise InputError(f"{self._replaced[0]} exists; --overwrite replaces the shards")

    def write(self, chunks: Iterable[memoryview]) -> None:
        final = self._path / f"shard-{self._index:05d}.safetensors"
        partial = self._path / f".shard-{self._index:05d}.partial"
        try:
            with partial.open("wb") as file:
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
            # Only now, so that a run that fails to start costs no old shards.
            while self._replaced:
                self._replaced.pop().unlink(missing_ok=True)
            partial.replace(final)
        finally:
            partial.unlink(missing_ok=True)
        self._index += 1


class Pipe:
    """Takes standard output for itself: whatever a library prints goes to standard error."""

    def __init__(self) -> None:
        if sys.stdout.isatty():
            raise InputError("--out - writes binary data: pipe it into a program or a file")
        self._descriptor = os.dup(1)
        os.dup2(2, 1)
        if sys.platform == "linux":
            with suppress(OSError):  # standard output may be a file
                fcntl.fcntl(self._descriptor, fcntl.F_SETPIPE_SZ, PIPE_BUFFER_BYTES)

    def write(self, chunks: Iterable[memoryview]) -> None:
        for chunk in chunks:
            written = 0
            while written < len(chunk):
                written += os.write(self._descriptor, chunk[written : written + WRITE_BYTES])
