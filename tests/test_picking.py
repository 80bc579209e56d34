"""`suggest`, `picked`, the sheets that carry labels back, and the learning curve."""

import contextlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kinds import KINDS
from loans import TRAIN, fitted, loans, make_classifier
from pictures import save, squares

import keras_sfrl as sfrl
from keras_sfrl.classifier.regression import tuning_folds
from keras_sfrl.classifier.sampling import Sampling
from keras_sfrl.cli import commands, inputs
from keras_sfrl.cli.main import main, make_parser
from keras_sfrl.comparison import learning
from keras_sfrl.comparison.study import Study
from keras_sfrl.frames.cells import DataWarning
from keras_sfrl.method.networks import Labeled
from keras_sfrl.model.pretraining import hold_out

pytestmark = pytest.mark.any_backend
IS_PICKED = np.arange(400) % 4 == 0
TRUTH = loans().set_index("id").repaid


@pytest.mark.parametrize("name", KINDS)
def test_it_suggests_the_unlabeled_examples_nearest_the_boundary(name):
    kind = KINDS[name]

    rows = kind.fitted().suggest(kind.X, kind.y, 20).row

    leads = np.abs(kind.fitted().predict_proba(kind.X)[200:, 1] - 0.5)
    assert rows.tolist() == (200 + np.argsort(leads)[:20]).tolist()


def test_it_suggests_no_input_twice_nor_a_copy_of_a_labeled_one():
    kind = KINDS["vectors"]
    x, y = kind.X[[0, 1, 2, 0, 3, 3, 4]], ["no", "yes", *[None] * 5]

    with pytest.warns(DataWarning, match="Only 3"):
        assert sorted(kind.fitted().suggest(x, y, 5).row) == [2, 4, 6]


def test_picked_rows_are_trained_on_and_estimate_nothing():
    people = np.arange(400) // 2
    table = TRAIN.assign(chosen=IS_PICKED)
    training = make_classifier().read(table, "repaid", picked="chosen", entity=people)
    rows, y = training.rows, np.arange(400) % 3 % 2

    judged = [
        np.flatnonzero(rows.is_judged),
        *(tested for _, tested in rows.folds(3, 0)),
        *(
            t
            for _, t in sfrl.LabeledFolds(3, picked="chosen").split(table, table.repaid)
        ),
        *(
            t
            for _, t in tuning_folds(
                y, Sampling.plain(400)._replace(is_picked=IS_PICKED)
            )
        ),
        hold_out(
            Labeled(np.arange(400), y, np.ones(400)),
            np.random.default_rng(0),
            people,
            IS_PICKED,
        )[1].x,
    ]
    examples = make_classifier().examples(table).given(picked="chosen")
    study = Study(examples, "repaid", "sex", (), None, make_classifier())
    judged += [split.test for split in study.splits([0, 1], None)]

    assert [len(each) > 20 and not IS_PICKED[each].any() for each in judged] == [
        True
    ] * 15
    assert (rows.is_trained & IS_PICKED).sum() > 30
    assert "chosen" not in [
        *training.reader.columns,
        *study.task(study.splits([0], None)[0]).training.reader.columns,
    ]


def test_a_mask_that_is_worked_out_from_a_column_leaves_that_an_input():
    training = make_classifier().read(TRAIN, "repaid", picked=TRAIN.income > 5000)

    assert "income" in training.reader.columns


def test_select_counts_picked_rows_among_those_to_select_from():
    kind = KINDS["vectors"]
    scores = pd.Series(kind.fitted().predict_proba(kind.X)[:, 1]).rank(pct=True)
    is_picked = scores.between(0.6, 0.9) & kind.y.isna()
    y = kind.y.mask(is_picked, np.resize(["no", "yes"], 400))

    model = kind.make(select=0.25, epochs=0).fit(kind.X, y, picked=is_picked)

    assert np.mean(model.predict(kind.X[200:]) == "yes") == pytest.approx(
        0.25, abs=0.02
    )


def test_an_audit_passes_over_the_labels_of_picked_rows():
    y, groups = np.arange(400) % 2, np.arange(400) % 3

    result = sfrl.audit(y, y ^ IS_PICKED, sensitive_features=groups, picked=IS_PICKED)

    assert result.summary.value.accuracy == 1
    assert result.by_group.labeled.sum() == 300


@pytest.mark.parametrize(
    ("picked", "message"),
    [
        (np.arange(400), "True or False"),
        ([True] * 9, "equally many"),
        (np.arange(400) > 5, "not picked"),
    ],
)
def test_a_bad_mask_is_an_error(picked, message):
    with pytest.raises(ValueError, match=message):
        make_classifier().fit(TRAIN, "repaid", picked=picked)


def run(line):
    return main(line.split())


def labels_after(line):
    """What `train` would be given, without training."""
    options = make_parser().parse_args(f"train {line} --out unused.keras".split())
    given = inputs.read_for_training(options)
    return commands._examples(commands._new_classifier(given, options), given, options)


@pytest.fixture(scope="module")
def first_round(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("round")):
        fitted().save("m.keras")
        TRAIN.to_csv("t.csv", index=False)
        assert run("suggest m.keras t.csv --count 30 --out s.csv") == 0
        return pd.read_csv("s.csv")


