"""A learner that stays in memory and answers for images."""

import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from cllight.data.images import in_parallel
from cllight.errors import CllightError, require
from cllight.serving.inputs import as_image, is_one_image, path_of
from cllight.serving.model import Model
from cllight.serving.stored import FEWEST_FOR_FAMILIARITY

BATCH = 16
USUAL_KEEP = 95
log = logging.getLogger("cllight")


class Candidate(NamedTuple):
    label: str
    confidence: float | None


@dataclass(frozen=True)
class Prediction:
    path: str | None  # None for an image that was not given by its path
    label: str | None  # None is "none of these"
    confidence: float | None  # 0 to 1; None where the learner cannot give an honest one
    top: list[Candidate] = field(default_factory=list)  # where ``top`` was asked for: the likeliest first

    @property
    def unknown(self) -> bool:
        return self.label is None


@dataclass(frozen=True)
class Question:
    """What is asked of each image, once it is known that the learner can answer."""

    task: str | None
    names: list[str]
    scale: float | None
    top: int  # how many candidates to list
    least_familiarity: float

    def answer(self, path: str | None, logits: np.ndarray, familiarity: float) -> Prediction:
        if familiarity < self.least_familiarity:
            return Prediction(path, None, None)
        likeliest = np.argsort(-logits, kind="stable")[: self.top or 1]
        odds = np.exp((self.scale or 1) * (logits.astype(np.float64) - logits.max()))
        shares = (odds[likeliest] / odds.sum()).tolist()
        candidates = [
            Candidate(self.names[output], share if self.scale else None)
            for output, share in zip(likeliest, shares, strict=True)
        ]
        return Prediction(path, *candidates[0], candidates[: self.top])


class Predictor:
    """The learner as it was when it was loaded. Several threads may use it at once."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._told: set[str | None] = set()  # the choices whose lack of a confidence has been explained

    @property
    def classes(self) -> list[str]:
        return list(self._model.choices.classes)

    @property
    def tasks(self) -> list[str]:
        return self._model.choices.task_names

    def predict(
        self,
        images: Any,
        *,
        task: str | int | None = None,
        top: int | None = None,
        unknown: bool = False,
        keep: float | None = None,
    ) -> Any:
        """A ``Prediction`` for one image, or a list of them for an iterable or an array of four axes.

        Args:
            images: Each is a path, a file's bytes, a binary file, a PIL image, or an array with its channels last.
            task: Choose only among the classes of the task with this name, or this number from 1.
            top: Also list this many of the likeliest classes.
            unknown: Answer "none of these", a label of None, for an image unlike any class.
            keep: The percentage of the known classes' images that ``unknown`` still names; 95 unless it is given.
        """
        question, one = self.question(task, top, unknown, keep), is_one_image(images)
        found = all_or_error(self.answers([images] if one else images, question))
        return found[0] if one else found

    __call__ = predict

    def question(self, task: str | int | None, top: int | None, unknown: bool, keep: float | None) -> Question:
        require_options(top, unknown, keep)
        choices, least_familiarity = self._model.choices, -math.inf
        task = choices.find(task)
        choice = choices.of(task)
        if unknown:
            of_task = "" if task is None else f" of {task}"
            too_few = f"it needs {FEWEST_FOR_FAMILIARITY} scored images{of_task} and has {choice.examples}"
            require(
                choice.familiarity,
                f"this learner cannot tell an unknown image, because {choice.why_none or too_few}; "
                f"teach it more{'' if choice.examples else ', with --data.held_out above 0'}",
            )
            least_familiarity = choice.familiarity[int(100 - (USUAL_KEEP if keep is None else keep))]
        if choice.scale is None and task not in self._told:
            self._told.add(task)
            log.warning(f"this learner gives no confidence, because {choice.why_none}")
        names = [choices.classes[output] for output in choice.outputs]
        return Question(task, names, choice.scale, min(top or 0, len(names)), least_familiarity)

    def answers(self, images: Iterable[Any], question: Question) -> Iterator[Prediction | CllightError]:
        """One for each image, or the reason why there is none. Only a few images are in memory at a time."""
        encoded = in_parallel(self._encode, enumerate(images), 4 * BATCH)
        while chunk := list(islice(encoded, BATCH)):
            yield from (result for result in chunk if isinstance(result, CllightError))
            if good := [result for result in chunk if not isinstance(result, CllightError)]:
                paths, inputs = zip(*good, strict=True)
                scores = self._model.score(self._model.encoder.together(np.stack(inputs)), question.task)
                yield from map(question.answer, paths, *scores)

    def _encode(self, numbered: tuple[int, Any]) -> tuple[str | None, np.ndarray]:
        (index, source), encoder = numbered, self._model.encoder
        return path_of(source), encoder.each(as_image(source, f"the image at index {index}", encoder.side))


def require_options(top: int | None, unknown: bool, keep: float | None) -> None:
    require(top is None or (isinstance(top, Integral) and top > 0), f"top must be a whole number above 0, not {top}")
    require(keep is None or unknown, "keep says how many known images unknown should name, so it needs unknown")
    # 0.95 would mostly be meant as 95%.
    is_percentage = keep is None or (isinstance(keep, Real) and 1 < keep <= 100)
    require(is_percentage, f"keep is a percentage above 1 and up to 100, not {keep}")


def all_or_error(answers: Iterable[Prediction | CllightError]) -> list[Prediction]:
    found = []
    for answer in answers:
        if isinstance(answer, CllightError):
            raise answer
        found.append(answer)
    return found
