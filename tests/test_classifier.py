"""What is particular to `TableClassifier`, and the core as tables show it."""

import json
import zipfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import BACKEND, run_python
from loans import TEST, TRAIN, fitted, loans, make_classifier
from scipy import sparse, special
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import keras_sfrl as sfrl
from keras_sfrl.classifier import decisions
from keras_sfrl.classifier.rows import Rows
from keras_sfrl.tables.schema import to_matrix

SAVED = Path(__file__).parent / "saved"
any_backend = pytest.mark.any_backend


def test_the_seed_fixes_the_model_and_ignored_columns_do_not_touch_it():
    scrambled = TRAIN.assign(sex=TRAIN.repaid).drop(columns="repaid")

    model = clone(fitted()).fit(scrambled, TRAIN.repaid.tolist())

    np.testing.assert_array_equal(
        model.predict_proba(TEST), fitted().predict_proba(TEST)
    )


@any_backend
def test_predictions_do_not_depend_on_column_order_or_on_other_rows():
    expected = fitted().predict_proba(TEST)
    changed = TEST.iloc[:, ::-1].drop(columns=["sex", "repaid"]).assign(extra=1)

    np.testing.assert_array_equal(fitted().predict_proba(changed), expected)
    many = fitted().predict_proba(pd.concat([TEST] * 15))
    np.testing.assert_allclose(many[-300:], expected, atol=1e-5)
    np.testing.assert_allclose(
        fitted().predict_proba(TEST[7:8]), expected[7:8], atol=1e-5
    )
    with pytest.raises(ValueError, match="no column 'job'"):
        fitted().predict(TEST.drop(columns="job"))


@any_backend
def test_arrays_pair_by_position_with_a_shuffled_table():
    table = TEST.sample(frac=1, random_state=0)
    expected = fitted().audit(TEST, groups="sex").summary

    for groups in "sex", table.sex, table.sex.to_numpy(), {"job": table.sex.tolist()}:
        result = fitted().audit(table, table.repaid.to_numpy(), groups=groups)
        pd.testing.assert_frame_equal(result.summary, expected)
    with pytest.raises(ValueError, match="different orders"):
        fitted().audit(table, groups=TEST.sex)


@any_backend
def test_a_column_that_changed_since_training_is_noticed():
    with pytest.warns(UserWarning, match="300 in 'income' .missing"):
        fitted().predict(TEST.assign(income=None))
    with pytest.warns(UserWarning, match="in 'income' .outside training's range"):
        fitted().predict(TEST.assign(income=TEST.income * 100))
    with pytest.raises(ValueError, match=r"'2\.519' may mark thousands"):
        fitted().predict(TEST[:1].assign(income="2.519"))


@any_backend
def test_a_new_category_gets_a_prediction_and_is_counted():
    with pytest.warns(UserWarning, match="3 in 'job' .new, such as 'pilot'"):
        probabilities = fitted().predict_proba(TEST.head(3).assign(job="pilot"))

    assert np.isfinite(probabilities).all()


@any_backend
@pytest.mark.parametrize(
    "labels",
    [
        TRAIN.repaid.map({"no": False, "yes": True}).astype("boolean"),
        TRAIN.repaid.map({"no": 9, "yes": 10}).astype("Int64"),
        pd.qcut(TRAIN.income, 4, list("dcba")).where(TRAIN.repaid.notna()),
    ],
    ids=["booleans", "integers", "four categories"],
)
@pytest.mark.slow
def test_labels_come_back_in_their_own_type_also_from_a_file(labels, tmp_path):
    x, known = TRAIN.drop(columns="repaid"), labels.dropna().tolist()
    model = make_classifier(epochs=0).fit(x, labels.rename("target"))
    model.save(tmp_path / "model.keras")

    for each in model, sfrl.TableClassifier.load(tmp_path / "model.keras"):
        predicted = each.predict(x[:200]).tolist()
        assert each.classes_.tolist() == sorted(set(known))
        assert type(predicted[0]) is type(known[0])
        assert np.mean(np.equal(predicted, known)) > 0.7


