"""`compare`: fair splits, no leaks, honest intervals and verdicts."""

import json

import numpy as np
import pandas as pd
import pytest
from loans import TEST, TRAIN, loans, make_classifier
from scipy import stats
from stand_ins import Ours

import keras_sfrl as sfrl
from keras_sfrl.auditing.counts import FAIRNESS_METRICS
from keras_sfrl.classifier import regression
from keras_sfrl.comparison import names, peers
from keras_sfrl.comparison.result import Comparison, mean_over_splits
from keras_sfrl.comparison.splits import split_rows

pytestmark = pytest.mark.any_backend


@pytest.fixture
def tasks(monkeypatch):
    """Puts a rule in place of every model, and lists what each got to train on."""
    seen = []

    def train(task, cut):
        seen.append(task)
        income = task.training.reader.columns.index("income")
        return lambda matrix: (
            np.c_[np.full(len(matrix), cut), matrix[:][:, income]]
            / (cut + matrix[:][:, [income]])
        )

    for place, name in enumerate(peers.MODELS, 1):
        cut = 3000 + 1000 * place
        monkeypatch.setitem(peers.MODELS, name, lambda task, cut=cut: train(task, cut))
    monkeypatch.setattr(peers, "ours", lambda task: Ours(train(task, 3000)))
    return seen


def has_any(task, incomes):
    return np.isin(task.training.rows.inputs[:, 0], incomes.astype("float32")).any()


def compare(table=TRAIN, **options):
    options = {"groups": ["sex"], "splits": 2, "verbose": 0} | options
    return sfrl.compare(table, "repaid", **options)


@pytest.mark.slow
def test_every_model_and_ceiling_trains_and_is_reported(monkeypatch):
    monkeypatch.setattr(regression, "FOLDS", 2)
    classifier = make_classifier(units=(16,), learning_rate=0.01)

    result = compare(loans(500), classifier=classifier, labeled=150, ceilings=True)

    ceilings = [names.ALL_LABELS, names.GIVEN_GROUPS]
    assert result.models == [
        names.OURS,
        names.BALANCED,
        *names.PEERS,
        names.MATCHED,
        *ceilings,
    ]
    assert (result.summary.accuracy > 0.7).all()
    assert json.loads(result.to_json())["best_peer"] in names.PEERS
    for text in str(result), result.to_html():
        assert all(model in text for model in result.models)


def test_splits_follow_the_documented_protocol():
    order = np.random.default_rng(3).permutation(1000)

    (split,) = split_rows(np.ones(1000, bool), None, 100, [3])

    np.testing.assert_array_equal(split.test, order[:200])
    np.testing.assert_array_equal(split.training[split.labeled], order[200:300])
    np.testing.assert_array_equal(split.training[~split.labeled], order[300:])


def test_all_models_get_the_same_rows_and_no_group_or_test_row(tasks):
    compare(TRAIN.assign(gender=TRAIN.sex), ignore=["age"], labeled=80)

    assert len(tasks) == 14
    splits = split_rows(TRAIN.repaid.notna().to_numpy(), None, 80, [0, 1])
    for split, (task, *others) in zip(splits, (tasks[:7], tasks[7:]), strict=True):
        assert all(other is task for other in others)
        assert task.training.reader.columns == ["income", "job", "owns home", "opened"]
        assert not has_any(task, TRAIN.income[split.test])
        classes = task.training.rows.classes
        assert (len(classes), np.sum(classes >= 0)) == (360, 80)


def test_the_matched_peer_selects_as_many_rows_as_ours(tasks):
    rates = compare(loans(3000), best_peer=names.BOOSTING).summary.selection_rate

    assert rates[names.BOOSTING] < rates[names.OURS] - 0.3
    assert rates[names.MATCHED] == pytest.approx(rates[names.OURS], abs=0.005)


def test_an_audit_table_is_tested_on_and_never_trained_on(tasks):
    audit_table = pd.concat([TEST, TRAIN.head(50)]).assign(
        id=range(350), opened=lambda table: table.opened.astype("str") + " 00:00:00"
    )

    result = compare(TRAIN.assign(sex=None), audit_table=audit_table)

    assert not any(has_any(task, TRAIN.income[:50]) for task in tasks)
    assert "150 labeled and 200 unlabeled rows, and tests on 175" in result.notes[0]
    assert "50 more rows match one in the audit table" in result.notes[1]


