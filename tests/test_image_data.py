"""Pipelines from a real TFDS builder and from folders, all made of local files."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from helpers import QUICK, assert_finite, make_model
from pictures import numbered, numbers_in, save, squares
from PIL import Image, ImageOps

import keras_sfrl as sfrl
from keras_sfrl.datasets import from_folder, from_tfds, read_folder
from keras_sfrl.streams.origin import Origin

any_backend = pytest.mark.any_backend
FACES = {"label": "attributes/Smiling", "groups": "attributes/Male", "image_size": 8}


class NumberedFaces(tfds.core.GeneratorBasedBuilder):
    """Every feature follows from the number that an image is filled with."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "image": tfds.features.Image(),
            "label": tfds.features.ClassLabel(names=["zebra", "ant", "moth"]),
            "attributes": {"Smiling": np.bool_, "Male": np.bool_},
            "place": tfds.features.Text(),
        }
        return tfds.core.DatasetInfo(
            builder=self, features=tfds.features.FeaturesDict(features)
        )

    def _split_generators(self, dl_manager):
        spans = {"train": range(100), "test": range(100, 130), "extra": range(130, 150)}
        return {name: self._generate_examples(span) for name, span in spans.items()}

    def _generate_examples(self, numbers):
        for n in numbers:
            example = {
                "image": numbered(n, (10 + n % 5, 12, 3)),
                "label": n % 3 if n < 130 else -1,
                "attributes": {"Smiling": n % 2 == 1, "Male": n % 5 == 0},
                "place": "Köln" if n % 7 else "Oslo",
            }
            yield n, example


@pytest.fixture(scope="module")
def faces(tmp_path_factory):
    builder = NumberedFaces(data_dir=tmp_path_factory.mktemp("tfds"))
    config = tfds.download.DownloadConfig(num_shards=3, try_download_gcs=False)
    builder.download_and_prepare(download_config=config)
    return builder


def labels_in(dataset):
    return np.concatenate([y for _, y in dataset.as_numpy_iterator()])


def parts_of(data):
    return [numbers_in(part) for part in (data.unlabeled, data.labeled, data.audit)]


@any_backend
def test_the_split_is_disjoint_and_labels_and_groups_stay_with_their_images(faces):
    data = from_tfds(faces, **FACES, labeled=0.16, batch_size=16)

    unlabeled, labeled, audit = parts = parts_of(data)

    assert list(map(len, parts)) == [64, 16, 20]
    assert sorted([*unlabeled, *labeled, *audit]) == list(range(100))
    assert (data.classes, data.image_shape) == ([False, True], (8, 8, 3))
    np.testing.assert_array_equal(labels_in(data.labeled), np.mod(labeled, 2))
    np.testing.assert_array_equal(labels_in(data.audit), np.mod(audit, 2))
    np.testing.assert_array_equal(data.audit_labels, np.mod(audit, 2))
    assert data.audit_groups["attributes/Male"].tolist() == [n % 5 == 0 for n in audit]
    assert data.unlabeled.element_spec.dtype == "uint8"  # One tensor, and so no group.
    assert len(data.labeled.element_spec) == 2
    assert len(data.unlabeled) == 4
    assert numbers_in(data.unlabeled) != unlabeled
    assert numbers_in(data.audit) == audit


@any_backend
def test_the_seed_fixes_the_split(faces):
    first, again, other = (
        parts_of(from_tfds(faces, **FACES, labeled=20, seed=seed)) for seed in (1, 1, 2)
    )

    assert first == again
    assert set(first[2]) != set(other[2])


@any_backend
def test_splits_class_labels_and_text_groups(faces):
    data = from_tfds(
        faces,
        groups="place",
        split="train+extra",
        audit="test",
        image_size=(6, 9),
        channels=1,
    )

    unlabeled, labeled, audit = parts_of(data)

    assert sorted(labeled) == list(range(100))
    assert sorted(unlabeled) == [*range(100), *range(130, 150)]  # Too few alone.
    assert sorted(audit) == list(range(100, 130))
    assert (data.classes, data.image_shape) == (["zebra", "ant", "moth"], (6, 9, 1))
    np.testing.assert_array_equal(labels_in(data.labeled), np.mod(labeled, 3))
    assert data.audit_groups.place.tolist() == [
        "Köln" if n % 7 else "Oslo" for n in audit
    ]


