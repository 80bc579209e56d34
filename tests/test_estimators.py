"""What all three classifiers do alike."""

import copy
import json
import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest
import stand_ins
from helpers import ROOT
from kinds import KINDS
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import keras_sfrl as sfrl
from keras_sfrl.comparison import names, peers

any_backend = pytest.mark.any_backend
SEXES = np.resize(["f", "f", "m"], 300)


@pytest.fixture(params=KINDS)
def kind(request):
    return KINDS[request.param]


@pytest.mark.core
def test_it_learns_from_few_labels(kind):
    model = kind.fitted()

    probabilities = model.predict_proba(kind.new)

    assert model.classes_.tolist() == ["no", "yes"]
    assert model.positive_ == "yes"
    assert model.score(kind.new, kind.truth) > 0.8
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_allclose(
        model.predict_proba(kind.new[7:8]), probabilities[7:8], atol=1e-5
    )
    assert model.transform(kind.new).shape == (300, 16)
    assert model.predict(kind.new[:0]).shape == (0,)


def test_its_file_keeps_predictions_threshold_and_positive_class(kind, tmp_path):
    scores = kind.fitted().predict_proba(kind.new)[:, 0]
    threshold = float(np.quantile(scores, 0.8))
    model = copy.copy(kind.fitted()).set_params(positive="no", threshold=threshold)
    model.save(tmp_path / "model.keras")

    loaded = sfrl.load(tmp_path / "model.keras")

    expected = np.where(scores >= threshold, "no", "yes")
    assert type(loaded) is type(model)
    assert loaded.digest() == model.digest() != kind.fitted().digest()
    assert (expected != kind.fitted().predict(kind.new)).any()
    np.testing.assert_array_equal(loaded.predict(kind.new), expected)
    assert loaded.audit(kind.new, groups=SEXES).to_dict()["positive"] == "no"
    other = next(k for k in KINDS.values() if k is not kind).make()
    with pytest.raises(ValueError, match=r"keras_sfrl\.load"):
        other.load(tmp_path / "model.keras")


@pytest.mark.core
@pytest.mark.parametrize(
    "name",
    ["vectors", "photos", "pixels", pytest.param("dinov2", marks=pytest.mark.hub)],
)
def test_a_kept_file_opens_and_predicts_the_same(name):
    path = ROOT / "tests" / "saved" / f"{name}_classifier_format_3.keras"
    expected = np.load(path.with_suffix(".npz"))

    model = sfrl.load(path)

    probabilities = model.predict_proba(expected["x"])
    np.testing.assert_allclose(probabilities, expected["probabilities"], atol=1e-4)
    assert (model.positive_, model.threshold) == ("no", 0.7)


@any_backend
def test_its_file_holds_no_pickle_and_no_examples(kind, tmp_path):
    kind.fitted().save(tmp_path / "model.keras")

    zipfile.ZipFile(tmp_path / "model.keras").extractall(tmp_path / "parts")

    names = sorted(part.name for part in (tmp_path / "parts").iterdir())
    assert names == ["config.json", "metadata.json", "model.weights.h5"]
    sizes = set()
    with h5py.File(tmp_path / "parts" / "model.weights.h5") as weights:
        weights.visititems(lambda _, item: sizes.update(getattr(item, "shape", ())))
    assert 32 in sizes
    assert not sizes & {360, 200, 160, 40}
    model = kind.fitted()  # Its forecast has 400 points, and none is an example's own.
    (logits,) = model.model_.run(model._matrix(kind.X), "logits")
    kept = model.model_.found_groups.forecast().logits
    assert np.mean(np.abs(kept[:, None] - logits).max(axis=2).min(axis=1) < 1e-6) < 0.02


@any_backend
def test_its_audit_is_that_of_its_predictions(kind):
    model, people = kind.fitted(), np.arange(300) // 6

    result = model.audit(kind.new, kind.truth, groups=list(SEXES), entity=people)

    expected = sfrl.audit(
        kind.truth,
        model.predict(kind.new),
        sensitive_features=SEXES,
        scores=model.predict_proba(kind.new),
        entity=people,
    )
    pd.testing.assert_frame_equal(result.by_group, expected.by_group)
    assert result.by_group.people.tolist() == [50, 50]
    assert result.warnings == []
    own = model.audit(kind.X[:300], kind.y[:300], groups=SEXES)
    assert "trained on nearly all of these rows" in own.warnings[0]


