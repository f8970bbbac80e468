"""The SQLite file of a learner that keeps features: opening it, and the named values in it."""

import io
import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np

from cllight.data.own_output import DATABASE_FILE
from cllight.errors import CllightError, DamagedError, require

FORMAT = 1
PIECE = 2**20  # bytes
APPLICATION_ID = int.from_bytes(b"cllt")
DAMAGE_CODES = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR}


def keeps_features(run: Path) -> bool:
    return (run / DATABASE_FILE).exists()


def _checksum(pieces: Iterable[bytes | memoryview]) -> int:
    return reduce(lambda checksum, piece: zlib.crc32(piece, checksum), pieces, 0)


class Database:
    """Each value carries a checksum, since SQLite does not notice a changed byte."""

    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self.connection, self.path = connection, path

    def damaged(self, what: str) -> DamagedError:
        return DamagedError(f"{self.path} is damaged ({what}); restore it from a copy")

    def checked(self, content: Any, checksum: int, what: str) -> bytes:
        if not isinstance(content, bytes) or zlib.crc32(content) != checksum:
            raise self.damaged(f"{what} fails its checksum")
        return content

    def has(self, name: str) -> bool:
        return bool(self.connection.execute("SELECT 1 FROM parts WHERE name = ?", [name]).fetchone())

    def json(self, name: str) -> Any:
        row = self.connection.execute("SELECT content, checksum FROM parts WHERE name = ?", [name]).fetchone()
        content, checksum = row or (None, 0)
        return json.loads(self.checked(content, checksum, name))

    def put_json(self, name: str, value: Any) -> None:
        content = json.dumps(value).encode()
        self.connection.execute("INSERT OR REPLACE INTO parts VALUES (?, ?, ?)", [name, zlib.crc32(content), content])

    def array(self, name: str) -> np.ndarray:
        row = self.connection.execute("SELECT rowid, checksum FROM parts WHERE name = ?", [name]).fetchone()
        if not row:
            raise self.damaged(f"{name} is missing")
        with self.connection.blobopen("parts", "content", row[0], readonly=True) as blob:
            if _checksum(iter(partial(blob.read, PIECE), b"")) != row[1]:
                raise self.damaged(f"{name} fails its checksum")
            blob.seek(0)
            return np.lib.format.read_array(blob, allow_pickle=False)

    def put_array(self, name: str, values: np.ndarray) -> None:
        """As a .npy file. Arrays pass straight to and from the file, since one may take hundreds of megabytes."""
        header, values = io.BytesIO(), np.asarray(values, order="C")
        np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(values))
        pieces = header.getbuffer(), values.reshape(-1).view(np.uint8).data
        row = [name, _checksum(pieces), sum(map(len, pieces))]
        cursor = self.connection.execute("INSERT OR REPLACE INTO parts VALUES (?, ?, zeroblob(?))", row)
        with self.connection.blobopen("parts", "content", cursor.lastrowid or 0) as blob:
            for piece in pieces:
                blob.write(piece)


@contextmanager
def transaction(path: Path, writes: bool = False) -> Iterator[Database]:
    """One consistent view of the file. What is written takes effect as a whole at the end, or not at all."""
    try:
        # Even a reader may have to roll back what a killed writer left, so the mode is not read-only.
        address = f"{path.absolute().as_uri()}?mode=rw"
        with closing(sqlite3.connect(address, timeout=600, isolation_level=None, uri=True)) as connection:
            connection.execute("PRAGMA trusted_schema = OFF")
            connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            database = Database(connection, path)
            if connection.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
                raise database.damaged("it is not a learner's store")
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            require(version <= FORMAT, f"{path} was stored by a newer cllight; upgrade to open it")
            yield database
            connection.execute("COMMIT")
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF in DAMAGE_CODES:
            raise DamagedError(f"{path} is damaged ({error}); restore it from a copy") from error
        raise CllightError(f"cannot use {path} ({error}); the learner is as it was") from error