@any_backend
@pytest.mark.slow
def test_it_works_in_a_grid_search_with_missing_labels():
    pipeline = make_pipeline(make_classifier(epochs=0))
    grid = {"tableclassifier__ignore": [["income", "job"], ["sex"]]}
    search = GridSearchCV(
        pipeline, grid, cv=sfrl.LabeledFolds(2), scoring="roc_auc", error_score="raise"
    )

    search.fit(TRAIN.drop(columns="repaid"), TRAIN.repaid)

    assert search.best_params_ == {"tableclassifier__ignore": ["sex"]}
    assert search.best_score_ > 0.85


@any_backend
def test_it_feeds_a_later_step_of_a_pipeline_from_an_array():
    x, y = TEST[["income", "age"]].to_numpy(), (TEST.income > 3000).to_numpy()
    encoder = make_classifier(ignore=(), epochs=0)

    assert make_pipeline(encoder, LogisticRegression()).fit(x, y).score(x, y) > 0.9


@any_backend
def test_training_stops_on_held_back_rows_and_keeps_the_best_weights():
    model = make_classifier(epochs=60, patience=2, learning_rate=0.02)
    model.fit(TRAIN, "repaid")

    losses = model.history_.val_loss
    assert len(losses) == losses.idxmin() + 3 < 60
    held = model._training_rows(TRAIN, "repaid")[1].held
    now = model.model_.network.evaluate(*held[:2], verbose=0, return_dict=True)["loss"]
    assert now == pytest.approx(losses.min(), rel=1e-4)


def test_held_back_rows_of_each_class_are_kept_out_of_both_streams():
    classes = np.repeat([0, 1, 2, -1], [50, 10, 1, 40])

    rows = Rows.split(np.arange(101)[:, None], classes, share=0.2, seed=0)

    assert np.bincount(rows.held[1]).tolist() == [10, 2]
    assert not np.isin(
        rows.held[0], [*rows.labeled[0][:], *rows.unlabeled(32)[:]]
    ).any()


def test_calibration_undoes_a_pull_towards_even_odds():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (5000, 3))
    classes = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)

    assert decisions.calibrating_scale(logits / 4, classes) == pytest.approx(
        4, rel=0.06
    )


@any_backend
@pytest.mark.slow
def test_probabilities_are_truer_risks_than_the_networks_own():
    table = loans(3500)
    table.loc[::8, "repaid"] = table.repaid.map({"no": "yes", "yes": "no"})
    model = make_classifier(top_k=0.4, epochs=1, steps_per_epoch=300)
    model.fit(table[:1500], "repaid")
    test = table[1500:]

    calibrated = model.predict_proba(test)

    raw = special.softmax(np.log(calibrated) / model.model_.scale.numpy(), axis=1)
    truth = np.arange(2000), (test.repaid == "yes").to_numpy(int)
    assert -np.log(calibrated[truth]).mean() < -np.log(raw[truth]).mean() - 0.02


@pytest.mark.slow
def test_a_file_opens_in_a_new_process_on_another_back_end(tmp_path):
    path = tmp_path / "model.keras"
    fitted().save(path)
    other = "jax" if BACKEND == "torch" else "tensorflow"

    printed = run_python(
        "-c",
        f"""
import os; os.environ["KERAS_BACKEND"] = {other!r}
import keras, keras_sfrl as sfrl
keras.saving.load_model({str(path)!r})
from loans import TEST
print(sfrl.TableClassifier.load({str(path)!r}).predict_proba(TEST).tolist())
""",
    )

    expected = fitted().predict_proba(TEST)
    np.testing.assert_allclose(json.loads(printed), expected, atol=1e-5)


@any_backend
def test_a_file_holds_its_columns_and_few_of_their_values(tmp_path):
    fitted().save(tmp_path / "model.keras")

    config = zipfile.Path(tmp_path / "model.keras", "config.json").read_text()

    loaded = sfrl.TableClassifier.load(tmp_path / "model.keras")
    pd.testing.assert_frame_equal(loaded.columns_, fitted().columns_)
    assert "Female" not in config
    # The edges of the bins and the range are values of the column. No others are.
    assert sum(f"{income:.1f}" in config for income in TRAIN.income) < 25


