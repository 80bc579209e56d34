"""The audit's figures, against Fairlearn, scikit-learn and simulation."""

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics
from scipy import stats
from sklearn.metrics import accuracy_score, recall_score, roc_auc_score

import keras_sfrl as sfrl

pytestmark = pytest.mark.any_backend
GAPS = ["demographic_parity_difference", "equalized_odds_difference"]


def random_case(seed, classes=2):
    rng = np.random.default_rng(seed)
    rows = rng.integers(300, 900)
    groups = pd.DataFrame(
        {
            "sex": rng.choice(["f", "m"], rows),
            "band": rng.integers(rng.integers(1, 4), size=rows),
        }
    )
    y = rng.integers(classes, size=rows)
    is_wrong = rng.random(rows) < rng.uniform(0.1, 0.3) * (1 + (groups.sex == "f"))
    return y, np.where(is_wrong, rng.integers(classes, size=rows), y), groups


@pytest.mark.parametrize("seed", range(12))
def test_values_equal_fairlearns(seed):
    y, predicted, groups = random_case(seed)
    given = {"y_true": y, "y_pred": predicted, "sensitive_features": groups}
    theirs = metrics.MetricFrame(
        metrics={
            "size": metrics.count,
            "accuracy": accuracy_score,
            "selection_rate": metrics.selection_rate,
            "true_positive_rate": metrics.true_positive_rate,
            "false_positive_rate": metrics.false_positive_rate,
        },
        **given,
    )

    result = sfrl.audit(**given)

    assert result.by_group.index.tolist() == theirs.by_group.index.tolist()
    np.testing.assert_allclose(
        result.by_group[theirs.by_group.columns], theirs.by_group
    )
    expected = {
        **theirs.overall.drop("size"),
        **{name: getattr(metrics, name)(**given) for name in GAPS},
        "equalized_odds_sum": 2
        * metrics.equalized_odds_difference(**given, agg="mean"),
        "accuracy_difference": theirs.difference()["accuracy"],
        "worst_group_accuracy": theirs.group_min()["accuracy"],
        "worst_cell_accuracy": min(
            theirs.group_min()["true_positive_rate"],
            1 - theirs.group_max()["false_positive_rate"],
        ),
    }
    assert result.summary.value[list(expected)].to_dict() == pytest.approx(expected)
    assert (result.summary.low <= result.summary.value).all()
    assert (result.summary.value <= result.summary.high).all()


@pytest.mark.parametrize("seed", range(4))
def test_with_four_classes_the_odds_gap_adds_up_the_recall_gaps(seed):
    y, predicted, groups = random_case(seed, classes=4)
    recalls = [
        recall_score(y[rows], predicted[rows], average=None)
        for rows in groups.groupby(["sex", "band"]).indices.values()
    ]

    values = sfrl.audit(y, predicted, sensitive_features=groups).summary.value

    assert values.equalized_odds_sum == pytest.approx(np.ptp(recalls, axis=0).sum())
    assert values.worst_cell_accuracy == pytest.approx(np.min(recalls))


def test_each_column_alone_is_audited_as_if_it_were_the_only_one():
    y, predicted, groups = random_case(0)
    scores = np.random.default_rng(0).random(len(y))

    both = sfrl.audit(y, predicted, sensitive_features=groups, scores=scores)
    alone = sfrl.audit(y, predicted, sensitive_features=groups.sex, scores=scores)

    assert both.by_column["sex"].to_dict() == alone.to_dict()


def test_a_rates_interval_is_scipys_exact_one():
    predicted = [1] * 7 + [0] * 13

    row = sfrl.audit([1] * 20, predicted, sensitive_features=["a"] * 20).by_group.loc[
        "a"
    ]

    expected = stats.binomtest(7, 20).proportion_ci()
    assert (row.accuracy_low, row.accuracy_high) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("rows", "recalls"),
    [
        (2000, [[0.9, 0.6]] * 10),
        (200, [[0.8, 0.7]] * 2),
        (1500, [[0.9, 0.4], [0.8, 0.7], [0.7, 0.75]]),
    ],
    ids=["ten fair groups", "two small fair groups", "unfair"],
)
@pytest.mark.slow
def test_intervals_cover_the_truth(rows, recalls):
    recalls, rng, trials = np.array(recalls), np.random.default_rng(0), 250
    accuracy, selection = recalls @ [0.7, 0.3], 0.7 + recalls @ [-0.7, 0.3]
    truth = pd.Series(
        {
            "accuracy": accuracy.mean(),
            "worst_group_accuracy": accuracy.min(),
            "worst_cell_accuracy": recalls.min(),
            "accuracy_difference": np.ptp(accuracy),
            "demographic_parity_difference": np.ptp(selection),
            "equalized_odds_difference": np.ptp(recalls, axis=0).max(),
            "equalized_odds_sum": np.ptp(recalls, axis=0).sum(),
        }
    )
    covered = found = 0
    for _ in range(trials):
        group, y = rng.integers(len(recalls), size=rows), rng.binomial(1, 0.3, rows)
        predicted = np.where(rng.random(rows) < recalls[group, y], y, 1 - y)
        summary = sfrl.audit(y, predicted, sensitive_features=group).summary
        summary = summary.loc[truth.index]
        covered += (summary.low <= truth) & (truth <= summary.high)
        found += summary.low.equalized_odds_sum > 0

    assert (covered / trials > 0.92).all(), covered
    # An interval from 0 to 1 would cover too.
    assert found / trials > 0.9 if truth.equalized_odds_sum else found / trials < 0.05


