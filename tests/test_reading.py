"""Files as users save them give the clean file's result, or a clear error."""

import gzip

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
from loans import TRAIN

import keras_sfrl as sfrl
from keras_sfrl.frames.cells import DataWarning
from keras_sfrl.frames.classes import read_classes
from keras_sfrl.frames.stray_rows import require_only_records
from keras_sfrl.frames.writing import write_table
from keras_sfrl.tables.schema import to_matrix
from keras_sfrl.tables.schema_inference import infer_schema

pytestmark = pytest.mark.any_backend
CSV = TRAIN.to_csv(index=False)
HEADER, _, BODY = CSV.partition("\n")
LINES = CSV.splitlines(keepends=True)
EUROPEAN = TRAIN.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y")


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


def wide(value):
    return "".join(chr(ord(c) + 0xFEE0) if c != " " else "\u3000" for c in str(value))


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
        pytest.param(EUROPEAN, id="decimal commas and dotted dates"),
        pytest.param(csv_with(income=TRAIN.income.map("{:,}".format)), id="thousands"),
        pytest.param(csv_with(income=TRAIN.income.map("${}".format)), id="currency"),
        pytest.param(csv_with(income=TRAIN.income.map("{} kg".format)), id="a unit"),
        pytest.param(csv_with(job=TRAIN.job.map(wide)), id="wide letters"),
        pytest.param(csv_with(income=TRAIN.income.map(wide)), id="wide digits"),
        *(
            pytest.param(TRAIN.to_csv(index=False, date_format=spelling), id=spelling)
            for spelling in (
                *("%d/%m/%Y", "%m/%d/%y", "%d %b %Y", "%B %d, %Y", "%d-%b-%y"),
                *("%Y-%m-%d %H:%M:%S UTC", "%m/%d/%Y %I:%M %p"),
            )
        ),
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


@pytest.mark.parametrize(
    ("cells", "message", "options", "first"),
    [
        (["950", "1.200"], r"dot of '1\.200'.*--decimal", {"decimal": ","}, 1200),
        (["1,234", "5,678"], "comma of '1,234'.*--decimal", {"decimal": "."}, 5678),
        (["01/02/1970", "03/01/1970"], "--date-format", {"date_format": "%d/%m/%Y"}, 2),
    ],
)
def test_a_column_with_two_readings_is_not_guessed_at(
    read, cells, message, options, first
):
    def second_cell(**options):
        rows = (f"{cells[row % 2]};{'abc'[row % 3]}\n" for row in range(30))
        table = read("x;y\n" + "".join(rows), **options)
        return to_matrix(table, infer_schema(table, table.y, [], None)[0])[1, 0]

    with pytest.raises(ValueError, match=message):
        second_cell()
    assert second_cell(**options) == first


def test_the_notation_of_training_settles_later_files(read):
    schema = infer_schema(read(EUROPEAN), TRAIN.repaid, ["sex"], None)[0]
    later = read("income;age;job;owns home;opened\n3.250;40;nurse;True;01.02.2022\n")

    row = to_matrix(later, schema)[0]

    assert (row[0], row[-1]) == (3250, np.datetime64("2022-02-01").astype(int))


def test_a_workbooks_own_numbers_are_never_thousands(tmp_path):
    cells = [950, *(np.arange(1001, 1400, 10) / 1000)]
    pd.DataFrame({"x": cells, "y": np.arange(41) % 2}).to_excel(tmp_path / "t.xlsx")

    for decimal in None, ",":
        table = sfrl.read_table(tmp_path / "t.xlsx", decimal=decimal)[["x", "y"]]
        matrix = to_matrix(table, infer_schema(table, table.y, [], None)[0])
        np.testing.assert_allclose(matrix[:, 0], cells, rtol=1e-6)


TOTALS = f"{TRAIN.income.sum():.2f},{TRAIN.age.sum():.0f},,,,,"


