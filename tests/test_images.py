"""Training on images: encoders, backbones, value ranges, new heads and pictures."""

import keras
import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import (
    BACKEND,
    QUICK,
    ROOT,
    assert_finite,
    assert_same,
    differ,
    make_model,
    values,
)
from keras import layers, ops
from pictures import squares

import keras_sfrl as sfrl
from keras_sfrl import encoders
from keras_sfrl.augmenters import ImageAugmenter

pytestmark = pytest.mark.xdist_group("images")  # They share trained models.
X, LABELED, TEST = squares(64, 1)[0], squares(40, 2), squares(50, 3)
any_backend = pytest.mark.any_backend


def image_model(encoder=None, augmenter=None, **settings):
    encoder = encoder or encoders.conv_net((4, 8), seed=0)
    return make_model(
        encoder, augmenter or ImageAugmenter(crop_area=(0.7, 1)), **settings
    )


@pytest.fixture(scope="module")
def trained():
    """Under XLA wherever there is one, and with a last batch that is shorter."""
    model = image_model(compile_with={"jit_compile": BACKEND != "torch"})
    model.fit(X[:48], LABELED, batch_size=32, epochs=2, pretrain_epochs=60, verbose=0)
    return model


@pytest.mark.core
def test_it_learns_from_bytes_in_a_compiled_step_and_reloads(trained, tmp_path):
    trained.save(tmp_path / "model.keras")

    loaded = keras.saving.load_model(tmp_path / "model.keras")

    assert trained.jit_compile == (BACKEND != "torch")
    probabilities = trained.predict(TEST[0], verbose=0)
    assert np.mean(probabilities.argmax(axis=1) == TEST[1]) > 0.9
    np.testing.assert_allclose(
        loaded.predict(TEST[0], verbose=0), probabilities, atol=1e-5
    )


@pytest.mark.parametrize("kind", ["image", "head"])
def test_a_model_saved_in_format_1_opens_and_predicts_the_same(kind):
    saved = ROOT / "tests" / "saved"
    recorded = np.load(saved / "image_format_1.npz")

    model = keras.saving.load_model(saved / f"{kind}_format_1.keras")

    assert_same([model.predict(recorded["x"], verbose=0)], [recorded[kind]], atol=1e-5)


@pytest.mark.slow
def test_mixed_precision_trains():
    keras.config.set_dtype_policy("mixed_bfloat16")

    assert_finite(image_model().fit(X, LABELED, **QUICK))


@any_backend
@pytest.mark.parametrize(
    ("make", "small_stem", "weights", "side"),
    [
        (encoders.resnet50, False, 23_508_032, 2),
        (encoders.resnet50, True, 23_500_352, 8),
        (encoders.resnet18, False, 11_176_512, 2),
    ],
)
def test_resnets_have_torchvisions_sizes(make, small_stem, weights, side):
    encoder = make(small_stem=small_stem)

    assert sum(np.prod(w.shape) for w in encoder.trainable_weights) == weights
    maps = keras.Model(encoder.input, encoder.layers[-1].input)
    assert maps.compute_output_shape((1, 64, 64, 3))[1:3] == (side, side)


@any_backend
@pytest.mark.parametrize(
    ("unlabeled", "labeled", "settings", "message"),
    [
        (X / 255, LABELED[0], {}, "the same value range"),
        (X / 255, LABELED[0] / 255, {}, r"from 0 to 0.97.*value_range=\(0, 255\)"),
        (X / 128 - 1, LABELED[0] / 128 - 1, {}, "from -1 to"),
        (X, LABELED[0], {"encoder": encoders.conv_net(value_range=(0, 1))}, "0 to 249"),
        (X, LABELED[0], {"augmenter": ImageAugmenter(value_range=(0, 1))}, "0 to 249"),
    ],
)
def test_a_mistaken_value_range_is_an_error(unlabeled, labeled, settings, message):
    with pytest.raises(ValueError, match=message):
        image_model(**settings).fit(unlabeled, (labeled, LABELED[1]), **QUICK)


@pytest.mark.slow
def test_so_it_is_after_training(trained):
    scaled, y = TEST[0] / 255, TEST[1]

    for call in trained.predict, trained.embed, lambda x: trained.evaluate(x, y):
        with pytest.raises(ValueError, match="value_range"):
            call(scaled)
    with pytest.raises(ValueError, match="value_range"):
        trained.example_weights(scaled, LABELED)
    with pytest.raises(ValueError, match="height, width and channels"):
        trained.predict(TEST[0].swapaxes(1, 2))
    assert trained.predict(np.zeros_like(scaled), verbose=0).shape == (50, 2)


def test_a_declared_range_gives_the_same_features():
    pair = (encoders.conv_net((4,), value_range=r, seed=0) for r in [(0, 255), (-2, 2)])

    features = [encoder(x) for encoder, x in zip(pair, (X, X / 63.75 - 2), strict=True)]

    assert_same(*([ops.convert_to_numpy(f)] for f in features), atol=1e-5)


