"""Pre-training on the labeled rows, and the choice of k that follows from it."""

import functools
import itertools
import math
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from keras_sfrl.backends import backend
from keras_sfrl.method.networks import Labeled
from keras_sfrl.method.progress import PRETRAINING, Progress
from keras_sfrl.model.monitoring import non_finite_error, say
from keras_sfrl.people import People
from keras_sfrl.streams.labeled import (
    Redraw,
    classes_of,
    endless_batches,
    split_in_order,
)
from keras_sfrl.streams.pairing import PairedStreams
from keras_sfrl.streams.shards import trimmed
from keras_sfrl.streams.sources import take_rows

HOLD_OUT_EVERY = 5
MAX_BATCH_SIZE = 64
MAX_EPOCHS = 200
# Batch statistics trail the weights by about a hundred steps.
PATIENCE_STEPS, PATIENCE_EPOCHS = 200, 3
# With more labeled rows than these allow, stopping would cost more than it saves.
MOST_STEPS_UNSEEN, MOST_ROWS_TO_STOP_ON = 500, 8192
MARGIN_OVER_COLLAPSE = 1.5
SMALLEST_SHARE = 0.1


def pretrain(
    model: keras.Model, streams: PairedStreams, epochs: int | str, verbose: int
) -> None:
    """Trains on the labeled rows alone, and then fixes k if that is "auto"."""
    chooses_k, stops_early = model.top_k == "auto", epochs == "auto"
    model.progress.reseed(model)
    rng = model.progress.rng(PRETRAINING)
    trained = unseen = streams.labeled
    redraw = streams.redraw
    if stops_early or chooses_k:
        trained, unseen = hold_out(trained, rng, streams.people, streams.is_picked)
        # In a new order, the held-back rows could not be kept apart.
        redraw = redraw if streams.keeps_order else None
        redraw = redraw and functools.partial(_trained_part, redraw, model.progress)

    trainer = Pretrainer(model, streams.labeled_batch_size)
    if epochs:
        say(verbose, f"Pre-training on {len(trained.y)} labeled rows")
        limit = MAX_EPOCHS if isinstance(epochs, str) else epochs
        stop_on = unseen if stops_early else None
        trainer.train(trained, limit, stop_on, rng, verbose, redraw)
    if chooses_k:
        error = (
            trainer.error(unseen) if epochs else trainer.probe_error(trained, unseen)
        )
        rows = len(unseen.y)
        say(verbose, f"The error on {rows} labeled rows not trained on is {error:.1%}")
        error += (1 - error) * streams.repeated_share  # They may all be mislabeled.
        share = safe_share(error, rows, model.num_classes)
        # Picked rows are hard by design, and would crowd all others out of the top k.
        model.progress.share = share + (1 - share) * float(streams.is_picked.mean())
    model.progress.pretrained = True


def hold_out(
    rows: Labeled,
    rng: np.random.Generator,
    people: People = None,
    is_picked: np.ndarray | None = None,
) -> tuple[Labeled, Labeled]:
    order = rng.permutation(np.flatnonzero(rows.weights))
    drawn = order if is_picked is None else order[~is_picked[order]]
    count = len(drawn if people is None else np.unique(people[drawn]))
    if count < HOLD_OUT_EVERY:
        received = f"{count} labeled rows" if people is None else f"{count} people"
        raise ValueError(
            f'"auto" holds back one labeled row in {HOLD_OUT_EVERY}: give `top_k` and '
            f"`pretrain_epochs` as numbers. Received: {received}"
        )
    return split_in_order(rows, order, 1 / HOLD_OUT_EVERY, people, is_picked)


def _trained_part(redraw: Redraw, progress: Progress) -> Labeled:
    """A new draw of the same examples, as the same generator picks them."""
    return hold_out(redraw(), progress.rng(PRETRAINING))[0]


def safe_share(error: float, rows: int, num_classes: int) -> float:
    """The share of a labeled batch to take as k, given the error on unseen rows.

    Below C / (C - 1) times the error rate, predicting nothing has the best top-k loss.
    """
    likely_error = error + math.sqrt(error * (1 - error) / rows)
    collapse = likely_error * num_classes / (num_classes - 1)
    return min(1.0, max(SMALLEST_SHARE, MARGIN_OVER_COLLAPSE * collapse))


def _error(logits: np.ndarray, labeled: Labeled) -> float:
    is_wrong = logits.argmax(axis=1) != classes_of(labeled)
    return float(np.average(is_wrong, weights=labeled.weights))


class _Outputs(NamedTuple):
    features: np.ndarray
    logits: np.ndarray
    losses: np.ndarray


