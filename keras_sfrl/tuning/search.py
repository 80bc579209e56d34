"""`tune`: a search for a classifier's settings."""

import contextlib
import gc
import hashlib
import io
import json
import os
import tempfile
from pathlib import Path
from typing import Any

import keras_tuner
import numpy as np
import pandas as pd
from keras_tuner.engine.trial import Trial
from keras_tuner.errors import FailedTrialError, FatalValueError
from sklearn.base import clone

from keras_sfrl import __version__, checks
from keras_sfrl.backends import backend
from keras_sfrl.classifier.decisions import is_clearly_lower
from keras_sfrl.classifier.estimator import Classifier, TrainingSet
from keras_sfrl.files import new_file
from keras_sfrl.fingerprints import fingerprints
from keras_sfrl.frames.writing import to_plain
from keras_sfrl.tables.classifier import TableClassifier
from keras_sfrl.tuning import recovery, space
from keras_sfrl.tuning.objective import calibrated_losses


def tune(
    X: Any,
    y: Any = None,
    *,
    entity: Any = None,
    picked: Any = None,
    sample_weight: Any = None,
    classifier: Classifier | None = None,
    trials: int = 20,
    fixed: tuple[str, ...] = (),
    directory: str | os.PathLike | None = None,
) -> Classifier | None:
    """Searches by KerasTuner's Bayesian optimization, for the best classifier.

    The first trial is `classifier` as it is. All are judged on the labeled rows that it
    holds back, and another is kept only if it is better by two standard errors.

    Args:
        X, y, entity, picked, sample_weight: as in the classifier's `fit`.
        classifier: gives the kind of input, and all settings that are not searched.
            By default a `TableClassifier`. A `random_state` of None counts as 0.
        trials: how many to train.
        fixed: the settings that stay as `classifier` has them. Searched are `top_k`,
            `learning_rate` and `corruption`; and `blend` or, where a network trains on
            pixels, `head_learning_rate` and `supervision`.
        directory: keeps the trials, so that the same call resumes a stopped search.

    Returns:
        A fitted copy of `classifier`, whose `trials_` is a DataFrame of the trials,
        best first. In a worker of a parallel search, None.
    """
    checks.whole_number("trials", trials, least=1)
    classifier = TableClassifier() if classifier is None else classifier
    fixed = (fixed,) if isinstance(fixed, str) else fixed
    for name in fixed:
        checks.one_of("fixed", name, tuple(classifier.get_params()))
    if classifier.random_state is None:  # Or each process would hold back other rows.
        classifier = clone(classifier).set_params(random_state=0)
    training = classifier.read(
        X, y, entity=entity, picked=picked, sample_weight=sample_weight
    )

    with tempfile.TemporaryDirectory() as scratch, backend.many_models():
        with contextlib.redirect_stdout(io.StringIO()):  # "Reloading Tuner from …"
            search = _Search(classifier, training, trials, fixed, directory or scratch)
        search.search(verbose=0)
        return None if search.is_worker else search.best_classifier()


