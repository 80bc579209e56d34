"""Trains on a folder of images with JAX, over all the devices of several machines.

Start it once on each machine, with its own --index. To resume after any of them died,
stop the rest and give the same commands again. docs/devices.md has the details.
"""

import argparse
import os
from pathlib import Path

import jax

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="with a subfolder for each class")
parser.add_argument("--out", type=Path, required=True, help="a folder that all share")
parser.add_argument("--coordinator", required=True, help="ADDRESS:PORT of machine 0")
parser.add_argument("--machines", type=int, required=True)
parser.add_argument("--index", type=int, required=True, help="of this machine, from 0")
parser.add_argument("--encoder", choices=["resnet50", "conv_net"], default="resnet50")
parser.add_argument("--image-size", type=int, default=64)
parser.add_argument("--batch-size", type=int, default=512, help="of all together")
parser.add_argument("--epochs", type=int, default=100)
args = parser.parse_args()

# Before anything uses JAX. With no bind address, it would listen on every interface.
jax.distributed.initialize(
    args.coordinator,
    args.machines,
    args.index,
    coordinator_bind_address=args.coordinator,
)
os.environ["KERAS_BACKEND"] = "jax"

import keras  # noqa: E402

import keras_sfrl as sfrl  # noqa: E402

keras.distribution.set_distribution(keras.distribution.DataParallel())
keras.utils.set_random_seed(0)  # Every machine must start from the same weights.
is_first = args.index == 0

data = sfrl.datasets.from_folder(
    args.folder, image_size=args.image_size, batch_size=args.batch_size
)
model = sfrl.FairContrastiveModel(
    getattr(sfrl.encoders, args.encoder)(),
    sfrl.augmenters.ImageAugmenter(),
    data.num_classes,
)
model.compile()
model.fit(
    data.unlabeled,
    labeled=data.labeled,
    epochs=args.epochs,
    callbacks=[sfrl.callbacks.Checkpoint(args.out / "checkpoint.weights.h5")],
    verbose=2 if is_first else 0,
)

logs = model.evaluate(data.audit, verbose=0, return_dict=True)
if is_first:
    model.save(args.out / "model.keras")
    print(f"Accuracy on held-out images: {logs['accuracy']:.1%}")
    print(f"Wrote {args.out / 'model.keras'}")
