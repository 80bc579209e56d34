"""What makes an audit's figures misleading, however good they look."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from keras_sfrl.auditing.counts import Counts
from keras_sfrl.auditing.wording import percent

if TYPE_CHECKING:
    from keras_sfrl.auditing.result import Audit

_ALMOST_NONE = 0.1
_SMALLEST_LIFT = 0.02
_FEWEST_ROWS_TO_JUDGE = 30
_STANDARD_ERRORS = special.ndtri(0.99)


def warnings(audit: "Audit") -> list[str]:
    found = []
    if share := audit.trained_share:
        amount = "nearly all" if share > 0.95 else f"about {share:.0%}"
        found.append(
            f"The model was trained on {amount} of these rows, so the figures flatter "
            "it. Audit it on rows that it has not seen."
        )
    if uselessness := why_useless(audit.counts):
        found.append(uselessness)
    return found + [
        f"The group column “{name}” was an input of the model, so its predictions can "
        "depend on it directly."
        for name in audit.exposed
    ]


def constant_class(counts: Counts) -> int | None:
    """The index of the one class that is ever predicted, if there is just one."""
    predicted = np.flatnonzero(counts.selected.sum(axis=0))
    return int(predicted[0]) if len(predicted) == 1 else None


def why_useless(counts: Counts) -> str | None:
    """A model that tells nobody apart treats all groups alike."""
    if (only := constant_class(counts)) is not None:
        return (
            f"The model predicts one class, “{counts.classes[only]}”, for every "
            "row. Its gaps of zero are not fairness: it tells nobody apart."
        )
    everyone = counts.everyone()
    recall, rows = everyone.recall().at(0), everyone.actual[0]
    judged = range(2) if len(rows) == 2 else [counts.positive]
    for label in (each for each in judged if each is not None):
        if recall.value[label] < _ALMOST_NONE and recall.high[label] < 3 * _ALMOST_NONE:
            kind = "positives" if label == counts.positive else "negatives"
            return (
                f"The model finds almost no {kind}: its recall is "
                f"{percent(recall.value[label])}% of those who really are "
                f"“{counts.classes[label]}”. Its small gaps are not fairness."
            )
    occurs, repeats = rows > 0, everyone.repeats
    if occurs.sum() < 2 or repeats.labeled[0] < _FEWEST_ROWS_TO_JUDGE:
        return None
    # A guess finds each class as often as it names it.
    guesses = (everyone.table[0, :-1].sum(axis=0) / rows.sum())[occurs]
    worth = (everyone.actual / repeats.recall)[0, occurs]
    noise = np.sqrt(np.sum(guesses * (1 - guesses) / worth)) / occurs.sum()
    found, chance = recall.value[occurs].mean(), guesses.mean()
    if found - chance >= max(_SMALLEST_LIFT, _STANDARD_ERRORS * noise):
        return None
    return (
        "As far as these rows show, the model is no better than chance: it finds "
        f"{percent(found)}% of each class on average, and guessing finds "
        f"{percent(chance)}%. Small gaps are then not fairness."
    )
