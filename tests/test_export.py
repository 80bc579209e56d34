"""SavedModels: from each back end, for each kind of model, and through the command."""

import base64
import copy
import dataclasses
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import LABELED, QUICK, ROOT, UNLABELED, make_model, only_on, run_python
from keras import layers, ops
from loans import SMALL, TEST, TRAIN, fitted, make_classifier
from pictures import save, squares

import keras_sfrl as sfrl
from keras_sfrl.cli.main import main
from keras_sfrl.export import folders, saved_model, versions

pytestmark = pytest.mark.filterwarnings("ignore:Cells with a value")
SAVED = ROOT / "tests" / "saved"


def request_of(classifier, frame):
    return {
        column.name: frame[column.name].to_numpy("float32", na_value=np.nan)
        if column.kind == "number"
        else np.array(frame[column.name].astype("str").fillna("").tolist())
        for column in classifier.model_.schema
    }


def call(folder, request, signature="serving_default"):
    function = tf.saved_model.load(folder).signatures[signature]
    answer = function(**{name: tf.constant(v) for name, v in request.items()})
    return {name: value.numpy() for name, value in answer.items()}


def close(served, live):
    np.testing.assert_allclose(served, live, rtol=0, atol=1e-5)


def image_model(value_range=(0, 255), dtype="uint8"):
    x, y = squares(32)
    x = (x * (value_range[1] / 255)).astype(dtype)
    encoder = sfrl.encoders.conv_net((4, 8), value_range=value_range, seed=0)
    model = make_model(encoder, layers.RandomFlip("horizontal"))
    model.fit(x, (x, y), batch_size=8, **QUICK)
    return model, x


@pytest.mark.slow
def test_tensorflow_alone_serves_raw_adult_rows_and_images(tmp_path):
    adult = sfrl.datasets.load_adult()
    train, test = adult[:600], adult[-3000:]
    classifier = sfrl.TableClassifier(ignore=["sex", "race"], **SMALL)
    classifier.fit(train, "income").export(tmp_path / "table")
    np.savez(tmp_path / "table.npz", **request_of(classifier, test))
    model, x = image_model()
    model.export(tmp_path / "images", verbose=False)
    np.savez(tmp_path / "images.npz", inputs=x)

    ends = ("", ".npz", "_answer.npz")
    paths = [tmp_path / f"{kind}{end}" for kind in ("table", "images") for end in ends]
    run_python("serve.py", *paths)

    rows, images = np.load(paths[2]), np.load(paths[5])
    assert test.workclass.isna().any()
    assert not set(test["native-country"]) <= set(train["native-country"])
    close(rows["probabilities"], classifier.predict_proba(test))
    close(rows["embedding"], classifier.transform(test))
    assert rows["label"].astype(str).tolist() == classifier.predict(test).tolist()
    close(images["probabilities"], model.predict(x, verbose=0))
    close(images["embedding"], model.embed(x))
    assert images["label"].tolist() == images["probabilities"].argmax(axis=1).tolist()


@pytest.mark.core
def test_custom_layers_of_a_script_export(tmp_path):
    def squash(x):
        return ops.tanh(x) / 2

    class Shifted(layers.Layer):
        def __init__(self, by, **kwargs):
            super().__init__(**kwargs)
            self.by, self.dense = by, layers.Dense(8, squash)

        def build(self, shape):
            self.dense.build(shape)

        def call(self, x):
            return self.dense(x) + self.by

    inputs = {"a b": keras.Input((2,)), "Z-1": keras.Input((4,))}
    joined = layers.Concatenate()([inputs["a b"], inputs["Z-1"]])
    model = make_model(keras.Model(inputs, layers.Dropout(0.5)(Shifted(3.0)(joined))))
    x = {"a b": LABELED[0][:, :2], "Z-1": LABELED[0][:, 2:]}
    model.fit(x, (x, LABELED[1]), **QUICK)

    model.export(tmp_path, classes=["no", "sí"], verbose=False)

    answer, live = call(tmp_path, x), model.predict(x, verbose=0)
    close(answer["probabilities"], live)
    names = [label.decode() for label in answer["label"]]
    assert names == [("no", "sí")[place] for place in live.argmax(axis=1)]


