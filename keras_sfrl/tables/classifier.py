"""`TableClassifier`: the method as a scikit-learn estimator of raw tables."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import keras
import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from keras_sfrl import checks, encoders
from keras_sfrl.augmenters import TableAugmenter
from keras_sfrl.fingerprints import Seen
from keras_sfrl.frames.classes import Classes
from keras_sfrl.frames.writing import to_plain
from keras_sfrl.model.fair_model import FairContrastiveModel
from keras_sfrl.tables import decisions, display
from keras_sfrl.tables.encoding import TableEncoding
from keras_sfrl.tables.finishing import finished, network_logits
from keras_sfrl.tables.predictor import TablePredictor
from keras_sfrl.tables.rows import Rows
from keras_sfrl.tables.schema import Column, Kind, to_matrix
from keras_sfrl.tables.table_model import LARGEST_BATCH
from keras_sfrl.tables.training_table import TrainingTable


class TableClassifier(TablePredictor):
    """A classifier of raw tables with few labels, trained for its worst-off group.

    It infers each column's type, trains a `FairContrastiveModel`, stops on held-back
    labeled rows, and calibrates its probabilities on them.

    Args:
        ignore: columns that the model must not read, such as sensitive ones.
        column_types: "number", "category" or "date" for any column, by name, in place
            of what would be inferred.
        classes: the labels that are classes, or "all". Needed only where a label such
            as -1 or `NA` may as well mean that a row has none.
        unlabeled: the labels that do mean so, beside missing ones.
        positive: the class that `threshold` and audits speak of. By default the last
            of two classes in sorted order, whatever their case.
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
        classes: Classes = None,
        unlabeled: Any = (),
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
        self.classes = classes
        self.unlabeled = unlabeled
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
            X,
            y,
            self.classes,
            self.unlabeled,
            self.ignore,
            self.column_types,
            self.validation_fraction,
            seed,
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
            "seen": Seen.of(rows.inputs).to_dict(),
        }
        model, self.held_logits_ = finished(network, rows, self.blend, facts)
        return self._adopt(model, names)

    def _check_settings(self) -> None:
        for name, least in ("epochs", 0), ("patience", 1), ("batch_size", 2):
            checks.whole_number(name, getattr(self, name), least=least)
        for name in "learning_rate", "head_learning_rate", "epsilon":
            checks.positive_number(name, getattr(self, name))
        for name in "corruption", "blend", "validation_fraction":
            checks.share(name, getattr(self, name))
        if not 0 < self.validation_fraction <= 0.5:
            rule = "above 0 and at most 0.5"
            raise checks.refuse("validation_fraction", rule, self.validation_fraction)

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

    # Where the method looked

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
            "prediction": self.decide(self._probabilities(rows.inputs[places])),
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
        frame, labels = self._table_and_labels(X, y)
        classes, model = self._class_codes(labels), self.model_
        matrix = to_matrix(frame, model.schema, warn_about=())
        share, seed = model.facts["validation_fraction"], model.network.progress.seed
        return frame.index, Rows.split(matrix, classes, share, seed)
