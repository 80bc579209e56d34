"""What a fitted classifier does: predict, balance, audit, save and export."""

import abc
import hashlib
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from keras_sfrl import checks
from keras_sfrl._types import Matrix
from keras_sfrl.auditing.models import audit_model
from keras_sfrl.auditing.result import Audit
from keras_sfrl.auditing.subject import FOUND_GROUP, FoundGroup, Subject
from keras_sfrl.classifier import balancing, decisions
from keras_sfrl.classifier.balancing import Rule, Trade
from keras_sfrl.classifier.examples import Examples, Reader
from keras_sfrl.classifier.found_groups import typical_rows
from keras_sfrl.classifier.model import ClassifierModel, load_model
from keras_sfrl.export.servable import Servable, servable_classes
from keras_sfrl.files import new_file
from keras_sfrl.fingerprints import Seen
from keras_sfrl.frames.cells import DataWarning, warn
from keras_sfrl.frames.classes import read_codes
from keras_sfrl.frames.writing import to_plain
from keras_sfrl.people import one_row_each

_EXAMPLES_SHOWN = 12


class Predictor(ClassifierMixin, TransformerMixin, BaseEstimator, abc.ABC):
    unlabeled: Any
    positive: Any
    threshold: float | None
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
        self._forecast = model.found_groups and model.found_groups.forecast()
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
        return self._balanced(*self.model_.run(matrix, "logits", "memberships"))

    def _balanced(self, logits: np.ndarray, memberships: np.ndarray) -> np.ndarray:
        shifts, logits = self._shifts(), logits.astype(float)
        moved = logits if shifts is None else logits + memberships @ shifts
        return special.softmax(moved, axis=1)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The classes that `predict` gives for this output of `predict_proba`."""
        positive = self._positive_among(self.classes_)
        return self.classes_[decisions.decide(probabilities, positive, self.threshold)]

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

    # Found groups

    def found_groups(self, X: Any) -> np.ndarray:
        """Each example's found group, from 1 up. Group 1 was the largest in training.

        They are clusters of the training inputs, and stand for no sex, race or age.
        """
        return self.found_groups_of(self._matrix(X))

    def found_groups_of(self, matrix: Matrix) -> np.ndarray:
        self._found_groups()
        return self.model_.run(matrix, "memberships")[0].argmax(axis=1) + 1

    def describe_groups(self) -> pd.Series:
        """For each found group of a table, the conditions that set it apart."""
        groups = self._found_groups()
        index = pd.RangeIndex(1, len(groups) + 1, name=FOUND_GROUP)
        return pd.Series(["; ".join(group.traits) for group in groups], index)

    def typical_examples(self, X: Any, count: int = 8) -> pd.DataFrame:
        """For each found `group`, the `row` in `X` of those nearest to its middle."""
        checks.whole_number("count", count, least=1)
        matrix = self._matrix(X)
        group = self.found_groups_of(matrix)
        rows = typical_rows(matrix, group, count, self.model_.grouped_by)
        pairs = [(number, row) for number, some in rows.items() for row in some]
        return pd.DataFrame(pairs, columns=["group", "row"])

    def _found_groups(self) -> list[FoundGroup]:
        check_is_fitted(self)
        if (traits := self.model_.facts.get("traits")) is None:
            raise ValueError(
                "This model is from before keras-sfrl 0.7, and found no groups. Train "
                "it again, or audit it with `groups` (--groups) and leave `balance` at 0."
            )
        return [FoundGroup(f"{FOUND_GROUP} {n}", t) for n, t in enumerate(traits, 1)]

    def balance_curve(
        self, balances: Sequence[float] = balancing.CURVE
    ) -> pd.DataFrame:
        """For each `balance`, the found groups' expected `odds_gap`, and its `cost`.

        Both are fractions, forecast from the training examples' probabilities.
        """
        trades = [self._trade(balance)[1:] for balance in balances]
        index = pd.Index(balances, name="balance")
        return pd.DataFrame(trades, index, ["odds_gap", "cost"])

    def balance_summary(self) -> str:
        """How far apart the found groups are, and what `balance` does or would do."""
        tried = self.balance or balancing.SUGGESTED
        return balancing.summary(self._trade(0), self._trade(tried), self.balance)

    def _trade(self, balance: float) -> Trade:
        balance = checks.share("balance", balance)
        if self._forecast is None and self._found_groups():
            return Trade(np.zeros((1, len(self.classes_))), 0.0, 0.0)
        rule = Rule(self._positive_among(self.classes_), self.threshold)
        return self._forecast.trade(balance, rule)

    def _shifts(self) -> np.ndarray | None:
        """Those of the logits, by found group, unless `balance` changes nothing."""
        if checks.share("balance", self.balance) == 0:
            return None
        if (shifts := self._trade(self.balance).shifts).any():
            return shifts
        warn(self.balance_summary())
        return None

    # Evidence

    def audit(
        self,
        X: Any,
        y: Any = None,
        *,
        groups: Any = None,
        unlabeled: Any = None,
        entity: Any = None,
        show_examples: bool = False,
    ) -> Audit:
        """Audits the model on rows that it was not trained on.

        Args:
            X: the rows.
            y: their labels, or a column's name. By default, the column that is named
                as the training labels were, if there is one.
            groups: the names of the sensitive columns of `X`, or else their values, as
                a DataFrame, Series, array, list or dict. By default, the found groups.
            unlabeled: the labels that mean that a row has none. By default, those of
                training.
            entity: the id of each row's person, or a column's name, for intervals that
                allow for repeated people. By default, the column that training took
                them from, if there is one.
            show_examples: puts typical photos or rows of each found group in the page.
        """
        examples = self._with_people(self._known_examples(X), entity)
        reader, facts = self._reader(), self.model_.facts
        examples.require_only_records()
        if show_examples and groups is not None:
            raise ValueError("Examples are shown of found groups: give no groups.")
        labels = self._usual_labels(examples) if y is None else examples.labels(y)
        unlabeled = self.unlabeled if unlabeled is None else unlabeled
        given = None if groups is None else examples.groups(groups)
        found = self._found_groups() if given is None else []
        matrix = reader.matrix(examples.inputs)
        logits, memberships = self.model_.run(matrix, "logits", "memberships")
        probabilities, group = (
            self._balanced(logits, memberships),
            memberships.argmax(1),
        )
        predicted = self.decide(probabilities)
        result = audit_model(
            None if labels is None else labels.array,
            probabilities,
            self.classes_,
            predicted=predicted,
            digest=self.digest(),
            seen=facts.get("seen") and Seen.from_dict(facts["seen"]),
            marks=[reader.marks(examples.inputs, matrix)],
            sensitive_features={FOUND_GROUP: group + 1} if given is None else given,
            positive=self.positive,
            unlabeled=unlabeled,
            model_inputs=reader.columns,
            entity=examples.entity,
        )
        result.subject, result.found_groups = self._subject(X, labels), found
        if show_examples:
            typical = typical_rows(
                matrix, group, _EXAMPLES_SHOWN, self.model_.grouped_by
            )
            for place, rows in typical.items():
                shown = examples.shown(rows, reader)
                found[place] = found[place]._replace(examples=shown)
        if labels is not None:
            true = read_codes(labels, self.classes_, unlabeled)
            rows = one_row_each(examples.people, np.flatnonzero(true >= 0))
            is_wrong = predicted[rows] != self.classes_[true[rows]]
            result.slices = reader.slices(examples.inputs, matrix, rows, is_wrong)
        return result

    def _subject(self, X: Any, labels: pd.Series | None) -> Subject:
        label = self.label_ if labels is None or labels.name is None else labels.name
        return Subject(
            None if label is None else str(label),
            self._file,
            self.model_.facts.get("release"),
            Path(X).absolute().name if isinstance(X, str | os.PathLike) else None,
            "none: the likeliest class is predicted"
            if self.threshold is None
            else f"a probability of {self.threshold:g}",
            self.balance_summary() if self.balance else None,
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
        shifts = self._shifts()
        for weight in [
            *self.model_.get_weights(),
            *([] if shifts is None else [shifts.round(4)]),
        ]:
            digest.update(weight.tobytes())
        return digest.hexdigest()[:16]

    # Saving

    def save(self, path: str | os.PathLike, *, overwrite: bool = False) -> None:
        """Writes one `.keras` file, with no pickle and no training row in it."""
        check_is_fitted(self)
        self._positive_among(self.classes_)
        self._shifts()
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
        positive = self._positive_among(self.classes_)
        expected = {
            "probabilities": probabilities,
            "label": names[decisions.decide(probabilities, positive, self.threshold)],
            "embedding": self.model_.run(matrix, "features")[0],
        }
        settings = self._saved_settings()
        del settings["verbose"]
        return Servable(
            self.model_.for_serving(self._shifts()),
            signatures,
            names,
            expected,
            settings,
            positive,
            self.threshold,
            self.digest(),
            self.balance_summary() if self.balance else None,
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
