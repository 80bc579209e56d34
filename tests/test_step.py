"""What a step does, and leaves undone, on awkward input."""

import keras
import numpy as np
import pytest
import reference
from helpers import (
    HELD_OUT,
    LABELED,
    QUICK,
    UNLABELED,
    assert_finite,
    assert_same,
    built,
    differ,
    grouped,
    make_model,
    values,
)
from keras import layers
from keras.optimizers import SGD, Adam, AdamW

import keras_sfrl as sfrl


def with_batch_norm():
    return keras.Sequential(
        [layers.Dense(8), layers.BatchNormalization(), layers.Dense(8)]
    )


@pytest.mark.parametrize(("rows", "batch_size"), [(33, 32), (10, 32)])
@pytest.mark.slow
def test_odd_batches_train_with_finite_logs(rows, batch_size):
    model = built(make_model())
    before = model.encoder.get_weights()

    assert_finite(
        model.fit(UNLABELED[:rows], LABELED, batch_size=batch_size, epochs=2, **QUICK)
    )

    assert differ(model.encoder.get_weights(), before)


@pytest.mark.parametrize("weighting", ["alignment", "uniform"])
@pytest.mark.slow
def test_one_row_alone_moves_nothing(weighting):
    model = make_model(with_batch_norm(), weighting=weighting)
    model.fit(UNLABELED, LABELED, **QUICK)  # Gives Adam momentum.
    before = model.get_weights()

    with pytest.warns(UserWarning, match="one row"):
        assert_finite(model.fit(UNLABELED[:1], LABELED, **QUICK))

    assert_same(model.get_weights(), before)


def test_zero_rows_and_zero_embeddings_stay_finite():
    model = make_model(augmenter=layers.Identity(), projector="auto")
    rows = np.vstack([np.zeros((2, 6), "float32"), UNLABELED[:6]])
    assert not built(model).embed(rows)[0].any()

    assert np.isfinite(model.alignment_scores(np.tile(rows, (2, 1)), LABELED)).all()
    assert_finite(model.fit(rows, LABELED, epochs=2, **QUICK))
    assert_finite(model.fit(np.zeros_like(rows), LABELED, **QUICK))


@pytest.mark.parametrize(
    ("policy", "temperature", "gradients"),
    [
        ("float32", 0.01, "jvp"),
        pytest.param("mixed_float16", 0.5, "jvp", marks=pytest.mark.core),
        ("mixed_float16", 0.01, "jvp"),
        ("mixed_float16", 0.5, "jacobian"),
        ("mixed_bfloat16", 0.5, "jvp"),
    ],
)
def test_the_loss_falls_at_the_limits_of_precision(policy, temperature, gradients):
    keras.config.set_dtype_policy(policy)
    # The head is held still, so that only the encoder can lower the loss.
    optimizers = {"optimizer": Adam(0.01), "head_optimizer": SGD(0.0)}
    model = make_model(
        None,
        None,
        optimizers,
        temperature=temperature,
        gradients=gradients,
        projector="auto",
    )

    history = model.fit(UNLABELED, LABELED, batch_size=16, epochs=12, **QUICK)

    assert_finite(history)
    assert history.history["loss"][-1] < 0.8 * history.history["loss"][0]
    assert model.predict(UNLABELED, verbose=0).dtype == np.float32


def test_float16_overflow_lowers_the_scale_and_is_no_error():
    keras.config.set_dtype_policy("mixed_float16")
    scaler = keras.optimizers.LossScaleOptimizer(Adam(0.01), initial_scale=2.0**24)
    model = make_model(compile_with={"optimizer": scaler})

    model.fit(UNLABELED, LABELED, batch_size=4, pretrain_epochs=30, epochs=2, verbose=0)

    assert values([scaler.dynamic_scale])[0] < 2.0**24
    assert 0 < values([scaler.iterations])[0] < 32
    assert model.evaluate(*HELD_OUT, return_dict=True, verbose=0)["accuracy"] > 0.8


@pytest.mark.core
def test_if_no_view_helps_momentum_and_decay_move_nothing():
    optimizers = {
        "optimizer": AdamW(0.01, weight_decay=0.1),
        "head_optimizer": SGD(0.0),
    }
    model = make_model(compile_with=optimizers, projector="auto")
    model.fit(UNLABELED, LABELED, **QUICK)
    model.head.kernel.assign(np.zeros(model.head.kernel.shape, "float32"))
    before = values(model.weights + model.optimizer.encoder.variables)

    history = model.fit(UNLABELED, LABELED, epochs=2, **QUICK).history

    assert history["kept_views"] == [0, 0]
    assert_same(values(model.weights + model.optimizer.encoder.variables), before)


def test_tiny_scores_give_the_same_step():
    def step(head_scale):
        model = built(
            make_model(
                compile_with={"optimizer": SGD(0.1), "head_optimizer": SGD(0.0)},
                top_k=1.0,
            )
        )
        model.head.kernel.assign(model.head.kernel * head_scale)
        model.fit(UNLABELED, LABELED, **QUICK)
        return model.encoder.get_weights()

    assert differ(step(1e-28), built(make_model()).encoder.get_weights())
    assert_same(step(1e-28), step(1e-8), 1e-5)


