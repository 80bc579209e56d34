"""The linear probe that classifiers of vectors and photos are measured against."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler


def fit_probe(vectors: np.ndarray, labels: np.ndarray) -> Pipeline:
    """`labels` are those of the first vectors. All of them set the scale."""
    scaler = StandardScaler().fit(vectors)
    grid = {"C": np.logspace(-3, -1, 5)}
    search = GridSearchCV(
        LogisticRegression(max_iter=1000), grid, scoring="neg_log_loss"
    )
    return make_pipeline(
        scaler, search.fit(scaler.transform(vectors[: len(labels)]), labels)
    )
