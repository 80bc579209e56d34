"""How each measure is named, explained and written as a number."""

from collections.abc import Sequence

import numpy as np

from keras_sfrl.auditing.counts import Counts
from keras_sfrl.auditing.intervals import Estimate

NO_SLICE = (
    "No rule of up to three conditions was confirmed to pick out rows on which the "
    "model does much worse. More rows may reveal one."
)
# Each has a short title, and what it means to someone who does not know the title.
_MEASURES = {
    "accuracy": ("Accuracy", "How often the model is right."),
    "worst_group_accuracy": (
        "Worst-group accuracy",
        "How often it is right for the group that it serves worst.",
    ),
    "worst_cell_accuracy": (
        "Worst-cell accuracy",
        "How often it is right for the worst-served pair of a group and a true class.",
    ),
    "worst_class_accuracy": (
        "Worst-class accuracy",
        "How often it is right for the true class that it finds least often.",
    ),
    "selection_rate": ("Selection rate", "How often it predicts {positive}."),
    "true_positive_rate": (
        "True-positive rate",
        "Of those who really are {positive}, how many it finds.",
    ),
    "false_positive_rate": (
        "False-positive rate",
        "Of those who are not {positive}, how many it says are.",
    ),
    "precision": (
        "Precision",
        "Of those it says are {positive}, how many really are.",
    ),
    "recall": ("Recall", "Of those who really are {positive}, how many it finds."),
    "accuracy_difference": (
        "Accuracy gap",
        "The best-served group's accuracy less the worst-served group's.",
    ),
    "demographic_parity_difference": (
        "Demographic parity difference",
        "The highest selection rate of any group less the lowest.",
    ),
    "demographic_parity_ratio": (
        "Four-fifths ratio",
        "The lowest selection rate of any group over the highest. Under 80, where to "
        "be selected is a benefit, is often taken as a sign of adverse impact.",
    ),
    "equalized_odds_difference": (
        "Equalized odds difference",
        "The widest gap between groups in how often one true class is got right.",
    ),
    "equalized_odds_sum": (
        "Equalized odds sum",
        "Those gaps, added up over the classes. Also called the odds gap.",
    ),
    "auc": (
        "AUC",
        "How often a true case scores above another case. Guessing gets 50.",
    ),
    "calibration_error": (
        "Calibration error",
        "The mean probability less the true rate. Above 0, it overstates.",
    ),
}


def _split(name: str) -> tuple[str, str | None]:
    """`recall_cat` is the measure `recall` of the class `cat`."""
    for measure in ("selection_rate", "recall"):
        if name.startswith(f"{measure}_"):
            return measure, name.removeprefix(f"{measure}_")
    return name, None


def title(name: str) -> str:
    measure, label = _split(name)
    return _MEASURES[measure][0] + ("" if label is None else f" of {label}")


def meaning(name: str, counts: Counts | None = None) -> str:
    measure, label = _split(name)
    if counts is not None and counts.positive is not None:
        label = counts.classes[counts.positive]
    positive = "positive" if label is None else f"“{label}”"
    return _MEASURES[measure][1].format(positive=positive)


def percent(fraction: float | np.ndarray, sign: str = "") -> str:
    return "undefined" if np.isnan(fraction) else f"{100 * fraction:{sign}z.1f}"


def interval(estimate: Estimate, sign: str = "") -> str:
    return f"{percent(estimate.low, sign)} to {percent(estimate.high, sign)}"


def with_interval(estimate: Estimate, sign: str = "") -> str:
    text = percent(estimate.value, sign)
    return text if np.isnan(estimate.low) else f"{text} ({interval(estimate, sign)})"


def some(names: Sequence[str]) -> str:
    """The first few, as a phrase."""
    shown = "; ".join(f"“{name}”" for name in names[:3])
    return shown if len(names) <= 3 else f"{shown}; and {len(names) - 3:,} more"