@pytest.mark.parametrize("share", [0, 0.9])
def test_uniform_weights_are_simclr_plus_supervision_and_regularizers_count(share):
    regularizer = keras.regularizers.L2(0.25)
    encoder = keras.Sequential(
        [layers.Dense(8, use_bias=False, kernel_regularizer=regularizer)]
    )
    model = built(
        make_model(
            encoder,
            layers.Identity(),
            {"optimizer": SGD(0.1), "head_optimizer": SGD(0.0)},
            weighting="uniform",
            supervision=share,
        )
    )
    (kernel,) = encoder.get_weights()
    (per_view,) = reference.per_view_gradients(model, np.tile(UNLABELED[:8], (2, 1)))

    (labeled,) = reference.top_k_gradient(model, *LABELED, 20)

    history = model.fit(UNLABELED[:8], LABELED, labeled_batch_size=40, **QUICK).history

    assert history["kept_views"] == [1]
    gradient = (1 - share) * per_view.mean(0) + share * labeled + 0.5 * kernel
    assert_same(encoder.get_weights(), [kernel - 0.1 * gradient], 1e-6)


@pytest.mark.slow
def test_an_activity_regularizer_shrinks_the_representation():
    def size(strength):
        keras.utils.set_random_seed(0)
        encoder = keras.Sequential(
            [layers.Dense(8), layers.ActivityRegularization(l2=strength)]
        )
        model = make_model(encoder, compile_with={"optimizer": SGD(0.05)})
        model.fit(UNLABELED, LABELED, epochs=10, **QUICK)
        return np.abs(model.embed(UNLABELED)).mean()

    assert size(0.5) < 0.7 * size(1e-9)


def test_frozen_weights_stay_and_batch_statistics_move_once_from_the_views():
    frozen = layers.Dense(8, trainable=False)
    norm = layers.BatchNormalization(momentum=0.5)
    model = built(
        make_model(keras.Sequential([frozen, norm, layers.Dense(8)]), layers.Identity())
    )
    kernel, bias = frozen.get_weights()

    model.fit(UNLABELED, LABELED, **QUICK)

    assert_same(frozen.get_weights(), [kernel, bias])
    assert_same(values([norm.moving_mean]), [0.5 * (UNLABELED @ kernel).mean(0)], 1e-5)


def test_head_steps_and_schedules_advance_each_optimizer_by_itself():
    schedule = keras.optimizers.schedules.PiecewiseConstantDecay([3], [0.01, 0.0])
    model = make_model(compile_with={"optimizer": SGD(schedule)}, head_steps=3)
    model.fit(UNLABELED, LABELED, batch_size=16, pretrain_epochs=2, verbose=0)
    encoder, head = model.encoder.get_weights(), model.head.get_weights()
    assert values(o.iterations for o in model.optimizer.optimizers) == [4, 12]

    model.fit(UNLABELED, LABELED, batch_size=16, verbose=0)

    assert_same(model.encoder.get_weights(), encoder)
    assert differ(model.head.get_weights(), head)


@pytest.mark.core
@pytest.mark.parametrize("steps_per_execution", [1, grouped(4)])
def test_a_nan_batch_stops_training_at_the_last_finite_weights(steps_per_execution):
    def fit(batches):
        keras.utils.set_random_seed(0)
        model = make_model(
            with_batch_norm(), compile_with={"steps_per_execution": steps_per_execution}
        )
        return model, lambda: model.fit(iter(batches), LABELED, **QUICK)

    good = np.split(UNLABELED, 4)
    clean, run = fit(good[:2])
    run()
    broken, run = fit([*good[:2], np.full((16, 6), np.nan, "float32"), *good[2:]])

    with pytest.raises(FloatingPointError, match="non-finite in epoch 1"):
        run()

    assert_same(broken.get_weights(), clean.get_weights(), 1e-6)
    assert_finite(broken.fit(UNLABELED, LABELED, **QUICK))


@pytest.mark.parametrize("pretrain_epochs", [0, 3])
def test_divergence_is_an_error_that_leaves_finite_weights(pretrain_epochs):
    model = make_model(compile_with={"optimizer": SGD(1e38)})

    with pytest.raises(FloatingPointError, match="learning rate"):
        model.fit(
            UNLABELED, LABELED, epochs=3, pretrain_epochs=pretrain_epochs, verbose=0
        )

    assert all(np.isfinite(weight).all() for weight in model.get_weights())


class NanGradient(layers.Layer):
    def call(self, inputs):
        return inputs + keras.ops.sqrt(inputs - inputs)


@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
@pytest.mark.slow
def test_a_nan_gradient_under_a_finite_loss_is_an_error(policy):
    keras.config.set_dtype_policy(policy)
    model = built(
        make_model(keras.Sequential([sfrl.encoders.mlp((8,)), NanGradient()]))
    )
    before = model.encoder.get_weights()

    with pytest.raises(FloatingPointError):
        model.fit(UNLABELED, LABELED, epochs=40, **QUICK)

    assert_same(model.encoder.get_weights(), before)
