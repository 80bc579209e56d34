"""The `keras-sfrl` command, and the recipes for tables."""

import json
import os
import runpy
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import stand_ins
from helpers import ROOT, run_python
from loans import TEST, TRAIN, fitted, loans

import keras_sfrl as sfrl
from keras_sfrl.cli.main import main

pytestmark = pytest.mark.any_backend


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    TRAIN.to_csv("train.csv", index=False)
    TEST.to_csv("test.csv", index=False)


@pytest.fixture
def only_logistic_regression(monkeypatch):
    stand_ins.use(monkeypatch)


def run(line):
    return main(line.split())


def read_json(path):
    return json.loads(path.read_text("utf-8"))


def test_three_commands_give_a_model_predictions_and_evidence(tmp_path, capsys):
    train = "train train.csv --label repaid --ignore sex --ignore age --epochs 1"

    assert run(f"{train} --out m.keras --explain why.csv") == 0
    assert run("predict m.keras test.csv --id id --out out.csv") == 0
    assert run("audit m.keras test.csv --groups sex --json a.json --html a.html") == 0

    model, output = sfrl.TableClassifier.load("m.keras"), pd.read_csv("out.csv")
    assert model.columns_.note[["sex", "age"]].tolist() == ["ignored"] * 2
    assert list(output) == ["id", "prediction", "probability_no", "probability_yes"]
    assert output.id.tolist() == TEST.id.tolist()
    np.testing.assert_allclose(output.iloc[:, 2:], model.predict_proba(TEST))
    accuracy = read_json(tmp_path / "a.json")["accuracy"]["value"]
    assert accuracy == np.mean(output.prediction == TEST.repaid) > 0.8
    assert "Female" in (tmp_path / "a.html").read_text("utf-8")
    assert (
        pd.read_csv("why.csv").weight.notna().tolist() == [False] * 200 + [True] * 200
    )
    assert "an identifier" in (printed := capsys.readouterr().out)
    assert "`balance=0.01`" in printed


def test_the_demo_is_quiet_and_writes_a_useful_model(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "keras_sfrl", "demo", "--seed", "100"],
        capture_output=True,
        encoding="utf-8",
        env=os.environ | {"PYTHONUTF8": "1"},
    )

    assert (done.returncode, done.stderr) == (0, "")
    for part in "audit with no groups", "balance=0.01", "labeled only":
        assert part in done.stdout
    assert (tmp_path / "demo" / "report.html").is_file()
    assert (tmp_path / "demo/saved_models/adult/1/saved_model.pb").is_file()
    model = sfrl.TableClassifier.load("demo/model.keras")
    audit = model.audit(sfrl.read_table("demo/audit.csv"), groups=["sex", "race"])
    assert audit.warnings == []
    assert audit.by_column["sex"].summary.value.worst_group_accuracy > 0.78


@pytest.mark.slow
def test_the_recipe_for_ones_own_table_withholds_the_groups(tmp_path):
    tables = tmp_path / "train.csv", tmp_path / "test.csv"
    options = "--label", "repaid", "--groups", "sex", "--out", tmp_path / "results"

    printed = run_python(ROOT / "recipes" / "own_table.py", *tables, *options)

    assert "Worst-group accuracy" in printed
    assert "was an input" not in printed
    assert (tmp_path / "results" / "report.html").is_file()


@pytest.mark.usefixtures("only_logistic_regression")
@pytest.mark.slow
def test_the_compas_recipe_keeps_the_usual_rows_and_columns(monkeypatch, capsys):
    """On made-up rows in the layout of ProPublica's file."""
    rng = np.random.default_rng(0)
    counts = "age", "juv_fel_count", "juv_misd_count", "juv_other_count", "priors_count"
    table = pd.DataFrame({name: rng.integers(9, size=1500) for name in counts}).assign(
        c_charge_degree=rng.choice(["F", "M"], 1500),
        race=["African-American", "Caucasian", "Other"] * 500,
        days_b_screening_arrest=[-1, 0, 30, 31, None] * 300,
        two_year_recid=rng.integers(2, size=1500),
        is_recid=lambda table: table.two_year_recid,
    )
    table = pd.concat([table] * 2)
    table[[*table, "priors_count"]].to_csv("compas.csv", index=False)
    monkeypatch.setattr(sys, "argv", ["compas.py", "compas.csv", "--splits", "2"])

    runpy.run_path(ROOT / "recipes" / "compas.py", run_name="__main__")

    printed = " ".join(capsys.readouterr().out.split())
    assert "500 labeled and 460 unlabeled rows, and tests on 240" in printed
    assert "is_recid" not in printed


