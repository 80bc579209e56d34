"""Cross-validation for tables in which most labels are missing."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator, StratifiedKFold

from keras_sfrl.frames.classes import Classes, read_classes
from keras_sfrl.frames.columns import as_series


class LabeledFolds(BaseCrossValidator):
    """Stratified folds of the labeled rows. Unlabeled rows are always trained on.

    Pass it as `cv`, because scikit-learn's own folds and scorers refuse missing labels.

    Args:
        classes, unlabeled: as given to `TableClassifier`.
    """

    def __init__(
        self,
        n_splits: int = 5,
        *,
        random_state: int | None = 0,
        classes: Classes = None,
        unlabeled: Any = (),
    ) -> None:
        self.n_splits, self.random_state = n_splits, random_state
        self.classes, self.unlabeled = classes, unlabeled

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split(
        self, X: Any, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        labels = as_series(y, "y")
        classes = read_classes(labels, "The labels", self.classes, self.unlabeled).codes
        labeled = np.flatnonzero(classes >= 0)
        folds = StratifiedKFold(
            self.n_splits, shuffle=True, random_state=self.random_state
        )
        for _, test in folds.split(labeled, classes[labeled]):
            yield np.delete(np.arange(len(classes)), labeled[test]), labeled[test]