@pytest.mark.core
@pytest.mark.parametrize(
    ("version", "additions"), [(1, (0, 0)), (2, (0.9, 0.5)), (3, (0.9, 0.5))]
)
def test_a_table_model_of_each_format_opens_and_predicts_the_same(version, additions):
    expected = pd.read_csv(SAVED / f"table_format_{version}.csv")

    model = sfrl.TableClassifier.load(SAVED / f"table_format_{version}.keras")

    assert (model.supervision, model.blend) == additions
    probabilities = model.predict_proba(expected)[:, 1]
    np.testing.assert_allclose(probabilities, expected.probability, atol=1e-5)
    assert model.predict(expected).tolist() == expected.prediction.tolist()
    assert (model.positive, model.threshold) == ("no", 0.7)


@any_backend
def test_an_older_model_keeps_its_positive_class_and_its_reading_of_cells(tmp_path):
    expected = pd.read_csv(SAVED / "table_cells_format_2.csv", dtype={"age": str})
    old = sfrl.TableClassifier.load(SAVED / "table_cells_format_2.keras")
    old.save(tmp_path / "again.keras")

    for model in old, sfrl.TableClassifier.load(tmp_path / "again.keras"):
        with pytest.warns(UserWarning, match="does not know"):
            probabilities = model.predict_proba(expected)
        assert (model.classes_.tolist(), model.positive_) == (["Yes", "no"], "no")
        np.testing.assert_allclose(probabilities[:, 1], expected.probability, atol=1e-5)
        assert model.decide(probabilities).tolist() == expected.prediction.tolist()


@any_backend
def test_other_files_are_refused(tmp_path):
    (tmp_path / "cut.keras").write_bytes((SAVED / "format_1.keras").read_bytes()[:999])

    with pytest.raises(ValueError, match="damaged"):
        sfrl.TableClassifier.load(tmp_path / "cut.keras")
    with pytest.raises(ValueError, match="no TableClassifier: open it with `keras"):
        sfrl.TableClassifier.load(SAVED / "format_1.keras")
    with pytest.raises(FileExistsError):
        fitted().save(tmp_path / "cut.keras")


@any_backend
def test_the_blend_is_the_mean_of_the_network_and_a_regression_on_all_labels():
    alone = make_classifier(blend=0).fit(TRAIN, "repaid")
    schema, encoding = alone.model_.schema, alone.model_.encoding
    x, new = (np.array(encoding(to_matrix(t, schema))) for t in (TRAIN[:200], TEST))
    blended, network = (
        special.logit(m.predict_proba(TEST)[:, 1]) for m in (fitted(), alone)
    )

    regressions = (
        LogisticRegression(C=c).fit(x, TRAIN.repaid[:200])
        for c in np.logspace(-2, 1, 7)
    )

    errors = (2 * blended - network - r.decision_function(new) for r in regressions)
    assert min(np.abs(error).max() for error in errors) < 0.05


@any_backend
@pytest.mark.slow
def test_no_regression_is_blended_into_a_pattern_that_it_cannot_follow():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(900, 2)))
    labels = (frame[0] * frame[1] > 0).to_numpy()

    model = sfrl.TableClassifier(random_state=0, verbose=0).fit(
        frame[:600], labels[:600]
    )

    assert model.model_.linear is None
    assert model.score(frame[600:], labels[600:]) > 0.9


def test_it_shows_where_the_method_looked():
    table = TRAIN.set_axis(TRAIN.id)

    hardest = fitted().hardest_rows(table, "repaid")
    weights = fitted().unlabeled_weights(table, "repaid", draws=2)

    assert len(hardest) == fitted().model_.network.top_k_rows(160)
    assert hardest.loss.is_monotonic_decreasing
    assert (hardest.index == hardest.row + 7000).all()
    assert hardest.label.tolist() == table.repaid[hardest.index].tolist()
    rows, model = table.loc[hardest.index], fitted().model_
    assert hardest.prediction.tolist() == fitted().predict(rows).tolist()
    yes = model.network.predict(to_matrix(rows, model.schema), verbose=0)[:, 1]
    given = np.where(hardest.label == "yes", yes, 1 - yes)
    np.testing.assert_allclose(hardest.loss, -np.log(given), atol=1e-5)
    assert weights.index.tolist() == list(range(7200, 7400))
    assert weights.mean() == pytest.approx(1, abs=0.1)
    assert weights.min() >= 0
    assert weights.std() > 0.3


