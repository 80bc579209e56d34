"""An audit in plain sentences."""

from typing import TYPE_CHECKING

import numpy as np

from keras_sfrl.auditing.counts import Counts
from keras_sfrl.auditing.flaws import constant_class
from keras_sfrl.auditing.intervals import Estimate, gaps
from keras_sfrl.auditing.wording import interval, percent, some
from keras_sfrl.frames.cells import FEWEST_ROWS_TO_KEEP

if TYPE_CHECKING:
    from keras_sfrl.auditing.result import Audit

SMALL_GROUP = 30
_OF_FOUND_GROUPS = (
    "These groups are clusters that the model found in its inputs, and need not match "
    "any kind of people. Finding no gap between them does not show that there is none."
)


def findings(audit: "Audit") -> list[str]:
    """Only large groups are compared: the extremes of small ones are mostly luck."""
    counts, names = audit.counts, np.array(audit.names, object)
    is_large, has_rows = ~audit.is_small, counts.repeats.people >= SMALL_GROUP
    found = ["No row has a label, so only selection rates can be measured."]
    if audit.has_labels:
        overall = percent(audit.metrics["accuracy"].value)
        contrast = _accuracy(counts.only(is_large), names[is_large])
        found = [f"The model is right for {overall}% of rows.{contrast}"]
    if len(names) == 1:
        found.append("All rows are in one group, so there is no gap to measure.")
    elif constant_class(counts) is None:
        if audit.has_labels:
            found += _recall(audit, names)
        if has_rows.sum() > 1:
            found.append(_selection(counts.only(has_rows), names[has_rows]))
    found += _small_groups(audit, names) + _people(audit)
    return found + [_OF_FOUND_GROUPS] * bool(audit.found_groups)


def _people(audit: "Audit") -> list[str]:
    rows, people = audit.counts.size.sum(), audit.people
    if people is None:
        return []
    whom = "one person" if people == 1 else f"{people:,} people"
    return [f"The {rows:,} rows are of {whom}, and the intervals allow for that."]


def _accuracy(counts: Counts, names: np.ndarray) -> str:
    if len(names) < 2:
        return ""
    accuracy = counts.accuracy(together=True)
    worst, best = np.argmin(accuracy.value), np.argmax(accuracy.value)
    if worst == best:
        return " No group is measured to fare worse than another."
    sentence = (
        f" By that measure it serves “{names[worst]}” worst: it is right for "
        f"{percent(accuracy.value[worst])}% of them, against "
        f"{percent(accuracy.value[best])}% of “{names[best]}”. "
        f"{_certainty(accuracy, names)}"
    )
    rivals = np.count_nonzero(accuracy.low <= accuracy.high[worst]) - 1
    if rivals and len(names) > 2:
        sentence += f" Any of {rivals + 1} groups could really be the worst served."
    return sentence


def _recall(audit: "Audit", names: np.ndarray) -> list[str]:
    actual, classes, found = audit.counts.actual, audit.counts.classes, []
    is_large, lacks = ~audit.is_small, (actual == 0) & actual.any(axis=1, keepdims=True)
    if is_large.sum() > 1 and not lacks[is_large].any():
        recall = audit.counts.only(is_large).recall(together=True)
        label = int(np.argmax(gaps(recall).value))
        start = f"Of those who really are “{classes[label]}”, it finds"
        found.append(_contrast(start, recall.at(np.s_[:, label]), names[is_large]))
    if lacks.any():
        group, label = max(np.argwhere(lacks), key=lambda cell: is_large[cell[0]])
        scope = " over all groups" if found else ""
        found.append(
            f"The odds gaps{scope} are undefined, because “{names[group]}” has no row "
            f"that really is “{classes[label]}”."
        )
    return found


def _selection(counts: Counts, names: np.ndarray) -> str:
    selection = counts.selection(together=True)
    widest = int(np.argmax(gaps(selection).value))
    label = counts.classes[widest if counts.positive is None else counts.positive]
    start = f"It predicts “{label}” for"
    return _contrast(start, selection.at(np.s_[:, widest]), names)


def _small_groups(audit: "Audit", names: np.ndarray) -> list[str]:
    lacks_labels = ~audit.counts.actual.any(axis=1) & audit.has_labels
    found, is_small = [], audit.is_small & ~lacks_labels
    if lacks_labels.any():
        found.append(
            "Groups with no labeled row are left out of the accuracy and odds gaps: "
            f"{some(names[lacks_labels].tolist())}."
        )
    if is_small.any():
        unit = "people" if audit.people else "rows"
        counted = f"labeled {unit}" if audit.has_labels else unit
        found.append(
            f"Groups with under {SMALL_GROUP} {counted} are too small to judge, and "
            f"are marked small: {some(names[is_small].tolist())}."
        )
    accuracy = audit.counts.accuracy(together=True)
    is_worse = is_small & (accuracy.high < np.fmax.reduce(accuracy.low))
    is_worse &= audit.counts.repeats.people >= FEWEST_ROWS_TO_KEEP
    if is_worse.any():
        found.append(
            "Even so, the model is wrong more often than chance explains for "
            f"{some(names[is_worse].tolist())}."
        )
    return found


def _contrast(start: str, rate: Estimate, names: np.ndarray) -> str:
    low, high = np.argmin(rate.value), np.argmax(rate.value)
    if low == high:
        return f"{start} {percent(rate.value[low])}% of every group."
    return (
        f"{start} {percent(rate.value[low])}% of “{names[low]}” and "
        f"{percent(rate.value[high])}% of “{names[high]}”. {_certainty(rate, names)}"
    )


def _certainty(rate: Estimate, names: np.ndarray) -> str:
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
