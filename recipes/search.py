"""From a TFDS data set, through a Hyperband search, to a versioned SavedModel.

python -m recipes.search fashion_mnist --labeled 1000

Run it again to resume a search that was stopped.
"""

import argparse
from pathlib import Path

import keras
import keras_tuner

import keras_sfrl as sfrl


def make_encoder(hp: keras_tuner.HyperParameters) -> keras.Layer:
    width = hp.Choice("first_filters", [8, 16])
    return sfrl.encoders.conv_net((width, 2 * width, 4 * width), seed=0)


def make_augmenter(hp: keras_tuner.HyperParameters) -> keras.Layer:
    return sfrl.augmenters.ImageAugmenter(crop_area=(0.4, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="its name in TFDS")
    parser.add_argument("--data-dir", help="where TFDS keeps data sets")
    parser.add_argument("--image-size", type=int, default=28)
    parser.add_argument("--labeled", type=int, default=1000)
    parser.add_argument("--epochs", type=int, default=8, help="the most, in any trial")
    parser.add_argument("--steps", type=int, default=100, help="in each epoch")
    args = parser.parse_args()

    data = sfrl.datasets.from_tfds(
        args.dataset,
        labeled=args.labeled,
        image_size=args.image_size,
        batch_size=64,
        data_dir=args.data_dir,
    )
    name = args.dataset.replace("/", "-").replace(":", "-")
    tuner = keras_tuner.Hyperband(
        sfrl.tuning.FairContrastiveHyperModel(
            make_encoder, make_augmenter, data.num_classes
        ),
        objective="val_loss",
        max_epochs=args.epochs,
        seed=1,
        directory=Path("results", name),
        # Other options make other trials, which must not be resumed.
        project_name=f"{args.labeled}-{args.image_size}-{args.epochs}-{args.steps}",
    )
    # It holds back a fifth of the labeled images. The audit images play no part.
    tuner.search(
        data.unlabeled, labeled=data.labeled, steps_per_epoch=args.steps, verbose=2
    )

    (model,) = tuner.get_best_models()
    print(tuner.get_best_hyperparameters()[0].values)
    accuracy = model.evaluate(data.audit, verbose=0, return_dict=True)["accuracy"]
    version = sfrl.publish(model, Path("saved_models", name), classes=data.classes)
    print(f"Accuracy on images set aside: {accuracy:.1%}. Wrote {version}")


if __name__ == "__main__":
    main()
