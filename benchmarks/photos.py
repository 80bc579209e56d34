"""From a folder of photos to a model: `train` against Transformers and the probe.

    python -m benchmarks.photos FOLDER --counts 2000 20000

It needs ".[hub]", torch and transformers. Run nothing else meanwhile.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

LABELED, SIDE, BATCH_SIZE = 600, 112, 32


def peer(folder: Path, table: Path) -> None:
    """What a user would write, with the same backbone, size and vectors."""
    import torch
    from PIL import Image, ImageOps
    from transformers import AutoModel

    from benchmarks.probe import fit_probe

    model = AutoModel.from_pretrained("facebook/dinov2-small", use_kernels=False).eval()
    mean, deviation = np.array(
        [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], "float32"
    )
    files, vectors = sorted(folder.iterdir()), []
    for start in range(0, len(files), BATCH_SIZE):
        images = (
            Image.open(f).convert("RGB") for f in files[start : start + BATCH_SIZE]
        )
        pixels = np.stack([ImageOps.fit(image, (SIDE, SIDE)) for image in images])
        x = torch.from_numpy((pixels.astype("float32") / 255 - mean) / deviation)
        with torch.inference_mode():
            tokens = model(pixel_values=x.permute(0, 3, 1, 2)).last_hidden_state
        vectors.append(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1).numpy())
    fit_probe(np.concatenate(vectors), pd.read_csv(table).label.to_numpy())


def cost(*arguments: object, **variables: str) -> tuple[float, float]:
    """The seconds and the peak gigabytes of a Python process."""
    start, line = time.perf_counter(), [sys.executable, "-m", *map(str, arguments)]
    process = subprocess.Popen(
        line, stdout=subprocess.DEVNULL, env=os.environ | variables
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{line} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def measure(files: list[Path], scratch: Path) -> None:
    folder, table = scratch / "photos", scratch / "known.csv"
    folder.mkdir()
    for file in files:
        (folder / file.name).symlink_to(file.absolute())
    # Any label that can be learned will do: the larger files against the smaller.
    sizes = pd.Series({file.name: file.stat().st_size for file in files[:LABELED]})
    (sizes > sizes.median()).rename("label").to_csv(table, index_label="file")

    train = ["train", folder, "--table", table, "--label", "label", "--overwrite"]
    train += ["--out", scratch / "model.keras"]
    theirs = cost(__spec__.name, folder, "--peer", table)
    runs = {"Transformers and the probe": theirs}
    for name in "`train`", "`train` again":
        runs[name] = cost("keras_sfrl", *train, KERAS_SFRL_CACHE=str(scratch / "cache"))
    for name, (seconds, gigabytes) in runs.items():
        cells = f"{seconds:.0f} | {seconds / theirs[0]:.2f} | {gigabytes:.2f}"
        print(f"| {len(files):,} | {name} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of JPEG files")
    parser.add_argument("--counts", type=int, nargs="+", default=[2000, 20000])
    parser.add_argument("--peer", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer:
        peer(args.folder, args.peer)
        return
    print(
        "| photos | | seconds | against Transformers | peak GB |\n" + "| --- " * 5 + "|"
    )
    for count in args.counts:
        with tempfile.TemporaryDirectory() as scratch:
            measure(sorted(args.folder.glob("*.jpg"))[:count], Path(scratch))


if __name__ == "__main__":
    main()
