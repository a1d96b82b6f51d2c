"""Argument parsing that fails with one line and status 2."""

import argparse
import math
import os
import shutil
from pathlib import Path
from typing import NoReturn

BUILD = Path(__file__).resolve().parents[2] / "build"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")

    def require_program(self, path: Path, option: str) -> None:
        if not path.is_file() or not os.access(path, os.X_OK):
            self.error(f"{path} is not a program: build it, or give {option}")

    def require_writable(self, path: Path) -> None:
        try:
            path.open("a").close()
        except OSError as error:
            self.error(f"cannot write {path}: {error.strerror}")


def default_device() -> str:
    return "cuda" if shutil.which("nvidia-smi") else "cpu"


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive whole number")
    return int(text)


def non_negative(text: str) -> float:
    value = float(text)
    if not 0 <= value < math.inf:
        raise argparse.ArgumentTypeError(f"'{text}' is not a number of at least 0")
    return value
