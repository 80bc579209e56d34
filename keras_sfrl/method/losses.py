"""The mathematics of the method: its two losses and the weights of the views."""

from keras import ops

from keras_sfrl._types import Tensor


def unit_vectors(vectors: Tensor) -> Tensor:
    """Scales each row to length 1. A zero row stays zero, and has no gradient."""
    squared_length = ops.sum(vectors * vectors, axis=-1, keepdims=True)
    is_zero = squared_length < 1e-20
    # Dividing by an epsilon instead would let one zero row take all the weight.
    return vectors * ops.where(
        is_zero, 0.0, ops.rsqrt(ops.where(is_zero, 1.0, squared_length))
    )


class ContrastiveLoss:
    """The loss of each of 2n views, and its derivatives by their embeddings.

    With `s_ij = z_i · z_j / τ`, the loss of view i is
    `l_i = log Σ_{j≠i} exp(s_ij) - s_i,pair(i)`, so that `∂l_i/∂s_ij = A_ij`, where A
    is the softmax of each row of s less 1 at the pair. Both derivatives are products
    with A. Written out, they share one (2n, 2n) matrix, where automatic
    differentiation would make several.

    Args:
        embeddings: the unit vectors z, of shape (2n, d). Rows i and i + n are a pair.
        temperature: τ.
    """

    def __init__(self, embeddings: Tensor, temperature: float) -> None:
        view_count = ops.shape(embeddings)[0]
        index = ops.arange(view_count)
        self._pair = (index + view_count // 2) % view_count
        self._scaled = embeddings / temperature

        similarity = ops.matmul(self._scaled, ops.transpose(embeddings))
        similarity = ops.where(index[:, None] == index, float("-inf"), similarity)
        largest = ops.stop_gradient(ops.max(similarity, axis=1, keepdims=True))
        self._exponentials = ops.exp(similarity - largest)
        self._totals = ops.sum(self._exponentials, axis=1, keepdims=True)
        positive = ops.sum(self._scaled * self._of_pair(embeddings), axis=1)
        self.values = (ops.log(self._totals) + largest)[:, 0] - positive
        self._pull = self._times_a(self._scaled)

    def _of_pair(self, rows: Tensor) -> Tensor:
        return ops.take(rows, self._pair, axis=0)

    def _times_a(self, rows: Tensor) -> Tensor:
        return ops.matmul(self._exponentials, rows) / self._totals - self._of_pair(rows)

    def along(self, tangents: Tensor) -> Tensor:
        """How fast each loss changes as the embeddings move along `tangents`."""
        own, others = tangents * self._pull, self._scaled * self._times_a(tangents)
        return ops.sum(own + others, axis=1)

    def gradient(self, weights: Tensor) -> Tensor:
        """The gradient of `Σ weights_i l_i` by the embeddings."""
        weighted = weights[:, None] * self._scaled
        as_negative = ops.matmul(
            ops.transpose(self._exponentials), weighted / self._totals
        )
        return weights[:, None] * self._pull + as_negative - self._of_pair(weighted)


def class_indices(labels: Tensor) -> Tensor:
    """Class numbers of shape (M,), from labels of shape (M,), (M, 1) or one-hot."""
    if len(labels.shape) == 2:
        labels = labels[:, 0] if labels.shape[1] == 1 else ops.argmax(labels, axis=1)
    return ops.cast(labels, "int32")


def cross_entropies(logits: Tensor, labels: Tensor) -> Tensor:
    """The cross-entropy of each row."""
    is_label = class_indices(labels)[:, None] == ops.arange(logits.shape[1])
    return -ops.sum(ops.where(is_label, ops.log_softmax(logits), 0.0), axis=1)


def top_k_loss(losses: Tensor, k: int) -> Tensor:
    """The mean of the k largest losses.

    It equals the paper's `λ + Σ max(loss - λ, 0) / k`, with λ the k-th largest.
    """
    return ops.mean(ops.top_k(losses, k)[0])


def top_k_by_logit(logits: Tensor, labels: Tensor, losses: Tensor, k: int) -> Tensor:
    """The gradient of the mean cross-entropy of the k rows of the largest `losses`."""
    rows = ops.top_k(losses, k)[1]
    shares = ops.segment_sum(ops.ones((k,), logits.dtype) / k, rows, logits.shape[0])
    is_label = class_indices(labels)[:, None] == ops.arange(logits.shape[1])
    return shares[:, None] * (ops.softmax(logits) - ops.cast(is_label, logits.dtype))


def view_weights(scores: Tensor) -> Tensor:
    """The positive parts of the scores, scaled to average 1; all 0 if there are none.

    No epsilon enters, so scores of 1e-30 weigh the same as scores of 1. A NaN stays
    a NaN, for the loss scaler or the check of the step to see.
    """
    kept = ops.where(scores <= 0, 0.0, scores)
    mean = ops.mean(kept)
    return kept / ops.where(mean == 0, 1.0, mean)
