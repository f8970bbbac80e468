"""Byte strings under keys in an SQLite file, each handed back only if it matches its checksum."""

import os
import sqlite3
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from cllight.errors import CllightError

Result = TypeVar("Result")

# The number in a table's name is its format. The first had no checksums, and a row without one counts as missing:
# only computing it again could vouch for it.
SCHEMA = """
PRAGMA page_size = 32768; -- a small page would hold one vector and waste the rest
CREATE TABLE IF NOT EXISTS features (image BLOB PRIMARY KEY, vector BLOB);
CREATE TABLE IF NOT EXISTS checksums_2 (image BLOB PRIMARY KEY, checksum INTEGER) WITHOUT ROWID;
"""
ATTEMPTS = 3  # one for the damaged file, and one more in case another process replaces it at the same moment
NOT_THE_FILES_FAULT = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR}


def _checksum(key: bytes, vector: bytes) -> int:
    """It covers the key, so that a damaged index cannot pass off another image's vector."""
    return zlib.crc32(vector, zlib.crc32(key))


class VectorStore:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        database.executescript(SCHEMA)

    def read(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """The vectors that are there and whole."""
        rows = self.database.execute(
            "SELECT CAST(image AS BLOB), CAST(vector AS BLOB), CAST(checksum AS INTEGER) "
            f"FROM checksums_2 JOIN features USING (image) WHERE image IN ({','.join('?' * len(keys))})",
            keys,
        )
        wanted = set(keys)
        return {key: vector for key, vector, check in rows if key in wanted and check == _checksum(key, vector or b"")}

    def keys(self) -> list[bytes]:
        return [key for (key,) in self.database.execute("SELECT CAST(image AS BLOB) FROM features")]

    def add(self, vectors: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
        """Returns what is now stored: the first writer's vector stays, so that every process has the same bits."""
        with self.database:
            self.database.execute("BEGIN IMMEDIATE")
            present = self.read([*vectors])
            rows = [(key, vector) for key, vector in vectors.items() if key not in present]
            self.database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", rows)
            checksums = [(key, _checksum(key, vector)) for key, vector in rows]
            self.database.executemany("INSERT OR REPLACE INTO checksums_2 VALUES (?, ?)", checksums)
            stored = self.read([*vectors])  # before another process can remove them
        if len(stored) < len(vectors):
            raise sqlite3.DatabaseError("what was written cannot be read back")
        return stored

    def size(self) -> int:
        """The bytes in use. The file may be larger, and then has room for more."""
        pages, free, size = (
            self.database.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
        return (pages - free) * size

    def drop_oldest(self, most_bytes: int) -> None:
        oldest = "SELECT image FROM features ORDER BY rowid LIMIT 32"
        with self.database:
            self.database.execute("BEGIN IMMEDIATE")
            while self.size() > most_bytes and (keys := self.database.execute(oldest).fetchall()):
                for table in ("features", "checksums_2"):
                    self.database.executemany(f"DELETE FROM {table} WHERE image = ?", keys)

    def remove(self, keys: Sequence[bytes]) -> None:
        """The file is then written afresh, since pages that SQLite once moved or freed may hold copies of a row."""
        self.database.execute("PRAGMA secure_delete = ON")  # in case the process dies between the two steps
        with self.database:
            self.database.execute("BEGIN IMMEDIATE")
            ranges = [(key, key + b"\xff" * 16) for key in keys]  # the start of a key will do
            removed = sum(
                self.database.executemany(f"DELETE FROM {table} WHERE image BETWEEN ? AND ?", ranges).rowcount
                for table in ("features", "checksums_2")
            )
        if removed:
            self.database.execute("VACUUM")


def using_store(path: Path, work: Callable[[VectorStore], Result]) -> Result:
    """If SQLite's own pages are damaged, the file is thrown away and ``work`` is called again."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for attempt in range(1, ATTEMPTS + 1):
        opened = None
        try:
            with closing(sqlite3.connect(path, timeout=600)) as database:
                opened = _identity(path)
                return work(VectorStore(database))
        except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite's message may quote a damaged name
            problem = error
            kind = getattr(error, "sqlite_errorcode", 0) & 0xFF
            protected = kind == sqlite3.SQLITE_READONLY and path.exists() and not os.access(path, os.W_OK)
            if kind in NOT_THE_FILES_FAULT or protected or attempt == ATTEMPTS:
                break
        with FileLock(path.with_suffix(".lock")):
            if _identity(path) == opened:
                path.unlink(missing_ok=True)
    raise CllightError(f"cannot use the feature cache {path} ({problem}); it is safe to delete") from problem


def _identity(path: Path) -> int | None:
    with suppress(FileNotFoundError):
        return path.stat().st_ino
    return None
