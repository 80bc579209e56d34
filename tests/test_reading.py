"""Files as users save them give the clean file's result, or a clear error."""

import gzip

import numpy as np
import pandas as pd
import pytest
from loans import TRAIN

import keras_sfrl as sfrl
from keras_sfrl.frames.classes import read_classes
from keras_sfrl.frames.writing import new_file, write_table
from keras_sfrl.tables.inference import infer_schema
from keras_sfrl.tables.schema import to_matrix

pytestmark = pytest.mark.any_backend
CSV = TRAIN.to_csv(index=False)
HEADER, _, BODY = CSV.partition("\n")


def as_trained_on(table):
    """All that training takes from a table."""
    schema, _ = infer_schema(table, table.repaid, ["sex"], None)
    labels = read_classes(table.repaid, "").codes
    return schema, to_matrix(table, schema).tolist(), labels.tolist()


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="table.csv", **options):
        data = content.encode() if isinstance(content, str) else content
        (tmp_path / name).write_bytes(data)
        return sfrl.read_table(tmp_path / name, **options)

    return write_and_read


def csv_with(**columns):
    return TRAIN.assign(**columns).to_csv(index=False)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(CSV, id="clean"),
        pytest.param(CSV.replace(",", ";"), id="semicolons"),
        pytest.param(CSV.replace(",", "\t"), id="tabs"),
        pytest.param(TRAIN.to_csv(index=False, sep=" "), id="spaces between"),
        pytest.param(CSV.replace(",", " , "), id="spaces round"),
        pytest.param(TRAIN.to_csv(index=False, quoting=1), id="quotes"),
        pytest.param("\ufeff" + CSV.replace("\n", "\r\n"), id="BOM and CRLF"),
        pytest.param(CSV.replace("\n", "\n\n,,,,,,,\n"), id="blank rows"),
        pytest.param("Loans, first quarter\n\n" + CSV, id="title"),
        pytest.param("Loans,,,,,,,\n" + CSV, id="padded title"),
        pytest.param("Loans,Exported:,2024-03-01,by me,,,,\n" + CSV, id="long title"),
        pytest.param("sep=;\n" + CSV.replace(",", ";"), id="Excel's hint"),
        pytest.param(CSV.replace("\n", ",\n"), id="trailing separators"),
        pytest.param(CSV.replace("nurse", " NURSE", 20), id="case"),
        pytest.param(CSV.replace("yes\n", "yes.\n", 20), id="full stops"),
        pytest.param(CSV.replace(",,", ",?,").replace(",\n", ",NA\n"), id="marks"),
    ],
)
def test_a_file_gives_what_its_dataframe_gives(read, content):
    assert as_trained_on(read(content)) == as_trained_on(TRAIN)


def test_so_do_other_formats(read, tmp_path):
    TRAIN.to_parquet(tmp_path / "t.parquet")
    TRAIN.to_excel(tmp_path / "t.xlsx", index=False, startrow=2, startcol=1)

    tables = [sfrl.read_table(tmp_path / name) for name in ("t.parquet", "t.xlsx")]

    for table in *tables, read(gzip.compress(CSV.encode()), "t.csv.gz"):
        assert as_trained_on(table) == as_trained_on(TRAIN)


