"""What a fitted classifier does: predict, audit, save and export."""

import abc
import hashlib
import os
import warnings
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from keras_sfrl._types import Matrix
from keras_sfrl.auditing.models import audit_model
from keras_sfrl.auditing.result import Audit
from keras_sfrl.classifier import decisions
from keras_sfrl.classifier.examples import Examples, Reader
from keras_sfrl.classifier.model import ClassifierModel, load_model
from keras_sfrl.export.servable import Servable, servable_classes
from keras_sfrl.files import new_file
from keras_sfrl.fingerprints import Seen
from keras_sfrl.frames.cells import DataWarning
from keras_sfrl.frames.classes import read_codes
from keras_sfrl.frames.writing import to_plain


class Predictor(ClassifierMixin, TransformerMixin, BaseEstimator, abc.ABC):
    unlabeled: Any
    positive: Any
    threshold: float | None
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
        return special.softmax(self.model_.run(matrix, "logits").astype(float), axis=1)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The classes that `predict` gives for this output of `predict_proba`."""
        positive = self._positive_among(self.classes_)
        return self.classes_[decisions.decide(probabilities, positive, self.threshold)]

    def transform(self, X: Any) -> np.ndarray:
        """Each row's representation: the encoder's output."""
        matrix = self._matrix(X)
        return self.model_.run(matrix, "features")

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
        return decisions.checked_positive(classes, self.positive, self.threshold)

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

    # Evidence

    def audit(
        self,
        X: Any,
        y: Any = None,
        *,
        groups: Any,
        unlabeled: Any = None,
        entity: Any = None,
    ) -> Audit:
        """Audits the model on rows that it was not trained on.

        Args:
            X: the rows.
            y: their labels, or a column's name. By default, the column that is named
                as the training labels were, if there is one.
            groups: the names of the sensitive columns of `X`, or else their values, as
                a DataFrame, Series, array, list or dict.
            unlabeled: the labels that mean that a row has none. By default, those of
                training.
            entity: the id of each row's person, or a column's name, for intervals that
                allow for repeated people. By default, the column that training took
                them from, if there is one.
        """
        examples = self._with_people(self._known_examples(X), entity)
        reader = self._reader()
        examples.require_only_records()
        labels = self._usual_labels(examples) if y is None else examples.labels(y)
        sensitive = examples.groups(groups)
        matrix = reader.matrix(examples.inputs)
        probabilities = self.probabilities_of(matrix)
        seen = self.model_.facts.get("seen")
        return audit_model(
            None if labels is None else labels.array,
            probabilities,
            self.classes_,
            predicted=self.decide(probabilities),
            digest=self.digest(),
            seen=seen and Seen.from_dict(seen),
            marks=[reader.marks(examples.inputs, matrix)],
            sensitive_features=sensitive,
            positive=self.positive,
            unlabeled=self.unlabeled if unlabeled is None else unlabeled,
            model_inputs=reader.columns,
            entity=examples.entity,
        )

    def _usual_labels(self, examples: Examples) -> pd.Series | None:
        name = examples.find(self.label_)
        return None if name is None else examples.labels(name)

    def _with_people(self, examples: Examples, entity: Any) -> Examples:
        usual = self.model_.facts.get("entity", {}).get("column")
        return examples.of_people(examples.find(usual) if entity is None else entity)

    def digest(self) -> str:
        """Differs between any two classifiers that may decide differently."""
        rule = (
            None if self.threshold is None else (float(self.threshold), self.positive_)
        )
        digest = hashlib.sha256(str(to_plain(rule)).encode())
        for weight in self.model_.get_weights():
            digest.update(weight.tobytes())
        return digest.hexdigest()[:16]

    # Saving

    def save(self, path: str | os.PathLike, *, overwrite: bool = False) -> None:
        """Writes one `.keras` file, with no pickle and no training row in it."""
        check_is_fitted(self)
        self._positive_among(self.classes_)
        self.model_.update_facts(settings=to_plain(self._saved_settings()))
        with new_file(path, overwrite, (".keras",)) as draft:
            self.model_.save(draft)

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
        positive = self._positive_among(self.classes_)
        expected = {
            "probabilities": probabilities,
            "label": names[decisions.decide(probabilities, positive, self.threshold)],
            "embedding": self.model_.run(matrix, "features"),
        }
        settings = self._saved_settings()
        del settings["verbose"]
        return Servable(
            self.model_.for_serving(),
            signatures,
            names,
            expected,
            settings,
            positive,
            self.threshold,
            self.digest(),
        )

    @classmethod
    def load(cls, path: str | os.PathLike) -> Self:
        """Opens a file that `save` wrote, on any back end."""
        if not isinstance(model := load_model(path), cls.model_class):
            raise wrong_model(path, model, cls.__name__)
        return cls.around(model)

    @classmethod
    def around(cls, model: ClassifierModel) -> Self:
        """The classifier whose `model_` this is."""
        facts = model.facts
        classes = np.array(facts["classes"], facts["class_type"])
        return cls(**facts.get("settings", {}))._adopt(model, classes)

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
