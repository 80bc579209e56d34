"""Reuses a trained encoder for another label: freeze it, fit a new head, and audit.

python -m recipes.fashion tinted
python -m recipes.reuse results/tinted/model.keras

The first label was T-shirt or dress against pullover or coat. The new one is T-shirt or
pullover against dress or coat. Fairness on the first need not carry over.
"""

import argparse
from pathlib import Path

import keras
import numpy as np

import keras_sfrl as sfrl
from recipes import fashion


def relabeled(images: fashion.Images) -> fashion.Images:
    is_long = np.isin(images.garment, (fashion.DRESS, fashion.COAT))
    return images._replace(y=is_long.astype(int))


def reuse(encoder: keras.Model, images: fashion.Images, seed: int) -> keras.Model:
    x, y, *_ = relabeled(images)
    labeled = x[: fashion.LABELED], y[: fashion.LABELED]
    return sfrl.fit_head(encoder, labeled, num_classes=2, seed=seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    fashion.add_source(parser)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    # The encoder is a model of its own, and can be handed on without the rest.
    path = args.model.with_stem(f"{args.model.stem}-encoder")
    keras.saving.load_model(args.model).encoder.save(path)
    encoder = keras.saving.load_model(path)

    images, test = fashion.load_task("tinted", args.seed, args.folder)
    print(fashion.audit(reuse(encoder, images, args.seed), relabeled(test)))


if __name__ == "__main__":
    main()
