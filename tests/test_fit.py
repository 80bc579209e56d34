"""What Keras users expect of `fit`, and the defaults."""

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
    blobs,
    built,
    differ,
    make_model,
    only_on,
    tf_data,
    values,
)
from keras import callbacks

import keras_sfrl as sfrl
from keras_sfrl.model import pretraining
from keras_sfrl.streams.labeled import read_labeled

TRAINING_LOGS = {"loss", "top_k_loss", "contrastive_loss", "accuracy", "kept_views"}
VALIDATION_LOGS = {"loss", "top_k_loss", "accuracy", "worst_class_accuracy"}


@pytest.mark.core
def test_the_defaults_learn_and_say_what_they_do(capsys):
    model = sfrl.FairContrastiveModel(
        sfrl.encoders.mlp((32, 16)), sfrl.augmenters.TableAugmenter(), 3
    )
    model.compile()
    x, y = blobs(300, 5, classes=3)

    history = model.fit(
        blobs(512, classes=3)[0],
        labeled=blobs(200, 4, classes=3),
        validation_data=(x, y),
        epochs=2,
    ).history

    assert set(history) == TRAINING_LOGS | {f"val_{name}" for name in VALIDATION_LOGS}
    assert history["val_accuracy"][-1] > 0.85
    assert 0 < history["kept_views"][-1] < 1
    assert model.predict(x, verbose=0).sum(axis=1) == pytest.approx(1, abs=1e-5)
    assert_same([model.embed(x)], values([model.encoder(x)]), 1e-5)
    model.summary()
    printed = capsys.readouterr().out
    for words in ("Training on ", "Pre-training on 160", "held_out_loss", "projector"):
        assert words in printed


@pytest.mark.core
@pytest.mark.parametrize("batch_size", [7, 300])
def test_evaluation_is_over_all_rows_however_they_are_batched(batch_size):
    model = built(make_model(top_k=0.2, num_classes=3))
    x, y = blobs(300, classes=3)
    weights = np.random.default_rng(0).random(300)
    probabilities = model.predict(x, verbose=0)
    hits = probabilities.argmax(axis=1) == y
    top_k_loss = np.sort(-weights * np.log(probabilities[np.arange(300), y]))[
        -60:
    ].mean()

    logs = model.evaluate(
        x, y, batch_size, sample_weight=weights, return_dict=True, verbose=0
    )

    assert logs == pytest.approx(
        {
            "loss": top_k_loss,
            "top_k_loss": top_k_loss,
            "accuracy": hits.mean(),
            "worst_class_accuracy": min(hits[y == c].mean() for c in range(3)),
        },
        rel=1e-4,
    )


def test_compiled_metrics_see_the_labeled_rows_and_their_weights():
    model = make_model(
        compile_with={
            "metrics": [keras.metrics.SparseCategoricalCrossentropy(name="mean_loss")],
            "weighted_metrics": ["accuracy"],
        },
        top_k=1.0,
    )
    x, y = HELD_OUT

    logs = model.fit(UNLABELED, LABELED, validation_data=(x, y, y), **QUICK).history

    assert logs["mean_loss"] == pytest.approx(logs["top_k_loss"], rel=1e-5)
    recall = model.predict(x[y == 1], verbose=0).argmax(axis=1).mean()
    assert logs["val_accuracy"] == pytest.approx([recall])


def test_class_weight_multiplies_the_rows_losses():
    def trained(labeled, **options):
        model = make_model()
        model.fit(UNLABELED, labeled, pretrain_epochs=1, verbose=0, **options)
        return model.get_weights()

    weighted = trained(LABELED, class_weight={1: 4})

    assert_same(weighted, trained((*LABELED, 1 + 3 * LABELED[1])))
    assert differ(weighted, trained(LABELED))


def test_validation_rows_never_reach_training():
    x, y = LABELED
    split, plain = make_model(top_k="auto"), make_model(top_k="auto")

    logs = split.fit(
        UNLABELED, LABELED, validation_split=0.25, pretrain_epochs=2, verbose=0
    ).history
    plain.fit(UNLABELED, (x[:30], y[:30]), pretrain_epochs=2, verbose=0)

    assert_same(split.get_weights(), plain.get_weights())
    assert logs["val_loss"] == pytest.approx(
        plain.evaluate(x[30:], y[30:], verbose=0)[:1]
    )


