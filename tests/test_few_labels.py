"""What stretches few labels: gentle views, repeats, and the average of the weights."""

import keras
import numpy as np
import pytest
import reference
from helpers import (
    LABELED,
    QUICK,
    UNLABELED,
    assert_same,
    blobs,
    built,
    differ,
    make_model,
    values,
)
from keras import layers, ops
from keras.optimizers import SGD, Adam

import keras_sfrl as sfrl
from keras_sfrl.backends import backend
from keras_sfrl.method.alignment import LabeledPass
from keras_sfrl.method.networks import Labeled
from keras_sfrl.streams.labeled import endless_batches
from keras_sfrl.streams.unusual import copies_in_a_pass


def tinted(rows=200, odd=6, seed=0):
    """Each class has a color, but the first `odd` rows have the other's."""
    rng, y = np.random.default_rng(seed), np.arange(rows) % 2
    colors = np.eye(3)[y ^ (np.arange(rows) < odd)][:, None, None]
    return (rng.integers(100, 256, (rows, 8, 8, 1)) * colors).astype("uint8"), y


@pytest.mark.parametrize(
    ("k", "training"), [(5, False), (16, False), (20, False), (5, True), (24, True)]
)
@pytest.mark.core
def test_either_way_to_the_labeled_gradient_equals_the_loops(k, training):
    encoder = keras.Sequential([layers.Dense(8, "tanh"), layers.BatchNormalization()])
    model = built(make_model(encoder))
    x, y = (part[:24] for part in LABELED)
    rows = Labeled(*map(ops.convert_to_tensor, (x, y, np.ones(24, "float32"))))

    def differentiate(rows):
        supervised = LabeledPass(model.networks, rows, k, training)
        logits = model.head(supervised.features)
        return supervised.gradient(logits, rows.losses(logits), 2 * ops.ones(()))

    gradient = backend.make_function(model, differentiate, model.variables)(rows)

    expected = reference.top_k_gradient(model, x, y, k, training)
    assert_same(values(gradient), [2 * part for part in expected], 1e-5)


def test_a_step_with_row_weights_is_the_same_either_way():
    x, y = (part[:24] for part in LABELED)
    weights = np.random.default_rng(0).uniform(0.2, 3, 24).astype("float32")

    def stepped(padding):  # Rows of no weight are never among the hardest.
        more = np.arange(24 + padding) % 24
        rows = x[more], y[more], np.pad(weights, (0, padding))
        optimizers = {"optimizer": SGD(0.1), "head_optimizer": SGD(0.1)}
        model = make_model(None, layers.Identity(), optimizers, top_k=20)
        model.fit(UNLABELED, rows, **QUICK)
        return model.get_weights()

    assert_same(stepped(0), stepped(24), 1e-5)


@pytest.mark.any_backend
@pytest.mark.parametrize("seed", range(3))
def test_images_unlike_their_class_are_repeated_in_any_range_of_pixels(seed):
    x, y = tinted(seed=seed)

    copies = copies_in_a_pass(x, y)

    assert (copies[:6] == 20).all()
    assert np.median(copies[6:]) == 1
    np.testing.assert_allclose(copies_in_a_pass(x / 127.5 - 1, y), copies, atol=1)


@pytest.mark.any_backend
def test_repeats_are_bounded_and_need_images_and_a_class_to_judge_by():
    assert 250 < copies_in_a_pass(*tinted(odd=40)).sum() <= 420
    assert (copies_in_a_pass(*tinted(rows=30, odd=2)) == 1).all()
    assert (copies_in_a_pass(np.zeros((50, 8, 8, 3)), np.arange(50) % 2) == 1).all()
    assert copies_in_a_pass(*LABELED) is None


@pytest.mark.any_backend
def test_a_pass_draws_each_row_as_often_as_its_copies():
    rows, copies = Labeled(np.arange(8), np.zeros(8), np.ones(8)), [5, *[1] * 7]

    batches = endless_batches(rows, 4, np.random.default_rng(0), copies=copies)

    drawn = np.concatenate([next(batches).x for _ in range(3)])
    assert np.bincount(drawn).tolist() == copies


@pytest.mark.parametrize("setting", ["augment_labeled", "repeat_unusual"])
@pytest.mark.any_backend
def test_each_is_on_by_default_and_off_in_the_paper(setting):
    x, y = tinted()

    def layers_of_a_model():
        encoder = keras.Sequential([layers.Rescaling(1 / 255), layers.Flatten()])
        encoder.add(sfrl.encoders.mlp((8,), seed=0))
        return encoder, sfrl.augmenters.ImageAugmenter()

    def trained(**settings):
        keras.utils.set_random_seed(0)
        options = {"run_eagerly": True}
        model = make_model(*layers_of_a_model(), options, top_k="auto", **settings)
        model.fit(x[:32], (x, y), batch_size=16, **QUICK)
        return model.head.get_weights()

    paper = sfrl.FairContrastiveModel.paper(*layers_of_a_model(), 2, top_k=8)

    assert not differ(trained(), trained(**{setting: True}))
    assert differ(trained(), trained(**{setting: False}))
    assert (getattr(paper, setting), paper.average_weights) == (False, False)


@pytest.mark.any_backend
@pytest.mark.parametrize(("top_k", "repeats"), [("auto", True), (0.2, False)])
def test_the_top_k_cannot_be_all_repeats(top_k, repeats):
    x, y = tinted()
    encoder = sfrl.encoders.conv_net((4,), seed=0)
    model = make_model(encoder, sfrl.augmenters.ImageAugmenter(), top_k=top_k)
    shares = []
    note = keras.callbacks.LambdaCallback(
        on_train_begin=lambda _: shares.append(model.streams.repeated_share)
    )

    model.fit(x, (x, y), batch_size=32, epochs=0, callbacks=[note], **QUICK)

    assert (shares[0] > 0.3) == repeats
    assert model.top_k_share >= min(1, 2 * shares[0])


def test_a_fit_that_fails_keeps_its_last_weights_and_no_average():
    def fail(*_):
        last.extend(model.get_weights())
        raise KeyboardInterrupt

    model, last = make_model(), []
    options = {"batch_size": 8, "steps_per_epoch": 320, **QUICK}
    failing = keras.callbacks.LambdaCallback(on_epoch_end=fail)
    with pytest.raises(KeyboardInterrupt):
        model.fit(UNLABELED, LABELED, callbacks=[failing], **options)

    assert_same(model.get_weights(), last)


@pytest.mark.any_backend
def test_a_classifiers_whole_number_k_counts_among_all_its_labeled_rows():
    x, y = blobs(500)
    model = sfrl.VectorClassifier(top_k=300, epochs=1, steps_per_epoch=1, verbose=0)

    assert model.fit(x, y).model_.network.top_k_share == 300 / 400


@pytest.mark.any_backend
@pytest.mark.parametrize(("steps", "is_averaged"), [(20, False), (320, True)])
def test_a_long_fit_ends_on_the_average_of_its_weights(steps, is_averaged):
    def trained(**compile_with):
        model = make_model(compile_with=compile_with, head_steps=15)
        model.fit(UNLABELED, LABELED, batch_size=8, steps_per_epoch=steps, **QUICK)
        return model.get_weights()

    optimizers = {
        name: Adam(use_ema=is_averaged) for name in ("optimizer", "head_optimizer")
    }

    assert_same(trained(), trained(**optimizers), 1e-6)
