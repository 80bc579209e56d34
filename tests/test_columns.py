"""What each column is taken for, and the features that it becomes."""

import numpy as np
import pandas as pd
import pytest
from keras import ops
from loans import TEST, TRAIN

import keras_sfrl as sfrl
from keras_sfrl.tables.encoding import TableEncoding
from keras_sfrl.tables.inference import infer_schema
from keras_sfrl.tables.schema import Column, to_matrix


def notes_of(table, ignore=(), types=None):
    notes = infer_schema(table, TRAIN.repaid, ignore, types)[1]
    return {note["column"]: f"{note['type']}: {note['note']}" for note in notes}


def encode(cells, new_cells=None):
    table = pd.DataFrame({"x": cells})
    schema, _ = infer_schema(table, pd.Series(table.index % 7), [], None)
    table = table if new_cells is None else pd.DataFrame({"x": new_cells})
    matrix = to_matrix(table, schema, warn_about=())
    return ops.convert_to_numpy(TableEncoding(schema)(matrix))


def test_each_column_gets_a_type_or_a_reason():
    table = TRAIN.assign(
        branch="north",
        remarks=None,
        name=[f"person {row}" for row in TRAIN.index],
        outcome=TRAIN.repaid.str.upper(),
        gender=TRAIN.sex.str[0],
        paid=TRAIN.repaid.map({"no": "N", "yes": "Y"}),
        children=pd.Series(["0", "1", "2", "3", "4+"] * 80),
    )

    notes = notes_of(table, ignore=["sex"])

    for name, start in {
        "id": "left out: an identifier",
        "income": "number",
        "age": f"number: 18 to 69; {TRAIN.age.isna().sum()} missing",
        "job": "category: 3 values",
        "owns home": "category: 2 values",
        "opened": "date: 2021-01",
        "sex": "left out: ignored",
        "repaid": "left out: the label",
        "branch": "left out: constant",
        "remarks": "left out: empty",
        "name": "left out: an identifier or free text",
        "outcome": "left out: the label",
        "paid": "left out: the label",
        "children": "category: 5 values",
        "gender": "left out: repeats the ignored column 'sex'",
    }.items():
        assert notes[name].startswith(start), name


def test_a_suspicious_column_gets_a_warning():
    with pytest.warns(UserWarning, match="'repaid' gives away every label"):
        infer_schema(TEST, (TEST.repaid == "yes").rename(None), [], None)
    with pytest.warns(UserWarning, match="'age' has cells such as.*remove their unit"):
        notes_of(TRAIN.assign(age=TRAIN.age.map("{:.0f} years".format, "ignore")))


def test_types_can_be_overridden():
    notes = notes_of(TRAIN, types={"age": "category", "id": "number"})

    assert notes["age"].startswith("category: 52 values")
    assert notes["id"] == "number: 7000 to 7399"


def test_a_repeated_name_is_used_once_if_its_columns_agree():
    twins = pd.DataFrame({"job": TRAIN.job, "age": TRAIN.income, "sex": TRAIN.job})
    table = pd.concat([TRAIN, twins], axis=1).assign(**{"sex.1": TRAIN.income > 3000})

    schema, _ = infer_schema(table, TRAIN.repaid, ["sex"], None)

    used = [column.name for column in schema]
    assert "age" not in used
    assert not any(name.startswith("sex") for name in used)
    assert used.count("income") == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ignore": ["Sex"]}, "no column 'Sex' to ignore. The nearest is 'sex'"),
        ({"types": {"agee": "number"}}, "The nearest is 'age'"),
        ({"types": {"age": "text"}}, "type of 'age' must be one of"),
        ({"types": {"job": "number"}}, "'job' has no number in any cell"),
        ({"ignore": list(TRAIN)[1:]}, "no column to learn from"),
    ],
)
def test_bad_settings_are_errors(options, message):
    with pytest.raises(ValueError, match=message):
        notes_of(TRAIN, **options)


def test_features_equal_a_hand_computed_case():
    schema = [
        Column("amount", "number", has_missing=True, knots=[0, 10, 30], median=10),
        Column("kind", "category", categories=["a", "b"]),
    ]
    table = pd.DataFrame({"amount": [5, 1e9, None], "kind": ["B", "a", "new"]})

    features = TableEncoding(schema)(to_matrix(table, schema, warn_about=()))

    climbed = np.array([[0.5, 0, 1 / 6], [1, 1, 1], [1, 0, 1 / 3]])
    ramps = (climbed - 0.5) * 0.7 * np.array([1, 1, 2**0.5])
    flags = [[0, 0, 1], [0, 1, 0], [1, 0, 0]]
    np.testing.assert_allclose(
        ops.convert_to_numpy(features), np.hstack([ramps, flags]), atol=1e-6
    )


def test_a_mostly_zero_amount_keeps_its_detail():
    gains = sfrl.datasets.load_adult()["capital-gain"]

    features = encode(gains, [0, 3000, 5000, 7500, 15000])

    # Standardized, neighbors here would be 0.27 apart beside an outlier of 13.
    assert np.linalg.norm(np.diff(features, axis=0), axis=1).min() > 0.8
    assert np.abs(encode(gains)).max() < 1.5


def test_thousands_of_categories_make_few_features():
    cells = pd.Series(np.random.default_rng(0).zipf(1.2, 50_000)).map("zip {}".format)

    features = encode(cells)

    assert cells.nunique() > 5000
    assert features.shape[1] == 101
    assert (features.sum(axis=1) == 1).all()


def test_dates_show_their_weekday_whatever_the_time_zone():
    days = pd.date_range("2024-01-01", periods=100, tz="UTC")

    features = encode(days)

    np.testing.assert_allclose(features[:-7, -2:], features[7:, -2:], atol=1e-5)
    assert np.ptp(features[:7, -2:], axis=0).min() > 0.9
    np.testing.assert_array_equal(encode(days, days.tz_convert("Asia/Tokyo")), features)


def test_infinite_and_huge_numbers_give_finite_features():
    assert np.isfinite(encode([-np.inf, -1e300, 0.5, 1, 2, 1e300, np.inf, None])).all()
