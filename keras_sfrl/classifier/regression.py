"""The logistic regression that networks are blended with, and compared against."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score

FOLDS = 5
_STRENGTHS = np.logspace(-3, 2, 11)
_MOST_NUMBERS_FOR_ALL_FOLDS = 2_000_000


def tuned_regression(x: np.ndarray, y: np.ndarray) -> LogisticRegression:
    """Unfitted. Its C is raised for as long as the cross-validated log loss falls."""
    folds = list(StratifiedKFold(min(FOLDS, np.bincount(y).min())).split(x, y))
    if x.size > _MOST_NUMBERS_FOR_ALL_FOLDS:
        folds = folds[:1]
    best, best_score = LogisticRegression(), -np.inf
    for strength in _STRENGTHS:
        regression = LogisticRegression(C=strength, max_iter=1000)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            scores = cross_val_score(regression, x, y, scoring="neg_log_loss", cv=folds)
        if scores.mean() <= best_score:
            break
        best, best_score = regression, scores.mean()
    return best


def fitted_weights(
    regression: LogisticRegression, x: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A kernel and a bias for every class. Of two, scikit-learn keeps one."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        regression.fit(x, y)
    signs = [-0.5, 0.5] if len(regression.classes_) == 2 else 1
    return regression.coef_.T * signs, regression.intercept_ * signs