@pytest.mark.any_backend
class TestTables:
    def test_any_name_and_any_batch_size_will_do(self, tmp_path):
        names = ["a b", "aB", "a-b", "class", "self", "größe (m²)", "0", "a:b/c", "_"]
        rng = np.random.default_rng(0)
        frame = pd.DataFrame(rng.normal(size=(60, len(names))), columns=names)
        model = sfrl.TableClassifier(**SMALL | {"epochs": 0})
        model.fit(frame, (frame["aB"] > 0).to_numpy() * 7).export(tmp_path / "m")
        request = request_of(model, frame)
        np.savez(tmp_path / "q.npz", **request)

        run_python("serve.py", tmp_path / "m", tmp_path / "q.npz", tmp_path / "a.npz")

        answer = np.load(tmp_path / "a.npz")
        close(answer["probabilities"], model.predict_proba(frame))
        assert answer["label"].tolist() == model.predict(frame).tolist()
        unusable = {"a-b": "input_2", "class": "input_3", "self": "input_4"}
        unusable["größe (m²)"] = "input_5"
        for rows in 0, 1, 60:
            part = {unusable.get(k, k): v[:rows] for k, v in request.items()}
            served = call(tmp_path / "m", part)["probabilities"]
            close(served, answer["probabilities"][:rows])

    def test_the_threshold_dates_and_odd_cells_are_as_in_predict(self, tmp_path):
        model = copy.copy(fitted()).set_params(threshold=0.2, positive="no")
        frame = TEST.assign(
            job=np.resize([" NURSE", "pilot", "?", "night  driver"], 300)
        )
        frame.loc[:9, "income"] = [np.inf, -1e35, *[np.nan] * 8]
        model.export(tmp_path)

        answer = call(tmp_path, request_of(model, frame))

        close(answer["probabilities"], model.predict_proba(frame))
        assert answer["label"].astype(str).tolist() == model.predict(frame).tolist()
        assert (model.predict(frame) != fitted().predict(frame)).any()

    @pytest.mark.any_backend
    def test_pandas_output_does_not_get_in_the_way(self, tmp_path):
        model = copy.copy(fitted()).set_output(transform="pandas")

        model.export(tmp_path / "a")

        assert (tmp_path / "a" / "saved_model.pb").is_file()

    def test_an_unfitted_model_is_refused(self, tmp_path):
        with pytest.raises(ValueError, match="not fitted"):
            make_classifier().export(tmp_path)
        with pytest.raises(ValueError, match="`fit` it before"):
            make_model().export(tmp_path)


@pytest.mark.any_backend
@pytest.mark.parametrize("settings", [((0, 255), "uint8"), ((0, 1), "float32")])
def test_image_files_get_what_a_folder_of_them_gets(settings, tmp_path):
    model, _ = image_model(*settings)
    for number, (image, y) in enumerate(
        zip(*squares(8, shape=(70, 99, 3)), strict=True)
    ):
        save(
            image,
            tmp_path / "in" / str(y) / f"{number}.{'jpg' if number < 4 else 'png'}",
        )
    files = [path.read_bytes() for path in sorted(tmp_path.glob("in/*/*"))]
    images, _ = sfrl.datasets.read_folder(tmp_path / "in", image_size=(12, 10))
    pixels = np.concatenate(list(images.as_numpy_iterator())) * (settings[0][1] / 255)

    version = sfrl.publish(model, tmp_path / "out")

    answer = call(version, {"image_bytes": files}, "encoded_images")
    close(answer["embedding"], model.embed(pixels))
    (row,) = json.loads((version / "encoded_images.json").read_bytes())["instances"]
    (same,) = json.loads((version / "request.json").read_bytes())["instances"]
    file = base64.b64decode(row["image_bytes"]["b64"])
    close(
        call(version, {"image_bytes": [file]}, "encoded_images")["embedding"],
        call(version, {"inputs": np.array([same["inputs"]], settings[1])})["embedding"],
    )


@pytest.mark.any_backend
def test_an_export_holds_inference_alone_and_replaces_nothing_unasked(tmp_path):
    model = make_model(projector="auto")
    model.fit(UNLABELED, LABELED, **QUICK)
    (tmp_path / "notes.txt").write_text("mine")
    model.export(tmp_path / "m", verbose=False)

    with pytest.raises(FileExistsError, match="overwrite=True"):
        model.export(tmp_path / "m")
    with pytest.raises(FileExistsError, match="new or empty folder"):
        model.export(tmp_path, overwrite=True)
    model.fit(UNLABELED, LABELED, **QUICK)
    model.export(tmp_path / "m", overwrite=True, verbose=False)

    loaded = tf.saved_model.load(tmp_path / "m")
    assert list(loaded.signatures) == ["serving_default"]
    assert len(loaded.weights) == len(model.encoder.weights) + 2
    close(loaded.serve(UNLABELED), model.predict(UNLABELED, verbose=0))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m", "notes.txt"]


def test_an_export_that_answers_otherwise_is_not_kept(tmp_path):
    class Drifting(layers.Layer):
        def call(self, x):
            return x + float(tf.inside_function())

    model = make_model(keras.Sequential([layers.Dense(4), Drifting()]))
    model.build((None, 6))

    with pytest.raises(saved_model.ExportError, match="differs from the model"):
        sfrl.publish(model, tmp_path)
    assert not list(tmp_path.iterdir())


@only_on("tensorflow")
def test_lookup_layers_export(tmp_path):
    lookup = layers.IntegerLookup(vocabulary=[1, 7], output_mode="multi_hot")
    model = make_model(keras.Sequential([lookup, layers.Dense(4)]), layers.Identity())
    x = np.array([[1, 1], [7, 3], [0, 1], [7, 7]])
    model.fit(x, (x, [0, 1, 0, 1]), **QUICK)

    model.export(tmp_path, verbose=False)

    close(call(tmp_path, {"inputs": x})["probabilities"], model.predict(x, verbose=0))


