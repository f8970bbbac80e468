"""Read and write a learner's state in its SQLite file. Each write is one transaction, or one rename."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from cllight.data.own_output import DATABASE_FILE
from cllight.errors import require
from cllight.learner.photos.class_sums import ClassSums
from cllight.learner.photos.holdings import Holdings
from cllight.learner.photos.roles import Photo, Photos
from cllight.learner.photos.shelf import TABLES, Shelf, remove_rows
from cllight.learner.photos.state import Record, State
from cllight.serving.database import APPLICATION_ID, FORMAT, Database, transaction
from cllight.serving.stored import Network

UNDO_STEPS = 10
SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};
CREATE TABLE parts (name TEXT PRIMARY KEY, checksum INTEGER, content BLOB);
{"".join(f"CREATE TABLE {table} (key INTEGER PRIMARY KEY, checksum INTEGER, content BLOB);" for table in TABLES)}
"""


def _kept(photos: Photos) -> set[int]:
    return {key for key, photo in photos.items() if photo.kept}


def _undo_name(record: Record) -> str:
    """Of the part that takes back the record's last change."""
    return f"undo.{len(record.changes)}"


class Store:
    """Within one transaction."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def record(self) -> Record:
        return Record.from_json(self.database.json("record"))

    def network(self) -> Network:
        return Network(**self.database.json("network"))

    def photos(self) -> dict[int, Photo]:
        return {key: Photo(*fields) for key, fields in self.database.json("photos")}

    def state(self, photos: Photos | None = None) -> State:
        """``photos`` spares parsing them again, for a caller that checks that the record is the one they came with."""
        database = self.database
        sums = ClassSums.of(database, "kept"), self._sums_if_any("unkept")
        holdings = Holdings(photos or self.photos(), database.json("choices")["classes"], *sums, Shelf(database))
        return State(holdings, self.record(), self.network())

    def _sums_if_any(self, name: str) -> ClassSums | None:
        return ClassSums.of(self.database, name) if self.database.has(f"{name}.names") else None

    def _remove(self, name: str) -> None:
        self.database.connection.execute("DELETE FROM parts WHERE name = ? OR name GLOB ?", [name, f"{name}.*"])

    def write(self, state: State, held: Holdings | None) -> None:
        """``held`` is what the file holds now."""
        database, holdings = self.database, state.holdings
        had, has = _kept(held.photos if held else {}), _kept(holdings.photos)
        holdings.shelf.copy_to(database, sorted(has - had))
        remove_rows(database, sorted(had - has))
        database.put_json("photos", sorted(holdings.photos.items()))
        database.put_json("record", asdict(state.record))
        holdings.kept.write(database, "kept")
        if not holdings.unkept:
            self._remove("unkept")
        elif not held or holdings.unkept is not held.unkept:
            holdings.unkept.write(database, "unkept")
        state.stored().write(database)

    def advance(self, before: State, after: State) -> None:
        """Write ``after``, and what ``undo`` needs in order to bring ``before`` back."""
        old, new, name = before.holdings, after.holdings, _undo_name(after.record)
        photos = [(key, old.photos.get(key)) for key, photo in new.photos.items() if old.photos.get(key) != photo]
        step = {"record": asdict(before.record), "classes": old.classes, "photos": photos}
        self.database.put_json(name, step | {"unkept_changed": new.unkept is not old.unkept})
        if old.unkept and new.unkept is not old.unkept:
            old.unkept.write(self.database, f"{name}.unkept")
        self._remove(f"undo.{len(after.record.changes) - UNDO_STEPS}")
        self.write(after, old)

    def can_undo(self, changes: int) -> bool:
        """The change with this number, from 1."""
        return self.database.has(f"undo.{changes}")

    def step_back(self, now: State) -> State:
        name, holdings = _undo_name(now.record), now.holdings
        step, photos = self.database.json(name), dict(holdings.photos)
        for key, fields in step["photos"]:
            if fields:
                photos[key] = Photo(*fields)
            else:
                del photos[key]
        unkept = self._sums_if_any(f"{name}.unkept") if step["unkept_changed"] else holdings.unkept
        earlier = replace(holdings.restored(photos, step["classes"]), unkept=unkept)
        state = State(earlier, Record.from_json(step["record"]), now.network)
        self._remove(name)
        self.write(state, holdings)
        return state


@contextmanager
def open_store(run: Path, writes: bool = False) -> Iterator[Store]:
    """A writer holds the folder's lock."""
    require((run / DATABASE_FILE).exists(), f"{run} holds no learner; cllight learn makes one")
    with transaction(run / DATABASE_FILE, writes) as database:
        database.connection.execute("PRAGMA secure_delete = ON")
        database.connection.execute("PRAGMA cache_size = -131072")  # KiB; readers go on until a writer has filled it
        yield Store(database)


@contextmanager
def new_store(run: Path) -> Iterator[Store]:
    """An empty file, which replaces the learner's at the end. So nothing that is not written to it survives."""
    partial = run / f".{DATABASE_FILE}.partial"
    discard_partial(run)
    try:
        with closing(sqlite3.connect(partial)) as connection:
            connection.executescript(SCHEMA)
        with transaction(partial, writes=True) as database:
            yield Store(database)
        os.replace(partial, run / DATABASE_FILE)
    finally:
        discard_partial(run)


def discard_partial(run: Path) -> None:
    for path in run.glob(f".{DATABASE_FILE}.partial*"):
        path.unlink()