class _Search(keras_tuner.Tuner):
    def __init__(
        self,
        classifier: Classifier,
        training: TrainingSet,
        trials: int,
        fixed: tuple[str, ...],
        directory: str | os.PathLike,
    ) -> None:
        self._classifier, self._training = classifier, training
        every = space.OF_PIXELS if training.rows.inputs.ndim > 2 else space.OF_FEATURES
        self._searched = {name: every[name] for name in every if name not in fixed}
        # The two trials that may be chosen, so that neither is trained again.
        self._first: dict[str, Classifier] = {}
        self._best: dict[str, Classifier] = {}
        self._best_score = np.inf
        hp = keras_tuner.HyperParameters()
        for name, span in self._searched.items():
            span.declare(hp, name)
        oracle = keras_tuner.oracles.BayesianOptimizationOracle(
            keras_tuner.Objective("objective", "min"),
            max_trials=trials,
            num_initial_points=max(2, trials // 2),
            hyperparameters=hp,
            seed=training.seed + 1,
            max_consecutive_failed_trials=5,
        )
        name = self._fingerprint()
        if os.environ.get("KERASTUNER_TUNER_ID", "chief") == "chief":
            recovery.mend(Path(directory, name), oracle)
        super().__init__(oracle, directory=directory, project_name=name)

    @property
    def is_worker(self) -> bool:
        return not isinstance(self.oracle, keras_tuner.Oracle)

    def _fingerprint(self) -> str:
        """Trials of other examples, or with other settings, must not be resumed."""
        settings = self._classifier.get_params() | {"verbose": None}
        facts = json.dumps(to_plain([__version__, settings, [*self._searched]]))
        digest = hashlib.sha256(facts.encode())
        inputs, classes, is_held, sampling = self._training.rows
        for array in fingerprints(inputs), classes, is_held, *sampling[1:]:
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]

    def _settings(self, trial: Trial) -> dict[str, Any]:
        given = self._classifier.get_params()
        if int(trial.trial_id) == 0:
            return {name: given[name] for name in self._searched}
        values = {name: trial.hyperparameters[name] for name in self._searched}
        if "corruption" in values:
            values["corruption"] = min(1.0, values["corruption"] * given["corruption"])
        return values

    def _trained(self, trial: Trial) -> Classifier:
        model = clone(self._classifier).set_params(**self._settings(trial), verbose=0)
        return model.train(self._training).set_params(verbose=self._classifier.verbose)

    def run_trial(self, trial: Trial, **options: Any) -> float:
        gc.collect()  # The last trial's graphs hold their memory in cycles.
        try:
            model = self._trained(trial)
        except FloatingPointError as error:
            self._say(trial, "diverged")
            raise FailedTrialError(str(error)) from error
        except ValueError as error:
            raise FatalValueError(str(error)) from error
        held = self._training.rows.held
        losses = held.weights * calibrated_losses(model.held_logits_, held.y)
        with new_file(self._losses_file(trial), overwrite=True) as draft:
            np.save(draft, losses)
        score = float(losses.mean())
        if int(trial.trial_id) == 0:
            self._record_as_trained(trial, model)
            self._first = {trial.trial_id: model}
        if score < self._best_score:
            self._best, self._best_score = {trial.trial_id: model}, score
        self._say(trial, f"held-back loss {score:.4f}")
        return score

    def _losses_file(self, trial: Trial) -> Path:
        return Path(self.get_trial_dir(trial.trial_id), "losses.npy")

    def _chosen(self, best: Trial) -> Trial:
        """The best of many trials on a few hundred rows is often just the luckiest."""
        first = self.oracle.get_trial(self.oracle.start_order[0])
        if first.score is None:
            return best
        losses = (np.load(self._losses_file(trial)) for trial in (best, first))
        return best if is_clearly_lower(*losses) else first

    def _record_as_trained(self, trial: Trial, model: Classifier) -> None:
        """Or the oracle would credit the score to the values that it drew."""
        used = model.get_params()
        used |= {"top_k": model.model_.network.top_k_share, "corruption": 1.0}
        for name, (low, high, *_) in self._searched.items():
            trial.hyperparameters.values[name] = min(high, max(low, used[name]))

    def _say(self, trial: Trial, outcome: str) -> None:
        if self._classifier.verbose:
            number = f"{int(trial.trial_id) + 1} of {self.oracle.max_trials}"
            settings = ", ".join(
                f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}"
                for name, value in self._settings(trial).items()
            )
            print(f"Trial {number}: {outcome}, with {settings}", flush=True)

    def best_classifier(self) -> Classifier:
        trials = self.oracle.get_best_trials(len(self.oracle.trials))
        if trials[0].score is None:
            raise FloatingPointError("Every trial diverged.")
        best = self._chosen(trials[0])
        model = (self._first | self._best).get(best.trial_id) or self._trained(best)
        model.trials_ = pd.DataFrame(
            [
                {"held_back_loss": t.score, "kept": t is best, **self._settings(t)}
                for t in trials
            ],
            pd.Index([int(t.trial_id) + 1 for t in trials], name="trial"),
        )
        model.trials_.attrs["folder"] = self.project_dir
        if self._classifier.verbose:
            reason = "" if best is trials[0] else ", as no other was clearly better"
            print(f"Kept trial {int(best.trial_id) + 1}{reason}")
        return model.complete(self._training)
