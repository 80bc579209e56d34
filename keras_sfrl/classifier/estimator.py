"""`Classifier`: how every estimator trains, whatever its kind of input."""

import abc
import dataclasses
import functools
import inspect
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self

import keras
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils import check_random_state

from keras_sfrl import __version__, checks
from keras_sfrl._types import Matrix
from keras_sfrl.backends import backend
from keras_sfrl.classifier import decisions, display, recall
from keras_sfrl.classifier.blend import fit_blend
from keras_sfrl.classifier.clustering import Known
from keras_sfrl.classifier.examiner import Examiner
from keras_sfrl.classifier.examples import Examples, Reader
from keras_sfrl.classifier.found_groups import learn_groups, sample_rows
from keras_sfrl.classifier.model import ClassifierModel, batch_sizes
from keras_sfrl.classifier.rows import Rows, held_share, training_classes
from keras_sfrl.classifier.sampling import Sampling
from keras_sfrl.fingerprints import Seen, fingerprints
from keras_sfrl.frames.cells import DataWarning
from keras_sfrl.frames.classes import Classes
from keras_sfrl.frames.writing import to_plain
from keras_sfrl.model.fair_model import FairContrastiveModel
from keras_sfrl.people import People, joined, one_row_each
from keras_sfrl.streams.sources import Selection

Method = Callable[[FairContrastiveModel, Rows], dict[str, list]]
"""Goes on from pre-training, and returns each epoch's logs."""

_MOST_COPIES, _MOST_LABELS_TO_CHECK_GROUPS_BY = 5, 1000
_SHARED_SETTINGS = """\
        classes: the labels that are classes, or "all". Needed only where a label such
            as -1 or `NA` may as well mean that a row has none.
        unlabeled: the labels that do mean so, beside missing ones.
        positive: the class that `threshold` and audits speak of. By default the last
            of two classes in sorted order, whatever their case.
        threshold: the probability from which the positive class is predicted. None
            predicts the likeliest class. It may be changed after `fit`.
        recall: sets the threshold to find this share of the positives, by out-of-fold
            scores, for which `fit` trains five more models.
        select: sets the threshold to select this share of the unlabeled examples.
        class_weight: "balanced", or a dict by class. It multiplies rows' weights.
        balance: the accuracy that the model may spend on evening out the groups that it
            found: 0.01 is one point. It treats them differently on purpose, which law
            may forbid. It may be changed after `fit`.
        units: the widths of the encoder's layers. The last is that of `transform`.
        corruption: how far each view departs from its example, from 0 to 1. In a table
            it is the share of a row's cells that are replaced.
        top_k, temperature, head_steps, weighting, supervision: as in
            `FairContrastiveModel`.
        learning_rate, head_learning_rate: Adam's, for the encoder and the head.
        epsilon: Adam's. A large one keeps a rare feature's weights from moving as
            fast as a common one's.
        blend: the share of the logits that comes from a logistic regression. That is
            left out if the held-back rows clearly favor the network alone.
        epochs: the most epochs. 0 trains on the labeled rows alone.
        steps_per_epoch: the steps between looks at the held-back rows. None is one
            pass over the examples.
        batch_size: unlabeled rows in each step.
        patience: training stops after this many epochs with no gain.
        validation_fraction: the share of each class that is held back.
        random_state: fixes every draw.
        verbose: 0 prints nothing.

    Attributes:
        classes_: in the order of `predict_proba`'s columns.
        held_logits_: after `fit`, the logits of the held-back rows, as unseen ones.
        history_: a DataFrame of each epoch's logs.
        label_: the name of the labels, if they had one.
        model_: the Keras model. Its `network` is the `FairContrastiveModel`.
        trials_: after `tuning.tune`, a DataFrame of the trials, best first.
"""


class TrainingSet(NamedTuple):
    """Examples and their labels, read once for any number of trainings.

    Attributes:
        classes: their names, by index.
        seed: it split the rows, and seeds the network.
        facts: what the model will know of them.
    """

    classes: list
    reader: Reader
    rows: Rows
    seed: int
    facts: dict[str, Any]