class Opaque(layers.Layer):
    """Its derivative is NaN, so any tangent or backward pass through it would show."""

    def call(self, x):
        return x + ops.sqrt(x - x)


def backbone():
    stem = [layers.Conv2D(4, 3), layers.BatchNormalization(), Opaque()]
    top = [layers.Conv2D(6, 3, name="top"), layers.BatchNormalization()]
    return keras.Sequential([keras.Input(X.shape[1:]), *stem, *top])


@pytest.mark.parametrize("trainable", [False, "top"])
def test_a_frozen_stem_is_never_differentiated_and_never_moves(trainable):
    network = backbone()
    encoder = encoders.from_backbone(
        network,
        X.shape[1:],
        preprocessing=layers.Rescaling(1 / 255),
        trainable=trainable,
    )
    model, before = image_model(encoder), values(network.weights)

    assert_finite(model.fit(X, LABELED, pretrain_epochs=1, verbose=0))

    after = values(network.weights)
    assert_same(after[:6], before[:6])
    assert differ(after[6:], before[6:]) == bool(trainable)
    assert len(model.networks.statistics) == 2 * bool(trainable)


@any_backend
def test_without_freezing_that_stem_would_have_shown():
    encoder = encoders.from_backbone(
        backbone(), X.shape[1:], preprocessing=None, trainable=True
    )

    with pytest.raises(FloatingPointError):
        image_model(encoder).fit(X, LABELED, **QUICK)
    with pytest.raises(ValueError, match="The nearest is 'top'"):
        encoders.from_backbone(
            backbone(), X.shape[1:], preprocessing=None, trainable="tp"
        )


@any_backend
@pytest.mark.slow
def test_an_application_trains_behind_its_preprocessing_and_reloads(tmp_path):
    family, shape = keras.applications.mobilenet, (32, 32, 3)
    network = family.MobileNet(shape, alpha=0.25, include_top=False, weights=None)
    encoder = encoders.from_backbone(
        network,
        (32, 32, 1),
        preprocessing=family.preprocess_input,
        trainable="conv_pw_13",
        value_range=(0, 1),
        adapter=(),
    )
    x, y = squares(16, shape=shape)
    x = x[..., :1]
    model = image_model(encoder)

    assert_finite(model.fit(x / 255, (x / 255, y), **QUICK))

    model.save(tmp_path / "model.keras")
    features = keras.saving.load_model(tmp_path / "model.keras").embed(x / 255)
    colored = x.repeat(3, axis=3).astype("float32")
    expected = network.predict(family.preprocess_input(colored), verbose=0)
    assert_same([features], [expected.mean(axis=(1, 2))], atol=1e-4 * expected.max())


def test_a_new_head_learns_another_label_and_leaves_the_encoder(trained, tmp_path):
    def dimmed(x):
        is_dim = np.arange(len(x)) % 4 > 1
        return x // (1 + is_dim[:, None, None, None].astype("uint8")), is_dim

    before = values(trained.weights)

    model = sfrl.fit_head(trained.encoder, dimmed(X), num_classes=2, seed=0)

    assert_same(values(trained.weights), before)
    model.save(tmp_path / "other.keras")
    x, y = dimmed(TEST[0])
    loaded = keras.saving.load_model(tmp_path / "other.keras")
    assert np.mean(loaded.predict(x, verbose=0).argmax(axis=1) == y) > 0.9
    with pytest.raises(ValueError, match="value_range"):
        loaded.predict(x / 255)


def test_example_weights_are_those_of_a_step():
    model = image_model(augmenter=layers.Identity())
    scores = model.alignment_scores(np.concatenate([X, X]), LABELED)[:64]

    weights = model.example_weights(X, LABELED, batch_size=64, draws=2)

    expected = np.maximum(scores, 0) / np.maximum(scores, 0).mean()
    np.testing.assert_allclose(weights, expected, atol=2e-3)


@any_backend
def test_the_pictures_show_the_images_their_views_and_their_weights(trained):
    def shown(figure):
        return np.array([axes.images[0].get_array() for axes in figure.axes]) * 255

    grid = shown(sfrl.plots.views(trained.augmenter, X, count=3, draws=2))
    extremes = shown(sfrl.plots.weighted_images(trained, X, LABELED, count=2))
    curves = sfrl.plots.curves({"top_k_loss": [3, 2, 1, 1], "val_top_k_loss": [4, 5]})

    assert len(grid) == 9
    np.testing.assert_allclose(grid[:3], X[:3], atol=1e-3)
    assert differ(grid[3:6], grid[6:])
    weights = trained.example_weights(X, LABELED, batch_size=64, draws=8)
    np.testing.assert_allclose(extremes[0], X[weights.argmax()], atol=1e-3)
    np.testing.assert_allclose(extremes[2], X[weights.argmin()], atol=1e-3)
    assert curves.axes[0].lines[1].get_xydata().tolist() == [[2, 4], [4, 5]]
    plt.close("all")
