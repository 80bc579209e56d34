"""Both ways of scoring, on every view of a real batch, against a per-view loop."""

import sys
from unittest import mock

import keras
import numpy as np
import pytest
import reference
from helpers import (
    BACKEND,
    LABELED,
    MODES,
    QUICK,
    UNLABELED,
    assert_same,
    built,
    differ,
    make_model,
    only_on,
    values,
)
from keras import layers

from keras_sfrl.backends import backend
from keras_sfrl.backends.keras_internals import unfused_kernels
from keras_sfrl.encoders.recomputation import recompute_between
from keras_sfrl.method import alignment

IMAGES, SEQUENCES, ROWS = (9, 9, 3), (5, 8), (24,)


def attention(shape=SEQUENCES, head_size=4):
    inputs = keras.Input(shape)
    mixed = inputs + layers.MultiHeadAttention(2, head_size)(inputs, inputs)
    pooled = layers.GlobalAvgPool1D()(layers.LayerNormalization()(mixed))
    return keras.Model(inputs, layers.Dense(8)(pooled))


def stack(*body):
    return keras.Sequential([*body, layers.Flatten(), layers.Dense(8)])


ENCODERS = {
    "conv": (
        IMAGES,
        lambda: stack(layers.Conv2D(8, 3, 2, activation="relu"), layers.Conv2D(8, 3)),
    ),
    "kernel beyond the map": (  # JAX compiles this one with other options.
        IMAGES,
        lambda: stack(
            layers.Conv2D(8, 3, 4, activation="relu"), layers.Conv2D(8, 3, 1, "same")
        ),
    ),
    "max pooling": (
        IMAGES,
        lambda: stack(
            layers.Conv2D(4, 2, activation="relu"),
            layers.MaxPool2D(3, 2, "same"),
            layers.MaxPool2D(2),
        ),
    ),
    "batch norm": (
        IMAGES,
        lambda: stack(
            layers.Conv2D(4, 3, 2), layers.BatchNormalization(), layers.ReLU()
        ),
    ),
    "dropout": (
        ROWS,
        lambda: stack(
            layers.Dense(32, "relu"), layers.Dropout(0.3), layers.Dropout(0.2, seed=1)
        ),
    ),
    "attention": (SEQUENCES, attention),
    "frozen": (ROWS, lambda: stack(layers.Dense(16, "tanh", trainable=False))),
}


def batch(shape, views=128):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(views + 32, *shape)).astype("float32")
    return x[:views], (x[views:], np.arange(32) % 2)


def assert_close(actual, expected):
    scale = np.abs(expected).max()
    assert scale > 0
    assert_same([actual], [expected], 1e-4 * scale)


def loop_scores(model, views, labeled, k=8):
    direction = reference.top_k_gradient(model, *labeled, k)
    return reference.scores(reference.per_view_gradients(model, views), direction)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(
            n, marks=pytest.mark.core if n == "max pooling" else pytest.mark.slow
        )
        for n in ENCODERS
    ],
)
def test_every_view_gets_the_loops_score(name):
    shape, make_encoder = ENCODERS[name]
    views, labeled = batch(shape)
    model = make_model(make_encoder(), layers.Identity(), top_k=8, projector="auto")
    model.build(views.shape)
    keras.utils.set_random_seed(1)  # The loop advances PyTorch's global generator.
    expected = loop_scores(model, views, labeled)
    keras.utils.set_random_seed(1)

    for mode, options in MODES.items():
        model.compile(**options)
        model.gradients = "jvp"
        by_tangent = model.alignment_scores(views, labeled)
        # The Jacobian is slow, and only conv nets have had faults in just one mode.
        if name in ("conv", "max pooling") or mode == [*MODES][-1]:
            model.gradients = "jacobian"
            assert_close(model.alignment_scores(views, labeled), by_tangent)
        # TensorFlow's XLA draws other masks from the same seed than the loop can.
        if (BACKEND, mode, name) != ("tensorflow", "xla", "dropout"):
            assert_close(by_tangent, expected)