def test_auc_equals_scikit_learns_and_its_interval_covers_the_truth():
    rng, groups = np.random.default_rng(0), 400
    group = np.repeat(np.arange(groups), 80)
    y = rng.binomial(1, 0.3, len(group))
    scores = (y + rng.normal(size=len(y))).round(1)  # Rounded, to make ties.

    table = sfrl.audit(y, y, sensitive_features=group, scores=scores).by_group

    expected = [roc_auc_score(y[group == g], scores[group == g]) for g in range(10)]
    np.testing.assert_allclose(table.auc[:10], expected)
    truth = stats.norm.cdf(2**-0.5)
    assert 0.92 < ((table.auc_low <= truth) & (truth <= table.auc_high)).mean() < 0.99
    assert "calibration_error" not in table


def test_calibration_finds_the_group_whose_risks_are_overstated():
    rng = np.random.default_rng(0)
    risk, group = rng.random(20_000), np.arange(20_000) % 2
    y = rng.random(20_000) < risk * np.where(group, 0.6, 1)

    result = sfrl.audit(y, risk > 0.5, sensitive_features=group, scores=risk)

    np.testing.assert_allclose(result.by_group.calibration_error, [0, 0.2], atol=0.015)
    curve = result.calibration.loc[1]
    np.testing.assert_allclose(curve.observed, 0.6 * curve.mean_score, atol=0.05)


def test_a_missing_group_value_is_a_group():
    groups = ["a", None, " A", np.nan, "?"]

    table = sfrl.audit([0] * 5, [0, 1, 0, 1, 0], sensitive_features=groups).by_group

    assert table["size"].to_dict() == {"a": 2, "(missing)": 3}
    assert table.small.all()


def test_bands_keep_their_order():
    bands = pd.cut(pd.Series([95, 5, 15]), [0, 9, 20, 100])

    table = sfrl.audit([0, 1, 1], [0, 1, 0], sensitive_features=bands).by_group

    assert [band.right for band in table.index] == [9, 20, 100]


def test_a_rate_with_no_rows_is_undefined_and_so_are_the_odds_gaps():
    result = sfrl.audit([0, 1, 0, 0], [0, 1, 1, 0], sensitive_features=list("aabb"))

    assert np.isnan(result.by_group.true_positive_rate["b"])
    undefined = {"value": None, "low": None, "high": None}
    assert result.to_dict()["equalized_odds_difference"] == undefined
    assert result.to_dict()["equalized_odds_sum"] == undefined
    assert result.to_dict()["demographic_parity_difference"]["value"] == 0


@pytest.mark.parametrize("names", [["no", "yes"], [False, True], [-1.0, 2.5], [3, 10]])
def test_labels_of_any_type_give_the_same_figures(names):
    y, predicted, groups = random_case(1)
    names = np.array(names)

    result = sfrl.audit(names[y], names[predicted], sensitive_features=groups)

    expected = sfrl.audit(y, predicted, sensitive_features=groups)
    pd.testing.assert_frame_equal(result.by_group, expected.by_group)


def test_the_positive_class_can_be_named():
    y, predicted, groups = random_case(2)

    flipped = sfrl.audit(y, predicted, sensitive_features=groups, positive=0).by_group

    usual = sfrl.audit(y, predicted, sensitive_features=groups).by_group
    np.testing.assert_allclose(
        flipped.true_positive_rate, 1 - usual.false_positive_rate
    )


def test_without_labels_there_are_selection_rates_and_parity_only():
    result = sfrl.audit(None, [1, 1, 1, 0], sensitive_features=list("aabb"))

    defined = result.summary.value.dropna().to_dict()
    parity = {"demographic_parity_difference": 0.5, "demographic_parity_ratio": 0.5}
    assert defined == {"selection_rate": 0.75, **parity}
    assert "Accuracy" not in str(result) + result.to_html()


