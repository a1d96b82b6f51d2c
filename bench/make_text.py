#!/usr/bin/env python3
"""Build train.txt and heldout.txt, the English text behind the published figures.

Passages of fiction, politics, reference works and manuals from Debian packages are shuffled
together, then split, so that the two files are alike and share no paragraph. Needs apt-get and
dpkg-deb, but not root. Debian 12's packages give the checksums in PUBLISHED_SHA256.
"""

import argparse
import gzip
import hashlib
import html
import re
import struct
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

PASSAGE_CHARS = 2_000
MAX_PASSAGES_PER_SOURCE = 1_000  # keeps the largest sources from drowning the rest
HELDOUT_SHARE = 0.05
PUBLISHED_SHA256 = {
    "heldout.txt": "0a940001462d675b4f0ff0392350fc497b3af16510b95468064d04fe21dd7703",
    "train.txt": "466e5699d60862049c6aeab1955ba7865d9b0296fbe7a9dda5924d63101ac9f1",
}


def split_paragraphs(text: str) -> list[str]:
    return re.split(r"\n\s*\n", text)


def html_paragraphs(files: Iterable[Path]) -> Iterator[str]:
    paragraph = re.compile(r'<(?:p|p [^>]*|div class="para")>(.*?)(?=</?(?:p|div)\b)', re.DOTALL)
    for file in sorted(files):
        for markup in paragraph.findall(file.read_text("utf-8", "replace")):
            yield html.unescape(re.sub(r"<[^>]*>", "", markup))


def r_strings(serialised: bytes) -> Iterator[str]:
    """Read a character vector in version 2 or 3 of R's XDR serialisation."""

    def integer(offset: int) -> int:
        return int(struct.unpack_from(">i", serialised, offset)[0])

    offset = 14 if integer(2) == 2 else 18 + integer(14)
    count = integer(offset + 4)
    offset += 8
    for _ in range(count):
        length = max(integer(offset + 4), 0)  # NA has length -1
        yield serialised[offset + 8 : offset + 8 + length].decode("utf-8", "replace")
        offset += 8 + length


def r_novels(root: Path) -> Iterator[str]:
    """Read an R lazy-load database, whose entries are each a size and a zlib stream."""
    entries = next(root.rglob("Rdata.rdb")).read_bytes()
    while entries:
        decoder = zlib.decompressobj()
        novel = "\n".join(r_strings(decoder.decompress(entries[4:])))
        yield from split_paragraphs(novel.replace("_", ""))
        entries = decoder.unused_data


def dictionary(root: Path) -> list[str]:
    text = gzip.decompress(next(root.rglob("*.dict.dz")).read_bytes()).decode("utf-8", "replace")
    return split_paragraphs(re.sub(r"[{}]", "", text))


def fortunes(root: Path) -> Iterator[str]:
    for index in sorted(root.rglob("*.dat")):
        yield from index.with_suffix("").read_text("utf-8", "replace").split("\n%\n")


SOURCES: dict[str, Callable[[Path], Iterable[str]]] = {
    "r-cran-janeaustenr": r_novels,
    "r-cran-tokenizers": r_novels,  # Moby-Dick
    "anarchism": lambda root: html_paragraphs(root.rglob("sec*.html")),
    "debian-handbook": lambda root: html_paragraphs(root.rglob("en-US/*.html")),
    "dict-devil": dictionary,
    "dict-foldoc": dictionary,
    "dict-jargon": dictionary,
    "fortunes": fortunes,
}


def unpack(package: str, scratch: Path) -> Path:
    subprocess.run(["apt-get", "download", package], cwd=scratch, check=True, capture_output=True)
    archive = next(scratch.glob(f"{package}_*.deb"))
    subprocess.run(["dpkg-deb", "-x", archive, scratch / package], check=True, capture_output=True)
    return scratch / package


def is_prose(paragraph: str) -> bool:
    wordlike = sum(char.isalpha() or char == " " for char in paragraph)
    return len(paragraph) >= 40 and wordlike >= 0.88 * len(paragraph) and paragraph.isprintable()


def passages(paragraphs: Iterable[str], seen: set[str]) -> Iterator[str]:
    passage = ""
    for wrapped in paragraphs:
        paragraph = " ".join(wrapped.split())
        if paragraph in seen or not is_prose(paragraph):
            continue
        seen.add(paragraph)
        passage += paragraph + "\n"
        if len(passage) >= PASSAGE_CHARS:
            yield passage + "\n"
            passage = ""


def shuffled(texts: Iterable[str], salt: str) -> list[str]:
    """Order by hash, which unlike random.shuffle is the same in every Python version."""
    return sorted(texts, key=lambda text: hashlib.sha256((salt + text).encode()).digest())


def collect() -> list[str]:
    chosen: list[str] = []
    seen: set[str] = set()
    with tempfile.TemporaryDirectory() as scratch:
        for package, read in SOURCES.items():
            found = shuffled(passages(read(unpack(package, Path(scratch))), seen), package)
            kept = found[:MAX_PASSAGES_PER_SOURCE]
            print(f"{package}: {len(kept)} passages", file=sys.stderr)
            chosen += kept
    return shuffled(chosen, "mix")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="folder to write the two files in")
    out: Path = parser.parse_args().out
    try:
        out.mkdir(parents=True, exist_ok=True)
        mixed = collect()
    except subprocess.CalledProcessError as error:
        cause = " ".join(error.stderr.decode().split())
        print(f"make_text.py: {error.cmd[0]} failed: {cause}", file=sys.stderr)
        return 2
    except OSError as error:
        print(f"make_text.py: {error}", file=sys.stderr)
        return 2

    split = round(len(mixed) * HELDOUT_SHARE)
    for name, part in (("heldout.txt", mixed[:split]), ("train.txt", mixed[split:])):
        text = "".join(part).encode()
        (out / name).write_bytes(text)
        published = hashlib.sha256(text).hexdigest() == PUBLISHED_SHA256[name]
        verdict = "the same as" if published else "different from"
        print(f"{out / name}: {len(text):,} bytes, {verdict} the published text")
    return 0


if __name__ == "__main__":
    sys.exit(main())
