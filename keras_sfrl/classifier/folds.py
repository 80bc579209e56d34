"""Cross-validation for examples of which most labels are missing."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator, StratifiedKFold
from sklearn.utils import check_random_state

from keras_sfrl.frames.classes import Classes, read_classes
from keras_sfrl.frames.columns import as_frame, as_series, column, require_paired
from keras_sfrl.frames.entities import entity_codes
from keras_sfrl.frames.row_facts import read_flags
from keras_sfrl.people import People, representatives, with_their_others


class LabeledFolds(BaseCrossValidator):
    """Stratified folds of the labeled rows. Unlabeled rows are always trained on.

    Pass it as `cv`, because scikit-learn's own folds and scorers refuse missing labels.

    Args:
        classes, unlabeled: as given to the classifier.
        entity: the id of each row's person, or the name of that column. A person's rows
            fall in one fold. scikit-learn's `groups` does the same.
        picked: as in `fit`. Those rows are trained on, and never tested on.
    """

    def __init__(
        self,
        n_splits: int = 5,
        *,
        random_state: int | None = 0,
        classes: Classes = None,
        unlabeled: Any = (),
        entity: Any = None,
        picked: Any = None,
    ) -> None:
        self.n_splits, self.random_state = n_splits, random_state
        self.classes, self.unlabeled, self.entity = classes, unlabeled, entity
        self.picked = picked

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split(
        self, X: Any, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        labels = as_series(y, "y")
        classes = read_classes(labels, "The labels", self.classes, self.unlabeled).codes
        ids = groups if self.entity is None else self.entity
        ids, picked = (
            column(as_frame(X, "X"), given.strip(), purpose)
            if isinstance(given, str)
            else given
            for given, purpose in (
                (ids, "to tell people apart by"),
                (self.picked, "for `picked`"),
            )
        )
        require_paired(y=y, entity=ids, picked=picked)
        if picked is not None:
            classes = np.where(
                read_flags(as_series(picked, "picked"), "picked"), -1, classes
            )
        people = None if ids is None else entity_codes(ids)
        rng = check_random_state(self.random_state)
        return stratified_folds(classes, people, self.n_splits, rng)


def stratified_folds(
    classes: np.ndarray,
    people: People,
    count: int,
    rng: np.random.RandomState | None = None,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rows to train on and the labeled rows to test on, fold by fold."""
    rows = representatives(people, classes)
    folds = StratifiedKFold(count, shuffle=rng is not None, random_state=rng)
    for _, tested in folds.split(rows, classes[rows]):
        is_apart = with_their_others(rows[tested], people, len(classes))
        yield np.flatnonzero(~is_apart), np.flatnonzero(is_apart & (classes >= 0))
