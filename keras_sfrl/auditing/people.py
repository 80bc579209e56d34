"""Whose rows are in the table of counts, and what that means for each group."""

import dataclasses
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from keras_sfrl.auditing.effects import rate_effects


class Repeats(NamedTuple):
    """By group: its people, those with a labeled row, and each rate's design effect."""

    people: np.ndarray
    labeled: np.ndarray
    accuracy: np.ndarray | float = 1
    recall: np.ndarray | float = 1
    selection: np.ndarray | float = 1
    false_positives: np.ndarray | float = 1
    precision: np.ndarray | float = 1


@dataclasses.dataclass(frozen=True)
class People:
    """Rows by person and by cell of the table of counts.

    Attributes:
        rows: sparse, with a column for each cell that occurs.
        group: each column's, or -1 if it is left out.
        true: each column's true class, or the number of classes if it has no label.
        predicted: each column's predicted class.
    """

    rows: sparse.csr_array
    group: np.ndarray
    true: np.ndarray
    predicted: np.ndarray
    # Shared by all groupings of these rows, since an audit asks for each many times.
    _known: dict[bytes, Repeats] = dataclasses.field(default_factory=dict)

    @classmethod
    def tally(
        cls,
        person: np.ndarray,
        cells: np.ndarray,
        shape: tuple,
        weights: np.ndarray | None,
    ) -> Self:
        column, occurring = pd.factorize(cells)
        weights = np.ones(len(person)) if weights is None else weights
        rows = sparse.csr_array((weights, (person, column)))
        group, true, predicted = np.unravel_index(occurring, shape)
        return cls(rows, group, true, predicted)

    def regrouped(self, into: np.ndarray) -> Self:
        """Group i becomes `into[i]`, or is left out if that is -1."""
        return dataclasses.replace(self, group=np.append(into, -1)[self.group])

    def repeats(self, groups: int, classes: int, positive: int | None) -> Repeats:
        if (key := self.group.tobytes()) not in self._known:
            self._known[key] = self._repeats(groups, classes, positive)
        return self._known[key]

    def _repeats(self, groups: int, classes: int, positive: int | None) -> Repeats:
        group, true, predicted = self.group, self.true, self.predicted

        def by_group(among: np.ndarray) -> sparse.csr_array:
            return self._summed(among, group, groups)

        def by_class(among: np.ndarray, label: np.ndarray) -> sparse.csr_array:
            return self._summed(among, group * classes + label, groups * classes)

        is_kept, has_label, is_right = group >= 0, true < classes, true == predicted
        rows, labeled = by_group(is_kept), by_group(has_label)
        recall = rate_effects(by_class(has_label, true), by_class(is_right, true))
        found = Repeats(
            np.bincount(rows.indices, minlength=groups),
            np.bincount(labeled.indices, minlength=groups),
            rate_effects(labeled, by_group(is_right)),
            recall.reshape(groups, classes),
        )
        if positive is None:
            selection = rate_effects(rows, by_class(is_kept, predicted), classes)
            return found._replace(selection=selection.reshape(groups, classes))
        is_selected, is_negative = predicted == positive, has_label & (true != positive)
        return found._replace(
            selection=rate_effects(rows, by_group(is_selected))[:, None],
            false_positives=rate_effects(
                by_group(is_negative), by_group(is_negative & is_selected)
            ),
            precision=rate_effects(
                by_group(has_label & is_selected), by_group(is_right & is_selected)
            ),
        )

    def _summed(
        self, among: np.ndarray, place: np.ndarray, places: int
    ) -> sparse.csr_array:
        """Each person's rows in the columns `among`, added up by their `place`."""
        columns = np.flatnonzero(among & (self.group >= 0))
        entries = np.ones(len(columns)), (columns, place[columns])
        return self.rows @ sparse.csr_array(entries, (len(place), places))
