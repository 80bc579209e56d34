"""Rare outcomes and weights: `recall`, `select`, `class_weight` and `sample_weight`."""

import copy
import functools

import numpy as np
import pytest
from fairlearn.metrics import MetricFrame
from kinds import vector_classifier
from sklearn.metrics import precision_score, recall_score
from test_found_groups import population

import keras_sfrl as sfrl
from keras_sfrl.classifier import recall

pytestmark = pytest.mark.any_backend
RATES = (0.99, 0.01), (0.91, 0.09)
X, Y, GROUP, _ = population(30_000, 1, RATES)
POOL, TRUTH, *_ = population(6000, 0, RATES)
LABELS = np.where(np.arange(6000) < 2000, TRUTH, np.nan)


@functools.cache
def fitted():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recall, "FOLDS", 2)
        return vector_classifier(recall=0.7, epochs=0).fit(POOL, LABELS)


def changed(**settings):
    return copy.copy(fitted()).set_params(**settings)


@pytest.mark.parametrize("balance", [0, 0.02])
def test_recall_and_select_are_met_at_any_balance(balance):
    finder = changed(balance=balance)
    selector = changed(balance=balance, recall=None, select=0.1)

    predicted, reach = finder.predict(X), finder._policy().reach

    assert 0.7 <= reach.recall.value < 0.74
    assert reach.recall.low < recall_score(Y, predicted) < reach.recall.high
    assert reach.precision.low < precision_score(Y, predicted) < reach.precision.high
    assert selector.predict(POOL[2000:]).mean() == pytest.approx(0.1, abs=0.003)
    assert (finder._policy().shifts is None) == (balance == 0)


def test_a_file_and_an_export_keep_the_threshold(tmp_path):
    fitted().save(tmp_path / "m.keras")

    loaded = sfrl.load(tmp_path / "m.keras")

    assert loaded.threshold_ == loaded.servable().threshold == fitted().threshold_
    assert loaded.set_params(recall=0.9).threshold_ < fitted().threshold_
    assert "set to find 90% of positives" in loaded.audit(X, Y).about["Threshold"]
    with pytest.raises(ValueError, match="Train again"):
        loaded.set_params(positive=0).predict(X)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"recall": 0.8, "threshold": 0.1}, "only one of"),
        ({"recall": 0.8, "select": 0.1}, "only one of"),
        ({"recall": 80}, "from 0 to 1"),
        ({"select": 1}, "below 1"),
        ({"recall": 0.999}, "needs 999 positives"),
        ({"class_weight": {2: 1}}, "dict by the classes"),
        ({"class_weight": {1: -1}}, "above 0"),
    ],
)
def test_a_bad_setting_is_an_error_before_training(settings, message):
    with pytest.raises(ValueError, match=message):
        vector_classifier(**settings).read(POOL, LABELS)


def test_it_says_when_it_finds_nobody_and_weights_mend_that(capsys):
    x, y, *_ = population(1200, 0, RATES, signal=0.8)

    plain = vector_classifier(epochs=0, verbose=1).fit(x, y)
    weighted = vector_classifier(epochs=0, class_weight="balanced").fit(x, y)

    assert "finds almost no positives" in capsys.readouterr().out
    assert plain.predict(x)[y == 1].mean() < 0.15
    assert weighted.predict(x)[y == 1].mean() > 0.6


def test_a_class_weight_is_a_sample_weight_and_zero_hides_a_label():
    def rows(weights=None, **settings):
        return (
            vector_classifier(**settings).read(POOL, LABELS, sample_weight=weights).rows
        )

    by_class, by_row = rows(class_weight={1: 4}), rows(7 + 21 * LABELS)

    np.testing.assert_allclose(by_class.labeled.weights, by_row.labeled.weights)
    assert np.sum(rows(np.arange(6000) % 2).classes >= 0) == 1000
    for weights in np.full(6000, -1), np.zeros(6000), np.full(6000, np.nan):
        with pytest.raises(ValueError, match="sample_weight"):
            rows(weights)


def survey(rng, rows=400):
    """Right for 90% of light rows and 60% of heavy ones, and so for 65% by weight."""
    weights, y = rng.choice([0.2, 1.0], rows), rng.integers(2, size=rows)
    return y, y ^ (rng.random(rows) > np.where(weights < 1, 0.9, 0.6)), weights


def test_a_weighted_audit_matches_fairlearn_and_counts_plain_rows():
    y, predicted, weights = survey(np.random.default_rng(0))
    groups = np.arange(400) % 2

    result = sfrl.audit(y, predicted, sensitive_features=groups, sample_weight=weights)

    measures = {"true_positive_rate": recall_score, "precision": precision_score}
    expected = MetricFrame(
        metrics=measures,
        y_true=y,
        y_pred=predicted,
        sensitive_features=groups,
        sample_params={name: {"sample_weight": weights} for name in measures},
    )
    np.testing.assert_allclose(result.by_group[[*measures]], expected.by_group)
    assert result.by_group[["size", "labeled"]].to_numpy().tolist() == [[200, 200]] * 2
    assert "400 rows, with survey weights" in result.to_html()
    assert result.people is None


def test_its_intervals_cover_the_truth_and_are_no_wider_than_need_be():
    rng, groups = np.random.default_rng(0), np.arange(200 * 400) // 400
    y, predicted, weights = survey(rng, len(groups))

    rates = sfrl.audit(
        y, predicted, sensitive_features=groups, sample_weight=weights
    ).by_group

    assert np.mean((rates.accuracy_low < 0.65) & (rates.accuracy_high > 0.65)) >= 0.93
    assert (
        np.mean(rates.accuracy_high - rates.accuracy_low) < 4.7 * rates.accuracy.std()
    )
