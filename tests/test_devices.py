"""Several devices in one process, against one device."""

import contextlib
import functools
import importlib
import os
from unittest import mock

import keras
import numpy as np
import pytest
from helpers import (
    BACKEND,
    HELD_OUT,
    LABELED,
    QUICK,
    UNLABELED,
    assert_same,
    built,
    make_model,
    only_on,
    run_python,
    values,
)
from keras import layers
from loans import loans, make_classifier

import keras_sfrl as sfrl
from keras_sfrl import backends

several = only_on("jax", "tensorflow")


def on_devices(count):
    if count == 1:
        return contextlib.nullcontext()
    names = [f"cpu:{index}" for index in range(count)]
    if BACKEND == "jax":
        return keras.distribution.DataParallel(devices=names).scope()
    return mirrored(*names).scope()


@functools.cache
def mirrored(*names):
    """The default collectives of two strategies in one process get mixed up."""
    import tensorflow as tf

    plain = tf.distribute.ReductionToOneDevice() if len(names) != 2 else None
    return tf.distribute.MirroredStrategy(names, plain)


def normalized():
    penalty = keras.regularizers.L2(0.01)
    return keras.Sequential(
        [
            layers.Dense(6, activity_regularizer=penalty),
            layers.Dense(16, use_bias=False, kernel_regularizer=penalty),
            layers.BatchNormalization(momentum=0.5),
            layers.Activation("tanh"),
            layers.Dense(8, activity_regularizer=penalty),
        ]
    )


def sgd(**options):
    """Unlike Adam, it shows a gradient of the wrong size."""
    names = "optimizer", "head_optimizer"
    return {name: keras.optimizers.SGD(0.1, **options) for name in names}


def trained(count, make, unlabeled=UNLABELED, labeled=LABELED, **options):
    keras.utils.set_random_seed(0)
    with on_devices(count):
        model = make()
        history = model.fit(unlabeled, labeled, **QUICK | options)
        return model, history.history


def assert_same_run(ours, reference):
    assert_same(values(ours[0].weights), values(reference[0].weights), 1e-4)
    assert list(ours[1]) == list(reference[1])
    assert_same(list(ours[1].values()), list(reference[1].values()), 1e-4)


@several
@pytest.mark.core
def test_two_devices_train_as_one_does(tmp_path):
    """With batch norm, penalties, a projector, an odd k and ragged validation."""

    def make():
        metrics = [keras.metrics.SparseCategoricalCrossentropy(name="entropy")]
        return make_model(
            normalized(),
            compile_with=sgd(momentum=0.9) | {"metrics": metrics},
            projector="auto",
            top_k=7,
            supervision=0.3,
        )

    validation = HELD_OUT[0][:49], HELD_OUT[1][:49]
    options = {"epochs": 2, "batch_size": 16, "pretrain_epochs": 2}
    one = trained(1, make, validation_data=validation, **options)
    two = trained(2, make, validation_data=validation, **options)

    assert_same_run(two, one)
    two[0].save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert not loaded.encoder.layers[2].synchronized
    with on_devices(2):
        spread = keras.saving.load_model(tmp_path / "model.keras")
        results = spread.evaluate(*validation)
    assert_same(results, one[0].evaluate(*validation), 1e-4)
    assert_same(results, loaded.evaluate(*validation), 1e-4)


@several
@pytest.mark.parametrize(
    "case",
    [
        lambda: {"compile_with": sgd(global_clipnorm=0.05, weight_decay=0.1)},
        lambda: {"compile_with": sgd(use_ema=True), "top_k": 1, "supervision": 0},
        lambda: {"compile_with": sgd() | {"run_eagerly": True}, "head_steps": 2},
    ],
    ids=["clipping", "fewer hard rows than devices", "eager"],
)
@pytest.mark.slow
def test_options_mean_what_they_do_on_one_device(case):
    def make():
        return make_model(normalized(), **case())

    one, two = (trained(count, make, batch_size=32) for count in (1, 2))

    assert_same_run(two, one)


@several
@pytest.mark.slow
def test_batches_are_trimmed_to_a_multiple_of_the_devices():
    def make():
        return make_model(compile_with=sgd())

    def stream(*spans):
        return (UNLABELED[start:stop] for start, stop in spans)

    ragged, even = stream((0, 20), (20, 22), (22, 35)), stream((0, 18), (22, 34))

    assert_same_run(
        trained(3, make, ragged, labeled_batch_size=20),
        trained(1, make, even, labeled_batch_size=18),
    )
    assert_same_run(
        trained(3, make, UNLABELED, batch_size=20, shuffle=False),
        trained(
            1, make, UNLABELED[:63], batch_size=18, labeled_batch_size=30, shuffle=False
        ),
    )


class KeepsOutput(layers.Layer):
    def build(self, shape):
        self.sums = self.add_weight(shape=(2, shape[1]), trainable=False)

    def call(self, x, training=False):
        if training:  # A replica of TensorFlow's sees only its own half.
            halves = keras.ops.reshape(x, (2, -1, x.shape[1]))
            self.sums.assign(keras.ops.sum(halves, axis=1))
        return x


@several
@pytest.mark.parametrize("place", ["augmenter", "encoder"])
@pytest.mark.slow
def test_each_device_draws_anew_for_its_rows(place):
    keeper = []

    def make():
        keeper.append(KeepsOutput())
        noise = layers.GaussianNoise(0.5)
        first = [noise] if place == "encoder" else []
        encoder = keras.Sequential([*first, keeper[0], layers.Dense(4)])
        return make_model(encoder, layers.Identity() if first else noise)

    trained(2, make, np.ones((8, 6), "float32"))

    sums = keeper[0].sums.value
    first, second = sums.values if BACKEND == "tensorflow" else sums
    assert (np.abs(np.subtract(first, second)) > 1e-6).all()