def test_the_seed_decides_the_run():
    def trained(seed, global_seed):
        keras.utils.set_random_seed(global_seed)
        model = make_model(
            sfrl.encoders.mlp((16, 8), dropout=0.2, seed=0), seed=seed, projector="auto"
        )
        model.fit(UNLABELED, LABELED, batch_size=32, pretrain_epochs=1, verbose=0)
        return model.get_weights()

    first = trained(1, global_seed=1)

    assert_same(trained(1, global_seed=2), first)
    assert differ(trained(2, global_seed=1), first)


def test_each_step_draws_new_views():
    optimizers = {
        name: keras.optimizers.SGD(0.0) for name in ("optimizer", "head_optimizer")
    }
    model = make_model(
        sfrl.encoders.mlp((16, 8), dropout=0.5), keras.layers.Identity(), optimizers
    )

    history = model.fit(UNLABELED, LABELED, epochs=3, shuffle=False, **QUICK).history

    assert len(set(history["contrastive_loss"])) == 3


def test_automatic_k_follows_the_error_on_rows_not_trained_on():
    """Random labels can be memorized, so only unseen rows show that they are noise."""
    x = np.random.default_rng(0).normal(size=(100, 6)).astype("float32")

    def fitted(labeled):
        encoder = sfrl.encoders.mlp((64, 64, 8))
        model = make_model(
            encoder,
            compile_with={"optimizer": keras.optimizers.Adam(0.01)},
            top_k="auto",
        )
        stream = tf_data(labeled, 100).unbatch().shuffle(100).batch(100)
        history = model.fit(UNLABELED, stream, pretrain_epochs=100, verbose=0).history
        assert history["accuracy"][0] > 0.8
        return model

    assert fitted((x, np.arange(100) % 2)).top_k_share == 1
    easy = fitted(blobs(100, spread=0.2))
    assert easy.top_k_share == pretraining.SMALLEST_SHARE
    easy.fit(UNLABELED, (x, np.arange(100) % 2), verbose=0)
    assert easy.top_k_share == pretraining.SMALLEST_SHARE


@pytest.mark.parametrize("classes", [2, 3, 10])
def test_automatic_k_stays_clear_of_the_trivial_optimum(classes):
    for error in np.linspace(0, 1, 21):
        share = pretraining.safe_share(error, 200, classes)
        assert share == 1 or error * classes / (classes - 1) < share < 1


def test_held_out_rows_are_a_stratified_fifth():
    rows = np.arange(100, dtype="float32")[:, None]
    labeled, _ = read_labeled((rows, rows[:, 0] < 20), 2)

    trained, held = pretraining.hold_out(labeled, np.random.default_rng(0))

    assert sorted([*trained.x[:, 0], *held.x[:, 0]]) == list(range(100))
    assert (len(held.y), held.y.sum()) == (20, 4)


def test_automatic_pretraining_keeps_the_best_weights_not_the_last():
    """The last know the four fifths that they trained on by heart, and score 0.9."""
    noise = np.random.default_rng(0).normal(size=(200, 6)), np.arange(200) % 2
    model = make_model(
        sfrl.encoders.mlp((64, 64, 8)),
        compile_with={"optimizer": keras.optimizers.Adam(0.01)},
        top_k=1.0,
    )

    model.fit(UNLABELED, noise, epochs=0, verbose=0)

    assert model.evaluate(*noise, return_dict=True, verbose=0)["accuracy"] < 0.82


