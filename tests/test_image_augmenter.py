"""`ImageAugmenter` against SciPy and Pillow, and `VectorAugmenter`."""

import colorsys

import keras
import numpy as np
import pytest
from keras import ops
from pictures import squares
from PIL import Image, ImageEnhance
from scipy import ndimage, optimize

from keras_sfrl.augmenters import ImageAugmenter, VectorAugmenter

OFF = {"crop_area": None, "flip": 0, "jitter": 0, "gray": 0, "blur": 0}
NO_JITTER = {"jitter": 1, "brightness": 0, "contrast": 0, "saturation": 0, "hue": 0}
PHOTO = np.random.default_rng(0).integers(90, 160, (12, 20, 3), "uint8")


def views_of(images, **settings):
    return ops.convert_to_numpy(
        ImageAugmenter(seed=0, **settings)(images, training=True)
    )


def only(image, count=200, **settings):
    """Views of one image, with all but the given changes off."""
    return views_of(np.stack([image] * count), **OFF | settings)


def test_with_all_off_or_outside_training_it_changes_nothing():
    np.testing.assert_allclose(only(PHOTO, 2), [PHOTO] * 2, atol=1e-3)
    unchanged = ImageAugmenter()(PHOTO[None])
    np.testing.assert_array_equal(ops.convert_to_numpy(unchanged), [PHOTO])


def test_flips_and_grays_are_drawn_per_image_at_their_rates():
    views = only(PHOTO, 4000, flip=0.3, gray=0.6)

    gray = np.asarray(Image.fromarray(PHOTO).convert("L").convert("RGB"))
    outcomes = [PHOTO, PHOTO[:, ::-1], gray, gray[:, ::-1]]
    shares = [(np.abs(views - o).max(axis=(1, 2, 3)) < 0.6).mean() for o in outcomes]
    assert sum(shares) == pytest.approx(1)
    np.testing.assert_allclose(shares, [0.28, 0.12, 0.42, 0.18], atol=0.04)


def test_crops_are_bilinear_and_have_the_areas_and_aspects_asked_for():
    places = np.indices((12, 20)).astype("float32")
    image = np.stack([*places, PHOTO[..., 0]], axis=-1)

    views = only(image, 500, crop_area=(0.2, 0.9), crop_aspect=(0.5, 1.5))

    for view in views[:20]:  # Its first two channels tell where each pixel came from.
        expected = ndimage.map_coordinates(image[..., 2], view[..., :2].T, order=1).T
        np.testing.assert_allclose(view[..., 2], expected, atol=0.01)
    tall = views[:, 6, 0, 0] - views[:, 5, 0, 0]
    wide = views[:, 0, 10, 1] - views[:, 0, 9, 1]
    quantiles = np.quantile(tall * wide, [0, 0.5, 1])
    np.testing.assert_allclose(quantiles, [0.2, 0.55, 0.9], atol=0.04)
    assert 0.499 < (wide / tall).min() < 0.55
    assert 1.4 < (wide / tall).max() < 1.501
    assert max(tall.max(), wide.max()) < 1.0001
    assert views[:, 0, 0, :2].std(axis=0).min() > 1


def test_gentle_views_keep_most_of_the_image_its_colors_and_its_sides():
    places = np.indices((12, 20)).astype("float32")
    images = np.stack([np.stack([*places, 0 * places[0] + 77], axis=-1)] * 300)

    views = ops.convert_to_numpy(ImageAugmenter(seed=0, blur=1).gently(images))

    tall = views[:, 6, 0, 0] - views[:, 5, 0, 0]
    wide = views[:, 0, 10, 1] - views[:, 0, 9, 1]
    areas = np.quantile(tall * wide, [0, 1])
    np.testing.assert_allclose(areas, [0.7, 1], atol=0.01)
    np.testing.assert_allclose(views[..., 2], 77, atol=0.01)


def test_blur_equals_scipys():
    image = np.random.default_rng(0).random((60, 40, 1), "float32")

    views = only(image, 40, blur=0.5, blur_sigma=(1.2, 1.2))

    expected = ndimage.gaussian_filter(image, 1.2, radius=(3, 2), axes=(0, 1))
    blurred = np.abs(views - image).max(axis=(1, 2, 3)) > 1e-4
    assert 10 < blurred.sum() < 30
    assert np.abs(views[blurred] - expected)[:, 3:-3, 2:-2].max() < 1e-5


