"""All that a learner which keeps features needs in order to answer."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from cllight.data.own_output import DATABASE_FILE
from cllight.heads.scoring import Head
from cllight.serving.database import Database, transaction

FEWEST_FOR_FAMILIARITY = 20  # with fewer, one new image in twenty or more would score below them all


@dataclass(frozen=True)
class Choice:
    """Among all classes, or among one task's."""

    outputs: list[int]
    scale: float | None  # the factor on the scores that calibrates their softmax; None where nothing can
    why_none: str = ""
    examples: int = 0  # how many left-out photos these figures rest on
    familiarity: list[float] = field(default_factory=list)  # percentiles 0 to 100 of their greatest cosines, or empty


@dataclass(frozen=True)
class Network:
    """The arguments and the state of the frozen ``Backbone``, whose weights lie beside the store."""

    arguments: dict[str, Any]
    state: dict[str, Any]  # from ``get_extra_state``
    side: int  # of the squares that photos are read as


@dataclass(frozen=True)
class Stored:
    classes: list[str]
    overall: Choice
    tasks: dict[str, Choice]  # in the order of learning
    network: Network
    head: Head  # of float32 NumPy arrays

    def write(self, database: Database) -> None:
        tasks = {name: asdict(choice) for name, choice in self.tasks.items()}
        database.put_json("choices", {"classes": self.classes, "overall": asdict(self.overall), "tasks": tasks})
        database.put_json("network", asdict(self.network))
        for name, values in zip(Head._fields, self.head, strict=True):
            database.put_array(f"head.{name}", values)

    @staticmethod
    def of(database: Database) -> "Stored":
        choices = database.json("choices")
        return Stored(
            choices["classes"],
            Choice(**choices["overall"]),
            {name: Choice(**fields) for name, fields in choices["tasks"].items()},
            Network(**database.json("network")),
            head_in(database),
        )


def head_in(database: Database) -> Head:
    return Head(*(database.array(f"head.{name}") for name in Head._fields))


def read_stored(run: Path) -> Stored:
    with transaction(run / DATABASE_FILE) as database:
        return Stored.of(database)
