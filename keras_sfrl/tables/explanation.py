"""Where the method looks, under a trained network's weights."""

import numpy as np
from keras import ops

from keras_sfrl.augmenters import TableAugmenter
from keras_sfrl.method.losses import cross_entropies, view_weights
from keras_sfrl.model.fair_model import FairContrastiveModel
from keras_sfrl.tables.rows import Rows

_MOST_LABELED_ROWS = 2048


def row_losses(logits: np.ndarray, classes: np.ndarray) -> np.ndarray:
    losses = cross_entropies(*map(ops.convert_to_tensor, (logits, classes)))
    return ops.convert_to_numpy(losses)


def row_weights(
    network: FairContrastiveModel, rows: Rows, batch_size: int, draws: int
) -> np.ndarray:
    """Each unlabeled row's mean weight, over `draws` batches and two views in each."""
    inputs = rows.inputs[rows.classes < 0]
    if len(inputs) < 2 or network.weighting == "uniform":
        return np.ones(len(inputs))
    rng = np.random.default_rng(network.progress.seed)
    augmenter = TableAugmenter(rate=network.augmenter.rate, seed=network.progress.seed)
    x, y = rows.labeled
    most = None if isinstance(network.top_k, int) else _MOST_LABELED_ROWS
    sample = rng.permutation(len(y))[:most]
    labeled, size = (x[sample], y[sample]), min(batch_size, len(inputs))

    totals, counts = np.zeros((2, len(inputs)))
    for _ in range(draws):
        order = rng.permutation(len(inputs))
        for batch in np.resize(order, (-(-len(order) // size), size)):
            views = [augmenter(inputs[batch], training=True) for _ in range(2)]
            views = ops.convert_to_numpy(ops.concatenate(views))
            scores = ops.convert_to_tensor(network.alignment_scores(views, labeled))
            totals[batch] += (
                ops.convert_to_numpy(view_weights(scores)).reshape(2, -1).sum(0)
            )
            counts[batch] += 2
    return totals / counts
