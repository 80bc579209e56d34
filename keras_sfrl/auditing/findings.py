"""An audit in plain sentences."""

from typing import TYPE_CHECKING

import numpy as np

from keras_sfrl.auditing.intervals import Estimate, gaps
from keras_sfrl.auditing.wording import interval, percent, some

if TYPE_CHECKING:
    from keras_sfrl.auditing.result import Audit

SMALL_GROUP = 30


def constant_class(audit: "Audit") -> int | None:
    """The index of the one class that is ever predicted, if there is just one."""
    predicted = np.flatnonzero(audit.counts.selected.sum(axis=0))
    return int(predicted[0]) if len(predicted) == 1 else None


def warnings(audit: "Audit") -> list[str]:
    found = []
    if (only := constant_class(audit)) is not None:
        found.append(
            f"The model predicts one class, “{audit.counts.classes[only]}”, for every "
            "row. Its gaps of zero are not fairness: it tells nobody apart."
        )
    found += [
        f"The group column “{name}” was an input of the model, so its predictions can "
        "depend on it directly."
        for name in audit.exposed
    ]
    return found


def findings(audit: "Audit") -> list[str]:
    found = [_accuracy(audit)] if audit.has_labels else []
    if not audit.has_labels:
        found.append("No row has a label, so only selection rates can be measured.")
    if len(audit.names) == 1:
        found.append("All rows are in one group, so there is no gap to measure.")
    elif constant_class(audit) is None:
        found += [*_recall(audit), _selection(audit)]
    if small := [n for n, s in zip(audit.names, audit.is_small, strict=True) if s]:
        rows = "labeled rows" if audit.has_labels else "rows"
        found.append(
            f"Groups with under {SMALL_GROUP} {rows} are marked small, and their "
            f"figures are rough: {some(small)}."
        )
    return found


def _accuracy(audit: "Audit") -> str:
    accuracy, names = audit.rates["accuracy"], audit.names
    overall = f"The model is right for {percent(audit.metrics['accuracy'].value)}%"
    worst, best = audit.worst_served, np.nanargmax(accuracy.value)
    if worst is None:
        return (
            f"{overall} of rows, and no group is measured to fare worse than another."
        )
    sentence = (
        f"By that measure it serves “{names[worst]}” worst: it is right for "
        f"{percent(accuracy.value[worst])}% of them, against "
        f"{percent(accuracy.value[best])}% of “{names[best]}”."
    )
    together = audit.counts.accuracy(together=True)
    certainty = _certainty(together, names)
    rivals = np.count_nonzero(together.low <= together.high[worst]) - 1
    if rivals and len(names) > 2:
        certainty += f" Any of {rivals + 1} groups could really be the worst served."
    return f"{overall} of rows. {sentence} {certainty}"


def _recall(audit: "Audit") -> list[str]:
    if not audit.has_labels:
        return []
    recall, classes = audit.counts.recall(together=True), audit.counts.classes
    lacking = np.argwhere(audit.counts.actual == 0)
    if len(lacking):
        group, label = lacking[0]
        return [
            f"The odds gaps are undefined, because “{audit.names[group]}” has no "
            f"row that really is “{classes[label]}”."
        ]
    label = int(np.argmax(gaps(recall).value))
    start = f"Of those who really are “{classes[label]}”, it finds"
    return [_contrast(start, recall.at(np.s_[:, label]), audit.names)]


def _selection(audit: "Audit") -> str:
    counts = audit.counts
    selection = counts.selection(together=True)
    widest = int(np.argmax(gaps(selection).value))
    label = counts.classes[widest if counts.positive is None else counts.positive]
    start = f"It predicts “{label}” for"
    return _contrast(start, selection.at(np.s_[:, widest]), audit.names)


def _contrast(start: str, rate: Estimate, names: list[str]) -> str:
    low, high = np.argmin(rate.value), np.argmax(rate.value)
    if low == high:
        return f"{start} {percent(rate.value[low])}% of every group."
    return (
        f"{start} {percent(rate.value[low])}% of “{names[low]}” and "
        f"{percent(rate.value[high])}% of “{names[high]}”. {_certainty(rate, names)}"
    )


def _certainty(rate: Estimate, names: list[str]) -> str:
    """Of the gap between the two extremes, which are often just the smallest groups."""
    gap = gaps(rate.at([np.nanargmin(rate.value), np.nanargmax(rate.value)]))
    size = f"A gap of {percent(gap.value)} points"
    if gap.low > 0:
        return f"{size} is more than chance: the true one is likely {interval(gap)}."
    sentence = (
        f"{size} could be chance, though it may be as wide as {percent(gap.high)}."
    )
    below, above = np.nanargmin(rate.high), np.nanargmax(rate.low)
    if (least := rate.low[above] - rate.high[below]) > 0:
        sentence += (
            f" What is more than chance: “{names[below]}” is at least "
            f"{percent(least)} points below “{names[above]}”."
        )
    return sentence
