"""Searches with KerasTuner's own tuners, for the Keras model and for tables."""

import gc
import os
import socket
import subprocess
import sys
import weakref
from pathlib import Path

import keras
import keras_tuner as kt
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import HELD_OUT, LABELED, ROOT, UNLABELED
from keras_tuner.errors import FatalValueError
from loans import TEST, TRAIN, fitted, make_classifier
from scipy import special
from sklearn.metrics import log_loss

import keras_sfrl as sfrl
from keras_sfrl.cli.main import main
from keras_sfrl.model import pretraining
from keras_sfrl.tuning import space
from keras_sfrl.tuning.objective import objective
from keras_sfrl.tuning.search import _Search

DATA = {"labeled": LABELED, "batch_size": 32, "pretrain_epochs": 1, "verbose": 0}
NOISY = (
    tf.data.Dataset.from_tensor_slices(LABELED)
    .batch(8)
    .map(lambda x, y: (x + tf.random.normal([6]), y))
)


def hypermodel(**fixed):
    return sfrl.tuning.FairContrastiveHyperModel(
        lambda hp: sfrl.encoders.mlp((hp.Choice("width", [8, 12]),), seed=0),
        lambda hp: sfrl.augmenters.TableAugmenter(),
        num_classes=2,
        **{"projector": None, **fixed},
    )


def held_out_objective(model):
    return objective(np.log(model.predict(HELD_OUT[0], verbose=0)), HELD_OUT[1])


@pytest.mark.any_backend
@pytest.mark.slow
def test_hyperband_goes_on_from_its_checkpoints(tmp_path, monkeypatch):
    train, pretrainings = pretraining.Pretrainer.train, []
    monkeypatch.setattr(
        pretraining.Pretrainer, "train", lambda *a: pretrainings.append(train(*a))
    )
    tuner = kt.Hyperband(hypermodel(), "val_loss", 2, 2, seed=1, directory=tmp_path)

    tuner.search(UNLABELED, validation_data=HELD_OUT, **DATA)

    trials = tuner.oracle.trials.values()
    (resumed,) = (t for t in trials if "tuner/trial_id" in t.hyperparameters.values)
    assert len(pretrainings) == len(trials) - 1
    model = tuner.load_model(resumed)
    assert model.progress.epochs == 2
    assert held_out_objective(model) == pytest.approx(resumed.score, abs=1e-5)


