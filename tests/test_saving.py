import importlib.util
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import (
    BACKEND,
    HELD_OUT,
    LABELED,
    QUICK,
    UNLABELED,
    as_dict,
    assert_same,
    built,
    dict_model,
    grouped,
    make_model,
    values,
)
from keras import layers

import keras_sfrl as sfrl

TESTS = Path(__file__).parent
FIT = {"batch_size": 24, "labeled_batch_size": 16, "pretrain_epochs": 2, "verbose": 0}
RESUME = f"""
import sys, keras, numpy as np, keras_sfrl
from helpers import LABELED, UNLABELED
model = keras.saving.load_model(sys.argv[1], safe_mode=True)
before = model.predict(UNLABELED, verbose=0)
model.fit(UNLABELED, LABELED, initial_epoch=2, epochs=4, **{FIT})
steps = keras.ops.convert_to_numpy(model.optimizer.head.iterations)
np.savez(sys.argv[2], before, steps, model.top_k_share, *model.get_weights())
"""


def random_model(global_seed=0):
    """It has every kind of state, and no seed of its own."""
    keras.utils.set_random_seed(global_seed)
    encoder = keras.Sequential(
        [
            layers.Dense(16),
            layers.BatchNormalization(),
            layers.Dropout(0.2),
            layers.Dense(8),
        ]
    )
    return make_model(encoder, top_k="auto", projector="auto", seed=None)


