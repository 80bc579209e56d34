"""What a classifier prints while it trains."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np

from keras_sfrl.auditing.api import audit
from keras_sfrl.auditing.subject import FoundGroup
from keras_sfrl.auditing.terminal import paragraphs, printable
from keras_sfrl.auditing.wording import with_interval
from keras_sfrl.classifier.model import ClassifierModel
from keras_sfrl.classifier.policy import Policy
from keras_sfrl.classifier.rows import Rows

_ALMOST_NONE = 0.15


def bar_verbosity(verbose: int) -> int:
    """Keras's setting for a moving bar where one can move, and else for a last line."""
    can_move = sys.stdout.isatty() or "ipykernel" in sys.modules
    return 0 if not verbose else 1 if can_move else 2


def print_columns(notes: Sequence[dict[str, str]]) -> None:
    if not notes:
        return
    width = max(len("column"), *(len(note["column"]) for note in notes))
    for note in ({"column": "column", "type": "type", "note": ""}, *notes):
        line = f"{note['column']:{width}}  {note['type']:8}  {note['note']}"
        print(printable(line.rstrip()))


def print_classes(names: Sequence, counts: Iterable[int], positive: int | None) -> None:
    classes = (
        f"{count:,} “{name}”" + " (the positive class)" * (place == positive)
        for place, (name, count) in enumerate(zip(names, counts, strict=True))
    )
    print(printable(f"Labeled rows: {', '.join(classes)}"))


def print_parts(rows: Rows) -> None:
    if picked := rows.sampling.is_picked.sum():
        print(f"{picked:,} were picked, and are only trained on")
    print(f"{rows.is_judged.sum():,} are held back, to stop and calibrate on")


def print_finds(
    policy: Policy,
    model: ClassifierModel,
    held_logits: np.ndarray,
    rows: Rows,
    name: Any,
) -> None:
    """The recall and precision of the positive class, on unseen rows."""
    if policy.positive is None:
        return
    if policy.recall is not None:
        threshold, recall, precision = policy.reach
        where = f"The threshold is {threshold:.3g}. Out of fold"
    else:
        held, sampling = rows.held, rows.sampling.take(rows.is_judged)
        probabilities = policy.probabilities(
            held_logits, *model.run(held.x, "memberships")
        )
        figures = audit(
            held.y == policy.positive,
            policy.decide(probabilities) == policy.positive,
            sensitive_features=np.zeros(len(held.y)),
            classes=[False, True],
            entity=sampling.people,
            sample_weight=sampling.survey_weights,
        ).metrics
        recall, precision = figures["true_positive_rate"], figures["precision"]
        where = "On the held-back rows"
    lines = [
        f"{where}, recall of “{name}” is {with_interval(recall)} and precision is "
        f"{with_interval(precision)}, in percent."
    ]
    if recall.value < _ALMOST_NONE and not (policy.recall or policy.select):
        lines.append(
            "The model finds almost no positives. To find more, give `recall=0.8` "
            "(--recall) or `select=0.1` (--select)."
        )
    print(*paragraphs(lines), sep="\n")


def print_found_groups(groups: Sequence[FoundGroup], summary: str) -> None:
    described = [f"{g.name}: {'; '.join(g.traits)}" for g in groups if g.traits]
    print(*paragraphs([summary]), *paragraphs(described, "- "), sep="\n")


class EpochBar(keras.callbacks.Callback):
    """One bar for the whole of training, which may stop early."""

    def __init__(self, verbose: int) -> None:
        super().__init__()
        self._verbosity = bar_verbosity(verbose)
        self._losses: list[float] = []

    def on_train_begin(self, logs: dict | None = None) -> None:
        self._bar = keras.utils.Progbar(
            self.params["epochs"],
            verbose=self._verbosity,
            stateful_metrics=["held_back_loss"],
            unit_name="epoch",
        )

    def on_epoch_end(self, epoch: int, logs: dict) -> None:
        self._losses.append(logs["val_loss"])
        self._show(finalize=False)

    def on_train_end(self, logs: dict | None = None) -> None:
        self._bar.target = len(self._losses)
        self._show(finalize=True)
        if self._verbosity:
            best = self._losses.index(min(self._losses)) + 1
            print(f"Kept epoch {best}, which did best on the held-back rows")

    def _show(self, finalize: bool) -> None:
        values = [("held_back_loss", min(self._losses))]
        self._bar.update(len(self._losses), values, finalize=finalize)