@pytest.mark.any_backend
class TestTheHyperModel:
    @pytest.mark.parametrize(
        ("kind", "options"),
        [
            (kt.RandomSearch, {}),
            pytest.param(
                kt.BayesianOptimization,
                {"objective": "val_loss", "num_initial_points": 2},
                marks=pytest.mark.slow,
            ),
        ],
    )
    def test_the_best_model_has_the_best_score_and_exports(
        self, kind, options, tmp_path
    ):
        tuner = kind(hypermodel(), max_trials=3, seed=1, directory=tmp_path, **options)
        models, build = weakref.WeakSet(), tuner.hypermodel.build
        tuner.hypermodel.build = lambda hp: (models.add(m := build(hp)), m)[1]
        stream = tf.data.Dataset.from_tensor_slices(UNLABELED).batch(32)

        tuner.search(
            stream, LABELED, validation_data=HELD_OUT, epochs=2, pretrain_epochs=0
        )

        keras.backend.clear_session()
        gc.collect()
        assert len(models) <= 1, "The models of earlier trials are still in memory."
        (model,), scores = tuner.get_best_models(), tuner.oracle.trials.values()
        best = min(trial.score for trial in scores)
        assert held_out_objective(model) == pytest.approx(best, abs=1e-5)
        model.export(tmp_path / "export")
        assert (tmp_path / "export/saved_model.pb").exists()

    def test_every_setting_is_searched_unless_fixed(self):
        hp = kt.HyperParameters()
        hp.Fixed("temperature", 0.3)
        hp.values |= {"augmentation_strength": 2.0, "head_learning_rate": 0.004}

        model = hypermodel(top_k="auto", weighting="uniform").build(hp)

        assert {p.name for p in hp.space} == {"width", *space.SPACE} - {"top_k"}
        assert (model.top_k, model.temperature) == ("auto", 0.3)
        assert (model.weighting, model.augmenter.rate) == ("uniform", 0.6)
        assert float(model.optimizer.head.learning_rate) == pytest.approx(0.004)

    def test_strength_switches_nothing_on(self):
        given = sfrl.augmenters.ImageAugmenter(crop_area=(0.25, 1), gray=0, flip=0)
        mild, strong = (space.with_strength(given, s) for s in (0.5, 2))
        assert (mild.crop_area, strong.crop_area) == ((0.5, 1), (0.0625, 1))
        assert (mild.brightness, strong.gray, strong.flip) == (0.2, 0, 0)

    def test_the_same_rows_are_held_back_from_a_reshuffled_stream(self, monkeypatch):
        stream = tf.data.Dataset.from_tensor_slices(LABELED).shuffle(40).batch(8)
        searched, seen = hypermodel(), []
        model = searched.build(hp := kt.HyperParameters())

        def fit(unlabeled, labeled, validation_data, **options):
            seen.append([set(rows[0][:, 0]) for rows in (labeled, validation_data)])
            assert np.bincount(validation_data[1]).tolist() == [4, 4]

        monkeypatch.setattr(model, "fit", fit)
        for _ in range(2):
            searched.fit(hp, model, UNLABELED, stream)

        assert seen[0] == seen[1]
        assert len(seen[0][0] | seen[0][1]) == 32 + 8

    @pytest.mark.parametrize(
        ("goal", "options", "message"),
        [
            (kt.Objective("val_top_k_loss", "min"), {}, "cannot compare trials"),
            ("val_loss", {"labeled": None}, "needs labeled rows"),
            ("val_loss", {"labeled": NOISY}, "pass `validation_data`"),
            ("val_loss", {"epochs": 0}, "`epochs` must be"),
        ],
    )
    def test_bad_input_ends_the_search_at_once(self, goal, options, message, tmp_path):
        tuner = kt.RandomSearch(hypermodel(), goal, directory=tmp_path)
        with pytest.raises(FatalValueError, match=message):
            tuner.search(UNLABELED, **DATA | options)

    def test_trials_may_not_share_an_encoder(self, tmp_path):
        encoder, make = sfrl.encoders.mlp((8,)), sfrl.tuning.FairContrastiveHyperModel
        with pytest.raises(ValueError, match="makes a new layer"):
            make(encoder, lambda hp: keras.layers.Identity(), 2)
        shared = make(lambda hp: encoder, lambda hp: keras.layers.Identity(), 2)
        with pytest.raises(FatalValueError, match="an earlier trial trained"):
            kt.RandomSearch(shared, directory=tmp_path).search(UNLABELED, **DATA)

    @pytest.mark.slow
    def test_two_workers_share_a_search_under_a_chief(self, tmp_path):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = str(probe.getsockname()[1])
        oracle = {"KERASTUNER_ORACLE_IP": "127.0.0.1", "KERASTUNER_ORACLE_PORT": port}
        processes = [
            subprocess.Popen(
                [sys.executable, "searcher.py", tmp_path],
                cwd=ROOT / "tests",
                env=os.environ | oracle | {"KERASTUNER_TUNER_ID": name},
            )
            for name in ("chief", "tuner0", "tuner1")
        ]
        try:
            assert [process.wait(300) for process in processes] == [0, 0, 0]
        finally:
            for process in processes:
                process.kill()

        tuner = kt.RandomSearch(hypermodel(), "val_loss", 2, directory=tmp_path)
        best, other = tuner.oracle.get_best_trials(2)
        assert other.status == "COMPLETED"
        (model,) = tuner.get_best_models()
        assert held_out_objective(model) == pytest.approx(best.score, abs=1e-5)


@pytest.mark.any_backend
def test_the_objective_is_the_log_loss_at_the_best_scale_and_shuns_collapse():
    rng = np.random.default_rng(0)
    y = (rng.random(400) < 0.1).astype(int)
    logits = np.c_[np.zeros(400), 2 * y - 3 + rng.normal(size=400)]
    scaled = (special.softmax(s * logits, 1) for s in np.linspace(0.5, 3, 60))
    least = min(log_loss(y, each) for each in scaled)

    for factor in 0.1, 1, 5:
        assert objective(factor * logits, y) == pytest.approx(least, abs=1e-3)
    for collapsed in [0, 0], [0, -0.01], [0, -2.2], [0, 5]:
        assert objective(np.tile(collapsed, (400, 1)), y) > 1.3 * least