@pytest.mark.parametrize(
    ("name", "enhancer"),
    [
        ("brightness", ImageEnhance.Brightness),
        ("contrast", ImageEnhance.Contrast),
        ("saturation", ImageEnhance.Color),
    ],
)
def test_jitter_equals_pillows(name, enhancer):
    enhance = enhancer(Image.fromarray(PHOTO)).enhance

    def closest(view):
        def error(factor):
            return np.mean(np.square(np.asarray(enhance(factor)) - view))

        return optimize.minimize_scalar(error, bounds=(0, 2))

    fits = [closest(view) for view in only(PHOTO, 40, **NO_JITTER | {name: 0.4})]

    assert max(fit.fun for fit in fits) < 1  # Pillow rounds down to whole numbers.
    assert 0.58 < min(fit.x for fit in fits) < 0.75
    assert 1.25 < max(fit.x for fit in fits) < 1.42


def test_hue_turns_colors_by_about_the_share_asked_for():
    views = only(np.array([[[100, 150, 150]]], "uint8"), **NO_JITTER | {"hue": 0.1})

    turns = [colorsys.rgb_to_hsv(*view[0, 0])[0] - 0.5 for view in views]
    np.testing.assert_allclose([min(turns), max(turns)], [-0.1, 0.1], atol=0.04)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("black", "white"), [(0, 255), (0, 1), (-1, 1)])
def test_floats_in_any_range_give_the_views_of_their_bytes(black, white, channels):
    x = np.random.default_rng(0).integers(
        256, size=(32, 9, 14, channels), dtype="uint8"
    )
    floats = (black + (white - black) * (x / 255)).astype("float32")

    expected = black + (white - black) * (views_of(x) / 255)

    assert expected.shape == x.shape
    assert np.abs(expected - floats).mean() > 0.1 * (white - black)
    for value_range in None, (black, white):
        found = views_of(floats, value_range=value_range)
        np.testing.assert_allclose(found, expected, atol=1e-4 * (white - black))


def test_a_wrong_range_cannot_wipe_out_the_images():
    x = squares(8)[0].astype("float32")

    np.testing.assert_array_equal(views_of(x, value_range=(0, 1)), views_of(x))


@pytest.mark.parametrize(
    ("settings", "shape", "message"),
    [
        ({"crop_area": (0.5, 2)}, (2, 8, 8, 3), "crop_area"),
        ({"crop_area": 0.5}, (2, 8, 8, 3), "a pair"),
        ({"flip": 2}, (2, 8, 8, 3), "flip"),
        ({"value_range": (1, 0)}, (2, 8, 8, 3), "value_range"),
        ({}, (2, 8, 8), "height, width, channels"),
        ({}, (2, 3, 8, 8), "1 or 3 channels"),
    ],
)
def test_bad_input_is_an_error(settings, shape, message):
    with pytest.raises(ValueError, match=message):
        views_of(np.zeros(shape, "uint8"), **settings)


@pytest.mark.parametrize(
    ("layer", "x"),
    [
        (ImageAugmenter(crop_area=(0.3, 0.6), hue=0.3, seed=4), squares(4)[0]),
        (VectorAugmenter(mix=0.1, noise=2, seed=4), np.eye(4, dtype="float32")),
    ],
)
def test_the_config_holds_every_setting(layer, x):
    config = keras.saving.serialize_keras_object(layer)

    pair = layer, keras.saving.deserialize_keras_object(config)

    views = [ops.convert_to_numpy(each(x, training=True)) for each in pair]
    np.testing.assert_array_equal(*views)


def test_vectors_move_towards_others_and_get_noise_in_their_own_scale():
    x = np.random.default_rng(0).normal(size=(4000, 2)).astype("float32") * [1, 50] + 9

    def views(x, **settings):
        return ops.convert_to_numpy(VectorAugmenter(**settings)(x, training=True))

    noise = views(x, mix=0, noise=0.5) - x
    np.testing.assert_allclose(noise.std(axis=0), [0.5, 25], rtol=0.05)
    mixed = views(np.eye(50, dtype="float32"), mix=0.4, noise=0)
    np.testing.assert_allclose(mixed.sum(axis=1), 1, atol=1e-6)
    assert 0.6 <= mixed.diagonal().min() < 0.65
    assert ((mixed > 0).sum(axis=1) == 2).all()
