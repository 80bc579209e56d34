"""What makes one run the same as another: its seed, its data and its settings."""

import keras
import numpy as np
import pytest
from helpers import (
    LABELED,
    QUICK,
    UNLABELED,
    assert_same,
    blobs,
    differ,
    make_model,
    values,
)
from keras import layers

import keras_sfrl as sfrl
from keras_sfrl.streams import pairing
from keras_sfrl.streams.labeled_set import LabeledSet

tf = pytest.importorskip("tensorflow")
any_backend = pytest.mark.any_backend
X, Y = LABELED


def stream(data, noise=0.0, shuffle=True):
    def noisy(x, *rest):
        x += noise * tf.random.normal([6])
        return (x, *rest) if rest else x

    rows = tf.data.Dataset.from_tensor_slices(data)
    return (rows.shuffle(99) if shuffle else rows).map(noisy).batch(20)


def described(path, unlabeled=UNLABELED, labeled=LABELED, model=None, **options):
    """Writes a checkpoint, or opens one, without the cost of a step."""
    checkpoint = sfrl.callbacks.Checkpoint(path / "run.weights.h5")
    saver = keras.callbacks.LambdaCallback(on_train_end=lambda _: checkpoint._save(0))
    options = QUICK | {"epochs": 0, "callbacks": [checkpoint, saver]} | options
    (model or make_model()).fit(unlabeled, labeled, **options)


@any_backend
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labeled": blobs(40, 9)}, "other `labeled` data"),
        ({"labeled": (X, np.r_[1 - Y[:1], Y[1:]])}, "other `labeled` data"),
        ({"unlabeled": blobs(64, 9)[0]}, "other `unlabeled` data"),
        ({"classes": ["cat", "dog"]}, "classes=None"),
        ({"batch_size": 8}, "batch_size=256, not 8"),
        ({"class_weight": {0: 2}}, "class_weight=None"),
        ({"augmenter": sfrl.augmenters.TableAugmenter(rate=0.9)}, "rate=0.3, not 0.9"),
        ({"compile_with": {"optimizer": keras.optimizers.Adam(0.1)}}, "learning_rate"),
    ],
)
def test_a_checkpoint_of_other_data_or_settings_is_refused(changes, message, tmp_path):
    changes = dict(changes)
    made = {k: changes.pop(k) for k in ("augmenter", "compile_with") if k in changes}
    described(tmp_path)

    with pytest.raises(ValueError, match=f"another run's.*{message}"):
        described(tmp_path, model=make_model(**made), **changes)


@any_backend
@pytest.mark.parametrize("noise", [0, 0.1])
def test_shuffled_or_random_streams_resume_and_others_do_not(noise, tmp_path):
    for seed in 1, 2:
        keras.utils.set_random_seed(seed)
        described(tmp_path, stream(UNLABELED, noise), stream(LABELED, noise))

    with pytest.raises(ValueError, match="other `labeled` data"):
        described(tmp_path, stream(UNLABELED, noise), stream((X, 1 - Y), noise))
    with pytest.raises(ValueError, match="other `unlabeled` data"):
        described(tmp_path, stream(blobs(64, 9)[0]), stream(LABELED, noise))


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_a_random_labeled_stream_is_drawn_afresh_on_each_pass(noise, monkeypatch):
    batches, pack = [], pairing.pack

    def noted(unlabeled, labeled):
        batches.extend([labeled.x] * isinstance(labeled.x, np.ndarray))
        return pack(unlabeled, labeled)

    monkeypatch.setattr("keras_sfrl.streams.pairing.pack", noted)
    labeled = stream(LABELED, noise, shuffle=False)

    make_model().fit(
        UNLABELED,
        labeled,
        batch_size=16,
        validation_split=0.5,
        epochs=2,
        pretrain_epochs="auto" if noise else 0,
        verbose=0,
    )

    rows = np.concatenate(batches)
    assert len(np.unique(rows, axis=0)) == (len(rows) if noise else 20)
    assert np.abs(rows[:, None] - X[20:]).sum(axis=2).min() > 0.1


ROWS = tf.data.Dataset.from_tensor_slices(blobs(301))


@any_backend
@pytest.mark.parametrize(
    ("labeled", "is_random"),
    [
        (ROWS.shuffle(301).batch(32, drop_remainder=True), False),
        (ROWS.shuffle(301).take(64).batch(32), False),
        (ROWS.batch(32).concatenate(stream(blobs(20), 0.1)), True),
        (stream(blobs(301), 0.1).filter(lambda *_: True), True),
    ],
    ids=["a dropped batch", "a budget", "a random end", "unknown length"],
)
def test_only_new_views_are_drawn_again_and_all_resume(labeled, is_random, tmp_path):
    assert LabeledSet(labeled, 2).is_random == is_random
    for _ in range(2):
        described(tmp_path, labeled=labeled)


@any_backend
def test_no_part_of_a_shuffled_random_stream_can_be_kept_apart():
    with pytest.raises(ValueError, match="pass `validation_data`"):
        make_model().fit(UNLABELED, stream(LABELED, 0.1), validation_split=0.2)


@pytest.mark.core
@pytest.mark.parametrize(
    "make",
    [
        sfrl.encoders.conv_net,
        lambda: keras.Sequential(
            [keras.Input((8, 8, 3)), layers.Flatten(), layers.Dense(4)]
        ),
    ],
    ids=["unbuilt", "built"],
)
def test_the_seed_fixes_the_encoders_initial_weights(make):
    def weights(seed):
        model = make_model(make(), sfrl.augmenters.ImageAugmenter(), seed=seed)
        model.build((None, 8, 8, 3))
        return values(model.encoder.weights)

    assert_same(weights(0), weights(0))
    assert differ(weights(0), weights(1))


def test_the_seed_leaves_weights_that_were_set_or_frozen():
    encoder = keras.Sequential([keras.Input((6,)), layers.Dense(4), layers.Dense(4)])
    encoder.layers[0].trainable = False
    encoder.layers[1].kernel.assign(np.eye(4))
    before = values(encoder.weights)

    assert_same(values(make_model(encoder).encoder.weights), before)
