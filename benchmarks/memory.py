"""The memory that a step of the CelebA recipe's `paper` preset holds in tensors.

    KERAS_BACKEND=torch python -m benchmarks.memory

It needs no GPU. PyTorch runs the same operations for any batch, and the bytes that are
alive after each one grow in step with the pixels. So two small batches give those of a
large one. Left out are cuDNN's workspace and the allocator's gaps.
"""

import argparse
import gc
import weakref

import keras
import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import keras_sfrl as sfrl

SIDE, FEWER_ROWS, MORE_ROWS = 16, 2, 4
PRESET_SIDE = 64


class LiveBytes(TorchDispatchMode):
    """Counts, after each operation, the storage made in here that is still alive."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: list[int] = []
        self._sizes: dict[int, int] = {}

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = _quickly(operation, args, kwargs or {})
        for tensor in keras.tree.flatten(result):
            if isinstance(tensor, torch.Tensor):
                self._watch(tensor.untyped_storage())
        self.counts.append(sum(self._sizes.values()))
        return result

    def _watch(self, storage: torch.UntypedStorage) -> None:
        if id(storage) not in self._sizes:
            self._sizes[id(storage)] = storage.nbytes()
            weakref.finalize(storage, self._sizes.pop, id(storage))


def _quickly(operation, args: tuple, kwargs: dict):
    """Most CPUs emulate a convolution in bfloat16, which takes minutes."""

    def cast(values, old: torch.dtype, new: torch.dtype) -> list:
        return [v.to(new) if getattr(v, "dtype", None) == old else v for v in values]

    if "convolution" not in operation.name() or args[0].dtype != torch.bfloat16:
        return operation(*args, **kwargs)
    result = operation(*cast(args, torch.bfloat16, torch.float32), **kwargs)
    if isinstance(result, torch.Tensor):
        return result.bfloat16()
    return tuple(cast(result, torch.float32, torch.bfloat16))


def live_bytes(rows: int, recompute: bool) -> np.ndarray:
    keras.utils.set_random_seed(0)
    model = sfrl.FairContrastiveModel(
        sfrl.encoders.resnet50(recompute=recompute),
        sfrl.augmenters.ImageAugmenter(blur=0),
        num_classes=2,
        projector=sfrl.encoders.mlp((512, 128)),
        top_k=1.0,  # The largest that "auto" could choose.
    )
    model.compile(keras.optimizers.Adam(), keras.optimizers.Adam())
    images = np.random.default_rng(0).integers(256, size=(rows, SIDE, SIDE, 3))
    images, counter = images.astype("uint8"), LiveBytes()
    step = model.train_step

    def counted_step(data):
        gc.collect()
        gc.disable()  # Or it would free cycles at other points in each run.
        with counter:
            return step(data)

    model.train_step = counted_step
    model.fit(
        images,
        (images, np.arange(rows) % 2),
        batch_size=rows,
        labeled_batch_size=rows,
        pretrain_epochs=0,
        verbose=0,
    )
    return np.array(counter.counts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-size", type=int, nargs="+", default=[512, 256, 128])
    parser.add_argument("--precision", default="mixed_bfloat16")
    parser.add_argument("--no-recompute", action="store_true")
    args = parser.parse_args()
    keras.config.set_dtype_policy(args.precision)
    fewer, more = (
        live_bytes(rows, not args.no_recompute) for rows in (FEWER_ROWS, MORE_ROWS)
    )
    per_row = (more - fewer) / (MORE_ROWS - FEWER_ROWS)
    for batch_size in args.batch_size:
        rows = batch_size * (PRESET_SIDE / SIDE) ** 2
        peak = max(fewer + (rows - FEWER_ROWS) * per_row)
        print(f"{batch_size} images a step: {peak / 2**30:.1f} GiB")


if __name__ == "__main__":
    main()