@dataclasses.dataclass(kw_only=True, repr=False, eq=False)
class Classifier(Examiner):
    """A subclass's docstring ends with its own settings, which these are added to."""

    classes: Classes = None
    unlabeled: Any = ()
    positive: Any = None
    threshold: float | None = None
    recall: float | None = None
    select: float | None = None
    class_weight: Mapping | Literal["balanced"] | None = None
    balance: float = 0.0
    units: Sequence[int] = (128, 64)
    corruption: float = 0.3
    top_k: int | float | Literal["auto"] = "auto"
    temperature: float = 0.5
    head_steps: int = 1
    weighting: Literal["alignment", "uniform"] = "alignment"
    supervision: float = 0.9
    learning_rate: float = 3e-3
    head_learning_rate: float = 1e-3
    epsilon: float = 1e-2
    blend: float = 0.5
    epochs: int = 80
    steps_per_epoch: int | None = 25
    batch_size: int = 128
    patience: int = 5
    validation_fraction: float = 0.2
    random_state: int | np.random.RandomState | None = None
    verbose: int = 1

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        own = inspect.cleandoc(cls.__doc__ or "")
        cls.__doc__ = f"{own}\n{textwrap.dedent(_SHARED_SETTINGS)}"

    # What a kind of input adds, beside what `Predictor` asks for

    may_hold_copies: ClassVar[bool] = True
    """Whether equal examples are copies of one, rather than strangers who are alike."""

    @abc.abstractmethod
    def learn_to_read(
        self,
        examples: Examples,
        labels: pd.Series,
        classes: np.ndarray,
        withheld: Sequence[str] = (),
    ) -> tuple[Reader, Matrix]:
        """A reader that passes over the `withheld` columns, and its matrix of these."""

    @abc.abstractmethod
    def _new_layers(self, reader: Any, seed: int) -> tuple[keras.Layer, keras.Layer]:
        """The encoder and the augmenter."""

    def _new_model(self, reader: Any, *arguments: Any) -> ClassifierModel:
        return self.model_class(*arguments)

    # Training

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        entity: Any = None,
        picked: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Trains from the start.

        Args:
            X: the examples, as the class describes them.
            y: each one's label, or the name of the column that holds them. A missing
                label marks an unlabeled example.
            entity: the id of each one's person, or the name of that column. All of a
                person's examples are then held back, or none.
            picked: whether each was labeled on `suggest`'s advice, or that column.
                Those are no sample: they are trained on, and estimate nothing.
            sample_weight: how much each labeled one counts, or that column.
        """
        given = {"entity": entity, "picked": picked, "sample_weight": sample_weight}
        training = self.read(X, y, **given)
        return self.train(training).complete(training)

    def read(self, X: Any, y: Any = None, **given: Any) -> TrainingSet:
        """The first part of `fit`: it checks the settings and reads the examples."""
        self.check_settings()
        examples = self.examples(X).given(**given)
        examples.require_only_records()
        labels = self.training_labels(examples, y)
        levels = training_classes(labels, self.classes, self.unlabeled)
        names = levels.names()
        positive = self._positive_among(names)
        reader, matrix = self.learn_to_read(
            examples, labels, levels.codes, examples.withheld
        )
        training = self.split(examples, reader, matrix, levels.codes, names)
        if self.verbose:
            display.print_columns(reader.notes)
            display.print_classes(names, levels.counts, positive)
            display.print_parts(training.rows)
        facts = {"label": to_plain(labels.name)}
        if examples.entity is not None:
            facts["entity"] = {"column": to_plain(examples.entity.name)}
        return training._replace(facts=training.facts | facts)

    def split(
        self,
        examples: Examples,
        reader: Reader,
        matrix: Matrix,
        classes: np.ndarray,
        names: list,
    ) -> TrainingSet:
        seed = int(check_random_state(self.random_state).randint(2**30))
        marks = reader.marks(examples.inputs, matrix)
        sampling = self._sampling(examples, marks, classes, names)
        share = held_share(self.validation_fraction, matrix, sampling.drawn(classes))
        rows = Rows.split(matrix, classes, share, seed, sampling)
        facts: dict[str, Any] = {"label": None, "seen": Seen.of(marks).to_dict()}
        facts["validation_fraction"] = share
        if len(picked := np.flatnonzero(sampling.is_picked)):
            prints = fingerprints(Selection(marks, picked))
            facts["picked"] = Seen.nothing().plus(prints).to_dict()
        if self.recall is not None:
            is_positive = sampling.drawn(rows.classes) == self._positive_among(names)
            people = one_row_each(sampling.people, np.flatnonzero(is_positive))
            recall.require_enough_positives(len(people), self.recall)
        return TrainingSet(names, reader, rows, seed, facts)

    def _sampling(
        self, examples: Examples, marks: Matrix, classes: np.ndarray, names: Any
    ) -> Sampling:
        people = self.people_among(examples, marks)
        return Sampling.of(examples, people, classes, names, self.class_weight)

    def people_among(self, examples: Examples, marks: Matrix) -> People:
        """Copies of one example count as one person's. Many are a placeholder."""
        if not self.may_hold_copies:
            return joined(examples.people)
        _, example, uses = np.unique(
            fingerprints(marks), return_inverse=True, return_counts=True
        )
        own = len(uses) + np.arange(len(example))
        return joined(
            examples.people, np.where(uses[example] > _MOST_COPIES, own, example)
        )

    def train(self, training: TrainingSet, method: Method | None = None) -> Self:
        """The second part of `fit`. A peer brings a `method` in place of ours."""
        names, reader, rows, seed, facts = training
        network = self._new_network(reader, len(names), seed)
        self._pretrain(network, training)
        history = (method or self._train)(network, rows) if self.epochs else {}

        held = rows.held
        logits = _network_logits(network, held.x)
        scale = decisions.calibrating_scale(logits, held.y, held.weights)
        blend = fit_blend(reader, rows, scale * logits, self.blend)
        self.held_logits_ = blend.held_logits if blend else scale * logits
        scale *= 1 - self.blend if blend else 1

        classes = pd.Index(names, tupleize_cols=False).to_numpy()
        facts = facts | {
            "classes": to_plain(names),
            "class_type": classes.dtype.str,
            "columns": list(reader.notes),
            "history": history,
            "release": __version__,
        }
        model = self._new_model(reader, network, facts, blend is not None)
        return self._adopt(model.weighted(scale, blend and blend.weights), classes)

    def complete(self, training: TrainingSet) -> Self:
        """The last part of `fit`, which peers and trials do without.

        It finds the groups, and scores what `select` and `recall` go by.
        """
        trained, (names, reader, rows, seed, _) = self.model_, training
        width = getattr(reader.encoding, "width", 0)
        sampled = sample_rows(rows.inputs, width, len(names), seed)
        # Picked rows count as unlabeled, or `select` would miss those near its cut.
        drawn = rows.sampling.drawn(rows.classes)
        sample, is_labeled = rows.inputs[sampled], drawn[sampled] >= 0
        logits, vectors = trained.logits_and_vectors(sample)
        known = np.flatnonzero(drawn >= 0)
        known = known[:: -(-len(known) // _MOST_LABELS_TO_CHECK_GROUPS_BY)]
        labeled = Known(trained.grouped_by(rows.inputs[known]), drawn[known])
        found, group = learn_groups(vectors, logits, is_labeled, labeled, seed)
        facts = trained.facts | {
            "traits": reader.describe(sample, group),
            "unlabeled_in_forecast": int(np.sum(~is_labeled)),
        }
        linear = trained.linear and trained.linear.get_weights()
        model = self._new_model(reader, trained.network, facts, bool(linear), found)
        model.weighted(float(trained.scale.numpy()), linear)
        if self.recall is not None:
            if self.verbose:
                print(f"Training {recall.FOLDS} more models, for `recall`", flush=True)
            folds = (
                (self.on_part(training, kept, rows.classes).model_, tested)
                for kept, tested in rows.folds(recall.FOLDS, seed)
            )
            positive = self._positive_among(names)
            with backend.many_models():
                unseen = recall.score_unseen(model, folds, rows, sample, positive)
            model.update_facts(unseen=unseen.to_dict())
        self._adopt(model, self.classes_)
        if self.verbose:
            policy = self._policy()
            display.print_finds(policy, model, self.held_logits_, rows, self.positive_)
            display.print_found_groups(self._found_groups(), policy.balance_summary())
        return self

    def on_part(
        self, training: TrainingSet, rows: np.ndarray, classes: np.ndarray
    ) -> Self:
        """A quiet copy, trained on those rows with those classes."""
        part = training.rows.take(
            rows, classes, training.facts["validation_fraction"], training.seed
        )
        return clone(self).set_params(verbose=0).train(training._replace(rows=part))

    def check_settings(self) -> None:
        for name, least in ("epochs", 0), ("patience", 1), ("batch_size", 2):
            checks.whole_number(name, getattr(self, name), least=least)
        for name in "learning_rate", "head_learning_rate", "epsilon":
            checks.positive_number(name, getattr(self, name))
        for name in "corruption", "blend", "validation_fraction", "balance":
            checks.share(name, getattr(self, name))
        if not 0 < self.validation_fraction <= 0.5:
            rule = "above 0 and at most 0.5"
            raise checks.refuse("validation_fraction", rule, self.validation_fraction)

    def _new_network(
        self, reader: Reader, num_classes: int, seed: int
    ) -> FairContrastiveModel:
        network = FairContrastiveModel(
            *self._new_layers(reader, seed),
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
            adam(self._encoder_rate()), adam(float(self.head_learning_rate))
        )
        return network

    def _encoder_rate(self) -> float:
        return float(self.learning_rate)

    def _pretrain(
        self,
        network: FairContrastiveModel,
        training: TrainingSet,
        epochs: int | str = "auto",
    ) -> None:
        rows, verbose = training.rows, display.bar_verbosity(self.verbose)
        people, is_picked, *_ = rows.sampling.take(rows.is_trained)
        options = {"pretrain_epochs": epochs, "entity": people, "picked": is_picked}
        self._fit(network, rows, epochs=0, verbose=verbose, **options)

    def _train(self, network: FairContrastiveModel, rows: Rows) -> dict[str, list]:
        stop = keras.callbacks.EarlyStopping(
            patience=self.patience, restore_best_weights=True
        )
        return self._fit(
            network,
            rows,
            epochs=self.epochs,
            validation_data=tuple(rows.held),
            validation_batch_size=batch_sizes(rows.inputs)[-1],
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
        if rows.inputs.ndim == 2 and not isinstance(network.top_k, int):
            # More than the model's own choice: they cost little, and steady the top k.
            options["labeled_batch_size"] = max(2 * self.batch_size, 128)
        return network.fit(rows.unlabeled(self.batch_size), rows.labeled, **options)

    # Where the method looked

    def hardest_rows(self, X: Any, y: Any = None, **given: Any) -> pd.DataFrame:
        """The labeled rows that make up the top-k loss, hardest first.

        Give what `fit` got. Wrong labels tend to lead the list.

        Returns:
            `row`, a position in `X`; its `label` and `prediction`; and its `loss`.
        """
        index, rows = self._training_rows(X, y, **given)
        inputs, classes, weights = rows.labeled
        logits = _network_logits(self.model_.network, inputs[:])
        losses = weights * decisions.row_losses(logits, classes)
        k = self.model_.network.top_k_rows(len(classes))
        hardest = np.argsort(-losses, kind="stable")[:k]
        places = np.flatnonzero(rows.is_trained)[hardest]
        table = {
            "row": places,
            "label": self.classes_[classes[hardest]],
            "prediction": self.decide(
                self.probabilities_of(Selection(rows.inputs, places))
            ),
            "loss": losses[hardest],
        }
        return pd.DataFrame(table, index[places])

    def unlabeled_weights(
        self, X: Any, y: Any = None, draws: int | None = None, **given: Any
    ) -> pd.Series:
        """The weight that the next step would give each unlabeled row.

        Give what `fit` got. Weights average 1. Each is the mean over `draws` random
        batches, as in `FairContrastiveModel.example_weights`, so sums over many rows
        are the steadiest.
        """
        index, rows = self._training_rows(X, y, **given)
        weights = self.model_.network.example_weights(
            Selection(rows.inputs, np.flatnonzero(rows.classes < 0)),
            rows.labeled,
            batch_size=self.batch_size,
            draws=draws,
        )
        return pd.Series(weights, index[rows.classes < 0], name="weight")

    def _training_rows(
        self, X: Any, y: Any, entity: Any = None, **given: Any
    ) -> tuple[pd.Index, Rows]:
        examples = self._with_people(self._known_examples(X), entity).given(**given)
        reader, model = self._reader(), self.model_
        if examples.entity is None and "entity" in model.facts:
            raise ValueError("`fit` got `entity`: give it here too.")
        if examples.picked is None and "picked" in model.facts:
            raise ValueError("`fit` got `picked`: give it here too.")
        classes = self._class_codes(self.training_labels(examples, y))
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            matrix = reader.matrix(examples.inputs)  # `fit` has warned.
        marks = reader.marks(examples.inputs, matrix)
        sampling = self._sampling(examples, marks, classes, self.classes_)
        share, seed = model.facts["validation_fraction"], model.network.progress.seed
        return examples.table.index, Rows.split(matrix, classes, share, seed, sampling)


def _network_logits(network: FairContrastiveModel, inputs: np.ndarray) -> np.ndarray:
    kernel, bias = network.head.get_weights()
    return network.embed(inputs, batch_sizes(inputs)[-1]).astype(float) @ kernel + bias
