"""The result of an audit, in each form that a reader may want."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from keras_sfrl.auditing import findings, flaws, opening, terminal
from keras_sfrl.auditing.counts import Counts
from keras_sfrl.auditing.groups import group_name
from keras_sfrl.auditing.intervals import Estimate, as_columns
from keras_sfrl.auditing.report import Report, records, render
from keras_sfrl.auditing.scores import Scored
from keras_sfrl.auditing.subject import FoundGroup, Subject
from keras_sfrl.auditing.thresholds import at_thresholds
from keras_sfrl.frames.writing import to_plain


class Audit(Report):
    """What `audit` returns. Print it, show it in a notebook, or save it.

    Attributes:
        counts: the table from which all but AUC and calibration follow.
        exposed: the sensitive columns that were inputs of the model.
        subject: what was audited. Set its `data` or `model_file` to name them.
    """

    model: str | None = None
    """The `digest` of the model, if the audit was made from one."""
    trained_share: float = 0.0
    """About what share of the rows that model was trained on, if it can tell."""
    found_groups: Sequence[FoundGroup] = ()
    """What the groups are, if the model found them itself."""
    slices: pd.DataFrame | None = None
    """As from `find_slices`, in a table classifier's own audit."""

    def __init__(
        self, counts: Counts, scored: Scored | None, exposed: Sequence[str]
    ) -> None:
        self.counts, self._scored, self.exposed = counts, scored, list(exposed)
        self.subject = Subject()

    @functools.cached_property
    def metrics(self) -> dict[str, Estimate]:
        """The figures for all rows, and the worst cases and gaps between groups."""
        return self.counts.summary()

    @functools.cached_property
    def metrics_without_small(self) -> dict[str, Estimate] | None:
        """The same without the small groups, if there are some and two others."""
        is_large = ~self.is_small
        is_useful = 2 <= is_large.sum() < len(is_large)
        return self.counts.summary(is_large) if is_useful else None

    @functools.cached_property
    def rates(self) -> dict[str, Estimate]:
        """Each measure of `by_group`, as arrays."""
        from_scores = self._scored.by_group(len(self.names)) if self._scored else {}
        return self.counts.by_group() | from_scores

    @functools.cached_property
    def names(self) -> list[str]:
        groups = self.counts.groups
        values = groups if groups.nlevels > 1 else zip(groups)
        return [group_name(each, groups.names) for each in values]

    @property
    def has_labels(self) -> bool:
        return bool(self.counts.actual.any())

    @property
    def people(self) -> int | None:
        """How many people the rows are of, if `entity` was given."""
        if self.counts.people is None:
            return None
        count = self.counts.people.rows.shape[0]
        is_of_rows = self.counts.is_weighted and count == self.counts.size.sum()
        return None if is_of_rows else count

    @property
    def is_small(self) -> np.ndarray:
        repeats = self.counts.repeats
        people = repeats.labeled if self.has_labels else repeats.people
        return people < findings.SMALL_GROUP

    @property
    def worst_served(self) -> int | None:
        """The index of the least accurate large group, unless all are alike."""
        accuracy = np.where(self.is_small, np.nan, self.rates["accuracy"].value)
        differ = len(set(accuracy[~np.isnan(accuracy)])) > 1
        return int(np.nanargmin(accuracy)) if differ else None

    @property
    def summary(self) -> pd.DataFrame:
        """`metrics`, with the columns `value`, `low` and `high`."""
        values = np.array(list(self.metrics.values()))
        return pd.DataFrame(values, list(self.metrics), Estimate._fields)

    @property
    def by_group(self) -> pd.DataFrame:
        """A row for each group: its size, its rates, and then their intervals."""
        return pd.DataFrame(self._sizes() | as_columns(self.rates), self.counts.groups)

    def _sizes(self) -> dict[str, np.ndarray]:
        counts = self.counts
        return {
            "size": counts.size,
            **({"people": counts.repeats.people} if self.people else {}),
            "labeled": counts.labeled,
            "small": self.is_small,
        }

    @functools.cached_property
    def by_column(self) -> dict[str, "Audit"]:
        """The audit of each sensitive column alone, if there are several."""
        groups, audits = self.counts.groups, {}
        for name in groups.names if groups.nlevels > 1 else ():
            into, coarser = groups.get_level_values(name).factorize()
            counts = self.counts.merged(into, coarser.rename(name))
            scored = self._scored and self._scored._replace(
                group=into[self._scored.group]
            )
            audits[name] = Audit(counts, scored, [name] * (name in self.exposed))
        return audits

    @functools.cached_property
    def calibration(self) -> pd.DataFrame | None:
        """By group and tenth of the probability: the mean score and the true rate."""
        if self._scored is None or not self._scored.are_probabilities:
            return None
        return self._scored.calibration(self.counts.groups)

    @functools.cached_property
    def thresholds(self) -> pd.DataFrame | None:
        """The main figures if the positive class were predicted from each one up."""
        scored = self._scored
        if not scored or self.counts.positive is None or not scored.are_probabilities:
            return None
        among = ~self.is_small if self.metrics_without_small else None
        return at_thresholds(scored, self.counts, among)

    @property
    def base_rate(self) -> float:
        """The positive class's share of the labeled rows."""
        actual, positive = self.counts.actual.sum(axis=0), self.counts.positive
        if positive is None or not self.has_labels:
            return np.nan
        return actual[positive] / actual.sum()

    @property
    def about(self) -> dict[str, str]:
        """What was audited, in words."""
        return opening.about(self)

    @property
    def headline(self) -> list[str]:
        """The gist of `findings`, for someone who is no specialist."""
        return opening.headline(self)

    @property
    def warnings(self) -> list[str]:
        """What makes the figures misleading. Every form of the audit starts with it."""
        return flaws.warnings(self)

    @property
    def findings(self) -> list[str]:
        """Who is served worst, by how much, and how sure that is."""
        return findings.findings(self)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON: fractions of 1, and None where undefined."""
        thresholds = None if self.thresholds is None else self.thresholds.reset_index()
        return {
            "about": self.about,
            "headline": self.headline,
            **self._figures(),
            "base_rate": None if np.isnan(self.base_rate) else float(self.base_rate),
            "found_groups": {g.name: list(g.traits) for g in self.found_groups} or None,
            "slices": records(self.slices),
            "thresholds": records(thresholds),
        }

    def _figures(self) -> dict[str, Any]:
        counts, positive = self.counts, self.counts.positive
        classes = to_plain(counts.classes)
        groups = counts.groups.to_frame().astype(object).to_dict("records")
        sizes = self._sizes()
        return {
            "warnings": self.warnings,
            "findings": self.findings,
            "model": self.model,
            "trained_share": self.trained_share,
            "rows": int(counts.size.sum()),
            **({"people": self.people} if self.people else {}),
            "classes": classes,
            "positive": None if positive is None else classes[positive],
            **_plain(self.metrics),
            "without_small_groups": _plain(self.metrics_without_small or {}) or None,
            "by_group": [
                {
                    "group": to_plain(group),
                    **{name: each[row].item() for name, each in sizes.items()},
                    **{name: r.at(row).to_dict() for name, r in self.rates.items()},
                }
                for row, group in enumerate(groups)
            ],
            "by_column": {name: a._figures() for name, a in self.by_column.items()},
        }

    def page(self) -> str:
        return render("audit.html", audit=self)

    def __repr__(self) -> str:
        return terminal.audit_text({"all rows": self})


def _plain(metrics: dict[str, Estimate]) -> dict[str, Any]:
    return {name: metric.to_dict() for name, metric in metrics.items()}
