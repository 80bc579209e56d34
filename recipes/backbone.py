"""The Turned task on a pretrained KerasHub backbone. It needs `pip install ".[hub]"`.

python -m recipes.backbone resnet18 --trainable stack3_block0_1_pad
python -m recipes.backbone dinov2 --vectors
"""

import argparse

import keras
import keras_hub
import numpy as np

import keras_sfrl as sfrl
from recipes import fashion

PRESETS = {
    "resnet18": "hf://timm/resnet18.a1_in1k",
    "dinov2": "hf://facebook/dinov2-small",
}
# Both were trained on ImageNet's normalization. 224 pixels would serve them better.
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
SIDE = 56

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("backbone", choices=PRESETS)
fashion.add_source(parser)
way = parser.add_mutually_exclusive_group()
way.add_argument("--trainable", help="'all', or the first layer to fine-tune")
way.add_argument("--vectors", action="store_true", help="embed once: much the fastest")
parser.add_argument("--images", type=int, default=4000, help="to train and to test on")
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--pretrain-epochs", type=int, default=5)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

images, test = (
    fashion.Images(*(column[: args.images] for column in part))
    for part in fashion.load_task("turned", args.seed, args.folder)
)
encoder = sfrl.encoders.from_backbone(
    keras_hub.models.Backbone.from_preset(
        PRESETS[args.backbone], image_shape=(SIDE, SIDE, 3)
    ),
    image_shape=(28, 28, 1),
    preprocessing=keras_hub.layers.ImageConverter(
        (SIDE, SIDE), (1 / 255 / DEVIATION).tolist(), (-MEAN / DEVIATION).tolist()
    ),
    trainable=args.trainable == "all" or args.trainable or False,
    adapter=() if args.vectors else (256, 128),
    seed=args.seed,
)
augmenter = fashion.make_augmenter()
if args.vectors:
    images, test = (
        part._replace(x=encoder.predict(part.x, 128)) for part in (images, test)
    )
    encoder = sfrl.encoders.mlp((256, 128), seed=args.seed)
    augmenter = sfrl.augmenters.VectorAugmenter()

model = sfrl.FairContrastiveModel(encoder, augmenter, num_classes=10, seed=args.seed)
# Adam's usual rate would soon undo what the backbone has learned.
model.compile(keras.optimizers.Adam(1e-4 if args.trainable else 1e-3))
model.fit(
    images.x[fashion.LABELED :],
    labeled=(images.x[: fashion.LABELED], images.y[: fashion.LABELED]),
    pretrain_epochs=args.pretrain_epochs,
    batch_size=32,
    steps_per_epoch=args.steps,
)
print(*fashion.audit(model, test).findings, sep="\n")
