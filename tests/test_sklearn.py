"""scikit-learn's own checks. They need tables of numbers, and so pass over images."""

import pytest
from helpers import only_on
from sklearn.utils.estimator_checks import parametrize_with_checks

import keras_sfrl as sfrl
from keras_sfrl.model import pretraining

# They fit some hundred models, and PyTorch compiles none.
pytestmark = [only_on("torch"), pytest.mark.slow]
QUICK = {"units": (8,), "epochs": 1, "steps_per_epoch": 1, "verbose": 0}

REASONS = {
    "check_supervised_y_2d": "One column of labels is taken with no warning.",
    "check_sample_weight_equivalence_on_dense_data": "Repeated rows are drawn apart.",
}
FOR_TABLES = {
    "check_estimators_empty_data_messages": "The error says why no column is left.",
    **dict.fromkeys(
        ["check_pipeline_consistency", "check_fit2d_1feature"],
        "Each of its columns gives the label away, and so is left out.",
    ),
}
FOR_VECTORS = dict.fromkeys(
    ["check_sample_weights_shape", "check_sample_weights_not_overwritten"],
    "Its 16 rows are copies of 4, which are too few.",
)


def expected_failures(estimator):
    return REASONS | (
        FOR_TABLES if isinstance(estimator, sfrl.TableClassifier) else FOR_VECTORS
    )


@parametrize_with_checks(
    [sfrl.TableClassifier(**QUICK), sfrl.VectorClassifier(**QUICK)],
    expected_failed_checks=expected_failures,
    xfail_strict=True,
)
def test_scikit_learn(estimator, check, monkeypatch):
    monkeypatch.setattr(pretraining, "MAX_EPOCHS", 1)
    check(estimator)
