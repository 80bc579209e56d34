"""What `fit` and `evaluate` log. None of it needs groups."""

import math

import keras
from keras import ops

from keras_sfrl._types import Tensor
from keras_sfrl.backends.keras_internals import MetricsList
from keras_sfrl.method.losses import class_indices
from keras_sfrl.method.networks import Labeled
from keras_sfrl.method.step import StepReport


def _hits(labels: Tensor, logits: Tensor) -> Tensor:
    return ops.cast(class_indices(logits) == class_indices(labels), "float32")


class TrainingLogs(keras.metrics.Metric):
    """Means over an epoch's steps, each step weighted by its number of views."""

    _NAMES = ("top_k_loss", "contrastive_loss", "accuracy", "kept_views")

    def __init__(self) -> None:
        super().__init__(name="training_logs", dtype="float32")
        self.totals = self.add_variable((len(self._NAMES) + 1,), "zeros", "float32")
        self.halted = self.add_variable((), "zeros", "float32")

    def record(self, labeled: Labeled, report: StepReport) -> dict[str, Tensor]:
        """Adds a step, and returns the logs so far: all NaN once training halted."""
        values = [
            ops.cast(report.top_k_loss, "float32"),
            ops.cast(report.contrastive_loss, "float32"),
            ops.mean(_hits(labeled.y, report.logits)),
            ops.mean(ops.cast(report.view_weights > 0, "float32")),
            ops.ones((), "float32"),
        ]
        view_count = ops.cast(ops.shape(report.view_weights)[0], "float32")
        totals = self.totals.assign_add(ops.stack(values) * view_count)
        means = ops.where(self.halted > 0, float("nan"), totals / totals[-1])
        return {name: means[index] for index, name in enumerate(self._NAMES)}

    def result(self) -> dict[str, Tensor]:
        return {}  # Keras would show these in evaluation too.


class TopKLoss(keras.metrics.Metric):
    """The mean of the largest of all losses, however they were batched.

    Losses are summed in narrow bins. Only the bin that holds the k-th loss is
    averaged, so the result is at most 0.4% low, and usually exact to five digits.
    """

    _direction = "down"
    _BINS = 4096
    _LOG_SMALLEST, _LOG_LARGEST = math.log(1e-4), math.log(1e3)

    def __init__(self) -> None:
        super().__init__(name="top_k_loss", dtype="float32")
        self.counts = self.add_variable((self._BINS,), "zeros", "float32")
        self.sums = self.add_variable((self._BINS,), "zeros", "float32")

    def update_state(self, losses: Tensor) -> None:
        losses = ops.cast(losses, "float32")
        below_largest = self._LOG_LARGEST - ops.log(ops.nan_to_num(losses) + 1e-30)
        position = below_largest / (self._LOG_LARGEST - self._LOG_SMALLEST) * self._BINS
        bins = ops.cast(ops.clip(position, 0, self._BINS - 1), "int32")
        self.counts.assign_add(ops.segment_sum(ops.ones_like(losses), bins, self._BINS))
        self.sums.assign_add(ops.segment_sum(losses, bins, self._BINS))

    def result(self, top_k: int | float = 1.0) -> Tensor:
        """`top_k` is a number of rows if it is an int, and otherwise their share."""
        counts = self.counts.value
        rows = ops.sum(counts)
        k = ops.minimum(rows, top_k) if isinstance(top_k, int) else top_k * rows
        k = ops.maximum(ops.round(k), 1.0)
        taken = ops.clip(k - (ops.cumsum(counts) - counts), 0.0, counts)
        return ops.sum(self.sums * taken / ops.maximum(counts, 1.0)) / k


class WorstClassAccuracy(keras.metrics.Metric):
    """The lowest recall of any class that occurs."""

    _direction = "up"

    def __init__(self, num_classes: int) -> None:
        super().__init__(name="worst_class_accuracy", dtype="float32")
        self.hits = self.add_variable((num_classes,), "zeros", "float32")
        self.rows = self.add_variable((num_classes,), "zeros", "float32")

    def update_state(self, classes: Tensor, logits: Tensor) -> None:
        hits, size = _hits(classes, logits), self.hits.shape[0]
        self.hits.assign_add(ops.segment_sum(hits, classes, size))
        self.rows.assign_add(ops.segment_sum(ops.ones_like(hits), classes, size))

    def result(self) -> Tensor:
        recalls = self.hits / ops.maximum(self.rows, 1.0)
        return ops.min(ops.where(self.rows > 0, recalls, 1.0))


class EvaluationLogs(MetricsList):
    """Callbacks look into a `MetricsList` to learn whether more or less is better."""

    def __init__(self, num_classes: int) -> None:
        metrics = [
            TopKLoss(),
            keras.metrics.SparseCategoricalAccuracy("accuracy", dtype="float32"),
            WorstClassAccuracy(num_classes),
        ]
        super().__init__(metrics, name="evaluation_logs")

    def record(self, labeled: Labeled, logits: Tensor, top_k: int | float) -> dict:
        """Adds a batch, and returns the logs so far. A bad label makes the loss NaN."""
        top_k_loss, accuracy, worst_class = self.metrics
        classes = ops.clip(class_indices(labeled.y), 0, logits.shape[1] - 1)
        given = ops.cast(labeled.y, "float32")
        if len(given.shape) == 2 and given.shape[1] > 1:
            is_valid = (ops.max(given, axis=1) == 1) & (ops.sum(given, axis=1) == 1)
        else:
            is_valid = ops.reshape(given, [-1]) == ops.cast(classes, "float32")
        top_k_loss.update_state(
            ops.where(is_valid, labeled.losses(logits), float("nan"))
        )
        accuracy.update_state(classes, logits)
        worst_class.update_state(classes, logits)
        return {
            top_k_loss.name: top_k_loss.result(top_k),
            accuracy.name: accuracy.result(),
            worst_class.name: worst_class.result(),
        }

    def result(self) -> dict[str, Tensor]:
        return {}  # Keras would show these in training too.
