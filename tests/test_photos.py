"""`ImageClassifier`: folders, the cache, the three ways to train, and the commands."""

import contextlib
import os
import sqlite3
import stat
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import differ, values
from kinds import KINDS, image_classifier, tiny_backbone
from pictures import save
from PIL import Image

import keras_sfrl as sfrl
from keras_sfrl.cli.main import main
from keras_sfrl.images import cache
from keras_sfrl.images.embedding import FrozenBackbone
from keras_sfrl.images.photos import Photos
from keras_sfrl.images.pretrained import load_backbone

any_backend = pytest.mark.any_backend
_, X, Y, NEW, TRUTH, fitted = KINDS["images"]


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """Sixty images, of which the first forty are in their class's subfolder."""
    monkeypatch.chdir(tmp_path)
    tops = [*TRUTH[:40], *["unlabeled"] * 20]
    names = [f"{top}/{number:02}.png" for number, top in enumerate(tops)]
    for image, name in zip(NEW, names, strict=False):
        save(image, Path("photos", name))
    return pd.Series(names)


@any_backend
class TestReading:
    @pytest.mark.slow
    def test_every_form_of_the_same_images_gets_the_same_answer(self, photos):
        expected, paths = fitted().predict_proba(NEW[:60]), "photos/" + photos
        opaque = np.dstack([NEW[0], np.full(NEW[0].shape[:2], 255, "uint8")])
        forms = [
            paths,
            [*map(Path, paths)],
            pd.DataFrame({"file": paths}),
            [opaque, *map(Image.fromarray, NEW[1:60])],
        ]

        for form in forms:
            np.testing.assert_allclose(
                fitted().predict_proba(form), expected, atol=1e-5
            )
        np.testing.assert_allclose(
            fitted().predict_proba("photos"), expected[photos.argsort()], atol=1e-5
        )

    def test_subfolders_are_the_classes_in_training_and_in_an_audit(self, photos):
        groups = pd.DataFrame({"file": photos, "sex": ["f", "m", "m"] * 20})

        training = image_classifier().read("photos")
        result = fitted().audit(sfrl.read_images("photos", groups), groups="sex")

        assert training.classes == ["no", "yes"]
        assert np.bincount(training.rows.classes + 1).tolist() == [20, 20, 20]
        assert result.by_group.labeled.tolist() == [14, 26]
        assert result.metrics["accuracy"].value == 1

    def test_values_for_a_folder_come_by_name_or_not_at_all(self, photos):
        by_name = pd.Series(TRUTH[:60], photos)[::-2]

        assert fitted().score("photos", by_name) == fitted().score("photos") == 1
        for values_in_order in TRUTH[:60], pd.Series(TRUTH[:60]):
            with pytest.raises(ValueError, match="A folder has no order"):
                fitted().score("photos", values_in_order)

    def test_a_stray_subfolder_among_classes_is_an_error_in_an_audit(self, photos):
        save(NEW[0], Path("photos/maybe/a.png"))

        with pytest.raises(ValueError, match="Received: 'maybe'"):
            fitted().audit(sfrl.read_images("photos"), groups=np.arange(61) % 2)

    def test_a_table_names_files_from_the_folder_or_from_here(self, photos):
        save(NEW[0], Path(os.fsdecode(b"photos/caf\xe9.png")))
        table = pd.DataFrame({"file": photos, "number": range(60)})
        expected = sfrl.read_images("photos", table)

        from_here = table.assign(file="photos/" + photos).reindex(range(62))

        assert sfrl.read_images("photos", from_here).number.sum() == 1770
        assert expected.number[photos].tolist() == [*range(60)]
        assert len(fitted().predict(expected)) == 61
        with pytest.raises(ValueError, match="row 3 names no file"):
            sfrl.read_images("photos", table.assign(file=photos.drop(3)))

    def test_a_loaded_model_can_be_trained_again_on_its_own_backbone(self, tmp_path):
        fitted().save(tmp_path / "m.keras")

        again = sfrl.load(tmp_path / "m.keras").read(X, Y).rows.inputs[:]

        np.testing.assert_allclose(again, fitted().read(X, Y).rows.inputs[:], atol=1e-6)

    def test_a_cut_file_is_named_before_any_is_embedded(self, photos, embedded):
        save(NEW[0], cut := Path("photos/yes/99.jpg"))
        cut.write_bytes(cut.read_bytes()[:-60])

        with pytest.raises(ValueError, match=r"Cannot read the image .*99\.jpg"):
            image_classifier().fit("photos")
        assert embedded == []

    @pytest.mark.parametrize(
        ("x", "message"),
        [
            (NEW / 255, "uint8 pixels.*float64"),
            (NEW[0], "one image"),
            (NEW.reshape(300, -1), "must be a folder"),
            (["nowhere.png"], "nowhere.png"),
            ([Image.new("I;16", (9, 9))], "by its file's path"),
            ([None], "Received: None"),
            (__file__, "is a file"),
            (pd.DataFrame({"path": ["a.png"]}), "no column 'file'"),
        ],
    )
    def test_bad_images_are_an_error(self, x, message):
        with pytest.raises(ValueError, match=message):
            fitted().predict(x)

    def test_without_keras_hub_the_error_says_what_to_install(self, monkeypatch):
        monkeypatch.setitem(sys.modules, "keras_hub", None)

        with pytest.raises(ValueError, match=r'pip install "\.\[hub\]"'):
            sfrl.ImageClassifier().fit(X, Y)


