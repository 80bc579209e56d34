"""What each column is taken for, and the features that it becomes."""

import re

import numpy as np
import pandas as pd
import pytest
from keras import ops
from loans import TEST, TRAIN

import keras_sfrl as sfrl
from keras_sfrl.tables.encoding import TableEncoding
from keras_sfrl.tables.schema import Column, to_matrix
from keras_sfrl.tables.schema_inference import infer_schema


def notes_of(table, ignore=(), types=None):
    notes = infer_schema(table, TRAIN.repaid, ignore, types)[1]
    return {note["column"]: f"{note['type']}: {note['note']}" for note in notes}


def encode(cells, new_cells=None):
    table = pd.DataFrame({"x": cells})
    schema, _ = infer_schema(table, pd.Series(table.index % 7), [], None)
    table = table if new_cells is None else pd.DataFrame({"x": new_cells})
    matrix = to_matrix(table, schema, warn_about=())
    return ops.convert_to_numpy(TableEncoding(schema)(matrix))


@pytest.mark.any_backend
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


@pytest.mark.any_backend
def test_a_suspicious_column_gets_a_warning():
    with pytest.warns(UserWarning, match="'repaid' gives away every label"):
        infer_schema(TEST, (TEST.repaid == "yes").rename(None), [], None)


RNG = np.random.default_rng(0)


def drawn(*values):
    return RNG.choice(values, len(TRAIN))


@pytest.mark.parametrize(
    ("name", "cells", "start"),
    [
        ("area", drawn(*(f"{n:05}" for n in range(2100, 92100, 3000))), "category"),
        ("ZipCode", drawn(*range(10001, 90001, 2000)), "category"),
        ("diagnosis", drawn("V57", "250.01", *map(str, range(400, 430))), "category"),
        ("seat", drawn(*(f"{n}{c}" for n in range(5) for c in "ABCDEF")), "category"),
        ("store_id", drawn(*range(30)), "category"),
        ("patient_nbr", drawn(*range(10**7, 10**8, 10**6)), "left out: an identifier"),
        ("ref", 5000 + TRAIN.index // 3, "left out: an identifier"),
        ("region", drawn("NA", "EU", "APAC"), "category: 3 values$"),
        ("answer", drawn("NA", "yes", "no"), r"category: 2 values; \d+ missing"),
        ("weight", drawn(*(f"{n}.5 kg" for n in range(60, 90))), "number: 60.5.* kg$"),
        ("years", drawn("90+", *map(str, range(60, 90))), "number: 60 to 90$"),
        ("lines of code", drawn(*range(0, 900, 7)), "number"),
        ("education-num", drawn(*range(1, 17)), "number: 1 to 16"),
        ("pay", ["Q3", "000", "Q3", *TRAIN.income[3:]], "number"),
        ("padded", TRAIN.income.map("{:09.2f}".format), "number"),
        ("day_of_year", 1 + TRAIN.index % 200, "number"),
        ("employee_num", drawn(*range(1, 9)), "number"),
        ("median_income_zip", drawn(*range(30_000, 90_000, 777)), "number"),
        ("rank", drawn("1st", "2nd", *(f"{n}th" for n in range(4, 21))), "category"),
        ("flat", drawn(*(f"{n}{c}" for n in range(9) for c in "ABC")), "category"),
        ("price", drawn(*(f"${n},851" for n in range(1, 9))), "number: 1851 to 8851"),
        ("born", drawn(*range(1930, 2005)), "number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.any_backend
def test_codes_and_quantities_are_told_apart(name, cells, start):
    assert re.match(
        start, notes_of(pd.DataFrame({name: cells, "job": TRAIN.job}))[name]
    )


@pytest.mark.any_backend
def test_units_are_never_mixed():
    kilos, pounds = (TRAIN.income.map(f"{{}} {unit}".format) for unit in ("kg", "lb"))
    schema, _ = infer_schema(kilos.to_frame(), TRAIN.repaid, [], None)

    with pytest.raises(ValueError, match=r"mixes units.*--types"):
        notes_of(kilos.where(TRAIN.index < 300, pounds).to_frame())
    with pytest.raises(ValueError, match="was in 'kg' in training"):
        to_matrix(pounds.to_frame(), schema)


@pytest.mark.parametrize("sign", "%k")
@pytest.mark.any_backend
def test_nor_are_scales(sign):
    bare = (TRAIN.income // 100 + 5).astype(int)
    signed = bare.astype(str) + sign
    schema, _ = infer_schema(signed.to_frame(), TRAIN.repaid, [], None)

    with pytest.raises(ValueError, match="mixes units"):
        notes_of(signed.where(TRAIN.index < 300, bare.astype(str)).to_frame())
    with pytest.raises(ValueError, match="another scale"):
        to_matrix((bare * (1000 if sign == "k" else 1)).to_frame()[:2], schema)


@pytest.mark.any_backend
def test_one_hot_copies_of_an_ignored_column_or_of_the_label_are_left_out():
    table = TRAIN.assign(
        **pd.get_dummies(TRAIN[["sex", "job", "repaid"]]),
        tick=TRAIN.job.map({"clerk": "x"}),
        age_band=TRAIN.age // 10,
        sex_F=(TRAIN.sex == "Female") ^ (TRAIN.index == 7),
    )

    schema, _ = infer_schema(table, TRAIN.repaid, ["sex", "job", "age"], None)

    assert [column.name for column in schema] == ["income", "owns home", "opened"]


@pytest.mark.any_backend
def test_an_ignored_key_does_not_take_along_what_it_determines():
    table = TRAIN.assign(town=TRAIN.index % 40, county=TRAIN.index % 4)

    assert notes_of(table, ignore=["town"])["county"].startswith("number")


@pytest.mark.parametrize("rows", [12, 40, 400])
@pytest.mark.any_backend
def test_the_schema_holds_no_value_that_is_one_rows_own(rows):
    for seed in range(10):
        values = np.random.default_rng(seed).lognormal(10, 2, rows).astype("float32")
        table = pd.DataFrame({"x": values})

        (column,), _ = infer_schema(table, pd.Series(table.index % 2), [], None)

        assert not np.isin([*column.knots, column.median], values).any()
        assert values.min() < column.knots[0] < column.knots[-1] < values.max()


@pytest.mark.any_backend
def test_types_can_be_overridden():
    notes = notes_of(TRAIN, types={"age": "category", "id": "number"})

    assert notes["age"].startswith("category: 52 values")
    assert notes["id"] == "number: 7010 to 7390"


@pytest.mark.any_backend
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
@pytest.mark.any_backend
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


def test_one_row_at_a_time_reads_as_the_whole_table_however_often():
    schema = [Column("x", "category", categories=["north", "south"])]
    table = pd.DataFrame({"x": ["South", " north", "east", None, "South", "east"]})

    rows = [to_matrix(table[n : n + 1], schema, warn_about=()) for n in range(6)]

    np.testing.assert_array_equal(
        np.vstack(rows), to_matrix(table, schema, warn_about=())
    )
    with pytest.warns(UserWarning, match="east"):
        to_matrix(table[2:3], schema)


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
    assert np.isfinite(
        encode([-np.inf, -1e300, 0.5, 1, 2, 1e300, np.inf, None] * 3)
    ).all()