@any_backend
def test_its_audit_equals_an_audit_of_its_predictions_and_knows_its_inputs():
    model, spelt = fitted(), TEST.assign(repaid=TEST.repaid.str.upper() + ".")

    result = model.audit(spelt, groups=["sex", "job"])

    expected = sfrl.audit(
        TEST.repaid,
        model.predict(TEST),
        sensitive_features=TEST[["sex", "job"]],
        scores=model.predict_proba(TEST),
    )
    pd.testing.assert_frame_equal(result.by_group, expected.by_group)
    assert result.exposed == ["job"]
    assert not model.audit(TEST.drop(columns="repaid"), groups="sex").has_labels
    with pytest.raises(ValueError, match=r"\['no', 'yes'\]. Received: 'maybe'"):
        model.audit(TEST.replace({"repaid": {"no": "maybe"}}), groups="sex")


@any_backend
def test_mixed_precision_does_not_round_the_cells():
    keras.config.set_dtype_policy("mixed_bfloat16")
    table = pd.DataFrame({"year": 2000 + np.arange(200) % 4})

    model = make_classifier(ignore=()).fit(table, table.year.rename("late") > 2001)

    assert model.predict(table[:4]).tolist() == [False, False, True, True]


@any_backend
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("repayed", "no column 'repayed'.*nearest is 'repaid'"),
        (TRAIN.repaid[::-1], "different orders"),
    ],
)
def test_labels_that_are_not_the_tables_are_an_error(labels, message):
    with pytest.raises(ValueError, match=message):
        make_classifier().fit(TRAIN, labels)


@any_backend
def test_it_takes_polars_arrays_and_numbered_columns_as_it_takes_names(tmp_path):
    polars = pytest.importorskip("polars")
    numbered = pd.DataFrame(TRAIN[["income", "age", "sex", "repaid"]].to_numpy())
    numbered.columns = [10, 20, 30, 4]
    model = make_classifier(ignore=(30,), epochs=0).fit(numbered, 4)
    model.save(tmp_path / "m.keras")
    loaded = sfrl.TableClassifier.load(tmp_path / "m.keras")

    assert loaded.columns_.type.tolist() == ["number"] * 2 + ["left out"] * 2
    np.testing.assert_array_equal(
        loaded.predict_proba(numbered.to_numpy()), model.predict_proba(numbered)
    )
    assert clone(loaded).read(numbered, 4).reader.schema == model.model_.schema
    frame = polars.from_pandas(TEST)
    audits = (
        fitted().audit(frame, frame["repaid"], groups=frame[["sex"]]),
        fitted().audit(TEST, groups="sex"),
    )
    assert audits[0].to_dict() == audits[1].to_dict()
    with pytest.raises(ValueError, match=r"sparse.*toarray"):
        model.fit(sparse.eye(400).tocsr(), TRAIN.repaid)


@any_backend
def test_a_private_cell_reaches_no_file(tmp_path):
    remarks = [f"secret {letter}" for letter in "abcdefghij"]
    table = TRAIN.assign(note=[*remarks, *["none", "seen"] * 195])
    table.loc[5, "income"] = 987654
    model = make_classifier(epochs=0).fit(table, "repaid")
    audited = TEST.assign(note="none", sex=["secret", *TEST.sex[1:]])

    model.save(tmp_path / "m.keras")
    sfrl.publish(model, tmp_path, audit=model.audit(audited, groups="sex"))

    zipfile.ZipFile(tmp_path / "m.keras").extractall(tmp_path / "unzipped")
    held = b"".join(f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())
    assert b"seen" in held
    for private in b"secret", b"987654", np.float32(987654).tobytes():
        assert private not in held


@any_backend
def test_an_audit_says_first_what_share_the_model_was_trained_on():
    def audit(*tables):
        return fitted().audit(pd.concat(tables), groups="sex")

    assert "trained on nearly all of these rows" in audit(TRAIN).warnings[0]
    assert audit(TRAIN[:150], TEST).trained_share == pytest.approx(1 / 3, abs=0.1)
    assert audit(TEST).warnings == []
