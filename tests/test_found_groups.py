"""Found groups, `balance`, and audits and comparisons with no groups."""

import copy
import functools
import json

import numpy as np
import pandas as pd
import pytest
import stand_ins
from fairlearn import metrics
from helpers import ROOT
from kinds import KINDS, vector_classifier
from scipy import special
from sklearn.metrics import adjusted_rand_score

import keras_sfrl as sfrl
from keras_sfrl.classifier.balancing import Forecast, Rule
from keras_sfrl.classifier.clustering import Known, find_groups
from keras_sfrl.cli.main import main
from keras_sfrl.comparison import names
from keras_sfrl.frames.cells import DataWarning

any_backend = pytest.mark.any_backend


def population(count, seed=0, rates=((0.75, 0.25), (0.3, 0.7)), signal=1.6):
    """Vectors, classes, groups and true logits. `rates` are by group and class."""
    rng, rates = np.random.default_rng(seed), np.array(rates)
    (groups, classes), x = rates.shape, rng.normal(size=(count, 16))
    group = rng.integers(groups, size=count)
    y = (rng.random((count, 1)) > rates[group].cumsum(axis=1)).sum(axis=1)
    x[:, :classes] += signal / np.sqrt(2) * np.eye(classes)[y]
    x[:, 7:] += 3 * (np.arange(9) % groups == group[:, None])
    return x, y, group, signal / np.sqrt(2) * x[:, :classes] + np.log(rates[group])


X, Y, GROUP, _ = population(4000, seed=1)


@functools.cache
def fitted():
    x, y, *_ = population(1500)
    return vector_classifier().fit(x, np.where(np.arange(1500) < 600, y, np.nan))


def balanced(balance=0.02, **settings):
    return copy.copy(fitted()).set_params(balance=balance, **settings)


def odds_gap(y, predicted, group):
    recall = pd.Series(y == predicted).groupby([y, group]).mean().unstack()
    return (recall.max(axis=1) - recall.min(axis=1)).sum()


def clustered(x, y, logits):
    return find_groups(x, special.softmax(logits, axis=1), Known(x[:300], y[:300]), 0)


@any_backend
class TestClusters:
    @pytest.mark.parametrize("signal", [1.5, 2, 2.8])
    def test_they_are_not_the_classes_though_the_model_is_poor(self, signal):
        rng, y = np.random.default_rng(0), np.arange(3000) % 2
        x = rng.normal(size=(3000, 64)) + signal * np.outer(y, np.arange(64) < 1)
        guess = 0.45 * signal * (x[:, 0] + 1.5 * x[:, 1] - signal / 2) / 1.5

        partition = clustered(x, y, np.c_[-guess, guess] / 2)

        assert partition is None or adjusted_rand_score(y, partition.groups(x)) < 0.1

    @pytest.mark.parametrize("count", [2, 3])
    def test_planted_groups_are_found_and_counted(self, count):
        x, y, group, logits = population(
            900, rates=[(0.7, 0.3), *[(0.4, 0.6)] * (count - 1)]
        )

        found = clustered(x, y, logits).groups(x)

        assert adjusted_rand_score(group, found) > 0.95
        assert (np.diff(np.bincount(found)) <= 0).all()

    @pytest.mark.parametrize("classes", [2, 5])
    def test_they_are_not_the_classes_though_these_differ_more(self, classes):
        x, y, group, logits = population(
            900, rates=np.full((2, classes), 1 / classes), signal=20
        )

        found = clustered(x, y, logits).groups(x)

        assert adjusted_rand_score(group, found) > 0.9

    def test_there_are_none_if_inputs_differ_only_in_their_class(self):
        flags = np.eye(2)[np.arange(100) % 2]

        assert clustered(flags, np.arange(100) % 2, 3 * flags) is None

    def test_a_few_outliers_are_no_group(self):
        x, y, _, logits = population(900)
        x[:3] += 60

        partition = clustered(x, y, logits)

        assert np.bincount(partition.groups(x)).min() > 300