@pytest.mark.parametrize("name", ["recurrent", "embedding"])
def test_other_kinds_of_layer(name):
    views, labeled = batch(SEQUENCES, views=16)
    encoder = stack(layers.LSTM(4))
    if name == "embedding":
        encoder = stack(layers.Embedding(2, 4))
        views, labeled = (
            (views > 0).astype("int32"),
            ((labeled[0] > 0).astype("int32"), labeled[1]),
        )
    model = make_model(encoder, layers.Identity(), top_k=8)

    assert_close(
        model.alignment_scores(views, labeled), loop_scores(model, views, labeled)
    )


def traced_passes(encoder, kernel):
    """How often the views, the labeled rows and the bare encoder call that mock."""
    import jax

    model = make_model(encoder, layers.Identity())
    model.build((None, *SEQUENCES))
    for forward in model.networks.embed_views, model, encoder:
        kernel.reset_mock()
        jax.eval_shape(lambda x, f=forward: f(x), batch(SEQUENCES, views=4)[0])
        yield kernel.call_count


@only_on("jax")
@pytest.mark.core
def test_no_pass_takes_the_fused_lstm_of_jax(monkeypatch):
    """Keras is told of a GPU, and falls back when the kernel refuses."""
    kernel = mock.Mock(side_effect=ValueError)
    monkeypatch.setattr("jax.experimental.rnn.lstm", kernel)
    rnn = sys.modules["keras.src.backend.jax.rnn"]
    monkeypatch.setattr(rnn, "_is_gpu_available", lambda: True)

    assert list(traced_passes(stack(layers.LSTM(4)), kernel)) == [0, 0, 1]


@only_on("jax")
@pytest.mark.core
def test_only_the_views_do_without_flash_attention(monkeypatch):
    """Keras starts its test for that kernel by asking for cuDNN's version."""
    asked = mock.Mock(side_effect=RuntimeError)
    monkeypatch.setattr(
        "jax._src.cudnn.fused_attention_stablehlo.check_cudnn_version", asked
    )

    assert list(traced_passes(attention(), asked)) == [0, 1, 1]


FUSED = {
    "attention": lambda: attention((8, 8), 16),
    "LSTM": lambda: stack(layers.LSTM(8)),
    "GRU": lambda: stack(layers.GRU(8)),
    "backward": lambda: stack(layers.LSTM(8, go_backwards=True, return_sequences=True)),
    "bidirectional": lambda: stack(layers.Bidirectional(layers.GRU(8))),
}


@pytest.mark.skipif(backend.device_name() == "CPU", reason="needs a GPU's kernels")
@pytest.mark.parametrize("name", FUSED)
@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16", "mixed_float16"])
def test_layers_with_fused_kernels_score_and_train_in_any_precision(name, policy):
    views, labeled = batch((8, 8), views=16)

    def made(policy):
        keras.config.set_dtype_policy(policy)
        # All labeled rows count, or rounding would pick other ones as the hardest.
        model = make_model(FUSED[name](), layers.Identity(), top_k=32)
        model.build(views.shape)
        return model

    full = made("float32")
    with unfused_kernels():
        expected = loop_scores(full, views, labeled, k=32)
    model = made(policy)
    model.set_weights(full.get_weights())
    error = {"float32": 1e-4, "mixed_bfloat16": 0.05, "mixed_float16": 0.01}[policy]

    for model.gradients in "jacobian", "jvp":
        scores = model.alignment_scores(views, labeled)
        assert_same([scores], [expected], error * np.abs(expected).max())
    history = model.fit(views, labeled, epochs=20, pretrain_epochs=1, verbose=0)
    assert history.history["top_k_loss"][-1] < history.history["top_k_loss"][0]


def residual_network(recompute):
    keras.utils.set_random_seed(0)
    rows = keras.Input((6,))
    stem = layers.Dense(8)(rows)
    joined = stem + layers.BatchNormalization(momentum=0.5)(layers.Dense(8)(stem))
    last = layers.Dense(8, "tanh")(joined)
    encoder = keras.Model(rows, layers.Dense(8)(last))
    if recompute:
        recompute_between(encoder, [stem, joined, last])
    return encoder


@pytest.mark.slow
def test_recomputing_activations_changes_no_weight_or_statistic(monkeypatch):
    spy = mock.Mock(wraps=backend.recomputed)
    monkeypatch.setattr(backend, "recomputed", spy)

    def trained(recompute):
        options = {"optimizer": keras.optimizers.SGD(1.0)}
        model = make_model(residual_network(recompute), None, options, supervision=0.1)
        model.fit(UNLABELED, LABELED, batch_size=32, **QUICK)
        assert spy.called == recompute
        return model.get_weights()

    assert_same(trained(False), trained(True), 1e-5)