def test_a_row_with_no_label_counts_only_towards_selection():
    result = sfrl.audit([1, 0, None, None], [1, 0, 1, 1], sensitive_features=[0] * 4)

    assert result.summary.value[["accuracy", "selection_rate"]].tolist() == [1, 0.75]


def test_indexes_never_realign_rows():
    y = pd.Series([0, 1, 1, 0], index=[10, 11, 12, 13])
    groups = pd.Series(list("aabb"))

    assert (
        sfrl.audit(y, y.values, sensitive_features=groups).summary.value.accuracy == 1
    )
    with pytest.raises(ValueError, match="same rows in different orders"):
        sfrl.audit(y, y[::-1], sensitive_features=groups)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_true": [0, 1, 0]}, "equally many rows.*'y_true': 3"),
        ({"sensitive_features": ["a"]}, "equally many rows"),
        ({"y_pred": [0.2, 0.9, 0.4, 0.1]}, "probabilities as `scores`"),
        ({"y_pred": [0, None, 1, 1]}, "missing in row 1"),
        ({"y_pred": np.eye(4)}, "one value per row"),
        ({"y_true": ["no", "yes"] * 2}, "no class in common"),
        ({"y_pred": [-1, 1] * 2}, "name their two classes differently"),
        ({"positive": "yes"}, "positive class must be one of"),
        ({"scores": [0, np.nan, 0, 0]}, "finite.*row 1"),
        ({"scores": np.ones((4, 3))}, "a column for each"),
        ({"sensitive_features": {}}, "at least one sensitive column"),
    ],
)
def test_bad_input_is_an_error(changes, message):
    good = {"y_true": [0, 1] * 2, "y_pred": [0, 1] * 2, "sensitive_features": [0] * 4}

    with pytest.raises(ValueError, match=message):
        sfrl.audit(**good | changes)


def two_groups(recall_of_a=0.9, recall_of_b=0.6):
    """Each has 200 rows of each class, and a tenth of its negatives is predicted 1."""
    y, groups = np.tile(np.repeat([0, 1], 200), 2), np.repeat(["a", "b"], 400)
    rates = np.repeat([0.1, recall_of_a, 0.1, recall_of_b], 200)
    return y, (np.arange(800) % 200 < 200 * rates).astype(int), groups


def test_the_headline_is_about_the_large_groups():
    y, predicted, groups = two_groups()

    result = sfrl.audit([*y, 1], [*predicted, 0], sensitive_features=[*groups, "c"])

    assert "serves “b” worst" in result.findings[0]
    assert "“c”" not in result.findings[0] + result.findings[1]
    assert "too small to judge, and are marked small: “c”" in result.findings[-1]
    figures = result.to_dict()
    assert figures["worst_group_accuracy"]["value"] == 0
    assert figures["without_small_groups"]["worst_group_accuracy"]["value"] == 0.75


def test_a_small_group_that_clearly_fares_worse_is_still_named():
    y, predicted, groups = two_groups()
    more = {"sensitive_features": [*groups, *"c" * 20]}

    result = sfrl.audit([*y, *[0, 1] * 10], [*predicted, *[1, 0] * 10], **more)

    assert "more often than chance explains for “c”" in result.findings[-1]


def test_a_group_with_no_labels_leaves_the_others_gaps_standing():
    y, predicted, groups = two_groups()
    more = {"sensitive_features": [*groups, *["c"] * 50]}

    result = sfrl.audit([*y, *[None] * 50], [*predicted, *[1] * 50], **more)

    assert result.metrics["equalized_odds_sum"].value == pytest.approx(0.3)
    assert "left out of the accuracy and odds gaps" in result.findings[-1]


@pytest.mark.parametrize(
    ("recall", "warning"), [(0.01, "almost no positives"), (0.11, "than chance")]
)
def test_a_model_that_tells_nobody_apart_is_not_presented_as_fair(recall, warning):
    y, predicted, groups = two_groups(recall, recall)

    result = sfrl.audit(y, predicted, sensitive_features=groups)

    assert warning in result.warnings[0]
    assert repr(result).startswith("Warning")
    assert sfrl.audit(y, two_groups()[1], sensitive_features=groups).warnings == []


def test_a_name_that_spells_like_a_missing_value_is_a_group():
    result = sfrl.audit(None, [0, 1, 1], sensitive_features=["NA", "EU", None])

    assert list(result.by_group.index) == ["EU", "NA", "(missing)"]


def test_a_measurement_as_the_group_is_refused():
    y = np.arange(20_000) % 2

    with pytest.raises(ValueError, match=r"20,000 groups.*bands"):
        sfrl.audit(y, y, sensitive_features=np.arange(20_000))
