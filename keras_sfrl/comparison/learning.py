"""`learning_curve`: whether more labels are likely to help."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from keras_sfrl.auditing import terminal
from keras_sfrl.auditing.intervals import Estimate, as_columns
from keras_sfrl.auditing.wording import with_interval
from keras_sfrl.backends import backend
from keras_sfrl.classifier.decisions import row_losses
from keras_sfrl.classifier.estimator import Classifier, TrainingSet
from keras_sfrl.comparison.result import mean_over_splits
from keras_sfrl.streams.sources import Selection
from keras_sfrl.tables.classifier import TableClassifier

_SHARES, _FOLDS = (0.25, 0.5, 1.0), 5
_FEWEST_LABELS = 100
_SMALL_GAIN = 0.01


class LearningCurve(NamedTuple):
    """What `learning_curve` returns. Print it.

    Attributes:
        table: by the number of `labels`, the `accuracy` and `log_loss`, with intervals.
        verdict: whether more labels are likely to help.
    """

    table: pd.DataFrame
    verdict: str

    def __repr__(self) -> str:
        parts = self.table[["accuracy", "accuracy_low", "accuracy_high"]].to_numpy()
        cells = {"Accuracy": [with_interval(Estimate(*row)) for row in parts]}
        table = terminal.table(cells, (f"{n:,} labels" for n in self.table.index))
        return "\n\n".join(
            [*terminal.paragraphs([self.verdict]), table, terminal.UNITS]
        )


def learning_curve(
    X: Any, y: Any = None, *, classifier: Classifier | None = None, **given: Any
) -> LearningCurve:
    """Trains with a quarter, half and all of the labels, in each of five folds.

    Args:
        X, y, **given: as in the classifier's `fit`. Picked rows are never tested on.
        classifier: an unfitted one. By default a `TableClassifier`.
    """
    classifier = TableClassifier() if classifier is None else clone(classifier)
    classifier.set_params(verbose=0, recall=None, select=None, balance=0.0)
    training = classifier.read(X, y, **given)
    rows = training.rows
    if (count := np.sum(rows.sampling.drawn(rows.classes) >= 0)) < _FEWEST_LABELS:
        raise ValueError(
            f"A learning curve needs {_FEWEST_LABELS} rows that were labeled at "
            f"random. Received: {count}. With so few, more are all but sure to help."
        )
    with backend.many_models():
        runs = pd.DataFrame(
            {"fold": fold, "share": share}
            | _run(classifier, training, kept, tested, share)
            for fold, (kept, tested) in enumerate(rows.folds(_FOLDS, training.seed))
            for share in _SHARES
        ).pivot(index="fold", columns="share")
    means = {
        name: Estimate._make(np.transpose([_mean(runs[name, s]) for s in _SHARES]))
        for name in ("accuracy", "log_loss")
    }
    means["accuracy"] = Estimate._make(np.clip(means["accuracy"], 0, 1))
    labels = pd.Index(runs.labels.mean().round().astype(int), name="labels")
    return LearningCurve(
        pd.DataFrame(as_columns(means), labels), _verdict(runs, labels)
    )


def _run(
    classifier: Classifier,
    training: TrainingSet,
    kept: np.ndarray,
    tested: np.ndarray,
    share: float,
) -> dict[str, float]:
    rows, rng = training.rows, np.random.default_rng([training.seed, *tested[:1]])
    order = pd.Series(rng.permutation(kept[rows.classes[kept] >= 0]))
    by_class = order.groupby(rows.classes[order])
    shown = order[by_class.cumcount() < share * by_class.transform("size")]
    classes = np.where(np.isin(np.arange(len(rows.classes)), shown), rows.classes, -1)
    model = classifier.on_part(training, kept, classes)
    (logits,) = model.model_.run(Selection(rows.inputs, tested), "logits")
    true, weights = rows.classes[tested], rows.sampling.survey_weights[tested]
    return {
        "labels": len(shown),
        "accuracy": np.average(logits.argmax(axis=1) == true, weights=weights),
        "log_loss": np.average(row_losses(logits, true), weights=weights),
    }


def _mean(values: pd.Series) -> Estimate:
    return mean_over_splits(values, overlap=1 / (_FOLDS - 1))


def _verdict(runs: pd.DataFrame, labels: pd.Index) -> str:
    """By log loss too, which shows a gain long before accuracy does."""
    gain, change = (
        _mean(runs[m, 1.0] - runs[m, 0.5]) for m in ("accuracy", "log_loss")
    )
    answer = "The data cannot tell whether more labels would help."
    if gain.low > 0 or change.high < 0:
        answer = "More labels are likely to help."
    elif gain.high < _SMALL_GAIN:
        answer = "More labels are unlikely to add much."
    return (
        f"{answer} From {labels[-2]:,} labels to {labels[-1]:,}, accuracy moves by "
        f"{with_interval(gain, '+')} points, and log loss by {change.value:+.3f} "
        f"({change.low:+.3f} to {change.high:+.3f}). The next doubling usually gains "
        "less."
    )
