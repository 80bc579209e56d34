"""Which labels are classes, which mean none, and which class is the positive one."""

import numpy as np
import pandas as pd
import pytest
from loans import TRAIN, make_classifier

import keras_sfrl as sfrl
from keras_sfrl.fingerprints import Seen, fingerprints
from keras_sfrl.frames.classes import positive_index

pytestmark = pytest.mark.any_backend


def classes_of(labels, **settings):
    labels = pd.Series(np.resize(np.array(labels, object), len(TRAIN)))
    table = TRAIN.drop(columns="repaid")
    return make_classifier(**settings).read(table, labels).classes


@pytest.mark.parametrize(
    ("labels", "doubtful"),
    [
        ([-1, 0, 1], -1),
        (["-99", "1", "2"], "-99"),
        (["no", "unknown", "yes"], "unknown"),
        (["APAC", "EU", "NA"], "NA"),
        (["APAC", "Europe", "Middle East", "NA"], "NA"),
        (["#VALUE!", "no", "yes"], "#VALUE!"),
        (["None", "bad", "good"], "None"),
        ([0, 1, 99], 99),
    ],
)
def test_a_label_that_may_mean_none_is_an_error_with_an_option_for_each(
    labels, doubtful
):
    others = [label for label in labels if label != doubtful]
    given = {
        "y_pred": [others[0]] * len(labels),
        "sensitive_features": ["a"] * len(labels),
    }

    with pytest.raises(ValueError, match=r"classes=.*unlabeled="):
        classes_of(labels)
    with pytest.raises(ValueError, match=r"classes=.*unlabeled="):
        sfrl.audit(labels, **given)

    assert classes_of(labels, classes=labels) == classes_of(labels, classes="all")
    assert classes_of(labels, classes="all") == labels
    assert classes_of(labels, unlabeled=doubtful) == others
    assert sfrl.audit(labels, **given, classes=labels).counts.actual.sum() == len(
        labels
    )
    assert sfrl.audit(labels, **given, unlabeled=[doubtful]).counts.actual.sum() == len(
        others
    )


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ([-1, 1], [-1, 1]),
        ([-2, -1, 0, 1], [-2, -1, 0, 1]),
        (["none", "mild", "severe"], ["mild", "none", "severe"]),
        (["yes", "no", "NA"], ["no", "yes"]),
        (["YES", "NO", "NA"], ["NO", "YES"]),
        (["0", "1", "NA"], ["0", "1"]),
        ([0, 1, 50, 99], [0, 1, 50, 99]),
        (["0", "0,0", "1", "1,0"], ["0", "1"]),
    ],
)
def test_clear_labels_need_no_option(labels, classes):
    assert classes_of(labels) == classes


@pytest.mark.parametrize(
    "slip", ["yse", "Y", "Total", "HIV-positive", "ask the clerk again"]
)
def test_a_slip_or_a_remark_is_no_class(slip):
    with pytest.raises(ValueError, match=f"Is '{slip}' a class"):
        classes_of(["yes", "no"] * 100 + [slip])


def test_a_model_trained_with_minus_one_as_no_label_is_scored_and_folded_so():
    labels = TRAIN.repaid.map({"no": 0, "yes": 1}).fillna(-1)
    model = make_classifier(unlabeled=[-1], epochs=0).fit(TRAIN, labels)

    folds = sfrl.LabeledFolds(2, unlabeled=[-1]).split(TRAIN, labels)

    assert model.score(TRAIN, labels) == model.score(TRAIN[:200], labels[:200])
    assert model.audit(TRAIN, labels, groups="sex").counts.actual.sum() == 200
    assert max(test.max() for _, test in folds) == 199


@pytest.mark.parametrize(
    ("classes", "positive"),
    [
        (["Yes", "no"], "Yes"),
        (["No", "yes"], "yes"),
        (["10", "9"], "10"),
        (["<=50K", ">50K"], ">50K"),
        (["yes", "no"], "no"),
    ],
)
def test_the_positive_class_does_not_depend_on_letter_case(classes, positive):
    assert classes[positive_index(classes, None)] == positive


@pytest.mark.parametrize("values", [3, 12, 60, 10**6])
def test_fresh_rows_raise_no_alarm_however_often_rows_are_equal(values):
    for seed in range(20):
        rows = np.random.default_rng(seed).zipf(1.3, (4000, 2)) % values
        for trained in rows[:3000], np.unique(rows[:3000], axis=0):
            assert Seen.of(trained).share_among(fingerprints(rows[3000:])) == 0
