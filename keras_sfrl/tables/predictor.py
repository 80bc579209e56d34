"""What a fitted `TableClassifier` does: predict, audit, save and export."""

import hashlib
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from keras_sfrl.auditing.api import audit
from keras_sfrl.auditing.groups import named_inputs
from keras_sfrl.auditing.result import Audit
from keras_sfrl.files import new_file
from keras_sfrl.fingerprints import Seen, fingerprints
from keras_sfrl.frames import columns
from keras_sfrl.frames.classes import read_codes
from keras_sfrl.frames.stray_rows import require_only_records
from keras_sfrl.frames.writing import to_plain
from keras_sfrl.tables import decisions
from keras_sfrl.tables.schema import to_matrix
from keras_sfrl.tables.table_model import TableModel, load_table_model

if TYPE_CHECKING:
    from keras_sfrl.export.servable import Servable


class TablePredictor(ClassifierMixin, TransformerMixin, BaseEstimator):
    unlabeled: Any
    positive: Any
    threshold: float | None
    random_state: int | np.random.RandomState | None

    def _adopt(self, model: TableModel, classes: np.ndarray) -> Self:
        facts = model.facts
        self.model_, self.classes_, self.label_ = model, classes, facts["label"]
        self.columns_ = pd.DataFrame(facts["columns"]).set_index("column")
        self.history_ = pd.DataFrame(facts["history"])
        self.feature_names_in_ = self.columns_.index.to_numpy(object)
        self.n_features_in_ = len(self.feature_names_in_)
        return self

    # Prediction

    def predict(self, X: Any) -> np.ndarray:
        """Each row's class. Columns are found by name, and others are passed over."""
        return self.decide(self.predict_proba(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities, with a column for each of `classes_`."""
        return self._probabilities(self._matrix(X))

    def _probabilities(self, matrix: np.ndarray) -> np.ndarray:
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

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on those rows that have a label."""
        frame, labels = self._table_and_labels(X, y)
        true = self._class_codes(labels)
        known = true >= 0
        if not known.any():
            raise ValueError(
                "No row has a label to score. As `cv`, use `LabeledFolds`."
            )
        weights = None if sample_weight is None else np.asarray(sample_weight)[known]
        hits = self.predict(frame[known]) == self.classes_[true[known]]
        return float(np.average(hits, weights=weights))

    @property
    def positive_(self) -> Any:
        """The positive class, or None if there are more than two and none was named."""
        place = self._positive_among(self.classes_)
        return None if place is None else self.classes_[place]

    def _positive_among(self, classes: Any) -> int | None:
        return decisions.checked_positive(classes, self.positive, self.threshold)

    def _class_codes(self, labels: pd.Series) -> np.ndarray:
        return read_codes(labels, self.classes_, self.unlabeled)

    def _frame(self, X: Any) -> pd.DataFrame:
        """An array has no names, so its columns stand as they did in training."""
        check_is_fitted(self)
        frame = columns.as_frame(X, "X")
        if not isinstance(X, np.ndarray | list):
            return frame
        if frame.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {frame.shape[1]} features, but {type(self).__name__} is "
                f"expecting {self.n_features_in_} features as input."
            )
        return frame.set_axis(self.feature_names_in_, axis=1)

    def _table_and_labels(self, X: Any, y: Any) -> tuple[pd.DataFrame, pd.Series]:
        frame = self._frame(X)
        if isinstance(y, pd.Series | pd.DataFrame) and not isinstance(X, pd.DataFrame):
            y = y.reset_index(drop=True)  # X has no index to disagree with.
        return columns.table_and_labels(frame, y)

    def _matrix(self, X: Any) -> np.ndarray:
        return to_matrix(self._frame(X), self.model_.schema)

    # Evidence

    def audit(
        self, X: Any, y: Any = None, *, groups: Any, unlabeled: Any = None
    ) -> Audit:
        """Audits the model on rows that it was not trained on.

        Args:
            X: the rows.
            y: their labels, or a column's name. By default, the column that is named
                as the training labels were, if there is one.
            groups: the names of the sensitive columns of `X`, or else their values, as
                a DataFrame, Series, array or dict.
            unlabeled: the labels that mean that a row has none. By default, those of
                training.
        """
        frame = self._frame(X)
        require_only_records(frame)
        if y is None and self.label_ is not None:
            y = columns.find(str(self.label_), frame.columns)
        labels = None if y is None else self._table_and_labels(X, y)[1].array
        if isinstance(groups, str | int | list | tuple | pd.Index):
            groups = columns.select(frame, groups, "to make groups of")
        elif isinstance(X, pd.DataFrame):
            columns.require_paired(X=X, **named_inputs(groups))
        matrix = self._matrix(frame)
        probabilities = self._probabilities(matrix)
        result = audit(
            labels,
            self.decide(probabilities),
            sensitive_features=groups,
            scores=probabilities,
            positive=self.positive,
            classes=self.classes_,
            unlabeled=self.unlabeled if unlabeled is None else unlabeled,
            model_inputs=[column.name for column in self.model_.schema],
        )
        result.model = self.digest()
        if seen := self.model_.facts.get("seen"):
            result.trained_share = Seen.from_dict(seen).share_among(
                fingerprints(matrix)
            )
        return result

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
        settings = self.get_params()
        if isinstance(self.random_state, np.random.RandomState):
            settings["random_state"] = None
        # By their names as text: JSON has no tuple, which a name may be.
        settings["ignore"] = columns.as_names(settings["ignore"])
        self.model_.update_facts(settings=to_plain(settings))
        with new_file(path, overwrite, (".keras",)) as draft:
            self.model_.save(draft)

    def export(self, path: str | os.PathLike, *, overwrite: bool = False) -> None:
        """Writes a SavedModel that takes raw columns, and checks it against `predict`.

        Args:
            path: a new or empty folder.
            overwrite: replaces an earlier export there.
        """
        from keras_sfrl.export.folders import export  # It needs TensorFlow.

        export(self.servable(), path, overwrite)

    def servable(self, classes: Sequence | None = None) -> "Servable":
        from keras_sfrl.tables.serving import table_servable

        check_is_fitted(self)
        if classes is not None:
            raise ValueError("A table model names its own classes: leave them out.")
        return table_servable(self)

    @classmethod
    def load(cls, path: str | os.PathLike) -> Self:
        """Opens a file that `save` wrote, on any back end."""
        return cls.around(load_table_model(path))

    @classmethod
    def around(cls, model: TableModel) -> Self:
        """The classifier whose `model_` this is."""
        facts = model.facts
        classes = np.array(facts["classes"], facts["class_type"])
        return cls(**facts.get("settings", {}))._adopt(model, classes)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.input_tags.categorical = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
