"""`TableClassifier`: the method as a scikit-learn estimator of raw tables."""

import functools
import hashlib
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

import keras
import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from keras_sfrl import encoders
from keras_sfrl.auditing.api import audit
from keras_sfrl.auditing.groups import named_inputs
from keras_sfrl.auditing.result import Audit
from keras_sfrl.augmenters import TableAugmenter
from keras_sfrl.frames import columns
from keras_sfrl.frames.classes import class_codes, read_classes
from keras_sfrl.frames.writing import new_file, to_plain
from keras_sfrl.model import arguments
from keras_sfrl.model.fair_model import FairContrastiveModel
from keras_sfrl.tables import decisions, display
from keras_sfrl.tables.encoding import TableEncoding
from keras_sfrl.tables.finishing import finished, network_logits
from keras_sfrl.tables.rows import Rows
from keras_sfrl.tables.schema import Column, Kind, to_matrix
from keras_sfrl.tables.table_model import LARGEST_BATCH, TableModel, load_table_model
from keras_sfrl.tables.training_table import TrainingTable

if TYPE_CHECKING:
    from keras_sfrl.serving.servable import Servable


class TableClassifier(ClassifierMixin, TransformerMixin, BaseEstimator):
    """A classifier of raw tables with few labels, trained for its worst-off group.

    It infers each column's type, trains a `FairContrastiveModel`, stops on held-back
    labeled rows, and calibrates its probabilities on them.

    Args:
        ignore: columns that the model must not read, such as sensitive ones.
        column_types: "number", "category" or "date" for any column, by name, in place
            of what would be inferred.
        positive: the class that `threshold` and audits speak of. By default the last
            of two classes in sorted order.
        threshold: the probability from which the positive class is predicted. None
            predicts the likeliest class. It may be changed after `fit`.
        units: the widths of the encoder's layers. The last is that of `transform`.
        corruption: the share of a row's cells that each view replaces.
        top_k, temperature, head_steps, weighting, supervision: as in
            `FairContrastiveModel`.
        learning_rate, head_learning_rate: Adam's, for the encoder and the head.
        epsilon: Adam's. A large one keeps a rare category's weights from moving as
            fast as a common one's.
        blend: the share of the logits that comes from a logistic regression. That is
            left out if the held-back rows clearly favor the network alone.
        epochs: the most epochs. 0 trains on the labeled rows alone.
        steps_per_epoch: the steps between looks at the held-back rows. None is one
            pass over the table.
        batch_size: unlabeled rows in each step.
        patience: training stops after this many epochs with no gain.
        validation_fraction: the share of each class that is held back.
        random_state: fixes every draw.
        verbose: 0 prints nothing.

    Attributes:
        classes_: in the order of `predict_proba`'s columns.
        columns_: a DataFrame of each column's type, or why it was left out.
        held_logits_: after `fit`, the logits of the held-back rows, as unseen ones.
        history_: a DataFrame of each epoch's logs.
        label_: the name of the labels, if they had one.
        model_: the Keras model. Its `network` is the `FairContrastiveModel`.
        trials_: after `tuning.tune`, a DataFrame of the trials, best first.
    """

    trials_: pd.DataFrame

    def __init__(
        self,
        *,
        ignore: Sequence[str] = (),
        column_types: Mapping[str, Kind] | None = None,
        positive: Any = None,
        threshold: float | None = None,
        units: Sequence[int] = (128, 64),
        corruption: float = 0.3,
        top_k: int | float | Literal["auto"] = "auto",
        temperature: float = 0.5,
        head_steps: int = 1,
        weighting: Literal["alignment", "uniform"] = "alignment",
        supervision: float = 0.9,
        learning_rate: float = 3e-3,
        head_learning_rate: float = 1e-3,
        epsilon: float = 1e-2,
        blend: float = 0.5,
        epochs: int = 80,
        steps_per_epoch: int | None = 25,
        batch_size: int = 128,
        patience: int = 5,
        validation_fraction: float = 0.2,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 1,
    ) -> None:
        self.ignore = ignore
        self.column_types = column_types
        self.positive = positive
        self.threshold = threshold
        self.units = units
        self.corruption = corruption
        self.top_k = top_k
        self.temperature = temperature
        self.head_steps = head_steps
        self.weighting = weighting
        self.supervision = supervision
        self.learning_rate = learning_rate
        self.head_learning_rate = head_learning_rate
        self.epsilon = epsilon
        self.blend = blend
        self.epochs = epochs
        self.steps_per_epoch = steps_per_epoch
        self.batch_size = batch_size
        self.patience = patience
        self.validation_fraction = validation_fraction
        self.random_state = random_state
        self.verbose = verbose

    # Training

    def fit(self, X: Any, y: Any) -> Self:
        """Trains from the start.

        Args:
            X: a DataFrame of numbers, text, booleans and dates. Cells may be missing.
            y: each row's label, or the name of the column that holds them. A missing
                label marks an unlabeled row.
        """
        return self.train(self.read(X, y))

    def read(self, X: Any, y: Any) -> TrainingTable:
        """The first half of `fit`: it checks the settings and reads the table."""
        self._check_settings()
        seed = int(check_random_state(self.random_state).randint(2**30))
        table = TrainingTable.read(
            X, y, self.ignore, self.column_types, self.validation_fraction, seed
        )
        names, held = table.classes.names(), table.rows.is_held.sum()
        positive = self._positive_among(names)
        if self.verbose:
            display.print_columns(table.notes)
            display.print_classes(names, table.classes.counts, positive)
            print(f"{held:,} are held back, to stop and calibrate on")
        return table

    def train(self, table: TrainingTable) -> Self:
        """The second half of `fit`."""
        label, classes, schema, notes, rows, seed = table
        network = self._new_network(schema, len(classes.keys), seed)
        self._fit(network, rows, epochs=0, verbose=display.bar_verbosity(self.verbose))
        history = self._train(network, rows) if self.epochs else {}

        names = pd.Index(classes.names(), tupleize_cols=False).to_numpy()
        facts = {
            "label": to_plain(label),
            "classes": to_plain(classes.names()),
            "class_type": names.dtype.str,
            "columns": notes,
            "validation_fraction": float(self.validation_fraction),
            "history": history,
        }
        model, self.held_logits_ = finished(network, rows, self.blend, facts)
        return self._adopt(model, names)

    def _check_settings(self) -> None:
        for name, least in ("epochs", 0), ("patience", 1), ("batch_size", 2):
            arguments.whole_number(name, getattr(self, name), least=least)
        for name in "learning_rate", "head_learning_rate", "epsilon":
            arguments.positive_number(name, getattr(self, name))
        for name in "corruption", "blend", "validation_fraction":
            arguments.share(name, getattr(self, name))
        if not 0 < self.validation_fraction <= 0.5:
            rule = "above 0 and at most 0.5"
            raise arguments.refuse(
                "validation_fraction", rule, self.validation_fraction
            )

    def _new_network(
        self, schema: Sequence[Column], num_classes: int, seed: int
    ) -> FairContrastiveModel:
        layers = [TableEncoding(schema), encoders.mlp(self.units, seed=seed)]
        network = FairContrastiveModel(
            keras.Sequential(layers, name="encoder"),
            TableAugmenter(rate=self.corruption),
            num_classes,
            top_k=self.top_k,
            temperature=self.temperature,
            head_steps=self.head_steps,
            weighting=self.weighting,
            seed=seed,
            supervision=self.supervision,
        )
        adam = functools.partial(keras.optimizers.Adam, epsilon=float(self.epsilon))
        network.compile(
            adam(float(self.learning_rate)), adam(float(self.head_learning_rate))
        )
        return network

    def _train(self, network: FairContrastiveModel, rows: Rows) -> dict[str, list]:
        """Goes on from pre-training. Returns each epoch's logs."""
        stop = keras.callbacks.EarlyStopping(
            patience=self.patience, restore_best_weights=True
        )
        return self._fit(
            network,
            rows,
            epochs=self.epochs,
            validation_data=rows.held,
            validation_batch_size=LARGEST_BATCH,
            callbacks=[stop, display.EpochBar(self.verbose)],
            verbose=0,
        ).history

    def _fit(
        self, network: FairContrastiveModel, rows: Rows, **options: Any
    ) -> keras.callbacks.History:
        options |= {
            "batch_size": self.batch_size,
            "steps_per_epoch": self.steps_per_epoch,
        }
        return network.fit(rows.unlabeled(self.batch_size), rows.labeled, **options)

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
        logits = self._run(X, "logits")
        return special.softmax(logits.astype(float), axis=1)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The classes that `predict` gives for this output of `predict_proba`."""
        positive = self._positive_among(self.classes_)
        return self.classes_[decisions.decide(probabilities, positive, self.threshold)]

    def transform(self, X: Any) -> np.ndarray:
        """Each row's representation: the encoder's output."""
        return self._run(X, "features")

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        width = self.model_.network.head.kernel.shape[0]
        return np.array([f"feature_{place}" for place in range(width)], object)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on those rows that have a label."""
        frame, labels = columns.table_and_labels(X, y)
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
        check_is_fitted(self)
        levels = read_classes(labels, "The labels")
        return class_codes(levels, self.classes_, "The labels")

    def _run(self, X: Any, output: str) -> np.ndarray:
        check_is_fitted(self)
        frame = columns.as_frame(X, "X")
        if isinstance(X, np.ndarray) and frame.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {frame.shape[1]} features, but {type(self).__name__} is "
                f"expecting {self.n_features_in_} features as input."
            )
        return self.model_.run(to_matrix(frame, self.model_.schema), output)

    # Evidence

    def audit(self, X: Any, y: Any = None, *, groups: Any) -> Audit:
        """Audits the model on rows that it was not trained on.

        Args:
            X: the rows.
            y: their labels, or a column's name. By default, the column that is named
                as the training labels were, if there is one.
            groups: the names of the sensitive columns of `X`, or else their values, as
                a DataFrame, Series, array or dict.
        """
        check_is_fitted(self)
        frame = columns.as_frame(X, "X")
        if y is None:
            y = columns.find(str(self.label_), frame.columns)
        labels = None if y is None else columns.table_and_labels(X, y)[1].array
        if isinstance(groups, str | list | tuple | pd.Index):
            groups = columns.select(frame, groups, "to make groups of")
        elif isinstance(X, pd.DataFrame):
            columns.require_paired(X=X, **named_inputs(groups))
        probabilities = self.predict_proba(frame)
        result = audit(
            labels,
            self.decide(probabilities),
            sensitive_features=groups,
            scores=probabilities,
            positive=self.positive,
            classes=self.classes_,
            model_inputs=[column.name for column in self.model_.schema],
        )
        result.model = self.digest()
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

    def hardest_rows(self, X: Any, y: Any) -> pd.DataFrame:
        """The labeled rows that make up the top-k loss, hardest first.

        Give the table and labels that `fit` got. Wrong labels tend to lead the list.

        Returns:
            `row`, a position in `X`; its `label` and `prediction`; and its `loss`.
        """
        index, rows = self._training_rows(X, y)
        inputs, classes = rows.labeled
        logits = network_logits(self.model_.network, inputs)
        losses = decisions.row_losses(logits, classes)
        k = self.model_.network.top_k_rows(len(classes))
        hardest = np.argsort(-losses, kind="stable")[:k]
        places = np.flatnonzero(rows.is_trained)[hardest]
        table = {
            "row": places,
            "label": self.classes_[classes[hardest]],
            "prediction": self.predict(columns.as_frame(X).iloc[places]),
            "loss": losses[hardest],
        }
        return pd.DataFrame(table, index[places])

    def unlabeled_weights(self, X: Any, y: Any, draws: int = 4) -> pd.Series:
        """The weight that the next step would give each unlabeled row.

        Give the table and labels that `fit` got. Weights average 1, and each is the
        mean over `draws` random batches, so sums over many rows are the steadiest.
        """
        index, rows = self._training_rows(X, y)
        weights = self.model_.network.example_weights(
            rows.inputs[rows.classes < 0],
            rows.labeled,
            batch_size=self.batch_size,
            draws=draws,
        )
        return pd.Series(weights, index[rows.classes < 0], name="weight")

    def _training_rows(self, X: Any, y: Any) -> tuple[pd.Index, Rows]:
        frame, labels = columns.table_and_labels(X, y)
        classes, model = self._class_codes(labels), self.model_
        matrix = to_matrix(frame, model.schema, warn_about=())
        share, seed = model.facts["validation_fraction"], model.network.progress.seed
        return frame.index, Rows.split(matrix, classes, share, seed)

    # Saving

    def save(self, path: str | os.PathLike, *, overwrite: bool = False) -> None:
        """Writes one `.keras` file, with no pickle and no training row in it."""
        check_is_fitted(self)
        self._positive_among(self.classes_)
        settings = self.get_params()
        if isinstance(self.random_state, np.random.RandomState):
            settings["random_state"] = None
        self.model_.update_facts(settings=to_plain(settings))
        with new_file(path, overwrite, (".keras",)) as draft:
            self.model_.save(draft)

    def export(self, path: str | os.PathLike, *, overwrite: bool = False) -> None:
        """Writes a SavedModel that takes raw columns, and checks it against `predict`.

        Args:
            path: a new or empty folder.
            overwrite: replaces an earlier export there.
        """
        from keras_sfrl.serving.export import export  # It needs TensorFlow.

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
        # Format 1 has no such settings, and was trained with these values.
        settings: dict[str, Any] = {"supervision": 0.0, "epsilon": 1e-7, "blend": 0.0}
        settings |= facts.get("settings", {})
        return cls(**settings)._adopt(model, classes)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.input_tags.categorical = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
