"""Trains on Adult with 1,000 labels, and reports accuracy by sex, never seen."""

import argparse

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

import keras_sfrl as sfrl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--steps", type=int, help="per epoch; by default, one pass")
parser.add_argument("--gradients", choices=["jvp", "jacobian"], default="jvp")
args = parser.parse_args()
keras.utils.set_random_seed(args.seed)

table = sfrl.datasets.load_adult()
order = np.random.default_rng(args.seed).permutation(len(table))
test, labeled, unlabeled = np.split(order, [len(table) // 5, len(table) // 5 + 1000])


def encode(column: pd.Series) -> np.ndarray:
    """One-hot or standardized, by what the unlabeled rows hold."""
    seen = column.iloc[unlabeled]
    if column.dtype == "category":
        return np.stack([column == value for value in seen.dropna().unique()], axis=1)
    return ((column - seen.mean()) / seen.std()).to_numpy()[:, None]


inputs = table.drop(columns=["income", "sex", "race", "fnlwgt"])
blocks = [encode(column) for _, column in inputs.items()]
x, y = np.hstack(blocks, dtype="float32"), (table.income == ">50K").to_numpy("int32")

from_rows = tf.data.Dataset.from_tensor_slices
model = sfrl.FairContrastiveModel(
    sfrl.encoders.mlp(),
    sfrl.augmenters.TableAugmenter([block.shape[1] for block in blocks]),
    num_classes=2,
    gradients=args.gradients,
)
model.compile(optimizer="adam", head_optimizer="adam")
model.fit(
    from_rows(x[unlabeled]).shuffle(len(unlabeled)).batch(256, drop_remainder=True),
    labeled=from_rows((x[labeled], y[labeled])).batch(512),
    epochs=args.epochs,
    steps_per_epoch=args.steps,
)

predicted = model.predict(x[test], batch_size=4096, verbose=0).argmax(axis=1)
results = table.iloc[test].assign(correct=predicted == y[test])
print(f"\n{'test rows':<10}{'size':>6}{'accuracy':>10}{'recall of >50K':>16}")
for name, rows in [("All", results), *results.groupby("sex", observed=True)]:
    recall = rows.correct[rows.income == ">50K"].mean()
    print(f"{name:<10}{len(rows):>6}{rows.correct.mean():>10.1%}{recall:>16.1%}")