@pytest.mark.any_backend
class TestTables:
    @pytest.fixture
    def trained(self, monkeypatch, tmp_path):
        """The settings of each training. After a None, the second is interrupted."""
        monkeypatch.chdir(tmp_path)
        train, settings = sfrl.TableClassifier.train, []

        def recorded(classifier, table):
            if len(settings) == 2 and settings[0] is None:
                settings.clear()
                raise KeyboardInterrupt
            settings.append(classifier.get_params())
            return train(classifier, table)

        monkeypatch.setattr(sfrl.TableClassifier, "train", recorded)
        return settings

    @pytest.mark.slow
    def test_the_first_trial_is_the_classifier_as_given(self, trained):
        given = make_classifier(top_k=0.7)

        tuned = sfrl.tuning.tune(
            TRAIN, "repaid", classifier=given, trials=2, fixed=["top_k", "temperature"]
        )

        assert trained[0] == given.get_params()
        changed = {name for name in trained[0] if trained[0][name] != trained[1][name]}
        assert changed == {"learning_rate", "corruption", "blend"}
        assert not hasattr(given, "model_")
        assert tuned.get_params() == trained[tuned.trials_.kept.idxmax() - 1]
        assert tuned.columns_.note["sex"] == "ignored"
        assert tuned.score(TEST, "repaid") > 0.8

    @pytest.mark.parametrize(("scale", "kept"), [(1.02, 1), (4, 2)])
    def test_only_a_clearly_better_trial_is_kept(self, scale, kept, monkeypatch):
        def train(classifier, table):
            classes, signal = table.rows.held[1], scale if others else 1
            noise = np.random.default_rng(len(others)).normal(size=len(classes))
            shared = np.random.default_rng(9).normal(size=len(classes))
            margins = signal * (2 * classes - 1) + shared + 0.1 * noise
            others.append(classifier)
            classifier.model_ = fitted().model_
            classifier.held_logits_ = np.c_[0 * margins, margins]
            return classifier

        others, _ = [], fitted()
        monkeypatch.setattr(sfrl.TableClassifier, "train", train)
        monkeypatch.setattr(sfrl.TableClassifier, "complete", lambda self, _: self)
        tuned = sfrl.tuning.tune(
            TRAIN, "repaid", classifier=make_classifier(), trials=2
        )

        assert tuned.trials_.index[0] == 2
        assert tuned.trials_.kept.idxmax() == kept

    @pytest.mark.slow
    def test_the_command_resumes_a_stopped_search_of_the_same_table(self, trained):
        TRAIN.to_csv("a.csv", index=False)
        line = (
            "tune a.csv --label repaid --ignore sex --epochs 1 --trials 2 --out m.keras"
        )
        trained.append(None)
        assert main(line.split()) == 130
        (stopped,) = Path("m.trials").iterdir()

        assert main(line.split()) == 0

        assert trained[0]["top_k"] != "auto", "It began with the first trial again."
        assert not stopped.parent.exists()
        assert sfrl.TableClassifier.load("m.keras").score(TEST, "repaid") > 0.8

    @pytest.mark.parametrize(
        ("name", "again"),
        [("trial_1/trial.json", 1), ("oracle.json", 0), ("tuner0.json", 0)],
    )
    def test_a_search_killed_while_it_wrote_resumes(
        self, name, again, monkeypatch, tmp_path
    ):
        def run_trial(search, trial, **options):
            ran.append(trial.trial_id)
            return 1 + int(trial.trial_id)

        def search(trials):
            sfrl.tuning.tune(TRAIN, "repaid", trials=trials, directory=tmp_path)

        ran = []
        monkeypatch.setattr(_Search, "run_trial", run_trial)
        monkeypatch.setattr(_Search, "best_classifier", lambda search: None)
        search(trials=2)
        (file,) = tmp_path.glob(f"*/{name}")
        file.write_text(file.read_text()[:1])

        search(trials=3)

        assert ran == ["0", "1", *["1"] * again, "2"]

    @pytest.mark.slow
    def test_trials_of_another_table_are_not_resumed(self, trained):
        options = {
            "classifier": make_classifier(epochs=0),
            "trials": 1,
            "directory": "d",
        }
        for table in TRAIN, TRAIN.assign(income=TRAIN.income[::-1].to_numpy()):
            tuned = sfrl.tuning.tune(table, "repaid", **options)

        assert len(list(Path("d").iterdir())) == 2
        assert isinstance(tuned.trials_, pd.DataFrame)