@any_backend
def test_it_names_its_hardest_rows(kind):
    model = kind.fitted()

    hardest = model.hardest_rows(kind.X, kind.y)

    assert len(hardest) == model.model_.network.top_k_rows(160)
    assert hardest.loss.is_monotonic_decreasing
    assert hardest.label.tolist() == kind.y[hardest.row].tolist()
    assert hardest.prediction.tolist() == model.predict(kind.X)[hardest.row].tolist()


@any_backend
def test_a_person_is_held_back_whole(kind):
    people = np.arange(400) % 70

    rows = kind.make().read(kind.X, kind.y, entity=people).rows

    assert not {*people[rows.is_held]} & {*people[~rows.is_held]}
    assert len({*people[rows.is_held]}) == 14
    assert (rows.classes[rows.is_held] < 0).any()
    assert len(rows.unlabeled(2)) in (np.sum(~rows.is_held), np.sum(~rows.is_held) + 1)
    with pytest.raises(ValueError, match="At least 10 people"):
        kind.make().read(kind.X, kind.y, entity=people % 9)


@any_backend
def test_a_comparison_tests_on_other_people(kind, monkeypatch):
    def logistic(task):
        trained.append(task.training.rows.sampling.people)
        return real(task)

    trained, real = [], peers.MODELS[names.LOGISTIC]
    stand_ins.use(monkeypatch, logistic)

    result = sfrl.compare(
        kind.new,
        kind.truth,
        groups=SEXES,
        entity=np.arange(300) // 6,
        classifier=kind.make(),
        splits=2,
        verbose=0,
    )

    assert [np.bincount(people).tolist() for people in trained] == [[6] * 40] * 2
    assert "tests on 60" in result.notes[0]
    assert (result.summary.accuracy > 0.8).all()


@any_backend
@pytest.mark.slow
@pytest.mark.parametrize("name", ["vectors", "images"])
def test_a_search_gives_a_fitted_classifier_of_its_kind(name):
    kind = KINDS[name]
    given = kind.make(epochs=0)

    tuned = sfrl.tuning.tune(kind.X, kind.y, classifier=given, trials=1)

    assert type(tuned) is type(given)
    assert tuned.score(kind.new, kind.truth) > 0.8


@any_backend
def test_an_export_of_vectors_answers_as_the_model_does(tmp_path):
    import tensorflow as tf

    kind = KINDS["vectors"]
    version = sfrl.publish(kind.fitted(), tmp_path)

    serve = tf.saved_model.load(version).signatures["serving_default"]

    labels = serve(inputs=kind.new)["label"].numpy().astype(str)
    assert labels.tolist() == kind.fitted().predict(kind.new).tolist()
    (row,) = json.loads((version / "request.json").read_text())["instances"]
    assert len(row["inputs"]) == 12


@any_backend
@pytest.mark.parametrize(
    ("settings", "labels", "message"),
    [
        ({}, lambda y: y[:9], "equally many rows"),
        ({}, lambda y: None, "give the labels|Give the labels"),
        ({}, lambda y: [None] * 400, "at least two classes"),
        ({}, lambda y: ["yes"] * 400, "at least two classes"),
        ({}, lambda y: y.where(y.index < 6), "At least 10 rows"),
        ({}, lambda y: np.arange(400) / 7, "not measurements"),
        ({"positive": "maybe"}, None, "positive class must be one of"),
        ({"threshold": 50}, None, "threshold"),
        ({"threshold": 0.5}, lambda y: np.arange(400) % 3, "needs a positive one"),
        ({"balance": -0.01}, None, "balance"),
        ({"epochs": -1}, None, "epochs"),
        ({"validation_fraction": 1}, None, "validation_fraction"),
    ],
)
def test_bad_input_is_an_error(kind, settings, labels, message):
    with pytest.raises(ValueError, match=message):
        kind.make(**settings).fit(kind.X, labels(kind.y) if labels else kind.y)


@any_backend
def test_it_must_be_fitted_first_and_describes_every_setting(kind):
    model = clone(kind.make())

    with pytest.raises(NotFittedError):
        model.predict(kind.new)
    assert [name for name in model.get_params() if name not in model.__doc__] == []
