"""The paper's experiment on faces: predict one attribute, and audit by another.

CelebA (Liu, Luo, Wang and Tang, 2015) is for non-commercial research only. Give
--folder a copy that has img_align_celeba/ and list_attr_celeba.txt (or .csv). With
identity_CelebA.txt there too, nobody is in both training and the audit. Without a copy,
TFDS tries its download, which often fails. To resume a stopped run, give the same
command again.

The `paper` preset has the settings of the authors' script. Their split is 64%
unlabeled, 16% labeled and 20% test. The choice of k, the pre-training, the labeled
batch and the number of epochs are ours. So are mixed precision and recomputed
activations, which size it for one GPU of 80 GB: see docs/images.md.
"""

import argparse
from pathlib import Path

import keras
import pandas as pd

import keras_sfrl as sfrl

PRESETS = {
    "paper": {"size": 64, "batch_size": 512, "labeled": 0.16, "epochs": 100},
    "laptop": {"size": 32, "batch_size": 128, "labeled": 0.02, "epochs": 3},
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--folder", type=Path, help="a local copy, in place of TFDS")
parser.add_argument("--data-dir", help="where TFDS keeps data sets")
parser.add_argument("--target", default="Attractive")
parser.add_argument("--sensitive", nargs="+", default=["Male"])
parser.add_argument("--preset", choices=PRESETS, default="paper")
parser.add_argument("--labeled", type=float, help="the share that keeps its labels")
parser.add_argument("--epochs", type=int)
parser.add_argument("--batch-size", type=int, help="unlabeled images in each step")
parser.add_argument(
    "--precision",
    choices=["float32", "mixed_bfloat16", "mixed_float16"],
    help="by default mixed_bfloat16 for `paper`, and float32 for `laptop`",
)
parser.add_argument(
    "--weighting", choices=["alignment", "uniform"], default="alignment"
)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--out", type=Path, default=Path("results/celeba"))
args = parser.parse_args()
preset, is_paper = PRESETS[args.preset], args.preset == "paper"

if (args.out / "model.keras").exists():
    parser.error(f"{args.out} holds a finished run: give another --out")

split = {
    "labeled": args.labeled or preset["labeled"],
    "audit": 0.2,
    "image_size": preset["size"],
    "batch_size": preset["batch_size"] if args.batch_size is None else args.batch_size,
    "seed": args.seed,
}
if args.folder is None:
    data = sfrl.datasets.from_tfds(
        "celeb_a",
        split="all",
        label=f"attributes/{args.target}",
        groups=[f"attributes/{name}" for name in args.sensitive],
        data_dir=args.data_dir,
        **split,
    )
else:
    if (args.folder / "list_attr_celeba.csv").exists():
        attributes = pd.read_csv(args.folder / "list_attr_celeba.csv", index_col=0)
    else:  # Its first line is a count, and its header has no name for the files.
        path = args.folder / "list_attr_celeba.txt"
        attributes = pd.read_csv(path, sep=r"\s+", skiprows=1)
    table = attributes > 0
    if (path := args.folder / "identity_CelebA.txt").exists():
        table["person"] = pd.read_csv(path, sep=r"\s+", header=None, index_col=0)[1]
    data = sfrl.datasets.from_folder(
        next(args.folder.rglob(attributes.index[0]), args.folder / "absent").parent,
        table=table.reset_index(names="file"),
        entity="person" if "person" in table else None,
        label=args.target,
        groups=args.sensitive,
        **split,
    )

keras.utils.set_random_seed(args.seed)
keras.config.set_dtype_policy(
    args.precision or ("mixed_bfloat16" if is_paper else "float32")
)
model = sfrl.FairContrastiveModel(
    sfrl.encoders.resnet50(recompute=True) if is_paper else sfrl.encoders.conv_net(),
    sfrl.augmenters.ImageAugmenter(blur=0),
    data.num_classes,
    projector=sfrl.encoders.mlp((512, 128)),
    temperature=0.5,
    weighting=args.weighting,
    seed=args.seed,
)
model.compile(keras.optimizers.Adam(1e-3), keras.optimizers.Adam(1e-3))
args.out.mkdir(parents=True, exist_ok=True)
model.fit(
    data.unlabeled,
    labeled=data.labeled,
    epochs=preset["epochs"] if args.epochs is None else args.epochs,
    callbacks=[
        sfrl.callbacks.Checkpoint(args.out / "checkpoint.weights.h5"),
        keras.callbacks.CSVLogger(args.out / "history.csv", append=True),
    ],
)

audit = data.audit_model(model)
print(audit)
audit.to_html(args.out / "report.html", overwrite=True)
if args.epochs != 0:
    logs = pd.read_csv(args.out / "history.csv").drop_duplicates("epoch", keep="last")
    sfrl.plots.curves(logs.to_dict("list")).savefig(args.out / "curves.png")
sfrl.plots.views(model.augmenter, data.unlabeled).savefig(args.out / "views.png")
model.save(args.out / "model.keras")
print(f"Wrote the model, the report and pictures to {args.out}")