@pytest.mark.usefixtures("only_logistic_regression")
@pytest.mark.slow
def test_compare_takes_a_separate_audit_table(tmp_path):
    loans(labeled=200).drop(columns="sex").to_parquet("train.parquet")
    tables = "train.parquet --audit-table test.csv --label repaid --groups sex"

    assert run(f"compare {tables} --splits 2 --json c.json --html c.html") == 0

    assert "cannot tell" in read_json(tmp_path / "c.json")["verdict"][0]
    assert "Did it help?" in (tmp_path / "c.html").read_text("utf-8")


def test_predictions_stay_row_for_row_past_a_blank_row(tmp_path):
    fitted().save("m.keras")
    lines = TEST.to_csv(index=False, sep=";", decimal=",").splitlines(keepends=True)
    (tmp_path / "t.csv").write_text("".join([*lines[:5], ";" * 7 + "\n", *lines[5:]]))

    assert run("predict m.keras t.csv --out out.csv") == 0

    output = pd.read_csv("out.csv").drop(4).iloc[:, 1:]
    np.testing.assert_allclose(output, fitted().predict_proba(TEST))


def test_new_categories_are_counted_in_one_line(capsys):
    fitted().save("m.keras")
    TEST.head(4).assign(job="pilot", id="=1+1").to_csv("new.csv", index=False)

    assert run("predict m.keras new.csv --id id --out out.csv") == 0

    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("keras-sfrl: warning:")
    assert "4 in 'job'" in line
    assert pd.read_csv("out.csv").id.tolist() == ["'=1+1"] * 4


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train nope.csv --label repaid --out m.keras", "no file nope.csv"),
        ("train train.csv --label repay --out m.keras", "nearest is 'repaid'"),
        (
            "train train.csv --label repaid --ignore sx --out m.keras",
            "nearest is 'sex'",
        ),
        ("train train.csv --label repaid --out m.h5", "must end in .keras"),
        ("train train.csv --label repaid --out test.csv/m.keras", "no writable folder"),
        ("predict m.keras train.csv --out test.csv", "test.csv exists"),
        ("predict m.keras test.csv --out test.csv --overwrite", "already uses"),
        ("predict train.csv test.csv --out out.csv", "not a .keras model"),
        ("audit m.keras test.csv --groups sexx", "nearest is 'sex'"),
        ("compare test.csv --label repaid --groups sexx", "nearest is 'sex'"),
    ],
)
def test_a_failure_is_one_line_and_writes_nothing(line, message, tmp_path, capsys):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    assert run(line) == 1

    (error,) = capsys.readouterr().err.splitlines()
    assert error.startswith("keras-sfrl: error:")
    assert message in error
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_missing_option_is_one_line(capsys):
    with pytest.raises(SystemExit, match="2"):
        run("train train.csv --label repaid")

    (error,) = capsys.readouterr().err.splitlines()
    assert "--out" in error


def test_help_and_audits_import_no_framework():
    printed = run_python(
        "-c",
        """
import sys
from keras_sfrl.cli.main import make_parser
make_parser().format_help()
print("numpy" in sys.modules)
import keras_sfrl as sfrl
sfrl.audit([0, 1], [0, 1], sensitive_features=[0, 1]).to_html()
print("keras" in sys.modules)
""",
    )

    assert printed.split() == ["False", "False"]
