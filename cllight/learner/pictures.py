"""Pictures of a scorecard and of a forecast, for any kind of learner."""

from typing import TYPE_CHECKING

import numpy as np

from cllight.learner.costs import ClassRisk, Forecast, TaskForecast
from cllight.learner.scorecard import Scorecard
from cllight.runs.lettering import lettered
from cllight.runs.plots import MOST_NAMES, MOST_WITH_FIGURES, add_scale, new_figure, new_grid, place_axes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WORST_CLASSES = 40  # shown, with what each is most often taken for, where not all can be
MOST_TASKS, MOST_RISKS = 20, 10


def draw_confusion(card: Scorecard) -> "Figure":
    """Each row is coloured by its shares, so that a small class shows as clearly as a large one."""
    from matplotlib.colors import PowerNorm

    shown, choice = _classes_to_show(card)
    title = f"Accuracy {card.accuracy:.1f}%, balanced {card.balanced_accuracy:.1f}%{choice}"
    figure, axes = new_grid(title, "answer", "true class", [card.classes[label].name for label in shown])
    counts = np.array([np.take(card.confusion[label], shown) for label in shown])
    shares = 100 * counts / np.maximum(1, [[card.classes[label].images] for label in shown])
    scale = PowerNorm(0.5, 0, 100)  # or a few mistakes would not show
    image = axes.imshow(np.ma.masked_equal(shares, 0), "Blues", scale, aspect="auto", interpolation="nearest")
    add_scale(axes, image, "% of the true class")
    if len(shown) > MOST_WITH_FIGURES:
        lines, ends = np.arange(4.5, len(shown) - 1, 5), (-0.5, len(shown) - 0.5)
        for rule in (axes.hlines, axes.vlines):
            rule(lines, *ends, color="0.8", linewidth=0.5)
        return figure
    for row, column in zip(*counts.nonzero(), strict=True):
        colour = "white" if shares[row, column] > 40 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, size=8)
    return figure


def _classes_to_show(card: Scorecard) -> tuple[list[int], str]:
    """Those that were asked about or answered, or else the worst of them; and what the title says of that."""
    asked = [label for label, tally in enumerate(card.classes) if tally.images]
    if len(asked) <= MOST_NAMES:
        answered = {answer for label in asked for answer, count in enumerate(card.confusion[label]) if count}
        if len(used := sorted({*asked, *answered})) <= MOST_NAMES:
            return used, ""
    worst = sorted(asked, key=lambda label: (card.classes[label].accuracy, -card.classes[label].images))[:WORST_CLASSES]
    shown = []
    for label in worst:
        mistakes = np.array(card.confusion[label])
        mistakes[label] = 0
        shown += [label, int(mistakes.argmax())] if mistakes.any() else [label]
    choice = f"\nthe {len(worst)} worst of {len(asked):,} classes, and what each is most taken for"
    return list(dict.fromkeys(shown)), choice


def draw_forecast(found: Forecast) -> "Figure":
    losing = sorted(found.tasks, key=lambda task: task.accuracy_after - task.accuracy_now)[:MOST_TASKS]
    tasks, risks = [task for task in found.tasks if task in losing], found.classes_at_risk[:MOST_RISKS]
    title = "Old tasks" if len(tasks) == len(found.tasks) else f"The {len(tasks)} old tasks that lose most"
    figure, axes = new_figure(title + ", and the classes most at risk" * bool(risks), "held-out accuracy (%)")
    rows: list[TaskForecast | ClassRisk] = [*tasks, *risks]
    places = np.arange(len(rows)) + 0.5 * (np.arange(len(rows)) >= len(tasks))
    axes.barh(places - 0.2, [row.accuracy_now for row in rows], 0.4, label="now")
    axes.barh(places + 0.2, [row.accuracy_after for row in rows], 0.4, label="after")
    names = lettered([*(row.name for row in rows), *(risk.mistaken_for for risk in risks)])
    labels = [f"task {label}" for label in names.labels[: len(tasks)]]
    pairs = zip(names.labels[len(tasks) : len(rows)], names.labels[len(rows) :], strict=True)
    names = names._replace(labels=[*labels, *(f"{name} → {rival}" for name, rival in pairs)])
    names.put_on(axes.yaxis, places, 9)
    axes.set(xlim=(0, 100), ylim=(places[-1] + 0.6, -0.6))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
    place_axes(axes, names.inches(9) + 0.25, 0.55, 4.4, max(1.2, 0.3 * len(rows)), right=0.9)
    return figure
