"""What a fitted classifier does: predict, save and export."""

import abc
import hashlib
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from keras_sfrl import checks
from keras_sfrl._types import Matrix
from keras_sfrl.classifier import decisions
from keras_sfrl.classifier.examples import Examples, Reader
from keras_sfrl.classifier.model import ClassifierModel, load_model
from keras_sfrl.classifier.policy import Evidence, Policy
from keras_sfrl.classifier.recall import UnseenScores
from keras_sfrl.export.servable import Servable, servable_classes
from keras_sfrl.files import new_file
from keras_sfrl.frames.cells import DataWarning, warn
from keras_sfrl.frames.classes import read_codes
from keras_sfrl.frames.writing import to_plain


class Predictor(ClassifierMixin, TransformerMixin, BaseEstimator, abc.ABC):
    unlabeled: Any
    positive: Any
    threshold: float | None
    recall: float | None
    select: float | None
    balance: float
    random_state: int | np.random.RandomState | None
    n_features_in_: int
    trials_: pd.DataFrame

    # What a kind of input adds

    model_class: ClassVar[type[ClassifierModel]]

    @abc.abstractmethod
    def examples(self, X: Any) -> Examples:
        """`X`, in whichever form the user gave it. It reads no more than it must."""

    @abc.abstractmethod
    def _reader(self) -> Reader:
        """That of `model_`."""

    def _known_examples(self, X: Any) -> Examples:
        check_is_fitted(self)
        return self.examples(X)

    def _require_width(self, width: int) -> None:
        if width != self.n_features_in_:
            raise ValueError(
                f"X has {width} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )

    def _adopt(self, model: ClassifierModel, classes: np.ndarray) -> Self:
        facts = model.facts
        self.model_, self.classes_, self.label_ = model, classes, facts["label"]
        self.history_ = pd.DataFrame(facts["history"])
        self._evidence = Evidence(
            model.found_groups and model.found_groups.forecast(),
            facts.get("unlabeled_in_forecast", 0),
            facts.get("unseen") and UnseenScores.from_dict(facts["unseen"]),
        )
        self._file: str | None = None
        return self

    # Prediction

    def predict(self, X: Any) -> np.ndarray:
        """Each example's class."""
        return self.decide(self.predict_proba(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities, with a column for each of `classes_`."""
        return self.probabilities_of(self._matrix(X))

    def probabilities_of(self, matrix: Matrix) -> np.ndarray:
        """`predict_proba`, for examples that a `Reader` has read."""
        outputs = self.model_.run(matrix, "logits", "memberships")
        return self._acting_policy().probabilities(*outputs)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The classes that `predict` gives for this output of `predict_proba`."""
        return self.classes_[self._policy().decide(probabilities)]

    @property
    def threshold_(self) -> float | None:
        """The one in use: `threshold`, or what `recall` or `select` comes to."""
        return self._policy().threshold

    def _policy(self) -> Policy:
        check_is_fitted(self)
        positive = self._positive_among(self.classes_)
        balance = checks.share("balance", self.balance)
        aims = self.threshold, self.recall, self.select
        return self._evidence.policy(positive, *aims, balance)

    def _acting_policy(self) -> Policy:
        if (policy := self._policy()).balance and policy.shifts is None:
            warn(policy.balance_summary())
        return policy

    def transform(self, X: Any) -> np.ndarray:
        """Each row's representation: the encoder's output."""
        matrix = self._matrix(X)
        return self.model_.run(matrix, "features")[0]

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        width = self.model_.network.head.kernel.shape[0]
        return np.array([f"feature_{place}" for place in range(width)], object)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy on those rows that have a label."""
        examples = self._known_examples(X)
        true = self._class_codes(self.training_labels(examples, y))
        if len(known := np.flatnonzero(true >= 0)) == 0:
            raise ValueError(
                "No row has a label to score. As `cv`, use `LabeledFolds`."
            )
        weights = None if sample_weight is None else np.asarray(sample_weight)[known]
        hits = self.predict(examples.take(known)) == self.classes_[true[known]]
        return float(np.average(hits, weights=weights))

    @property
    def positive_(self) -> Any:
        """The positive class, or None if there are more than two and none was named."""
        place = self._positive_among(self.classes_)
        return None if place is None else self.classes_[place]

    def _positive_among(self, classes: Any) -> int | None:
        return decisions.checked_positive(
            classes,
            self.positive,
            threshold=self.threshold,
            recall=self.recall,
            select=self.select,
        )

    def training_labels(self, examples: Examples, y: Any) -> pd.Series:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is "
                "None. Give the labels, or the name of their column."
            )
        return examples.labels(y)

    def _class_codes(self, labels: pd.Series) -> np.ndarray:
        return read_codes(labels, self.classes_, self.unlabeled)

    def _matrix(self, X: Any) -> Matrix:
        inputs = self._known_examples(X).inputs
        return self._reader().matrix(inputs)

    def digest(self) -> str:
        """Differs between any two classifiers that may decide differently."""
        policy = self._policy()
        shifts, threshold = policy.shifts, policy.threshold
        if self.threshold is None and threshold is not None:
            threshold = round(threshold, 6)  # Its last digits depend on the machine.
        rule = None if threshold is None else (float(threshold), self.positive_)
        digest = hashlib.sha256(str(to_plain(rule)).encode())
        for weight in [
            *self.model_.get_weights(),
            *([] if shifts is None else [shifts.round(4)]),
        ]:
            digest.update(weight.tobytes())
        return digest.hexdigest()[:16]

    # Saving

    def save(self, path: str | os.PathLike, *, overwrite: bool = False) -> None:
        """Writes one `.keras` file, with no pickle and no training row in it."""
        self.digest()  # Settings that cannot work must not reach a file.
        self.model_.update_facts(settings=to_plain(self._saved_settings()))
        with new_file(path, overwrite, (".keras",)) as draft:
            self.model_.save(draft)
        self._file = Path(path).name

    def _saved_settings(self) -> dict[str, Any]:
        is_generator = isinstance(self.random_state, np.random.RandomState)
        return self.get_params() | ({"random_state": None} if is_generator else {})

    def export(self, path: str | os.PathLike, *, overwrite: bool = False) -> None:
        """Writes a SavedModel that takes raw inputs, and checks it against `predict`.

        Args:
            path: a new or empty folder.
            overwrite: replaces an earlier export there.
        """
        from keras_sfrl.export.folders import export  # It needs TensorFlow.

        export(self.servable(), path, overwrite)

    def servable(self, classes: Sequence | None = None) -> Servable:
        check_is_fitted(self)
        if classes is not None:
            raise ValueError("This model names its own classes: leave them out.")
        reader, names = self._reader(), servable_classes(self.classes_)
        signatures, sample = reader.signatures()
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            matrix = reader.matrix(sample)
        probabilities = self.probabilities_of(matrix)
        policy = self._policy()
        expected = {
            "probabilities": probabilities,
            "label": names[policy.decide(probabilities)],
            "embedding": self.model_.run(matrix, "features")[0],
        }
        settings = self._saved_settings()
        del settings["verbose"]
        return Servable(
            self.model_.for_serving(policy.shifts),
            signatures,
            names,
            expected,
            settings,
            policy.positive,
            policy.threshold,
            self.digest(),
            policy.balance_summary() if self.balance else None,
        )

    @classmethod
    def load(cls, path: str | os.PathLike) -> Self:
        """Opens a file that `save` wrote, on any back end."""
        if not isinstance(model := load_model(path), cls.model_class):
            raise wrong_model(path, model, cls.__name__)
        return cls.around(model, path)

    @classmethod
    def around(cls, model: ClassifierModel, path: str | os.PathLike) -> Self:
        """The classifier whose `model_` this is, from the file at `path`."""
        facts = model.facts
        classes = np.array(facts["classes"], facts["class_type"])
        classifier = cls(**facts.get("settings", {}))._adopt(model, classes)
        classifier._file = Path(path).name
        return classifier

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def wrong_model(path: str | os.PathLike, model: Any, wanted: str) -> ValueError:
    is_ours = isinstance(model, ClassifierModel)
    opener = "keras_sfrl.load" if is_ours else "keras.saving.load_model"
    return ValueError(
        f"{path} holds a {type(model).__name__}, and no {wanted}: "
        f"open it with `{opener}`."
    )