@pytest.mark.parametrize(
    ("content", "flag", "options"),
    [
        (
            TRAIN.to_csv(index=False, sep=";", decimal=","),
            "--decimal",
            {"decimal": ","},
        ),
        (
            csv_with(income=TRAIN.income.map("{:,}".format)),
            "--decimal",
            {"decimal": "."},
        ),
        (
            csv_with(income=TRAIN.income.map("${}".format)),
            "--decimal",
            {"decimal": "."},
        ),
        *(
            (
                TRAIN.to_csv(index=False, date_format=spelling),
                "--date-format",
                {"date_format": spelling},
            )
            for spelling in ("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y")
        ),
        (BODY, "--names", {"names": list(TRAIN)}),
        (CSV.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
        (("Prêts\n" + CSV).encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
    ],
    ids=lambda value: str(value)[:24] if isinstance(value, dict) else "",
)
def test_what_a_file_does_not_settle_is_an_error_that_names_the_option(
    read, content, flag, options
):
    with pytest.raises(ValueError, match=flag):
        as_trained_on(read(content))

    assert as_trained_on(read(content, **options)) == as_trained_on(TRAIN)


def test_a_dot_that_may_mark_thousands_is_not_guessed_at(read):
    content = "amount;kind\n950;a\n1.200;b\n"

    with pytest.raises(ValueError, match=r"'1\.200' may mark thousands"):
        read(content)
    assert read(content, decimal=",").amount.tolist() == ["950", "1200"]


def test_names_replace_a_header_and_never_a_row(read):
    names = [f"c{place}" for place in range(8)]

    assert len(read(CSV, names=names)) == len(read(BODY, names=names)) == len(TRAIN)
    assert len(read("6999,,,,,,,no\n" + BODY, names=names)) == len(TRAIN) + 1
    assert list(read("2019,2020\n1,2\n", header=True)) == ["2019", "2020"]


def test_a_workbook_with_two_tables_needs_the_sheet(tmp_path):
    path = tmp_path / "t.xlsx"
    with pd.ExcelWriter(path) as book:
        TRAIN.head(5).to_excel(book, sheet_name="old", index=False)
        TRAIN.head(9).to_excel(book, sheet_name="new", index=False)

    with pytest.raises(ValueError, match=r"--sheet.*'old', 'new'"):
        sfrl.read_table(path)
    assert len(sfrl.read_table(path, sheet="new")) == 9


def test_the_whole_file_decides_a_columns_type(read):
    rows = 30_000
    late = [*range(3), *[0] * rows, *(f"plan {letter}" for letter in "abcdefgh")]
    mostly = [*(np.arange(rows + 10) % 50), "unknown"]
    labels = np.arange(rows + 11) % 2
    table = read(
        pd.DataFrame({"a": late, "b": mostly, "y": labels}).to_csv(index=False)
    )

    schema, notes = infer_schema(table, table.y, [], None)

    assert [column.kind for column in schema] == ["category", "number"]
    assert "1 hold other text" in notes[1]["note"]


def test_identifiers_keep_their_zeros(read):
    assert read("id,x\n007,1\n010,2\n").id.tolist() == ["007", "010"]


def test_a_notation_leaves_other_columns_alone(read):
    options = {"decimal": ",", "date_format": "%Y%m%d", "verbatim": ["id"]}

    table = read("id;pay;day;rate\n1.001;201911;20190101;1,5\n", **options)

    assert table.iloc[0].tolist() == ["1.001", "201911", "2019-01-01", "1.5"]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "t.csv", "no rows"),
        (HEADER, "t.csv", "no rows"),
        (CSV + "1,2,3,4,5,6,7,8,9\n", "t.csv", "Row 402 has 9 cells, and most have 8"),
        (CSV, "t.parquet", "t.parquet"),
        (CSV, "t.xlsx", "t.xlsx"),
    ],
    ids=["empty", "header only", "ragged", "no Parquet", "no workbook"],
)
def test_a_broken_file_is_an_error(read, content, name, message):
    with pytest.raises(ValueError, match=message):
        read(content, name)


def test_formulas_are_written_as_text(tmp_path):
    table = pd.DataFrame({"=a": ["=1+1", "@x", "-3", "<=50K"], "b": [-1, 2, 3, 4]})

    write_table(table, tmp_path / "t.csv", overwrite=False)

    lines = (tmp_path / "t.csv").read_text().split()
    assert lines == ["'=a,b", "'=1+1,-1", "'@x,2", "-3,3", "<=50K,4"]


def test_a_write_that_is_cut_short_leaves_the_old_file(tmp_path):
    path = tmp_path / "model.keras"
    path.write_text("old")

    def write_half():
        with new_file(path, overwrite=True) as draft:
            draft.write_text("ne")
            assert path.read_text() == "old"  # So a kill here loses nothing either.
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