@pytest.fixture
def sheet(first_round, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TRAIN.to_csv("t.csv", index=False)
    return first_round.assign(repaid=TRUTH[first_round.id].array)


def test_a_sheet_shows_no_ignored_column_and_no_guess(first_round):
    columns = "row, id, income, age, job, owns home, opened, repaid, sfrl_key"
    assert list(first_round) == columns.split(", ")
    assert first_round.repaid.isna().all()
    assert TRAIN.id[first_round.row - 1].tolist() == first_round.id.tolist()


def test_labels_reach_their_rows_after_both_files_are_reworked(sheet):
    grown = pd.concat([TRAIN, loans(50, seed=5, labeled=1).assign(id=range(50))])
    grown = grown.sort_values("income").assign(later=1).iloc[:, ::-1]
    grown.to_csv("t.csv", index=False, float_format="%.3f")
    sheet.loc[:4, "repaid"] = None
    sheet.assign(remark="hm").sample(frac=1).to_excel("s.xlsx", index=False)

    examples, labels = labels_after(
        "t.csv --label repaid --picked s.xlsx --picked s.xlsx"
    )

    ids = grown.id[examples.is_picked]
    assert sorted(ids) == sorted(sheet.id[5:])
    assert labels[examples.is_picked].tolist() == TRUTH[ids].tolist()
    assert labels.notna().sum() == 201 + 25


@pytest.mark.parametrize(
    ("change_table", "change_sheet", "message"),
    [
        (lambda t: t.assign(income=t.income + 1), None, "match no example"),
        (
            lambda t: t.assign(repaid=t.repaid.fillna("no")),
            None,
            "already has the label",
        ),
        (None, lambda s: s.drop(columns="job"), "match no example"),
        (None, lambda s: s.assign(sfrl_key=s.sfrl_key.str[:9]), "match no example"),
        (None, lambda s: s.drop(columns="sfrl_key"), "that `suggest` wrote"),
        (None, lambda s: s.assign(repaid=None), "no label yet"),
        (None, lambda s: s.assign(repaid=s.repaid.str[0]), "is none of"),
    ],
)
def test_a_label_that_cannot_be_placed_is_an_error(
    sheet, change_table, change_sheet, message
):
    (change_table or pd.DataFrame.copy)(TRAIN).to_csv("t.csv", index=False)
    (change_sheet or pd.DataFrame.copy)(sheet).to_csv("s.csv", index=False)

    with pytest.raises(ValueError, match=message):
        labels_after("t.csv --label repaid --picked s.csv")


def test_a_second_round_repeats_nothing_of_the_first(sheet, capsys):
    sheet.to_csv("s.csv", index=False)

    assert (
        run("train t.csv --label repaid --epochs 0 --picked s.csv --out m.keras") == 0
    )
    assert run("suggest m.keras t.csv --count 60 --out next.csv") == 0

    assert run("suggest m.keras t.csv --out s.csv --overwrite") == 1
    assert pd.read_csv("s.csv").repaid.notna().all()
    assert "30 were picked" in capsys.readouterr().out
    again = pd.read_csv("next.csv").id
    assert len(again) == 60
    assert not again.isin([*sheet.id, *TRAIN.id[:200]]).any()


def test_photos_get_a_page_and_keep_their_labels_when_renamed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    KINDS["images"].fitted().save("m.keras")
    for number, image in enumerate(squares(12, seed=3)[0]):
        folder = ["no/", "yes/"][number] if number < 2 else ""
        save(image, Path(f"photos/{folder}<{number}>.png"))

    assert run("suggest m.keras photos --count 4 --out s.csv --html s.html") == 0

    sheet, page = pd.read_csv("s.csv"), Path("s.html").read_text("utf-8")
    assert list(sheet) == ["file", "label", "sfrl_key"]
    assert page.count("data:image/jpeg") == page.count("&gt;.png") == 4
    sheet.assign(label=["yes", None, None, None]).to_csv("s.csv", index=False)
    Path("photos", sheet.file[0]).rename("photos/moved.png")
    examples, labels = labels_after("photos --picked s.csv")
    assert labels[examples.is_picked].to_dict() == {"moved.png": "yes"}


@pytest.mark.parametrize(
    ("gain", "answer"), [(0.04, "are likely"), (0, "unlikely"), (None, "cannot tell")]
)
def test_a_learning_curve_says_whether_more_labels_would_help(
    gain, answer, monkeypatch
):
    def made_up(classifier, training, kept, tested, share):
        noise = rng.normal(0, 0.05 if gain is None else 0.001)
        accuracy = 0.8 + share * (gain or 0) + noise
        return {"labels": 160 * share, "accuracy": accuracy, "log_loss": 1 - accuracy}

    rng = np.random.default_rng(0)
    monkeypatch.setattr(learning, "_run", made_up)

    curve = sfrl.learning_curve(TRAIN, "repaid")

    assert answer in curve.verdict
    assert curve.table.index.tolist() == [40, 80, 160]
    assert (curve.table.accuracy_low < curve.table.accuracy).all()


def test_a_point_of_the_curve_hides_labels_and_tests_on_unseen_rows():
    model = make_classifier(epochs=0)
    training = model.read(TRAIN, "repaid")

    point = learning._run(model, training, *next(training.rows.folds(5, 0)), 0.5)

    assert point["labels"] in (80, 81)
    assert 0.7 < point["accuracy"] <= 1