def test_a_model_trains_on_the_pipelines_and_is_audited(faces):
    data = from_tfds(faces, **FACES, labeled=30, batch_size=16)
    model = make_model(sfrl.encoders.conv_net((4,)), sfrl.augmenters.ImageAugmenter())

    assert_finite(model.fit(data.unlabeled, data.labeled, epochs=2, **QUICK))

    hits = model.predict(data.audit, verbose=0).argmax(axis=1) == data.audit_labels
    audited = data.audit_groups.assign(hit=hits)
    expected = audited.groupby("attributes/Male").hit.mean()
    assert data.audit_model(model).by_group.accuracy.tolist() == expected.tolist()


@any_backend
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"label": "Smiling"}, "nearest is 'attributes/Smiling'"),
        ({"groups": "image"}, "one value per image"),
        ({"image": "place"}, "an Image feature"),
        ({"image_size": None}, "give `image_size`"),
        ({"image_size": (8, 8, 3)}, "image_size"),
        ({"labeled": 81}, "at most 80"),
        ({"audit": 1.0}, "No labeled image is left"),
        ({"split": "all", "audit": "test"}, "some images twice"),
        ({"split": "train[:60%]", "audit": "train[50%:]"}, "some images twice"),
        ({"label": "label", "audit": "extra"}, "images with no 'label'"),
        ({"split": "train+train[:50%]"}, "some images twice"),
        ({"label": "attributes/Male"}, "cannot be the label too"),
    ],
)
def test_bad_arguments_are_errors(faces, changes, message):
    with pytest.raises(ValueError, match=message):
        from_tfds(faces, **FACES | changes)


@any_backend
def test_slices_of_one_split_that_do_not_overlap_are_taken(faces):
    data = from_tfds(faces, **FACES, split="train[:60%]", audit="train[60%:]")

    unlabeled, labeled, audit = map(set, parts_of(data))

    assert unlabeled == labeled == set(range(100)) - audit


@any_backend
def test_subfolders_are_classes(tmp_path):
    for n in range(40):
        folder = ["dog", "cat/indoors", "unlabeled", "."][n % 4]
        save(numbered(n), tmp_path / folder / f"{n}.{'PNG' if n % 3 else 'bmp'}")
    (tmp_path / "dog" / "._0.png").write_text("A file that macOS leaves.")
    (tmp_path / "notes.txt").write_text("No image.")

    data = from_folder(tmp_path, image_size=4, audit=4)

    unlabeled, labeled, audit = parts_of(data)
    assert data.classes == ["cat", "dog"]
    assert sorted(unlabeled) == [n for n in range(40) if n % 4 > 1]
    assert sorted([*labeled, *audit]) == [n for n in range(40) if n % 4 < 2]
    assert labels_in(data.labeled).tolist() == [int(n % 4 == 0) for n in labeled]
    assert np.count_nonzero(np.diff(labels_in(data.labeled))) > 2


@pytest.fixture
def listed(tmp_path):
    """Thirty images, of which twenty have a label, and ten a group too."""
    for n in range(30):
        save(numbered(n), tmp_path / "images" / "a" / f"{n}.png")
    return pd.DataFrame(
        {
            "file": [f"a\\{n}.png" for n in range(20)],
            "label": np.arange(20) % 2 + 7,
            "sex": [*"fmmmmfmmmm", *[None] * 10],
        }
    )[::-1]