@only_on("tensorflow")
@pytest.mark.slow
def test_an_export_made_beside_a_gpu_runs_on_a_cpu(tmp_path, monkeypatch):
    """Keras is told of a GPU once the live model has answered, as there may be none."""
    model = make_model(keras.Sequential([layers.LSTM(4)]), layers.Identity())
    model.build((None, 3, 2))
    servable = dataclasses.replace(model.servable(), device="GPU:0")
    monkeypatch.setattr(
        sys.modules["keras.src.backend.tensorflow.rnn"], "_is_gpu_available", lambda: 1
    )

    folders.export(servable, tmp_path, overwrite=False)

    assert b"Cudnn" not in (tmp_path / "saved_model.pb").read_bytes()
    x = UNLABELED.reshape(-1, 3, 2)
    monkeypatch.undo()
    close(call(tmp_path, {"inputs": x})["probabilities"], model(x))


@pytest.mark.any_backend
class TestTheCommand:
    @pytest.fixture(autouse=True)
    def _in_a_new_folder(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)

    def test_it_adds_a_version_with_a_card_and_a_request(self):
        fitted().save("loans.keras")
        groups = TEST.sex.replace("Male", "<script>|[x](y)")
        fitted().audit(TEST, groups=groups).to_json("audit.json")
        Path("saved_models/loans/9").mkdir(parents=True)

        assert main(["export", "loans.keras", "--audit", "audit.json"]) == 0

        version = Path("saved_models/loans/10")
        assert {path.name for path in version.parent.iterdir()} == {"9", "10"}
        card = (version / "model_card.md").read_text("utf-8")
        assert "| serving_default | owns home | string | batch |" in card
        assert f"| accuracy | {fitted().score(TEST, 'repaid'):.1%} (" in card
        assert r"| sex: \<script>\|\[x\](y) |" in card
        assert " <script" not in card
        (row,) = json.loads((version / "request.json").read_bytes())["instances"]
        answer = call(version, {name: [cell] for name, cell in row.items()})
        close(answer["probabilities"], fitted().predict_proba(pd.DataFrame([row])))
        tool = Path(sys.executable).with_name("saved_model_cli")
        shown = subprocess.check_output([tool, "show", "--all", "--dir", version])
        assert b"inputs['owns home']" in shown
        assert b"outputs['probabilities']" in shown

    @pytest.mark.parametrize("name", ["", "table_", "image_", "head_"])
    def test_every_released_kind_of_file_exports(self, name):
        assert main(["export", str(SAVED / f"{name}format_1.keras"), "out"]) == 0
        signatures = tf.saved_model.load("out/1").signatures
        assert ("encoded_images" in signatures) == (name in ("image_", "head_"))

    def test_custom_layers_come_from_a_file(self, capsys):
        source = (
            "import keras\nclass Twice(keras.Layer):\n  def call(self, x): return 2*x"
        )
        Path("mine.py").write_text(source)
        exec(source, defined := {"__name__": "__main__"})
        model = make_model(keras.Sequential([layers.Dense(4), defined["Twice"]()]))
        model.build((None, 6))
        model.save("m.keras")

        assert main(["export", "m.keras", "out"]) == 1
        assert "the custom 'Twice'" in capsys.readouterr().err
        y = LABELED[1]
        sfrl.audit(y, y, sensitive_features=np.arange(40) // 20).to_json("a.json")
        options = "--layers mine.py --classes a,b --audit a.json"
        assert main(f"export m.keras out {options}".split()) == 0
        assert set(call("out/1", {"inputs": UNLABELED})["label"]) <= {b"a", b"b"}

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ("--audit m.keras", "m.keras is no audit"),
            ("--audit other.json", "The audit is of another model"),
            ("--audit own.json --threshold 0.9", "or of another threshold"),
            ("--classes a,b", "names its own classes"),
            ("--threshold 2", "`threshold` must be"),
        ],
    )
    def test_bad_input_writes_nothing(self, options, message, capsys):
        fitted().save("m.keras")
        fitted().audit(TEST, groups="sex").to_json("own.json")
        sfrl.audit(TRAIN.job, TRAIN.job, sensitive_features=TRAIN.sex).to_json(
            "other.json"
        )

        assert main(f"export m.keras out {options}".split()) == 1
        assert message in capsys.readouterr().err
        assert not Path("out").exists()

    def test_exports_at_the_same_time_get_a_version_each(self):
        drafts = [Path(f".draft-{number}") for number in range(20)]
        for draft in drafts:
            (draft / draft.name).mkdir(parents=True)

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(versions._move_to_next_version, drafts, [Path()] * 20))

        assert len(list(Path().glob("[0-9]*/.draft-*"))) == 20
