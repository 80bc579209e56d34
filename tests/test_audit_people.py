"""Audits of rows that repeat people, against simulation."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import special

import keras_sfrl as sfrl
from keras_sfrl.frames.entities import entity_codes

pytestmark = pytest.mark.any_backend


def simulated(groups, people, correlation, *, skewed=False):
    """Arguments of `audit`. In every group, the model is right for 80% of each class.

    Each person has one label. `correlation` is that of the noise in their scores.
    """
    rng, everyone = np.random.default_rng(0), groups * people
    sizes = np.ceil(rng.lognormal(1, 1, everyone)).astype(int) if skewed else 5
    person = np.repeat(np.arange(everyone), sizes)
    y = rng.integers(2, size=everyone)[person]
    noise = np.sqrt(correlation) * rng.normal(size=everyone)[person]
    noise += np.sqrt(1 - correlation) * rng.normal(size=len(person))
    margin = (2 * y - 1) * special.ndtri(0.8) + noise
    return {
        "y_true": y,
        "y_pred": (margin > 0).astype(int),
        "sensitive_features": person // people,
        "scores": special.ndtr(margin),
        "entity": person,
    }


TRUTHS = {
    "accuracy": 0.8,
    "selection_rate": 0.5,
    "true_positive_rate": 0.8,
    "false_positive_rate": 0.2,
    "auc": special.ndtr(np.sqrt(2) * special.ndtri(0.8)),
    "calibration_error": 0,
}


def mixed(classes=2):
    """Arguments of `audit`, with people who occur in several groups and classes."""
    rng = np.random.default_rng(1)
    person, y = rng.integers(80, size=600), rng.integers(classes, size=600)
    scores = rng.random((600, classes)) + np.eye(classes)[y] * (person % 3 > 0)[:, None]
    groups = {"sex": rng.choice(["f", "m"], 600), "band": rng.geometric(0.6, 600)}
    return {
        "y_true": np.where(rng.random(600) < 0.1, None, y),
        "y_pred": scores.argmax(axis=1),
        "sensitive_features": pd.DataFrame(groups),
        "scores": scores / scores.sum(axis=1, keepdims=True),
        "entity": person,
    }


def by_rows(given):
    return sfrl.audit(**given | {"entity": None})


@pytest.mark.parametrize("correlation", [0, 0.5, 1])
@pytest.mark.parametrize(("people", "skewed"), [(10, False), (25, True)])
def test_intervals_cover_the_truth(people, skewed, correlation):
    rates = sfrl.audit(**simulated(400, people, correlation, skewed=skewed)).rates

    for name, truth in TRUTHS.items():
        misses = (truth < rates[name].low) | (rates[name].high < truth)
        assert misses.mean() < 0.06, name


def test_intervals_allow_for_a_few_people_whom_the_model_always_fails():
    rng, person = np.random.default_rng(0), np.arange(200 * 30 * 50) // 50
    is_right = (rng.random(len(person)) < 0.9) & (rng.random(6000) < 0.95)[person]
    given = {"sensitive_features": person // 30, "entity": person}

    _, low, high = sfrl.audit(person >= 0, is_right, **given).rates["accuracy"]

    assert np.mean((low < 0.9 * 0.95) & (high > 0.9 * 0.95)) > 0.94


def test_a_fair_model_shows_a_gap_only_if_rows_are_taken_for_people():
    given, shares = simulated(600, 20, 1), []
    for result in sfrl.audit(**given), by_rows(given):
        _, low, high = np.reshape(result.rates["accuracy"], (3, 2, -1))
        shares.append(np.mean(low.max(axis=0) > high.min(axis=0)))

    assert shares[0] < 0.05 < shares[1]
    assert sfrl.audit(**given).metrics["accuracy_difference"].low == 0
    assert by_rows(given).metrics["accuracy_difference"].low > 0


@pytest.mark.parametrize(("people", "most"), [(10, 1.45), (30, 1.2), (200, 1.05)])
def test_independent_rows_cost_little_width(people, most):
    given = simulated(100, people, 0)

    ours, plain = (a.rates["accuracy"] for a in (sfrl.audit(**given), by_rows(given)))

    assert np.mean(ours.high - ours.low) < most * np.mean(plain.high - plain.low)


@pytest.mark.parametrize("classes", [2, 3])
def test_copies_of_rows_add_nothing(classes):
    given = mixed(classes) | {"entity": np.arange(600)}
    copies = {name: each.take(np.arange(1800) // 3, 0) for name, each in given.items()}

    once, thrice = by_rows(given), sfrl.audit(**copies)

    pd.testing.assert_frame_equal(thrice.summary, once.summary)
    pd.testing.assert_frame_equal(
        thrice.by_group.iloc[:, 3:], once.by_group.iloc[:, 2:]
    )
    np.testing.assert_allclose(thrice.calibration / [3, 1, 1, 1, 1], once.calibration)
    np.testing.assert_allclose(
        *([*each.metrics_without_small.values()] for each in (thrice, once))
    )


@pytest.mark.parametrize("classes", [2, 3])
def test_values_stay_and_no_interval_narrows(classes):
    ours, plain = sfrl.audit(**mixed(classes)), by_rows(mixed(classes))

    for name, before in [*plain.rates.items(), *plain.metrics.items()]:
        after = (ours.rates if np.ndim(before.value) else ours.metrics)[name]
        np.testing.assert_array_equal(after.value, before.value)
        assert not np.any((after.low > before.low) | (after.high < before.high)), name


def test_ids_that_all_differ_change_no_figure():
    given = mixed() | {"entity": np.arange(600)[::-1]}

    ours, plain = sfrl.audit(**given), by_rows(given)

    assert ours.by_group.drop(columns="people").equals(plain.by_group)
    assert ours.summary.equals(plain.summary)
    assert ours.calibration.equals(plain.calibration)


def test_a_person_in_several_groups_counts_once_in_a_coarser_one():
    given = mixed()
    sex = given["sensitive_features"].sex

    alone = sfrl.audit(**given | {"sensitive_features": sex})

    assert sfrl.audit(**given).by_column["sex"].by_group.equals(alone.by_group)
    people = pd.Series(given["entity"]).groupby(sex).nunique()
    assert alone.by_group.people.tolist() == people.tolist()


def test_a_rate_of_one_takes_each_persons_rows_to_be_alike():
    person, y = np.repeat([0, 1, 2], [1, 2, 7]), np.ones(10, int)

    accuracy = sfrl.audit(y, y, sensitive_features=y, entity=person).metrics["accuracy"]

    assert accuracy.low == pytest.approx(0.025 ** ((1 + 4 + 49) / 10**2))


def test_copies_of_a_lucky_guess_are_no_better_than_chance():
    person = np.arange(800) % 40
    y = person % 2
    given = {"y_true": y, "y_pred": y ^ (person < 16), "sensitive_features": y}

    assert not sfrl.audit(**given).warnings
    assert "no better than chance" in sfrl.audit(**given, entity=person).warnings[0]


def test_every_form_counts_people():
    person = np.arange(400) % 50
    y, groups = person % 2, np.where(person < 10, "few", "many")

    result = sfrl.audit(y, y, sensitive_features=groups, entity=person)

    assert result.by_group.small.tolist() == [True, False]
    figures = result.to_dict()
    assert [each["people"] for each in (figures, *figures["by_group"])] == [50, 10, 40]
    for text in " ".join(str(result).split()), result.to_html():
        assert "The 400 rows are of 50 people, and the intervals allow for that" in text
        assert "under 30 labeled people are too small" in text


def test_memory_does_not_grow_as_people_by_groups_by_classes():
    y, predicted, groups = np.random.default_rng(0).integers(30, size=(3, 20_000))
    person = np.arange(20_000) // 2

    tracemalloc.start()
    sfrl.audit(y, predicted, sensitive_features=groups, entity=person).counts.recall()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 10_000 * 30 * 30


@pytest.mark.parametrize(
    ("ids", "codes"),
    [
        ([7, "b", 7.0, " 7 ", "7.0", "b "], [0, 1, 0, 0, 0, 1]),
        (["aB", "Ab", "007", "7"], [0, 1, 2, 3]),
        ([None, "a", np.nan, "", " ", "n/a", "n/a", "a"], [0, 1, 2, 3, 4, 5, 6, 1]),
        ([2**62, 2**62 + 1, None, str(2**62), 10**30], [0, 1, 2, 0, 3]),
        (pd.array([2**62 + 1, None, 2**62, None], "Int64"), [0, 1, 2, 3]),
        (np.array([5.0, np.nan, 2.5, 5.0]), [0, 1, 2, 0]),
        (pd.Categorical(["z", "a", None, "z"]), [0, 1, 2, 0]),
    ],
)
def test_spellings_of_an_id(ids, codes):
    assert entity_codes(ids).tolist() == codes


@pytest.mark.parametrize(
    ("entity", "message"),
    [
        ([None, np.nan, ""], "`entity` is missing in every row"),
        ([None] * 3, "`entity` is missing in every row"),
        ([1, 2], "equally many rows"),
        ("id", "one value per row"),
        (pd.Series([1, 2, 3], [2, 1, 0]), "different orders"),
    ],
)
def test_unusable_ids_are_refused(entity, message):
    y = pd.Series([0, 1, 1])
    with pytest.raises(ValueError, match=message):
        sfrl.audit(y, y, sensitive_features=y, entity=entity)
