"""The image recipes and the docs' example, end to end on made-up images."""

import gzip
import os
import re
import runpy
import sys

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow_datasets as tfds
from helpers import ROOT
from pictures import save, squares

pytestmark = pytest.mark.any_backend
ATTRIBUTES = ["Attractive", "Male", "Smiling"]


@pytest.fixture(autouse=True)
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT)

    def run_recipe(line):
        name, *arguments = line.split()
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        return runpy.run_path(ROOT / "recipes" / f"{name}.py", run_name="__main__")

    return run_recipe


def write_fashion(folder):
    folder.mkdir()
    for split, count in ("train", 2800), ("t10k", 250):
        x = np.random.default_rng(0).integers(1, 99, (count, 28, 28), "uint8")
        y = np.arange(count, dtype="uint8") % 10
        x[np.arange(count), 2 * y] = 255
        for name, data in ("images-idx3", x), ("labels-idx1", y):
            header = bytes(4 + 4 * data.ndim)
            path = folder / f"{split}-{name}-ubyte.gz"
            path.write_bytes(gzip.compress(header + data.tobytes(), 1))
    return folder


def test_the_minorities_are_planted_as_described(tmp_path):
    from recipes import fashion

    folder = write_fashion(tmp_path / "fashion")
    tinted, turned = (fashion.load_task(task, 0, folder) for task in fashion.TASKS)

    for parts, share in (tinted, 0.03), (turned, 0.05):
        shares = [(part.group == "minority").mean() for part in parts]
        assert shares == pytest.approx([share, 0.5], abs=0.001)
    for images in tinted:
        assert set(images.garment[images.y == 0]) == {fashion.T_SHIRT, fashion.DRESS}
        is_green = images.x[..., 1].any(axis=(1, 2))
        assert (images.group == "minority").tolist() == (is_green != images.y).tolist()
    for images in turned:
        has_bright_row = (images.x == 255).all(axis=2).any(axis=(1, 2))
        assert (images.group == "majority").tolist() == has_bright_row.tolist()


@pytest.mark.slow
def test_a_task_ends_in_a_report_and_its_encoder_is_reused(
    run, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("keras_sfrl.model.pretraining.MAX_EPOCHS", 12)
    write_fashion(tmp_path / "fashion")

    run("fashion tinted --folder fashion --epochs 1")
    run("reuse results/tinted/model.keras --folder fashion")

    written = {path.name for path in (tmp_path / "results" / "tinted").iterdir()}
    assert {"report.html", "views.png", "weights.png", "curves.png"} < written
    _, reused = re.findall(r"right for ([\d.]+)% of rows", capsys.readouterr().out)
    assert float(reused) > 90


def faces(count=200):
    x, smiling = squares(count, shape=(22, 18, 3))
    values = np.c_[np.arange(count) % 3 == 0, np.arange(count) % 5 < 2, smiling == 1]
    return x, pd.DataFrame(values, [f"{n:06}.jpg" for n in range(count)], ATTRIBUTES)


@pytest.mark.slow
def test_celeba_from_a_copy_resumes_after_an_interruption(run, tmp_path, monkeypatch):
    x, attributes = faces()
    for image, name in zip(x, attributes.index, strict=True):
        save(image, tmp_path / "celeba" / "img_align_celeba" / name)
    rows = (2 * attributes - 1).to_string(header=False)
    text = f"200\r\n{' '.join(ATTRIBUTES)} \r\n{rows}\r\n"
    (tmp_path / "celeba" / "list_attr_celeba.txt").write_text(text)
    people = "".join(f"{name} {n // 4}\n" for n, name in enumerate(attributes.index))
    (tmp_path / "celeba" / "identity_CelebA.txt").write_text(people)
    line = "celeba --folder celeba --preset laptop --labeled 0.2 --target Smiling"

    def interrupt(self, epoch, logs=None):
        if epoch == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(keras.callbacks.CSVLogger, "on_epoch_begin", interrupt)
        with pytest.raises(KeyboardInterrupt):
            run(line)
    with pytest.raises(ValueError, match="another run's"):
        run(f"{line} --seed 1")
    found = run(line)

    assert pd.read_csv("results/celeba/history.csv").epoch.tolist() == [0, 1, 2]
    assert found["audit"].by_group.index.name == "Male"
    assert set(pd.Series(found["data"].audit_people).value_counts()) == {4}
    assert found["audit"].summary.value.worst_group_accuracy > 0.9
    assert (tmp_path / "results" / "celeba" / "report.html").is_file()


@pytest.mark.slow
def test_celeba_through_its_real_tfds_builder(run, tmp_path, monkeypatch):
    """Only its examples are made up: the features, files and reading are TFDS's."""
    builder = tfds.builder("celeb_a", data_dir=tmp_path / "tfds")
    features, (x, attributes) = builder.info.features, faces(60)

    def examples(rows):
        for row in rows:
            example = {
                name: dict.fromkeys(features[name].keys(), False)
                for name in ("attributes", "landmarks", "identity")
            }
            example["attributes"] |= attributes.iloc[row].to_dict()
            yield row, example | {"image": np.resize(x[row], (218, 178, 3))}

    splits = {"train": examples(range(50)), "test": examples(range(50, 60))}
    monkeypatch.setattr(type(builder), "_split_generators", lambda *_, **__: splits)
    config = tfds.download.DownloadConfig(try_download_gcs=False)
    builder.download_and_prepare(download_config=config)

    found = run("celeba --data-dir tfds --preset laptop --labeled 0.4 --epochs 1")

    assert found["audit"].by_group.index.name == "attributes/Male"
    assert found["audit"].by_group["size"].sum() == 12


@pytest.mark.skipif("TEST_HUB" not in os.environ, reason="downloads pretrained models")
@pytest.mark.parametrize("way", ["resnet18 --trainable stack3_block1_1_conv", "dinov2"])
def test_a_hub_backbone_trains(way, run, tmp_path):
    write_fashion(tmp_path / "fashion")
    options = "--folder fashion --images 1100 --steps 2 --pretrain-epochs 1"

    found = run(f"backbone {way} {options}")

    assert found["model"].history.history["accuracy"][0] > 0.3


@pytest.mark.slow
def test_the_search_recipe_goes_from_tfds_to_an_export(run, tmp_path, capsys):
    import tensorflow as tf
    import tensorflow_datasets as tfds

    class Squares(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            label = tfds.features.ClassLabel(names=["top", "bottom"])
            features = {"image": tfds.features.Image(), "label": label}
            features = tfds.features.FeaturesDict(features)
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, dl_manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            for number, (image, y) in enumerate(zip(*squares(200), strict=True)):
                yield number, {"image": image, "label": y}

    config = tfds.download.DownloadConfig(try_download_gcs=False)
    Squares(data_dir=tmp_path / "tfds").download_and_prepare(download_config=config)

    options = "--image-size 12 --labeled 60 --epochs 1 --steps 3"
    run(f"search squares --data-dir tfds {options}")

    save(squares(1, seed=9)[0][0], tmp_path / "top.png")
    served = tf.saved_model.load("saved_models/squares/1").signatures["encoded_images"]
    answer = served(image_bytes=tf.io.read_file("top.png")[None])
    assert answer["label"].numpy().tolist() == [b"top"]
    assert "set aside: 100.0%" in capsys.readouterr().out