@any_backend
@pytest.mark.parametrize(
    ("rates", "rule"),
    [
        ([(0.75, 0.25), (0.3, 0.7)], Rule(1, None)),
        ([(0.99, 0.01), (0.88, 0.12)], Rule(1, 0.15)),
        ([(0.6, 0.3, 0.1), (0.1, 0.3, 0.6), (0.3, 0.4, 0.3)], Rule(None, None)),
    ],
)
def test_a_forecast_from_true_probabilities_comes_true(rates, rule):
    _, _, group, logits = population(5000, rates=rates)
    forecast = Forecast.blurred(logits, np.eye(len(rates))[group])
    _, y, group, logits = population(60_000, 1, rates)

    idle, trade = (forecast.trade(balance, rule) for balance in (0, 0.01))

    before, after = (
        forecast._decided(logits + t.shifts[group], rule) for t in (idle, trade)
    )
    assert 0 < trade.cost <= 0.01
    assert 0.003 < np.mean(before == y) - np.mean(after == y) < 0.0105
    assert trade.gap < 0.7 * idle.gap
    assert odds_gap(y, after, group) == pytest.approx(trade.gap, abs=0.15)
    np.testing.assert_allclose(np.bincount(after), np.bincount(before), atol=600)


@pytest.mark.core
def test_balance_narrows_the_real_gap_and_selects_as_many():
    plain, even = fitted().predict(X), balanced().predict(X)

    gaps = [
        metrics.equalized_odds_difference(Y, predicted, sensitive_features=GROUP)
        for predicted in (plain, even)
    ]
    assert adjusted_rand_score(GROUP, fitted().found_groups(X)) > 0.95
    assert gaps[1] < 0.5 * gaps[0]
    assert np.mean(even == Y) > np.mean(plain == Y) - 0.035
    assert even.mean() == pytest.approx(plain.mean(), abs=0.02)
    assert fitted().balance_curve().odds_gap.is_monotonic_decreasing


@any_backend
def test_with_nothing_to_win_it_does_nothing_and_says_so(capsys):
    x, y, *_ = population(1500, rates=np.full((2, 2), 0.5), signal=5)
    model = vector_classifier(epochs=0, verbose=1).fit(x, y)
    plain = model.predict_proba(x)

    with pytest.warns(DataWarning, match="does nothing"):
        np.testing.assert_array_equal(
            model.set_params(balance=0.05).predict_proba(x), plain
        )
    assert "does nothing" in " ".join(capsys.readouterr().out.split())


def test_a_file_keeps_the_balance_and_lets_it_change(tmp_path):
    balanced().save(tmp_path / "model.keras")

    loaded = sfrl.load(tmp_path / "model.keras")

    assert loaded.digest() == balanced().digest() != fitted().digest()
    np.testing.assert_allclose(loaded.predict_proba(X), balanced().predict_proba(X))
    assert loaded.set_params(balance=0).digest() == fitted().digest()


@any_backend
def test_an_export_is_balanced_and_gives_no_group(tmp_path):
    import tensorflow as tf

    version = sfrl.publish(balanced(), tmp_path, audit=balanced().audit(X, Y))

    serve = tf.saved_model.load(version).signatures["serving_default"]
    answer = serve(inputs=X.astype("float32"))
    assert sorted(answer) == ["embedding", "label", "probabilities"]
    np.testing.assert_allclose(
        answer["probabilities"], balanced().predict_proba(X), atol=1e-4
    )
    (card,) = version.glob("*.md")
    assert "law may forbid" in card.read_text("utf-8")
    assert fitted().model_.found_groups not in fitted().servable().network.layers