@pytest.fixture
def embedded(monkeypatch):
    """How many images each pass through a backbone took."""
    sizes, vectors = [], FrozenBackbone.vectors

    def counted(backbone, pixels):
        sizes.append(len(pixels))
        return vectors(backbone, pixels)

    monkeypatch.setattr(FrozenBackbone, "vectors", counted)
    return sizes


@any_backend
class TestCache:
    @pytest.fixture
    def embed(self, embedded):
        usual = FrozenBackbone(tiny_backbone())

        def embed(images=NEW[:40], backbone=usual, is_on=True):
            embedded.clear()
            found = backbone.embed(Photos.of(images), None, is_on, verbose=0)
            return found["vector"], sum(embedded)

        return embed

    def test_an_image_is_embedded_once_for_each_backbone(self, embed):
        first, count = embed()

        more, new = embed([*NEW[39::-1], NEW[40], NEW[40]])

        assert (count, new) == (40, 1)
        np.testing.assert_array_equal(more[39::-1], first)
        assert embed(backbone=FrozenBackbone(tiny_backbone(seed=1)))[1] == 40
        sfrl.clear_cache()
        assert embed()[1] == 40

    def test_other_code_round_the_same_weights_is_another_backbone(self, embed):
        images = keras.Input((8, 8, 3))
        shifted = FrozenBackbone(keras.Model(images, tiny_backbone()(images - 9)))

        assert [embed()[1], embed(backbone=shifted)[1], embed()[1]] == [40, 40, 0]

    def test_only_its_owner_can_read_it_and_it_can_be_off(self, embed):
        embed(is_on=False)
        assert not cache.cache_file().parent.exists()

        embed()

        paths = cache.cache_file(), cache.cache_file().parent
        assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o600, 0o700]

    def test_a_killed_run_keeps_its_whole_batches(self, embed, monkeypatch):
        def put(store, entries):
            if len(entries) == 8:
                raise KeyboardInterrupt
            real(store, entries)

        real = cache.Cache.put
        monkeypatch.setattr(cache.Cache, "put", put)
        with pytest.raises(KeyboardInterrupt):
            embed()
        monkeypatch.setattr(cache.Cache, "put", real)

        assert embed()[1] == 8

    @pytest.mark.parametrize("damage", ["cut", "overwritten", "one value"])
    def test_damage_is_mended(self, embed, damage):
        expected, file = embed()[0], cache.cache_file()
        whole, vector = file.read_bytes(), expected[3].tobytes()
        damaged = {
            "cut": whole[: len(whole) // 2],
            "overwritten": b"x" * 9999,
            "one value": whole.replace(vector, vector[::-1]),
        }
        file.write_bytes(damaged[damage])

        found, count = embed()

        np.testing.assert_allclose(found, expected, atol=1e-6)
        assert count == (1 if damage == "one value" else 40)
        assert embed()[1] == 0

    def test_the_longest_unused_make_room(self, monkeypatch):
        monkeypatch.setattr(cache, "MAX_BYTES", 2**19)
        store = cache.Cache(True)

        for batch in range(12):
            store.put({b"%d %d" % (batch, n): bytes(3000) for n in range(32)})
            store.get([b"0 0"])

        assert cache.cache_file().stat().st_size < 1.4 * 2**19
        assert [*store.get([b"0 0", b"1 0", b"11 0"])] == [b"0 0", b"11 0"]

    def test_training_goes_on_without_one_that_cannot_be_written(self, embed):
        cache.cache_file().parent.touch()

        with pytest.warns(UserWarning, match="without the cache"):
            assert embed()[1] == 40


@pytest.mark.slow
@pytest.mark.parametrize("fine_tune", [False, True], ids=["scratch", "fine-tuned"])
def test_a_network_trains_on_pixels(fine_tune, tmp_path):
    backbone = tiny_backbone() if fine_tune else None
    before = values(tiny_backbone().weights)
    model = image_classifier(backbone=backbone, fine_tune=fine_tune, image_size=8)

    model.fit(X, Y).save(tmp_path / "m.keras")

    loaded = sfrl.load(tmp_path / "m.keras")
    assert loaded.score(NEW, TRUTH) > 0.9
    assert loaded.audit(X[:99], groups=np.arange(99) % 2).trained_share > 0.9
    if fine_tune:
        tuned = values(loaded.model_.network.encoder.layers[0].weights)
        assert differ(tuned, before)
        np.testing.assert_allclose(tuned[0], before[0], atol=0.01)
        assert not differ(values(backbone.weights), before)


@any_backend
def test_four_commands_take_photos_to_an_export(photos, capsys):
    import tensorflow as tf

    known = pd.DataFrame({"file": photos, "outcome": TRUTH[:60], "who": range(60)})
    known = known.assign(sex=["f", "m", "m"] * 20, who=known.who // 2)
    known[:40].to_csv("known.csv", index=False)
    known[40:].to_csv("groups.csv", index=False)
    tiny_backbone().save("tiny.keras")
    lines = [
        "train photos --table known.csv --label outcome --entity who --out m.keras "
        "--backbone tiny.keras --epochs 1 --no-cache --explain why.csv",
        "predict m.keras photos --out out.csv",
        "audit m.keras photos --table groups.csv --groups sex",
        "export m.keras served",
    ]

    assert [main(line.split()) for line in lines] == [0] * 4

    output = pd.read_csv("out.csv", index_col="file").loc[photos]
    assert list(output) == ["prediction", "probability_no", "probability_yes"]
    assert output.prediction.tolist() == TRUTH[:60].tolist()
    assert "20 rows are of 10 people" in " ".join(capsys.readouterr().out.split())
    why = pd.read_csv("why.csv", index_col="file").loc[photos]
    assert why.weight.notna().tolist() == [False] * 40 + [True] * 20
    assert not cache.cache_file().exists()
    files = [Path("photos", name).read_bytes() for name in photos]
    serve = tf.saved_model.load("served/1").signatures["serving_default"]
    served = serve(image_bytes=tf.constant(files))
    assert served["label"].numpy().astype(str).tolist() == TRUTH[:60].tolist()
    np.testing.assert_allclose(served["probabilities"], output.iloc[:, 1:], atol=1e-4)
    known.to_csv("table.csv", index=False)
    assert main(["predict", "m.keras", "table.csv", "--out", "no.csv"]) == 1
    assert "takes a folder of photos" in capsys.readouterr().err


@pytest.mark.hub
def test_the_default_backbone_goes_from_photos_to_an_export(photos, monkeypatch):
    import tensorflow as tf

    assert main(["train", "photos", "--epochs", "1", "--out", "m.keras"]) == 0
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    monkeypatch.setattr("keras_hub.models.Backbone.from_preset", None)

    model = sfrl.load("m.keras")
    model.export("served")

    probabilities = model.predict_proba("photos/" + photos)
    assert model.decide(probabilities).tolist() == TRUTH[:60].tolist()
    with contextlib.closing(sqlite3.connect(cache.cache_file())) as store:
        # The backbone in the file is exactly the one that filled the cache.
        assert store.execute("SELECT count(*) FROM entries").fetchone() == (1 + 60,)
    files = tf.constant([Path("photos", name).read_bytes() for name in photos[:4]])
    served = tf.saved_model.load("served").signatures["serving_default"](files)
    np.testing.assert_allclose(served["probabilities"], probabilities[:4], atol=1e-4)


@pytest.mark.hub
def test_a_folder_of_weights_is_a_backbone_with_its_own_scaling(tmp_path):
    import keras_hub

    backbone = keras_hub.models.ResNetBackbone(
        [64], [3], [64], [1], [1], "basic_block", image_shape=(None, None, 3)
    )
    backbone.save_to_preset(tmp_path)
    keras_hub.layers.ResNetImageConverter(scale=0.01, offset=-1).save_to_preset(
        tmp_path
    )
    x = NEW[:4, :10]

    encoder = load_backbone(tmp_path, 10)

    expected = backbone.predict_on_batch(0.01 * x - 1).mean(axis=(1, 2))
    np.testing.assert_allclose(encoder.predict_on_batch(x), expected, atol=1e-5)
    (tmp_path / "empty").mkdir()
    with pytest.raises(ValueError, match="give that as `backbone`"):
        load_backbone(tmp_path / "empty", None)


@any_backend
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--label outcome", "--label names a column of --table"),
        ("--ignore sex", "--ignore is for a table"),
        ("--backbone none --fine-tune", "needs a `backbone`"),
    ],
)
def test_options_that_do_not_fit_photos_are_refused(photos, options, message, capsys):
    assert main(f"train photos --out m.keras {options}".split()) == 1
    assert message in capsys.readouterr().err


@pytest.mark.any_backend
def test_the_column_of_files_may_be_in_another_case(tmp_path):
    save(np.zeros((4, 4), "uint8"), tmp_path / "a.png")

    listing = sfrl.read_images(tmp_path, pd.DataFrame({"File": ["a.png"], "y": [1]}))

    assert listing.drop(columns="file").to_dict() == {"y": {"a.png": 1}}
