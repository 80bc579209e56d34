"""How a report opens: what was audited, and a few sentences that anyone can repeat."""

from typing import TYPE_CHECKING

import numpy as np

from keras_sfrl.auditing.flaws import constant_class
from keras_sfrl.auditing.intervals import gaps
from keras_sfrl.auditing.wording import percent

if TYPE_CHECKING:
    from keras_sfrl.auditing.result import Audit


def about(audit: "Audit") -> dict[str, str]:
    """Those facts that are known, by title."""
    subject, counts = audit.subject, audit.counts
    rows, labeled = counts.size.sum(), counts.labeled.sum()
    size = f"{rows:,} rows" + f", {labeled:,} with a label" * bool(labeled < rows)
    size += f", of {audit.people:,} people" if audit.people else ""
    size += ", with survey weights" * counts.is_weighted
    version = (
        audit.model and f"version {audit.model}",
        subject.trained_with and f"trained with keras-sfrl {subject.trained_with}",
    )
    positive = None if counts.positive is None else counts.classes[counts.positive]
    facts = {
        "Label": subject.label,
        "Positive class": None if positive is None else str(positive),
        "Base rate": None
        if np.isnan(audit.base_rate)
        else f"{percent(audit.base_rate)}% of labeled rows really are “{positive}”",
        "Model": ", ".join(filter(None, (subject.model_file, *version))),
        "Threshold": subject.threshold,
        "Balance": subject.balance and subject.balance.replace("`", ""),
        "Data": f"{subject.data}: {size}" if subject.data else size,
        "Groups": "found in the model's inputs, as none were given"
        if audit.found_groups
        else " and ".join(counts.groups.names),
        "Date": subject.date,
    }
    return {title: fact for title, fact in facts.items() if fact}


def headline(audit: "Audit") -> list[str]:
    """The accuracy, and then the widest gap in recall between large groups."""
    if not audit.has_labels:
        return []
    found = [f"The model is right about {_times(audit.metrics['accuracy'].value)}."]
    is_large = ~audit.is_small
    if is_large.sum() < 2 or constant_class(audit.counts) is not None:
        return found
    recall = audit.counts.only(is_large).recall(together=True)
    spans = np.nan_to_num(np.fmax.reduce(recall.value) - np.fmin.reduce(recall.value))
    if not spans.any():
        return found
    label, names = int(spans.argmax()), np.array(audit.names, object)[is_large]
    ends = [np.nanargmin(recall.value[:, label]), np.nanargmax(recall.value[:, label])]
    rate, (worst, best) = recall.at((ends, label)), names[ends]
    return [
        *found,
        f"Where the right answer is “{audit.counts.classes[label]}”, it gives it "
        f"{_times(rate.value[0])} for “{worst}”, and {_times(rate.value[1])} for "
        f"“{best}”.",
        "That difference is too large to be chance."
        if gaps(rate).low > 0
        else "That difference could be chance.",
    ]


def _times(rate: np.ndarray) -> str:
    return f"{100 * rate:.0f} times in 100"
