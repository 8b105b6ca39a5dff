"""The one opener of files that may be compressed."""

import io
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from jaxmed._runtime.wording import listing
from jaxmed.errors import InputError

COMPRESSED_SUFFIXES = (".gz", ".bgz", ".bz2", ".xz", ".zst", ".zip")
SAMPLE_BYTES = 2**23


class Unpacked(NamedTuple):
    stream: Any  # of bytes
    share_read: Callable[[], float]


class _ShortReads(io.FileIO):
    """Keeps an unpacker from reading far ahead, so that the position tells what it has used."""

    def readinto(self, buffer: Any) -> int | None:
        return super().readinto(memoryview(buffer)[: 2**15])


def _member(archive: zipfile.ZipFile, source: str, wanted: str | None) -> zipfile.ZipInfo:
    # macOS adds a hidden file beside each one.
    members = {
        member.filename: member
        for member in archive.infolist()
        if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")
    }
    if wanted is None and len(members) == 1:
        return members.popitem()[1]
    if wanted not in members:
        raise InputError(
            f"{source} holds {listing(members) or 'no file'}. Name one as '{source}::file'."
        )
    return members[wanted]


@contextmanager
def open_unpacked(path: Path, member: str | None = None) -> Iterator[Unpacked]:
    """The contents of a plain or compressed file, or of a zip archive's `member`."""
    from xopen import xopen

    with ExitStack() as stack:
        if path.suffix.lower() == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(path))
            found = _member(archive, path.name, member)
            raw, size = stack.enter_context(archive.open(found)), found.file_size
        else:
            # Without a name, xopen goes by the contents: browsers unpack files and keep the ".gz".
            named = stack.enter_context(path.open("rb"))
            raw, size = _ShortReads(named.fileno(), closefd=False), path.stat().st_size
        stream = stack.enter_context(xopen(raw, "rb", threads=0))
        if stream is raw and isinstance(raw, _ShortReads):
            stream = named
        yield Unpacked(stream, lambda: max(1, raw.tell()) / max(1, size))


def unpacked_size(path: Path) -> float:
    """In bytes, judged by the beginning: gzip's own record wraps around at 4 GB."""
    with open_unpacked(path) as (stream, share_read):
        return len(stream.read(SAMPLE_BYTES)) / share_read()