@any_backend
def test_a_table_gives_labels_and_groups(listed, tmp_path):
    listed.to_csv(tmp_path / "known.csv", sep=";", index=False)

    absolute = listed.assign(file=f"{tmp_path}/images/" + listed.file)

    for table in listed, absolute, tmp_path / "known.csv":
        data = from_folder(
            tmp_path / "images", image_size=4, table=table, groups="sex", audit=1.0
        )

        unlabeled, labeled, audit = parts_of(data)
        assert sorted(unlabeled) == list(range(20, 30))
        assert sorted(labeled) == list(range(10, 20))
        assert list(map(str, data.classes)) == ["7", "8"]
        np.testing.assert_array_equal(labels_in(data.labeled), np.mod(labeled, 2))
        assert data.audit_groups.sex.tolist() == ["m" if n % 5 else "f" for n in audit]
        assert data.audit_groups.index.tolist() == [f"a/{n}.png" for n in audit]


@any_backend
def test_new_copied_or_renamed_files_never_bring_audit_images_into_training(tmp_path):
    for n in range(60):
        save(numbered(n), tmp_path / "ab"[n % 2] / f"{n}.png")
    *_, before = parts_of(from_folder(tmp_path, image_size=4))

    for n in range(60, 100):
        save(numbered(n), tmp_path / "ab"[n % 2] / f"{n}.png")
    for n in range(60):
        save(numbered(n), tmp_path / "ab"[n % 2] / f"{n} copy.png")
    (tmp_path / "a").rename(tmp_path / "c")
    (tmp_path / "unlabeled_images").symlink_to(tmp_path / "b")
    unlabeled, labeled, audit = parts_of(from_folder(tmp_path, image_size=4))

    assert 5 < len(before) < 20
    assert sorted(n for n in audit if n < 60) == sorted(before)
    assert set(unlabeled) == set(labeled) == set(range(100)) - set(audit)
    assert set(parts_of(from_folder(tmp_path, image_size=4, seed=1))[2]) != set(audit)


@any_backend
def test_a_folder_is_read_in_order_to_predict_on(tmp_path):
    for n in range(12):
        save(numbered(n), tmp_path / f"{n}.png")
    (tmp_path / "album.jpg").mkdir()

    images, files = read_folder(tmp_path, image_size=4, batch_size=5)

    assert [f"{n}.png" for n in numbers_in(images)] == files
    assert len(files) == 12
    with pytest.raises(ValueError, match="use `read_folder`"):
        from_folder(tmp_path, image_size=4)


@any_backend
def test_splits_are_not_taken_for_classes(tmp_path):
    for n, split in enumerate(["Train", "test"]):
        save(numbered(n), tmp_path / split / "cat" / "0.png")

    with pytest.raises(ValueError, match="look like splits"):
        from_folder(tmp_path, image_size=4)


@any_backend
def test_a_table_that_does_not_fit_the_folder_is_an_error(listed, tmp_path):
    for table, message in [
        (pd.concat([listed, listed[:1]]), "lists 'a/19.png' twice"),
        (listed.assign(file=listed.file.str[2:]), "20 of.*'0.png'.*like 'a/0.png'"),
        (listed.rename(columns={"label": "labels"}), "nearest is 'labels'"),
        (listed.assign(label=np.arange(20) % 3 - 1), "Is -1 a class"),
    ]:
        with pytest.raises(ValueError, match=message):
            from_folder(tmp_path / "images", image_size=4, table=table)