@pytest.mark.core
def test_a_step_of_real_size_is_the_weighted_sum_of_the_loops_gradients():
    """At this size, and not below it, XLA's CPU fusions have given wrong scores."""
    rng = np.random.default_rng(0)
    rows, x = np.split(rng.normal(size=(768, 100)).astype("float32"), [256])
    y = np.arange(512) % 2
    encoder = keras.Sequential([layers.Dense(256, "tanh"), layers.Dense(128)])
    model = make_model(encoder, layers.Identity(), top_k=154, supervision=0.01)
    model.build(x.shape)
    start, before = model.get_weights(), encoder.get_weights()
    per_view = reference.per_view_gradients(model, np.tile(rows, (2, 1)))
    direction = reference.top_k_gradient(model, x, y, 154)
    kept = reference.scores(per_view, direction).clip(0)

    for options in MODES.values():
        model.set_weights(start)
        model.compile(keras.optimizers.SGD(1.0), keras.optimizers.SGD(0.0), **options)
        model.fit(rows, (x, y), **QUICK)

        parts = before, encoder.get_weights(), per_view, direction
        for old, new, each, labeled in zip(*parts, strict=True):
            contrastive = np.tensordot(kept / kept.sum(), each, 1)
            assert_close(old - new, 0.99 * contrastive + 0.01 * labeled)


def test_per_sample_gradients_are_the_loops_whatever_the_chunks(monkeypatch):
    monkeypatch.setattr(alignment, "_CHUNK_ROWS", 5)  # It does not divide 12.
    views, _ = batch(IMAGES, views=12)
    model = make_model(ENCODERS["batch norm"][1](), layers.Identity())

    actual = model.per_sample_gradients(views)

    expected = reference.per_view_gradients(model, views)
    assert [g.shape for g in actual] == [
        (12, *w.shape) for w in model.encoder.trainable_weights
    ]
    assert_same(actual, expected, 1e-5)


def test_scoring_changes_nothing():
    encoder = stack(layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.5))
    model = built(make_model(encoder))
    before = values(model.variables)

    first = model.alignment_scores(UNLABELED, LABELED)

    assert_same(values(model.variables), before)
    assert_same([model.alignment_scores(UNLABELED, LABELED)], [first])


def test_both_ways_train_alike_with_dropout_and_batch_norm():
    def trained(gradients):
        keras.utils.set_random_seed(0)
        encoder = stack(
            layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.3)
        )
        model = make_model(
            encoder,
            compile_with={"optimizer": "sgd"},
            gradients=gradients,
            projector="auto",
        )
        start = built(model).get_weights()
        model.fit(UNLABELED, LABELED, batch_size=16, **QUICK)
        assert differ(start, model.get_weights())
        return model.get_weights()

    assert_same(trained("jvp"), trained("jacobian"), 1e-5)


@only_on("tensorflow")
def test_xla_is_refused_for_max_pooling_that_the_repair_cannot_reach():
    import tensorflow as tf

    pool = tf.function(lambda x: tf.nn.max_pool2d(x, 2, 2, "VALID"))
    encoder = stack(layers.Conv2D(4, 2), layers.Lambda(pool, output_shape=(4, 4, 4)))
    model = make_model(encoder, layers.Identity(), {"jit_compile": True})

    with pytest.raises(ValueError, match="max pooling inside"):
        model.alignment_scores(*batch(IMAGES))


@only_on("torch")
def test_a_wrapped_torch_module_gets_its_tangent():
    import torch

    model = make_model(
        stack(layers.TorchModuleWrapper(torch.nn.Linear(6, 8), output_shape=(None, 8)))
    )
    by_tangent = model.alignment_scores(UNLABELED, LABELED)
    model.gradients = "jacobian"

    assert_close(by_tangent, model.alignment_scores(UNLABELED, LABELED))


def test_an_odd_number_of_views_is_an_error():
    with pytest.raises(ValueError, match=r"2n views.*Received: 5"):
        make_model().alignment_scores(UNLABELED[:5], LABELED)