@pytest.mark.usefixtures("tasks")
def test_among_rows_that_look_alike_only_an_identifier_shows_who_is_audited():
    table, strangers = (
        rows[["id", "sex", "repaid"]].assign(income=rows.income.round(-3) + 1)
        for rows in (TRAIN, TEST.assign(id=TEST.id + 400))
    )

    apart = compare(table, audit_table=strangers)
    overlapping = compare(table, audit_table=pd.concat([strangers, table[:30]]))

    assert "match one" not in " ".join(apart.notes)
    assert overlapping.notes[1].startswith("30 more rows match one")


def test_small_groups_and_useless_models_do_not_make_the_verdict(tasks):
    table = loans(600)
    table.loc[::30, "sex"] = "Other"

    result = compare(table)

    assert "too small to judge" in result.warnings[-1]
    assert "“boosting” found almost none of a class" in " ".join(result.warnings)
    assert result.runs.equalized_odds_sum.notna().all()


def test_the_interval_is_nadeau_and_bengios():
    values = pd.Series([0.80, 0.83, 0.79, 0.84, 0.81])
    error = np.sqrt(values.var() * (1 / 5 + 20 / 80))

    _, *interval = mean_over_splits(values, overlap=0.25)

    assert interval == pytest.approx(stats.t.interval(0.95, 4, values.mean(), error))


def made_up(ours, one_class=False):
    """Boosting is the best peer at 0.8 on every metric, and ours varies by split."""
    figures = {names.OURS: ours, names.SIMCLR: [0.7] * 4, names.BOOSTING: [0.8] * 4}
    figures[names.BALANCED] = np.array(ours) - [0.05, 0.06, 0.05, 0.06]
    metrics = "accuracy", "true_positive_rate", "selection_rate", *FAIRNESS_METRICS
    records = [
        {"seed": seed, "model": model, "matched": matched, "smallest_group": 99}
        | dict.fromkeys(["one_class", "useless"], one_class and model == names.OURS)
        | {"omits_small_groups": False, "balance": np.nan}
        | dict.fromkeys(metrics, value)
        for model, values in figures.items()
        for seed, value in enumerate(values)
        for matched in {False, model in names.PEERS}
    ]
    return Comparison(pd.DataFrame(records), 0.25, None, 2, [])


@pytest.mark.parametrize(
    ("ours", "first", "second"),
    [
        ([0.85, 0.86, 0.85, 0.84], "It helped.", "gap is wider"),
        ([0.75, 0.76, 0.75, 0.74], "“boosting” did better", "gap is narrower"),
        ([0.9, 0.75, 0.88, 0.79], "cannot tell whether", "cannot tell its odds gap"),
    ],
)
def test_the_verdict_follows_the_interval(ours, first, second):
    verdict = made_up(ours).verdict

    assert first in verdict[0]
    assert second in verdict[1]
    assert verdict[2].startswith("Balancing narrows the odds gap: -5.5 points")


def test_a_collapsed_model_gets_no_credit_for_its_gaps():
    result = made_up([0.1, 0.1, 0.11, 0.1], one_class=True)

    assert str(result).startswith("Warning: “keras-sfrl” predicted one class")
    assert "no verdict" in result.verdict[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": ["sx"]}, "nearest is 'sex'"),
        ({"ignore": ["Age"]}, "nearest is 'age'"),
        ({"table": TRAIN.assign(sex="f")}, "every row in one group"),
        ({"splits": 1}, "splits"),
        ({"labeled": 161}, "Up to 160"),
        ({"labeled": 6}, "5 labeled training rows of each class"),
        ({"audit_table": TEST.drop(columns="job")}, "no column 'job'"),
        ({"audit_table": TEST.assign(repaid=None)}, "Too few rows have a label"),
    ],
)
def test_bad_input_is_an_error_before_any_training(options, message, tasks):
    with pytest.raises(ValueError, match=message):
        compare(**options)
    assert tasks == []