@any_backend
def test_photos_as_cameras_and_scanners_save_them_give_the_clean_image(tmp_path):
    ramp = np.add.outer(np.arange(60) * 3, np.arange(90) // 2).astype("uint8")
    clean, turned = Image.fromarray(ramp), Image.Exif()
    turned[0x0112] = 6
    save(clean, tmp_path / "a" / "clean.png")
    save(clean.rotate(90, expand=True), tmp_path / "a" / "phone.jpg", exif=turned)
    save(clean.convert("CMYK"), tmp_path / "a" / "print.jpg", quality=95)
    save(clean.convert("RGBA"), tmp_path / "a" / "alpha.webp", lossless=True)
    save(clean.convert("P"), tmp_path / "a" / "palette.gif")
    save(clean, tmp_path / "a" / "misnamed.jpg", format="PNG")
    save(ramp.astype("uint16") * 257, tmp_path / "a" / "déep.tif")
    save(ramp.astype("uint16") * 257, tmp_path / "a" / "deep.pgm")
    ink = Image.new("RGBA", clean.size)
    ink.putalpha(ImageOps.invert(clean))
    save(ink, tmp_path / "a" / "signature.png")

    ((images, _),) = from_folder(tmp_path, image_size=10, audit=0).labeled

    expected = np.asarray(ImageOps.fit(clean, (10, 10), Image.Resampling.BILINEAR))
    assert len(images) == 9
    assert np.abs(images.numpy() - expected[..., None].astype(int)).max() <= 3


def pets(folder, classes, numbers):
    """Pictures in class folders, and a table of their groups."""
    files = [f"{classes[n % 2]}/{n}.png" for n in numbers]
    for file, n in zip(files, numbers, strict=True):
        save(squares(2, seed=n, shape=(8, 8, 3))[0][n % 2], folder / file)
    labels = [file.partition("/")[0] for file in files]
    table = pd.DataFrame(
        {"file": files, "label": labels, "coat": np.array(numbers) % 3}
    )
    return {"folder": folder, "table": table, "groups": "coat", "image_size": 8}


@any_backend
def test_a_model_knows_its_classes_and_its_training_images(tmp_path):
    given = pets(tmp_path / "a", ["cat", "dog"], range(120))
    data = from_folder(**given, labeled=30, batch_size=16)
    trained = make_model(sfrl.encoders.conv_net([4]), keras.layers.Identity())
    trained.fit(data.unlabeled, data.labeled.map(lambda x, y: (x, y)), **QUICK)
    trained.save(tmp_path / "m.keras")
    model = keras.saving.load_model(tmp_path / "m.keras")
    foxes = from_folder(**pets(tmp_path / "b", ["dog", "fox"], range(200, 220)))

    assert model.classes == ["cat", "dog"]
    assert data.audit_model(model).trained_share == 0
    reused = from_folder(**given, audit=0.8, seed=1).audit_model(model)
    assert "was trained on about" in reused.warnings[0]
    assert reused.trained_share == pytest.approx(0.8, abs=0.15)
    for mistake in (
        lambda: foxes.audit_model(model),
        lambda: model.evaluate(foxes.audit),
        lambda: sfrl.publish(model, tmp_path / "out", classes=["dog", "cat"]),
    ):
        with pytest.raises(
            ValueError, match=r"trained on the classes \['cat', 'dog'\]"
        ):
            mistake()
    assert model.servable().classes.tolist() == ["cat", "dog"]
    assert model.servable(range(2)).classes.tolist() == [0, 1]
    assert reused.model == trained.digest()
    assert Origin.inherited_from(model.encoder).seen is model.origin.seen


@any_backend
def test_classes_that_are_numbers_go_by_name_too(tmp_path):
    data = from_folder(**pets(tmp_path, [0, 1], range(20)), audit=0.5)
    model = make_model(
        sfrl.encoders.conv_net([4]), keras.layers.Identity(), num_classes=3
    )
    model.build((None, 8, 8, 3))

    model.origin.classes = [-1, 0, 1]
    assert data.audit_model(model).counts.actual.sum(axis=0)[0] == 0
    model.origin.classes = [1, 2, 3]
    with pytest.raises(ValueError, match="trained on the classes"):
        data.audit_model(model)


@any_backend
def test_a_folder_that_may_be_unlabeled_is_an_error_with_an_option_for_each(tmp_path):
    for number, name in enumerate(["NA", "EU", "unlabeled_parts", "Unlabelled"]):
        save(numbered(number), tmp_path / name / "a.png")

    def classes(**options):
        return from_folder(tmp_path, image_size=8, audit=0, **options).classes

    with pytest.raises(ValueError, match=r"'unlabeled_parts'.*classes=.*unlabeled="):
        classes()
    assert classes(classes="all") == ["EU", "NA", "unlabeled_parts"]
    assert classes(unlabeled="unlabeled_parts") == ["EU", "NA"]


@any_backend
@pytest.mark.parametrize("bits", [8, 12])
def test_few_bits_in_a_16_bit_file_get_the_full_range_by_one_rule(bits, tmp_path):
    for number in 10, 250:
        deep = np.full((8, 8), number << (bits - 8), "uint16")
        save(deep, tmp_path / f"{number}.png")

    with pytest.raises(ValueError, match=f"nearly black.*bit_depth={bits}"):
        read_folder(tmp_path, image_size=8)
    assert numbers_in(read_folder(tmp_path, image_size=8, bit_depth=bits)[0]) == [
        10,
        250,
    ]


class Scans(tfds.core.GeneratorBasedBuilder):
    """Twelve bits in 16-bit files."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        image = tfds.features.Image(shape=(8, 8, 1), dtype=np.uint16)
        features = tfds.features.FeaturesDict({"image": image, "label": np.bool_})
        return tfds.core.DatasetInfo(builder=self, features=features)

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        for n in range(10, 260, 40):
            yield n, {"image": np.full((8, 8, 1), 16 * n, "uint16"), "label": n > 100}


@any_backend
def test_the_depth_goes_from_a_data_set_through_the_model_to_its_export(tmp_path):
    builder = Scans(data_dir=tmp_path)
    config = tfds.download.DownloadConfig(try_download_gcs=False)
    builder.download_and_prepare(download_config=config)
    with pytest.raises(ValueError, match="bit_depth=12"):
        from_tfds(builder, audit=0)
    data = from_tfds(builder, audit=0, bit_depth=12)
    model = make_model(sfrl.encoders.conv_net([4]), keras.layers.Identity())
    model.fit(data.unlabeled, data.labeled, epochs=0, **QUICK)
    save(np.full((8, 8), 16 * 250, "uint16"), tmp_path / "a.png")

    read = model.servable().signatures["encoded_images"].read
    files = tf.constant([(tmp_path / "a.png").read_bytes()])

    assert sorted(numbers_in(data.labeled)) == list(range(10, 260, 40))
    assert np.unique(read({"image_bytes": files})).tolist() == [250]


@any_backend
def test_files_with_the_same_pixels_stay_on_one_side(tmp_path):
    for number in range(40):
        folder = tmp_path / "ab"[number % 2]
        save(numbered(6 * number), folder / f"{number}.jpg")
        save(numbered(6 * number), folder / f"{number} (2).jpg", comment="a copy")
        save(Image.open(folder / f"{number}.jpg"), folder / f"{number}.png")

    data = from_folder(tmp_path, image_size=8, audit=0.5)

    assert len(audited := numbers_in(data.audit)) > 10
    assert not {*audited} & {*numbers_in(data.labeled), *numbers_in(data.unlabeled)}


@any_backend
def test_links_bring_each_image_once(tmp_path):
    for path in "photos/cat/a.png", "elsewhere/b.png":
        save(numbered(1), tmp_path / path)
    for link, target in (
        ("cat/up", "photos"),
        ("all", "."),
        ("a", "photos/cat"),
        ("dog", "elsewhere"),
    ):
        (tmp_path / "photos" / link).symlink_to(tmp_path / target)

    assert read_folder(tmp_path / "photos", image_size=8)[1] == [
        "cat/a.png",
        "dog/b.png",
    ]


@any_backend
def test_an_unreadable_image_is_named(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype="uint8")
    for name in "cat/good.jpg", "cat/cut.jpg":
        save(noise, tmp_path / name)
    cut = tmp_path / "cat" / "cut.jpg"
    cut.write_bytes(cut.read_bytes()[:1500])

    with pytest.raises(Exception, match=r"Cannot read the image .*cut\.jpg"):
        list(from_folder(tmp_path, image_size=8, audit=0).labeled)
    (tmp_path / "cat" / "page.png").write_text("<html>Not found</html>")
    with pytest.raises(ValueError, match=r"Cannot read the image .*page\.png"):
        from_folder(tmp_path, image_size=8, audit=0)
