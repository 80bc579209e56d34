"""What an audit's figures would be at other thresholds."""

import numpy as np
import pandas as pd

from keras_sfrl.auditing.counts import Counts
from keras_sfrl.auditing.scores import Scored

_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_MEASURES = (
    "selection_rate",
    "true_positive_rate",
    "precision",
    "accuracy",
    "worst_group_accuracy",
    "equalized_odds_sum",
    "demographic_parity_ratio",
)


def at_thresholds(
    scored: Scored, counts: Counts, among: np.ndarray | None
) -> pd.DataFrame:
    """Of the labeled rows, for the positive class against all others."""
    is_positive, scores = (scored.true == counts.positive).astype(int), scored.scores
    figures = []
    for threshold in _THRESHOLDS:
        outcomes = is_positive, (scores[:, 0] >= threshold).astype(int)
        tallied = Counts.tally(scored.group, *outcomes, counts.groups, [0, 1], 1, None)
        summary = tallied.summary(tallied.size > 0 if among is None else among)
        figures.append([float(summary[name].value) for name in _MEASURES])
    return pd.DataFrame(figures, pd.Index(_THRESHOLDS, name="threshold"), _MEASURES)
