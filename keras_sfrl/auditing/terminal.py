"""Audits as plain text."""

import re
import textwrap
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from keras_sfrl.auditing import wording
from keras_sfrl.auditing.intervals import Estimate

if TYPE_CHECKING:
    from keras_sfrl.auditing.result import Audit

WIDTH = 100
UNITS = "In percent, with 95% intervals."


def printable(text: str) -> str:
    """Users' text cannot move the cursor or recolor the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def paragraphs(sentences: Iterable[str], prefix: str = "") -> list[str]:
    return [
        textwrap.fill(printable(prefix + text), WIDTH, break_on_hyphens=False)
        for text in sentences
    ]


def table(cells: Mapping[str, Iterable], rows: Iterable[str]) -> str:
    """Columns that do not fit the width continue below."""
    frame = pd.DataFrame({k: list(v) for k, v in cells.items()}, list(rows))
    frame = frame.rename(index=printable, columns=printable)
    text = frame.to_string(line_width=WIDTH, col_space=7)
    return re.sub(r" +\\?$", "", text, flags=re.MULTILINE)


def audit_text(audits: Mapping[str, "Audit"]) -> str:
    """The first audit in full, beside the others' summaries of the same rows."""
    audit = next(iter(audits.values()))
    shown = [name for name in audit.metrics if is_shown(audit, name)]
    metrics = {model: each.metrics for model, each in audits.items()}
    if len(audits) == 1 and audit.metrics_without_small:
        metrics = {"without small groups": audit.metrics_without_small, **metrics}
    summaries = {
        title: [wording.with_interval(figures[name]) for name in shown]
        for title, figures in metrics.items()
    }
    parts = [
        *paragraphs(audit.warnings, "Warning: "),
        *paragraphs(audit.findings),
        *_described(audit),
        table(summaries, map(wording.title, shown)),
        *map(_groups, (*audit.by_column.values(), audit)),
        *_slices(audit),
        printable(f"{UNITS} {_positive(audit)}".strip()),
    ]
    return "\n\n".join(parts)


def brief_text(audit: "Audit") -> str:
    """Its sentences, with no table."""
    return "\n\n".join(
        paragraphs([*audit.warnings, *audit.findings]) + _described(audit)
    )


def _described(audit: "Audit") -> list[str]:
    return paragraphs(
        f"In training, “{group.name}” had {'; '.join(group.traits)}."
        for group in audit.found_groups
        if group.traits
    )


def _slices(audit: "Audit") -> list[str]:
    if audit.slices is None:
        return []
    lines = [
        f"{s.rule} ({s.rows:,} rows): wrong for {wording.with_interval(_rate(s))}, "
        f"against {wording.percent(s.others)} of the rest"
        for s in audit.slices.itertuples()
    ]
    if not lines:
        return paragraphs([wording.NO_SLICE])
    return ["\n".join(["It does much worse where:", *paragraphs(lines, "- ")])]


def _rate(found: Any) -> Estimate:
    return Estimate(found.error_rate, found.low, found.high)


def is_shown(audit: "Audit", name: str) -> bool:
    return audit.has_labels or name.startswith(("selection_rate", "demographic"))


def _groups(audit: "Audit") -> str:
    cells = {"Rows": [f"{size:,}" for size in audit.counts.size]}
    if audit.people:
        cells["People"] = [f"{people:,}" for people in audit.counts.repeats.people]
    for name, rate in audit.rates.items():
        if is_shown(audit, name):
            estimates = map(rate.at, range(len(audit.names)))
            cells[wording.title(name)] = list(map(wording.with_interval, estimates))
    marks = np.where(audit.is_small, " (small)", "")
    return table(cells, map(str.__add__, audit.names, marks))


def _positive(audit: "Audit") -> str:
    classes, positive = audit.counts.classes, audit.counts.positive
    return "" if positive is None else f"The positive class is “{classes[positive]}”."
