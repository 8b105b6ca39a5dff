"""Finished work in a file, from which a killed run resumes."""

import hashlib
import pickle
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from jaxmed._runtime.hosts import from_every_host, host_count, is_first_host
from jaxmed._runtime.packing import pack, unpack
from jaxmed.errors import InputError

CheckpointPath = str | PathLike[str] | None
# SQLite holds no value of more than a gigabyte.
PIECE = 100_000_000
CHECKSUM_BYTES = 32


@dataclass(frozen=True)
class Checkpoint:
    """One part of an analysis. Without a path it keeps nothing. The first host has the file."""

    path: Path | None = None
    name: str = ""
    analysis: Mapping[str, Any] | None = None  # its data and settings, written with any work

    def _checksum(self, item: int, content: bytes) -> bytes:
        """It also fails for sound work that damage has moved to another place."""
        return hashlib.sha256(
            repr((self.name and self.analysis, self.name, item)).encode() + content
        ).digest()

    def part(self, name: object) -> "Checkpoint":
        return replace(self, name=f"{self.name}/{name}")

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        assert self.path is not None
        try:
            if not self.path.exists():
                # A sampler's state has a residual for each person.
                self.path.touch(0o600)
            with closing(sqlite3.connect(self.path, timeout=60)) as database, database:
                tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
                # Version 0.1.0 kept a simulation's replicates in a table of their own.
                if {name for (name,) in tables} - {"jaxmed_work", "replicates"}:
                    raise sqlite3.DatabaseError("it holds something else")
                database.execute(
                    "CREATE TABLE IF NOT EXISTS jaxmed_work (part TEXT, item INTEGER,"
                    " piece INTEGER, content BLOB, PRIMARY KEY (part, item, piece))"
                )
                yield database
        except (OSError, UnicodeError, sqlite3.Error, pickle.UnpicklingError) as error:
            raise InputError(
                f"{self.path} cannot be used as a checkpoint ({error}). Name a new file in a folder"
                " that exists, or an earlier checkpoint."
            ) from error

    def _read_here(self) -> dict[int, Any]:
        pieces: dict[int, list[bytes]] = {}
        with self._transaction() as database:
            if database.execute("PRAGMA integrity_check").fetchall() != [("ok",)]:
                raise sqlite3.DatabaseError("it is damaged")
            query = (
                "SELECT item, CAST(ifnull(content, '') AS BLOB) FROM jaxmed_work WHERE part = ?"
                " ORDER BY item, piece"
            )
            for item, content in database.execute(query, [self.name]):
                pieces.setdefault(item, []).append(content)
            return {item: self._verified(item, b"".join(parts)) for item, parts in pieces.items()}

    def _verified(self, item: int, stored: bytes) -> Any:
        content, checksum = stored[:-CHECKSUM_BYTES], stored[-CHECKSUM_BYTES:]
        if checksum != self._checksum(item, content):
            raise sqlite3.DatabaseError("it is damaged, or from an earlier version")
        return unpack(content)

    def read(self) -> dict[int, Any]:
        if self.path is None:
            return {}
        return from_every_host(lambda index: {} if index else self._read_here())[0]

    def write(self, items: Mapping[int, Any]) -> None:
        """All of the items, or none."""
        if self.path is None or not is_first_host():
            return
        entries = [(self, int(item), value) for item, value in items.items()]
        entries += [(replace(self, name=""), 0, self.analysis)] * (self.analysis is not None)
        with self._transaction() as database:
            for part, item, value in entries:
                packed, place = pack(value), (part.name, item)
                content = memoryview(packed + part._checksum(item, packed))
                database.execute("DELETE FROM jaxmed_work WHERE part = ? AND item = ?", place)
                rows = (
                    (*place, at, content[at : at + PIECE]) for at in range(0, len(content), PIECE)
                )
                database.executemany("INSERT INTO jaxmed_work VALUES (?, ?, ?, ?)", rows)


NO_CHECKPOINT = Checkpoint()


def _require_same(own: Mapping[str, Any], other: Mapping[str, Any], message: str) -> None:
    if different := [name for name in {**own, **other} if own.get(name) != other.get(name)]:
        raise InputError(
            message.format("method" if "method" in different else ", ".join(different))
        )


def begin_analysis(path: CheckpointPath, identify: Callable[[], dict[str, Any]]) -> Checkpoint:
    """Refuse to share work with a checkpoint, or a host, that has other data or settings."""
    if not isinstance(path, str | PathLike | None):
        raise InputError(f"checkpoint must name a file, not {path!r}.")
    if path is None and host_count() == 1:
        return NO_CHECKPOINT
    own = dict(sorted(identify().items()))
    checkpoint = Checkpoint(None if path is None else Path(path).expanduser(), analysis=own)
    shared = own | {"checkpoint": path is not None}
    for other in from_every_host(lambda _: shared):
        _require_same(shared, other, "The hosts differ in {}. Make the same call on each.")
    message = (
        "The checkpoint is of a run that differs in {}. Name another file, or delete that one."
    )
    _require_same(own, checkpoint.read().get(0, own), message)
    return checkpoint.part("work")
