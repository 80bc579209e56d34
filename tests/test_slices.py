"""`find_slices`: it finds what is planted, and nothing in noise."""

import numpy as np
import pandas as pd
import pytest
from loans import fitted, loans
from scipy import stats

import keras_sfrl as sfrl
from keras_sfrl.tables import slices

pytestmark = pytest.mark.any_backend
PLANTED = [  # Each has a twentieth of the rows.
    "age >= 62 and region == 'North'",
    "debt < 0.4 and `job title` == 'Clerk' and owner == True",
    "debt >= 0.95",
]


def people(rows, seed):
    rng = np.random.default_rng(seed)
    table = {
        "age": rng.integers(18, 73, rows),
        "region": rng.choice(["North", "South", "East", "West"], rows),
        "job title": rng.choice(["Clerk", "Nurse", "Driver", "Cook"], rows),
        "debt": rng.random(rows),
        "owner": rng.random(rows) < 0.5,
        "since": np.datetime64("2020-01-01") + rng.integers(900, size=rows),
        "income": pd.Series(rng.lognormal(8, 1, rows)).mask(rng.random(rows) < 0.1),
    }
    return pd.DataFrame(table), rng.integers(2, size=rows), rng


def search(rule, seed, rows=5000, **options):
    table, y, rng = people(rows, seed)
    is_planted = table.eval(rule)
    predicted = y ^ (rng.random(rows) < np.where(is_planted, 0.3, 0.1))
    return table, is_planted, sfrl.find_slices(table, y, predicted, **options)


@pytest.mark.parametrize("rule", [*PLANTED, "income.isna()", "since < '2020-03-01'"])
def test_a_planted_slice_leads_and_its_rule_is_a_query(rule):
    table, is_planted, found = search(rule, 0)

    meets = table.eval(found.rule[0])
    assert is_planted[meets].mean() > 0.5
    assert found.rows[0] == meets.sum()
    assert found.others[0] < found.low[0] < found.error_rate[0] < found.high[0]


def test_noise_gives_no_slice():
    results = [search("age < 0", seed, 600)[2] for seed in range(20)]

    assert sum(not found.empty for found in results) <= 1
    assert "rule" in results[0]


def test_several_slices_come_worst_first():
    table, y, rng = people(20_000, 0)
    rate = 0.05 + 0.5 * (table.debt > 0.9) + 0.2 * (table.region == "East")

    found = sfrl.find_slices(table.assign(y=y), "y", y ^ (rng.random(20_000) < rate))

    assert found.rule[0].startswith("debt >= 0.")
    assert found.rule.iloc[-1] == "region == 'East'"


def test_repeats_of_a_person_are_no_evidence():
    table, y, rng = people(400, 0)
    table = pd.concat(
        [table.assign(y=y, said=y ^ (rng.random(400) < 0.2), who=range(400))] * 20
    )

    assert not sfrl.find_slices(table.drop(columns="who"), "y", "said").empty
    assert sfrl.find_slices(table, "y", "said", entity="who").empty


def test_the_test_is_fishers():
    meets, is_wrong = np.arange(90) < 30, np.arange(90) % 40 < 14
    table = pd.crosstab(meets, is_wrong)

    expected = stats.fisher_exact(table, alternative="greater").pvalue
    assert slices._chance(meets, is_wrong) == pytest.approx(expected)


@pytest.mark.parametrize("wrong", [0, 1])
@pytest.mark.parametrize("rows", [12, 300])
def test_too_few_rows_or_no_contrast_give_none(rows, wrong):
    table, y, _ = people(rows, 0)

    assert sfrl.find_slices(table, y, y ^ wrong).empty


def test_bad_input_is_an_error():
    table, y, _ = people(100, 0)

    for arguments, message in [
        ((y[:9], y), "equally many rows"),
        ((y, np.linspace(0, 1, 100)), "must hold classes"),
        (([None] * 100, y), "No row has a label"),
        (("agee", y), "nearest is 'age'"),
    ]:
        with pytest.raises(ValueError, match=message):
            sfrl.find_slices(table, *arguments)


def test_a_tables_audit_shows_its_slices_as_text():
    table = loans(2000, seed=2)
    is_odd = table["owns home"] & (table.job == "nurse")
    table.loc[is_odd, "repaid"] = table.repaid.map({"yes": "no", "no": "yes"})

    result = fitted().audit(table, groups="sex")

    rule = "job == 'nurse' and `owns home` == True"
    assert result.to_dict()["slices"][0]["rule"] == rule
    assert rule in str(result)
    assert rule.replace("'", "&#39;") in result.to_html()