def resume_in_new_process(path, backend):
    result = path.with_suffix(".npz")
    subprocess.run(
        [sys.executable, "-c", RESUME, path, result],
        cwd=TESTS,
        env={**os.environ, "KERAS_BACKEND": backend},
        check=True,
    )
    return list(np.load(result).values())


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A model trained for four epochs, and its file after the second."""
    folder = tmp_path_factory.mktemp("run")
    model = random_model()
    checkpoint = keras.callbacks.ModelCheckpoint(folder / "{epoch}.keras")
    model.fit(UNLABELED, LABELED, epochs=4, callbacks=[checkpoint], **FIT)
    return model, folder / "2.keras"


@pytest.mark.core
def test_a_new_process_resumes_exactly(run):
    model, path = run

    _, _, share, *weights = resume_in_new_process(path, BACKEND)

    assert share == model.top_k_share
    assert_same(weights, model.get_weights())


@pytest.mark.slow
def test_another_back_end_loads_and_goes_on(run):
    other = {"tensorflow": "jax", "jax": "torch", "torch": "tensorflow"}[BACKEND]
    if not importlib.util.find_spec(other):
        pytest.skip(f"needs {other}")
    model, path = run

    predictions, steps, share, *_ = resume_in_new_process(path, other)

    expected = keras.saving.load_model(path).predict(UNLABELED, verbose=0)
    assert_same([predictions], [expected], 1e-5)
    assert (steps, share) == (12, model.top_k_share)


@pytest.mark.slow
def test_backup_and_restore_resumes_exactly_without_pretraining(run, tmp_path, capsys):
    class Crash(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 2:
                raise KeyboardInterrupt

    def fit(model, *others):
        backup = keras.callbacks.BackupAndRestore(tmp_path)
        model.fit(
            UNLABELED,
            LABELED,
            epochs=4,
            callbacks=[backup, *others],
            **{**FIT, "verbose": 2},
        )
        return model

    with pytest.raises(KeyboardInterrupt):
        fit(random_model(), Crash())
    resumed = fit(random_model(global_seed=1))

    assert capsys.readouterr().out.count("Pre-training on") == 1
    assert_same(resumed.get_weights(), run[0].get_weights())


@pytest.mark.slow
def test_loaded_weights_bring_their_k_into_compiled_steps(tmp_path):
    source, target = make_model(top_k="auto"), make_model(top_k="auto")
    for model in (source, target):
        model.fit(UNLABELED, LABELED, validation_data=HELD_OUT, **QUICK)
    source.progress.share = 0.1
    source.save_weights(tmp_path / "a.weights.h5")
    source.compile()

    target.load_weights(tmp_path / "a.weights.h5")

    assert target.evaluate(*HELD_OUT, verbose=0) == source.evaluate(
        *HELD_OUT, verbose=0
    )
    source.save(tmp_path / "fresh.keras")
    fresh = keras.saving.load_model(tmp_path / "fresh.keras", compile=False)
    fresh.compile()
    first, second = (
        m.fit(UNLABELED, LABELED, **QUICK).history["loss"] for m in (target, fresh)
    )
    assert first == pytest.approx(second, rel=0.01)


@pytest.mark.filterwarnings("error:Skipping variable loading")
@pytest.mark.core
def test_settings_dict_inputs_and_a_loss_scaler_survive(tmp_path):
    keras.config.set_dtype_policy("mixed_float16")
    model = dict_model(
        head_optimizer="rmsprop", metrics=["acc"], steps_per_execution=grouped(2)
    )
    x = as_dict(LABELED[0])
    model.fit(x, (x, LABELED[1]), epochs=6, **QUICK)
    model.save(tmp_path / "model.keras")
    keras.config.set_dtype_policy("float32")

    loaded = keras.saving.load_model(tmp_path / "model.keras")

    assert_same(values(loaded.optimizer.variables), values(model.optimizer.variables))
    assert isinstance(loaded.optimizer.head, keras.optimizers.RMSprop)
    assert loaded.steps_per_execution == grouped(2)
    assert loaded.evaluate(x, LABELED[1], verbose=0) == model.evaluate(
        x, LABELED[1], verbose=0
    )


@pytest.mark.core
def test_the_papers_settings_survive_without_compiling(tmp_path):
    encoder = keras.Sequential([layers.Embedding(4, 3), layers.Flatten()])
    augmenter = sfrl.augmenters.TableAugmenter([2, 4], rate=0.1)
    model = sfrl.FairContrastiveModel.paper(
        encoder, augmenter, 2, top_k=3, temperature=0.2
    )
    views, labeled = (
        (UNLABELED > 0).astype("int32"),
        ((LABELED[0] > 0).astype("int32"), LABELED[1]),
    )
    scores = model.alignment_scores(views, labeled)
    model.save(tmp_path / "model.keras")

    loaded = keras.saving.load_model(tmp_path / "model.keras")

    assert loaded.whole_labeled_set
    assert loaded.augmenter.get_config() == augmenter.get_config()
    assert_same([loaded.alignment_scores(views, labeled)], [scores])


def test_a_later_format_is_refused(run):
    config = json.loads(zipfile.ZipFile(run[1]).read("config.json"))
    config["config"]["format_version"] += 1

    with pytest.raises(ValueError, match="Upgrade keras-sfrl"):
        keras.saving.deserialize_keras_object(config)


@pytest.mark.core
def test_a_model_that_wraps_ours_loads(tmp_path):
    model = make_model()
    model.fit(UNLABELED, LABELED, **QUICK)
    inputs = keras.Input((6,))
    keras.Model(inputs, model(layers.Rescaling(2.0)(inputs))).save(tmp_path / "a.keras")

    loaded = keras.saving.load_model(tmp_path / "a.keras")

    assert_same(values([loaded(UNLABELED)]), values([model(2 * UNLABELED)]))


@pytest.mark.core
def test_loading_weights_restores_optimizers_that_have_not_run(run, tmp_path):
    run[0].save_weights(tmp_path / "a.weights.h5")
    model = built(random_model())

    model.load_weights(tmp_path / "a.weights.h5")

    assert_same(values(model.optimizer.variables), values(run[0].optimizer.variables))


@pytest.mark.parametrize(("version", "supervision"), [(1, 0), (2, 0.9)])
@pytest.mark.core
def test_each_format_opens_whole(version, supervision):
    model = keras.saving.load_model(TESTS / "saved" / f"format_{version}.keras")
    expected = json.loads((TESTS / "saved" / f"format_{version}.json").read_text())

    probabilities = model.predict(np.array(expected["x"]), verbose=0)
    moments = sum(np.abs(slot).sum() for slot in values(model.optimizer.variables))

    assert_same([probabilities], [expected["probabilities"]], 1e-5)
    assert model.supervision == supervision
    assert moments == pytest.approx(expected["optimizer_total"])
    assert (model.top_k_share, model.progress.epochs) == (expected["top_k_share"], 2)


@pytest.mark.parametrize(
    "kind",
    [
        "vector_format_2",
        "backbone_format_2",
        "backbone_format_3",
        "head_format_3",
        "image_format_5",
    ],
)
@pytest.mark.core
def test_each_other_kind_of_model_opens_and_predicts_the_same(kind):
    recorded = np.load(TESTS / "saved" / f"{kind}.npz")

    model = keras.saving.load_model(TESTS / "saved" / f"{kind}.keras")

    assert_same([model.predict(recorded["x"], verbose=0)], [recorded["y"]], 1e-5)
    if isinstance(model, sfrl.FairContrastiveModel):  # It trains on as it was trained.
        settings = model.augment_labeled, model.repeat_unusual, model.average_weights
        assert {*settings} == {kind.endswith("5")}
        assert model.progress.fit_ended_at == 300 * kind.endswith("5")
    if kind.endswith("3"):
        assert model.classes == ["cat", "dog"]
        assert model.origin.seen.bits.any()


@pytest.mark.core
def test_a_kept_checkpoint_resumes(tmp_path):
    recorded = np.load(TESTS / "saved" / "vector_format_2.npz")
    path = shutil.copy(TESTS / "saved" / "vector_format_2.weights.h5", tmp_path)
    model = make_model(None, sfrl.augmenters.VectorAugmenter(), average_weights=False)
    options = {"callbacks": [sfrl.callbacks.Checkpoint(path)], "verbose": 0}

    assert model.fit(UNLABELED, LABELED, epochs=2, **options).epoch == []
    assert_same([model.predict(recorded["x"], verbose=0)], [recorded["y"]], 1e-5)
    assert model.fit(UNLABELED, LABELED, epochs=3, **options).epoch == [2]
    options["callbacks"].append(keras.callbacks.LambdaCallback(lambda *_: 1 / 0))
    with pytest.raises(ZeroDivisionError):
        model.fit(UNLABELED, LABELED, epochs=4, **options)
    assert model.fit(UNLABELED, LABELED, verbose=0).epoch == [0]


@pytest.mark.slow
def test_a_checkpoint_outlives_a_crash_while_it_is_replaced(run, tmp_path, capsys):
    def fit(model):
        checkpoint = sfrl.callbacks.Checkpoint(tmp_path / "new" / "run.weights.h5")
        options = FIT | {"verbose": 2, "callbacks": [checkpoint]}
        return model.fit(UNLABELED, LABELED, epochs=4, **options)

    def save_weights(path):
        if crashing.progress.epochs == 3:
            path.write_bytes(b"half a file")
            raise KeyboardInterrupt
        type(crashing).save_weights(crashing, path)

    crashing, resumed = random_model(), random_model(global_seed=1)
    crashing.save_weights = save_weights
    with pytest.raises(KeyboardInterrupt):
        fit(crashing)

    assert fit(resumed).epoch == [2, 3]
    assert capsys.readouterr().out.count("Pre-training on") == 1
    assert_same(resumed.get_weights(), run[0].get_weights())
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["run.weights.h5"]


def test_other_weights_are_not_taken_for_a_checkpoint_or_replaced(run, tmp_path):
    run[0].save_weights(path := tmp_path / "mine.weights.h5")
    before = path.read_bytes()

    with pytest.raises(ValueError, match="no checkpoint"):
        random_model().fit(
            UNLABELED, LABELED, callbacks=sfrl.callbacks.Checkpoint(path)
        )

    assert path.read_bytes() == before


@pytest.mark.core
def test_a_checkpoint_keeps_an_early_stop_and_its_best_weights(tmp_path):
    def fit(**settings):
        model = make_model(**settings)
        callbacks = [
            keras.callbacks.EarlyStopping("loss", 9, 1, restore_best_weights=True),
            sfrl.callbacks.Checkpoint(tmp_path / "run.weights.h5"),
        ]
        history = model.fit(UNLABELED, LABELED, epochs=9, callbacks=callbacks, **QUICK)
        return history.epoch, model.get_weights()

    (first, best), (second, again) = fit(), fit()

    assert (first, second) == ([0, 1], [])
    assert_same(again, best)
    with pytest.raises(ValueError, match=r"delete it.*temperature=0\.5, not 0\.1"):
        fit(temperature=0.1)
    with pytest.raises(ValueError, match=r"delete it.*units=8, not 3"):
        fit(encoder=sfrl.encoders.mlp((3, 3)))