@several
@pytest.mark.slow
def test_each_device_encodes_only_its_share_of_the_rows():
    seen = set()

    class Counts(layers.Identity):
        def call(self, x):
            if BACKEND == "tensorflow":
                seen.add(x.shape[0])
            elif isinstance(x.shape[0], int):
                import jax

                jax.debug.inspect_array_sharding(
                    x, callback=lambda s: seen.add(s.shard_shape(x.shape)[0])
                )
            return x

    trained(2, lambda: make_model(keras.Sequential([layers.Dense(4), Counts()])))

    views, labeled, hardest = 128, 40, 20
    assert seen - {None} == {views // 2, labeled // 2, hardest // 2}


@several
@pytest.mark.slow
def test_a_halted_step_is_undone_on_every_device():
    with on_devices(2):
        model = built(make_model())
        before = values(model.weights)
        with pytest.raises(FloatingPointError):
            model.fit(np.full_like(UNLABELED, 3e38), LABELED, **QUICK)

        assert_same(values(model.weights), before)
        assert np.isfinite(model.predict(UNLABELED)).all()


@several
@pytest.mark.slow
def test_the_other_calls_take_any_number_of_rows():
    x, y = HELD_OUT

    def results(count):
        with on_devices(count):
            model = make_model(compile_with=sgd())
            model.fit(UNLABELED[:63], (x[:48], y[:48]), **QUICK)
            return [
                model.predict(x[:49], batch_size=16),
                model.embed(x[:1]),
                model.predict_on_batch(x[:5]),
                model.evaluate(x[:49], y[:49], batch_size=16),
                model.alignment_scores(x[:10], LABELED),
                model.per_sample_gradients(x[:4])[0],
            ]

    assert_same(results(3), results(1), 1e-4)


@only_on("tensorflow")
@pytest.mark.parametrize("names", [["cpu:0"], ["cpu:0", "cpu:1"]])
@pytest.mark.slow
def test_fit_may_be_called_outside_the_strategys_scope(names):
    with mirrored(*names).scope():
        model = make_model(compile_with=sgd())
    history = model.fit(UNLABELED, LABELED, pretrain_epochs=1, verbose=0).history

    assert len(model.head.kernel.value.values) == len(names)
    one = trained(1, lambda: make_model(compile_with=sgd()), pretrain_epochs=1)
    assert_same_run((model, history), one)


@several
@pytest.mark.slow
def test_a_table_classifier_trains_on_two_devices():
    def probabilities(count):
        table = loans(200)
        with on_devices(count):
            return make_classifier().fit(table, "repaid").predict_proba(table)

    assert_same(probabilities(2), probabilities(1), 1e-5)


@pytest.mark.any_backend
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, [None, None]),
        ({"KERASTUNER_TUNER_ID": "tuner0"}, ["true", "false"]),
        (
            {"KERASTUNER_TUNER_ID": "chief", "TF_FORCE_GPU_ALLOW_GROWTH": "false"},
            ["false", "false"],
        ),
    ],
)
def test_parallel_tuners_take_gpu_memory_as_they_need_it(given, expected):
    names = "TF_FORCE_GPU_ALLOW_GROWTH", "XLA_PYTHON_CLIENT_PREALLOCATE"
    with mock.patch.dict(os.environ, given, clear=True):
        importlib.reload(backends)

        assert [os.environ.get(name) for name in names] == expected


@several
def test_a_batch_smaller_than_the_devices_is_refused():
    with on_devices(3), pytest.raises(ValueError, match="each of the 3 devices"):
        make_model().fit(UNLABELED, LABELED, batch_size=2)


@only_on("tensorflow")
def test_what_replicas_cannot_compute_is_refused():
    outside = sfrl.augmenters.TableAugmenter()
    with on_devices(2):
        masked = keras.Sequential([layers.Masking(), layers.BatchNormalization()])
        for message, model in {
            "Made outside it": make_model(augmenter=outside),
            "jacobian": make_model(gradients="jacobian"),
            "steps_per": make_model(compile_with={"steps_per_execution": 2}),
            "accumulation": make_model(compile_with=sgd(gradient_accumulation_steps=2)),
            "masked inputs": make_model(masked),
        }.items():
            with pytest.raises(ValueError, match=message):
                model.fit(UNLABELED, LABELED, **QUICK)


@only_on("jax")
def test_jax_forms_per_sample_gradients_on_two_devices():
    def make():
        return make_model(normalized(), compile_with=sgd(), gradients="jacobian")

    assert_same_run(trained(2, make), trained(1, make))


OTHER_SETUPS = {
    "jax": """
mesh = keras.distribution.DeviceMesh((1, 1), ["batch", "model"])
layout = keras.distribution.LayoutMap(mesh)
scope = keras.distribution.ModelParallel(layout_map=layout).scope()
""",
    "tensorflow": """
import tensorflow as tf
scope = tf.distribute.MultiWorkerMirroredStrategy().scope()
""",
    "torch": """
import contextlib, torch.distributed as dist
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
scope = contextlib.nullcontext()
""",
}


@pytest.mark.slow
def test_other_setups_are_refused_in_favor_of_what_works():
    printed = run_python(
        "-c",
        f"""
import keras
{OTHER_SETUPS[BACKEND]}
from helpers import LABELED, UNLABELED, make_model
with scope:
    try:
        make_model().fit(UNLABELED, LABELED)
    except NotImplementedError as error:
        print(error)
""",
    )

    assert "DataParallel` on JAX" in printed
    assert "MirroredStrategy` on TensorFlow" in printed