@pytest.mark.parametrize(
    ("content", "what"),
    [
        (f"{CSV}Total,{TOTALS}\n", "401 .* totals"),
        (f"{CSV}Total,{TOTALS}\nConfidential,,,,,,,\n", "401 .* totals"),
        (
            "".join(
                [
                    *LINES[:151],
                    "Total,9,,,,,,\n",
                    LINES[0],
                    *LINES[151:],
                    "Total,9,,,,,,\n",
                ]
            ),
            "151 .* totals",
        ),
        (f"{CSV},{TOTALS}\n", "401 .* totals"),
        (f"{CSV}\n,3000,44,Average,,,,\n", "401 .* totals"),
        (f"{CSV},,,,,,,Total\n", "401 .* totals"),
        (f"{CSV}Source: the loan book,,,,,,,\n", "401 .* a footnote"),
        (f"{HEADER}\n,-,-,,,,,\n{BODY}", "1 .* units"),
        (f"{HEADER}\n,EUR,years,,,,,\n{BODY}", "1 .* units"),
        ("".join([*LINES[:151], "\ufeff", LINES[0], *LINES[151:]]), "151 .* header"),
    ],
    ids=[
        "totals",
        "a note below",
        "joined totals",
        "bare sums",
        "means",
        "a label",
        "footnote",
        "no units",
        "units",
        "header",
    ],
)
def test_a_row_that_is_no_record_is_left_out_or_named(read, tmp_path, content, what):
    with pytest.warns(DataWarning, match=f"Left out row {what}"):
        assert as_trained_on(read(content)) == as_trained_on(TRAIN)

    with pytest.raises(ValueError, match=f"Remove row {what}"):
        require_only_records(pd.read_csv(tmp_path / "table.csv"))


def test_a_record_that_only_looks_like_one_is_kept(read):
    brands = TRAIN.assign(job=["Total", "Shell"] * 199 + ["Shell", "Total"])
    sparse = f"{CSV}7400,,,Total,,,,\n7401,,,,,,,\n"

    assert len(read(brands.to_csv(index=False))) == 400
    assert len(read(sparse.replace("nurse", "Total"))) == 402
    assert len(read("age,plan\n30,Average\n41,Plus\n55,Basic\n62,Max\n")) == 4


def test_joined_files_whose_columns_differ_in_order_are_refused(read):
    with pytest.raises(ValueError, match=r"Row 401 .* header in another order"):
        read(CSV + TRAIN[TRAIN.columns[::-1]].to_csv(index=False))


@pytest.mark.parametrize("column", ["job", "repaid"])
@pytest.mark.parametrize(
    "strays",
    [{1: '"5 in'}, {298: '"5 in'}, {298: '"5 in', 350: '"6 in'}, {98: '"5', 99: '6"'}],
)
def test_a_stray_quote_is_an_error_with_its_line(read, column, strays):
    table = TRAIN.copy()
    for row, cell in strays.items():
        table.loc[row, column] = cell.replace('"', "QUOTE")

    with pytest.raises(ValueError, match=f"Line {min(strays) + 2} opens a quote"):
        read(table.to_csv(index=False).replace("QUOTE", '"'))


def test_so_is_a_pair_of_them_round_blank_lines(read):
    table = TRAIN.assign(
        job=TRAIN.job.mask(TRAIN.index == 9, "<").mask(TRAIN.index == 99, ">")
    )
    content = table.to_csv(index=False, lineterminator="\r\r\n")

    with pytest.raises(ValueError, match="opens a quote"):
        read(content.replace("<", '"5 in').replace(">", '6 in"'))


def test_quoted_lines_and_long_cells_are_read_up_to_a_limit(read):
    cells = ['1, High St,\n"Leeds", UK', "x" * 200_000, '5" disk']

    table = read(pd.DataFrame({"n": [1, 2, 3], "note": cells}).to_csv(index=False))

    assert table.note.tolist() == cells
    with pytest.raises(
        ValueError, match="line 3 is longer than the limit of 4,194,304"
    ):
        read(f"n,note\n1,a\n2,{'x' * 9_000_000}\n3,b\n")


def test_blank_rows_can_keep_their_places(read):
    assert len(read("a,b\n1,2\n,\n\n3,4\n", keep_blank_rows=True)) == 3
    assert read("a\n1\n\n3\n", keep_blank_rows=True).a.isna().tolist() == [0, 1, 0]


def test_merged_cells_give_each_row_their_value(tmp_path):
    table = TRAIN.sort_values("job").set_index(["job", "id"])
    table.to_excel(tmp_path / "t.xlsx", merge_cells=True)

    found = sfrl.read_table(tmp_path / "t.xlsx")

    assert found.job.tolist() == sorted(TRAIN.job)


def test_parquet_keeps_every_digit_and_joins_its_parts(tmp_path):
    ids = [2**62 + row for row in range(11)] + [None]
    for part, number in enumerate(ids):
        folder = tmp_path / "zip=01234"
        folder.mkdir(exist_ok=True)
        table = pyarrow.table({"id": [number]})
        pyarrow.parquet.write_table(table, folder / f"part-{part}.parquet")
    (tmp_path / "_SUCCESS").touch()

    table = sfrl.read_table(tmp_path)

    assert table.id[:11].tolist() == ids[:11]
    assert table.zip.tolist() == ["01234"] * 12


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