@pytest.mark.core
def test_early_stopping_and_checkpoints_know_which_way_is_better(tmp_path):
    model = make_model(compile_with={"head_optimizer": keras.optimizers.Adam(0.05)})
    x, y = HELD_OUT
    path = tmp_path / "best.keras"
    watchers = [
        callbacks.EarlyStopping(
            "val_top_k_loss", patience=2, restore_best_weights=True
        ),
        callbacks.ModelCheckpoint(path, save_best_only=True),
        *(
            callbacks.EarlyStopping(f"val_{name}", patience=99)
            for name in VALIDATION_LOGS
        ),
    ]

    # The labels are flipped, so that training makes validation worse.
    history = model.fit(
        UNLABELED,
        LABELED,
        validation_data=(x, 1 - y),
        epochs=50,
        callbacks=watchers,
        **QUICK,
    ).history

    assert len(history["val_loss"]) < 50
    assert model.evaluate(x, 1 - y, verbose=0)[0] == pytest.approx(
        min(history["val_loss"])
    )
    assert_same(keras.saving.load_model(path).get_weights(), model.get_weights())
    for watcher in watchers[2:]:
        best = max if "accuracy" in watcher.monitor else min
        assert watcher.best == best(history[watcher.monitor])


@pytest.mark.core
def test_reduce_lr_on_plateau_reaches_the_compiled_step():
    model = make_model()
    weights = []
    watchers = [
        callbacks.ReduceLROnPlateau("loss", factor=0.0, patience=1, min_delta=99),
        callbacks.LambdaCallback(
            on_epoch_end=lambda *_: weights.append(model.get_weights())
        ),
    ]

    history = model.fit(
        UNLABELED, LABELED, epochs=3, callbacks=watchers, **QUICK
    ).history

    assert history["learning_rate_encoder"] == pytest.approx([1e-3, 1e-3, 0])
    assert differ(weights[0], weights[1])
    assert_same(weights[1], weights[2])


@pytest.mark.core
def test_tensorboard_gets_the_logs(tmp_path):
    tf = pytest.importorskip("tensorflow")
    board = callbacks.TensorBoard(tmp_path, histogram_freq=1, update_freq=1)

    make_model().fit(
        UNLABELED, LABELED, validation_data=HELD_OUT, callbacks=[board], **QUICK
    )

    tags = {
        value.tag
        for path in tmp_path.rglob("events*")
        for event in tf.compat.v1.train.summary_iterator(str(path))
        for value in event.summary.value
    }
    assert {f"epoch_{name}" for name in TRAINING_LOGS | VALIDATION_LOGS} <= tags


def test_a_moving_average_of_the_weights_is_applied_at_the_end():
    def trained(**options):
        model = make_model(
            compile_with={"optimizer": keras.optimizers.SGD(0.1, **options)}
        )
        model.fit(UNLABELED, LABELED, **QUICK, epochs=3 if options else 1)
        return model.encoder.get_weights()

    # At momentum 1, the average stays at the weights after the first step.
    assert_same(trained(use_ema=True, ema_momentum=1.0), trained(), 1e-6)


@only_on("jax", "tensorflow")
def test_the_step_is_compiled_by_default():
    calls = []

    class Counting(keras.layers.Identity):
        def call(self, inputs):
            calls.append(1)
            return inputs

    model = make_model(augmenter=Counting())
    model.fit(UNLABELED, LABELED, batch_size=4, epochs=2, **QUICK)

    assert len(calls) < 16
    assert model.jit_compile or BACKEND == "tensorflow"


def test_automatic_k_without_pretraining_judges_the_encoder_not_the_untrained_head():
    model = built(make_model(top_k="auto"))
    before = model.get_weights()

    model.fit(UNLABELED, blobs(100, spread=0.2), epochs=0, **QUICK)

    assert model.top_k_share == pretraining.SMALLEST_SHARE
    assert_same(model.get_weights(), before)


def test_a_later_fit_takes_up_a_new_labeled_batch_and_temperature():
    still = {
        name: keras.optimizers.SGD(0.0) for name in ("optimizer", "head_optimizer")
    }
    model = make_model(None, keras.layers.Identity(), still)
    first = model.fit(UNLABELED, LABELED, labeled_batch_size=8, **QUICK).history
    model.temperature = 0.1

    second = model.fit(UNLABELED, LABELED, **QUICK).history

    assert second["contrastive_loss"][0] < 0.9 * first["contrastive_loss"][0]
    assert second["loss"] == pytest.approx(
        model.evaluate(*LABELED, verbose=0)[:1], 1e-4
    )