class Pretrainer:
    """Trains encoder and head on labeled rows, and leaves the optimizers as new.

    Args:
        share: the loss is the mean over this share of the rows, the hardest ones.
    """

    def __init__(
        self, model: keras.Model, batch_size: int, *, share: float = 1.0
    ) -> None:
        algorithm = model.algorithm()
        self._share, self._devices = share, backend.devices(model).count
        self._weights = model.weights
        self._optimizer_state = model.optimizer.variables
        self._projector_weights = algorithm.networks.projector_weights
        self._batch_size = max(min(batch_size, MAX_BATCH_SIZE), self._devices)
        networks = algorithm.networks

        def step(labeled: Labeled) -> float:
            with backend.random_state(model.seed_generator, networks.dropout_states):
                return algorithm.pretraining_step(labeled, self._k(labeled.y.shape[0]))

        def judge(labeled: Labeled) -> tuple:
            features = backend.spread(networks.features, labeled.x)
            logits = networks.head(features)
            return features, logits, labeled.losses(logits)

        state = [*model.variables, *self._optimizer_state, algorithm.halted]
        self._step = backend.make_function(model, step, state, spreads=True)
        self._judge = backend.make_function(model, judge, model.variables, spreads=True)

    def _k(self, rows: int) -> int:
        return max(1, round(self._share * rows))

    def _loss(self, labeled: Labeled) -> float:
        losses = np.sort(self._outputs(labeled).losses)
        return float(losses[-self._k(len(losses)) :].mean())

    def _outputs(self, labeled: Labeled) -> _Outputs:
        rows = len(labeled.y)
        batches = endless_batches(labeled, min(rows, self._batch_size), None)
        count = math.ceil(rows / self._batch_size)
        results = [self._judge(batch) for batch in itertools.islice(batches, count)]
        return _Outputs._make(
            np.concatenate([ops.convert_to_numpy(part) for part in parts])[:rows]
            for parts in zip(*results, strict=True)
        )

    def error(self, unseen: Labeled) -> float:
        return _error(self._outputs(unseen).logits, unseen)

    def probe_error(self, seen: Labeled, unseen: Labeled) -> float:
        """The error of a ridge classifier on the features, for an untrained head."""
        features, others = self._outputs(seen).features, self._outputs(unseen)
        targets = np.eye(others.logits.shape[1])[classes_of(seen)]
        center, prior = (np.average(a, 0, seen.weights) for a in (features, targets))
        features = (features - center).astype(float)
        weighted = features.T * seen.weights
        gram = weighted @ features
        ridge = (0.1 * np.trace(gram) / len(gram) + 1e-12) * np.eye(len(gram))
        slopes = np.linalg.solve(gram + ridge, weighted @ (targets - prior))
        return _error((others.features - center) @ slopes + prior, unseen)

    def train(
        self,
        labeled: Labeled,
        epochs: int,
        stop_on: Labeled | None,
        rng: np.random.Generator,
        verbose: int,
        redraw: Redraw | None = None,
    ) -> None:
        """With `stop_on`, stops early and keeps the weights that did best on it."""
        size = trimmed(min(len(labeled.y), self._batch_size), self._devices, "labeled")
        batches = endless_batches(labeled, size, rng, redraw)
        steps = math.ceil(len(labeled.y) / size)
        if stop_on is not None:
            steps = min(steps, MOST_STEPS_UNSEEN)
            stride = math.ceil(len(stop_on.y) / MOST_ROWS_TO_STOP_ON)
            stop_on = take_rows(stop_on, slice(None, None, stride))
        patience = max(PATIENCE_EPOCHS, math.ceil(PATIENCE_STEPS / steps))
        progress = keras.utils.Progbar(
            epochs * steps,
            verbose=verbose,
            stateful_metrics=["loss", "held_out_loss"],
        )
        start = best = backend.Snapshot(self._weights + self._optimizer_state)
        best_loss, best_epoch = math.inf, 0
        logs: dict[str, float] = {}
        try:
            for epoch in range(epochs):
                losses = []
                for step in range(epoch * steps, (epoch + 1) * steps):
                    losses.append(float(self._step(next(batches))))
                    if math.isnan(losses[-1]):
                        raise non_finite_error(f"in pre-training, at step {step + 1}")
                    progress.update(step + 1, list(logs.items()), finalize=False)
                logs["loss"] = float(np.mean(losses))
                if stop_on is not None:
                    logs["held_out_loss"] = loss = self._loss(stop_on)
                    if loss < best_loss * 0.999:
                        best = backend.Snapshot(self._weights)
                        best_loss, best_epoch = loss, epoch
                    if epoch - best_epoch >= patience:
                        break
            if stop_on is not None:
                best.restore_if(True, self._weights)
                logs["held_out_loss"] = best_loss
        finally:
            # The projector shares the encoder's optimizer, and so its weight decay.
            start.restore_if(True, self._optimizer_state + self._projector_weights)
        progress.target = (epoch + 1) * steps
        progress.update(progress.target, list(logs.items()), finalize=True)