@any_backend
def test_an_audit_with_no_groups_shows_the_real_gap():
    found, real = fitted().audit(X, Y), fitted().audit(X, Y, groups=GROUP)

    assert found.names == ["found group 1", "found group 2"]
    gaps = [each.summary.value.equalized_odds_sum for each in (found, real)]
    assert gaps[0] == pytest.approx(gaps[1], abs=0.03)
    for text in " ".join(str(found).split()), found.to_html(), found.to_json():
        assert "does not show that there is none" in text
    assert "that there is none" not in real.to_html()


@any_backend
@pytest.mark.parametrize("name", KINDS)
def test_examples_enter_a_report_only_when_asked_for(name):
    kind = KINDS[name]
    model = kind.fitted()

    plain, shown = (
        model.audit(kind.new, kind.truth, show_examples=ask) for ask in (False, True)
    )

    typical = model.typical_examples(kind.new, 12)
    assert (model.found_groups(kind.new)[typical.row] == typical.group).all()
    mark = {"table": "income: ", "vectors": "<b>number", "images": "image/jpeg"}[name]
    assert shown.to_html().count(mark) == len(typical)
    assert mark not in plain.to_html() + shown.to_json() + str(shown)
    assert "sex: " not in shown.to_html()


@any_backend
def test_a_tables_groups_are_described_by_conditions_that_hold():
    kind = KINDS["table"]
    model = kind.fitted()

    group = model.found_groups(kind.X)

    for number, description in model.describe_groups().items():
        rule, _, shares = description.split("; ")[0].rpartition(" in ")
        meets = kind.X.eval(rule)
        assert shares.startswith(f"{meets[group == number].mean():.0%}, against")


@pytest.mark.parametrize("name", ["vectors", "pixels"])
def test_a_kept_file_finds_the_same_groups_and_decides_the_same(name):
    path = ROOT / "tests" / "saved" / f"{name}_classifier_format_4.keras"
    kept = np.load(path.with_suffix(".npz"))

    model = sfrl.load(path)

    probabilities = model.predict_proba(kept["x"])
    np.testing.assert_allclose(probabilities, kept["probabilities"], atol=1e-4)
    assert model.found_groups(kept["x"]).tolist() == kept["groups"].tolist()
    assert model.threshold_ == pytest.approx(kept["threshold"])


@any_backend
def test_a_model_from_before_found_groups_says_so():
    model = sfrl.load(ROOT / "tests" / "saved" / "vectors_classifier_format_3.keras")
    x = np.zeros((3, model.n_features_in_))

    for call in model.found_groups, model.audit, model.set_params(balance=0.01).predict:
        with pytest.raises(ValueError, match="Train it again"):
            call(x)


@any_backend
def test_the_command_audits_with_no_groups_at_any_balance(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fitted().save("m.keras")
    np.save("x.npy", X)
    pd.DataFrame({"y": Y}).to_csv("y.csv", index=False)
    line = "audit m.keras x.npy --table y.csv --label y --balance 0.02 --json a.json"

    assert main(line.split()) == 0

    figures = json.loads((tmp_path / "a.json").read_bytes())
    assert figures["accuracy"]["value"] == balanced().score(X, Y)
    assert figures["about"]["Data"] == "x.npy with y.csv: 4,000 rows"
    assert figures["about"]["Model"].startswith(
        f"m.keras, version {balanced().digest()}"
    )


@any_backend
def test_a_comparison_needs_no_groups(monkeypatch):
    stand_ins.use(monkeypatch, None)

    result = sfrl.compare(
        X, Y, classifier=vector_classifier(epochs=0), splits=2, labeled=500, verbose=0
    )

    gaps = result.summary.equalized_odds_sum
    assert gaps[names.BALANCED] < gaps[names.MATCHED] - 0.15
    curve = result.balance_curve.equalized_odds_sum
    assert curve[[0, 0.01]].tolist() == pytest.approx(
        gaps[[names.OURS, names.BALANCED]]
    )
    assert "No groups were given" in result.to_html()
