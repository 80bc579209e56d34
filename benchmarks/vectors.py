"""Time and memory of `VectorClassifier` on a large memory-mapped file.

python -m benchmarks.vectors
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def write_vectors(path: Path, rows: int, width: int) -> None:
    """Their classes follow from a few of the 64 directions in which most lies."""
    rng = np.random.default_rng(0)
    causes = rng.standard_normal((rows, 64), "float32")
    vectors = rng.standard_normal((rows, width), "float32")
    vectors += causes @ rng.standard_normal((64, width), "float32") / 8
    np.save(path, vectors)
    np.save(path.with_stem("labels"), causes[:, :4].sum(1) + rng.normal(size=rows) > 0)


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def measure(path: Path, labeled: int) -> None:
    import keras_sfrl as sfrl

    truth = np.load(path.with_stem("labels"))
    y = np.where(np.arange(len(truth)) < labeled, truth, np.nan)
    model = sfrl.VectorClassifier(random_state=0, verbose=0)
    before, start = peak_bytes(), time.perf_counter()
    model.fit(path, y)
    fitted, growth = time.perf_counter(), (peak_bytes() - before) / path.stat().st_size
    model.predict(path)
    rate = len(y) / (time.perf_counter() - fitted)
    print(f"| {labeled:,} | {fitted - start:.0f} | {growth:.1f} | {rate:,.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--width", type=int, default=768)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        path, labeled = Path(args.child[0]), int(args.child[1])
        measure(path, labeled) if labeled else write_vectors(
            path, args.rows, args.width
        )
        return
    print("| labels | seconds | added memory, over the file's size | predictions/s |")
    print("| --- " * 4 + "|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for labeled in 0, args.rows // 100, args.rows // 10, args.rows:
            child = "--child", f"{folder}/vectors.npy", str(labeled)
            line = [sys.executable, "-m", __spec__.name, *sys.argv[1:], *child]
            subprocess.run(line, check=True)


if __name__ == "__main__":
    main()
