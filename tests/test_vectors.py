"""`VectorClassifier`: the forms that vectors come in, and the memory that they take."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from kinds import KINDS, vector_classifier
from sklearn.preprocessing import StandardScaler

import keras_sfrl as sfrl
from keras_sfrl.cli.main import main
from keras_sfrl.vectors.encoding import VectorEncoding

pytestmark = pytest.mark.any_backend
_, X, Y, NEW, TRUTH, fitted = KINDS["vectors"]


def test_every_form_of_the_same_vectors_gets_the_same_answer(tmp_path):
    np.save(tmp_path / "new.npy", np.asfortranarray(NEW.astype(">f8")))
    forms = [
        tmp_path / "new.npy",
        np.load(tmp_path / "new.npy", mmap_mode="r"),
        NEW.tolist(),
        pd.DataFrame(NEW),
        pd.Series(list(NEW)),
    ]

    for form in forms:
        np.testing.assert_array_equal(
            fitted().predict_proba(form), fitted().predict_proba(NEW)
        )


def test_features_are_standardized_as_scikit_learn_does_it():
    x = np.c_[X, np.full(400, 0.1)].astype("float32")

    standard = VectorEncoding.of(x)(x)

    expected = StandardScaler().fit_transform(x.astype(float))
    np.testing.assert_allclose(standard, expected, atol=1e-4)


def test_reading_and_splitting_copy_no_vector(tmp_path):
    rng = np.random.default_rng(0)
    np.save(tmp_path / "x.npy", rng.integers(-99, 99, (60_000, 1024), dtype="int8"))
    tracemalloc.start()

    rows = vector_classifier().read(tmp_path / "x.npy", np.arange(60_000) % 2).rows
    streams = rows.labeled[0], rows.unlabeled(128)

    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert [stream[:2].dtype for stream in streams] == ["float32"] * 2
    assert peak < 60_000 * 1024 * 4 / 3


def test_named_features_must_come_as_in_training():
    frame = pd.DataFrame(X).add_prefix("e")
    model = vector_classifier(epochs=0).fit(frame, Y)

    assert model.score(frame, Y) > 0.8
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame.iloc[:, ::-1])


def test_a_label_or_a_group_among_the_features_is_an_error():
    frame = pd.DataFrame(NEW).assign(sex=np.arange(300) % 3 // 2)

    with pytest.raises(ValueError, match="drop 'sex'"):
        vector_classifier().read(frame, frame.sex)
    with pytest.raises(ValueError, match="drop 'sex'"):
        sfrl.compare(frame, TRUTH, groups=frame.sex, classifier=vector_classifier())


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (NEW[:, :5], "X has 5 features.*expecting 12"),
        (NEW[0], "Expected 2D array"),
        (np.where(np.arange(300)[:, None] == 7, np.nan, NEW), "nan in row 7"),
        (np.zeros((2, 20_001)), "20,000 features"),
        (__file__, "no whole .npy file"),
    ],
)
def test_bad_vectors_are_an_error(x, message):
    with pytest.raises(ValueError, match=message):
        fitted().predict(x)


def test_the_commands_take_a_npy_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    pd.DataFrame({"outcome": Y}).to_csv("known.csv", index=False)
    pd.DataFrame({"outcome": Y[:399]}).to_csv("short.csv", index=False)
    train = "train x.npy --label outcome --epochs 0 --out m.keras --table"

    assert main(f"{train} short.csv".split()) == 1
    assert "399 rows, and 400 vectors" in capsys.readouterr().err
    assert main(f"{train} known.csv".split()) == 0
    assert main(["predict", "m.keras", "x.npy", "--out", "out.csv"]) == 0

    assert np.mean(pd.read_csv("out.csv").prediction[:200] == Y[:200]) > 0.8
