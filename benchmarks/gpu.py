"""Images a second and peak memory on a GPU, for plain SimCLR and both fair steps.

    KERAS_BACKEND=jax python -m benchmarks.gpu

It needs no TensorFlow and no data. docs/devices.md explains the method.
"""

import argparse
import functools
import os
import re
import statistics
import subprocess
import sys

import keras

import keras_sfrl as sfrl
from benchmarks import step
from keras_sfrl.backends import backend
from tests import golden_cases

POLICIES = {"float32": "float32", "bfloat16": "mixed_bfloat16"}
ENCODERS = {
    "resnet50": sfrl.encoders.resnet50,
    "resnet50-imagenet-stem": functools.partial(
        sfrl.encoders.resnet50, small_stem=False
    ),
    "resnet50-recomputed": functools.partial(sfrl.encoders.resnet50, recompute=True),
    "resnet18": sfrl.encoders.resnet18,
    "conv_net": sfrl.encoders.conv_net,
}
OUT_OF_MEMORY = re.compile(r"out of memory|RESOURCE_EXHAUSTED|ResourceExhausted", re.I)


def peak_mebibytes() -> float:
    """Of the device or, on a CPU, of the process."""
    if backend.device_name() == "CPU":
        return step.peak_mebibytes()
    if keras.backend.backend() == "jax":
        import jax

        return jax.local_devices()[0].memory_stats()["peak_bytes_in_use"] / 2**20
    if keras.backend.backend() == "torch":
        import torch

        return torch.cuda.max_memory_allocated() / 2**20
    import tensorflow as tf

    return tf.config.experimental.get_memory_info("GPU:0")["peak"] / 2**20


def check_golden_cases() -> None:
    for name in golden_cases.CASES:
        for gradients in "jvp", "jacobian":
            golden_cases.check_one_iteration(name, gradients, {})
    where = f"{backend.device_name()}, with Keras {keras.__version__}"
    print(f"The golden cases pass on {where} on {keras.backend.backend()}")


def measure(args: argparse.Namespace) -> None:
    """Prints the milliseconds of a step, and the peak memory."""
    keras.config.set_dtype_policy(POLICIES[args.precisions[0]])
    is_slow, contender = args.child == "jacobian", args.child
    workload = step.Workload(
        ENCODERS[args.encoders[0]],
        sfrl.augmenters.ImageAugmenter,
        (args.side, args.side, 3),
        args.batch_size,
        steps=1 if is_slow else args.steps,
        dtype="uint8",
    )
    make = step.simclr if contender in step.SIMCLR_MODES else step.fair
    run = make(workload, contender)
    times = [run() for _ in range(2 if is_slow else 4)][1:]  # The first compiles.
    print(statistics.median(times), peak_mebibytes())


def child(*arguments: str, timeout: int, **variables: str) -> str:
    """A peak cannot be reset, nor a full device recovered, within one process."""
    command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], *arguments]
    done = subprocess.run(
        command,
        capture_output=True,
        text=True,
        timeout=timeout,
        env=os.environ | variables,
    )
    if done.returncode == -9 or (done.returncode and OUT_OF_MEMORY.search(done.stderr)):
        raise MemoryError
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout.splitlines()[-1]


def result(contender: str, encoder: str, precision: str, timeout: int) -> list | str:
    options = "--encoders", encoder, "--precisions", precision, "--child", contender
    try:
        return [*map(float, child(*options, timeout=timeout).split())]
    except MemoryError:
        return "out of memory"
    except subprocess.TimeoutExpired:
        return f"not done in {timeout} s"


def report(encoder: str, precision: str, args: argparse.Namespace) -> None:
    run = functools.partial(
        result, encoder=encoder, precision=precision, timeout=args.timeout
    )
    modes = [run(mode) for mode in args.simclr_modes]
    plain = min((m for m in modes if isinstance(m, list)), default=modes[0])
    contenders = {"SimCLR": None, "fair": "jvp"}
    if not args.no_jacobian:
        contenders["Jacobian"] = "jacobian"
    for name, contender in contenders.items():
        outcome = run(contender) if contender else plain
        cells = [outcome, "", ""]
        if isinstance(outcome, list):
            ratio = f"{outcome[0] / plain[0]:.2f}" if isinstance(plain, list) else ""
            rate = 1000 * args.batch_size / outcome[0]
            cells = [f"{rate:,.1f}", ratio, f"{outcome[1]:,.0f}"]
        print("|", " | ".join([encoder, precision, name, *cells]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--encoders", nargs="+", choices=ENCODERS, default=list(ENCODERS)[:2]
    )
    parser.add_argument("--precisions", nargs="+", choices=POLICIES, default=POLICIES)
    parser.add_argument("--side", type=int, default=64, help="of the images")
    parser.add_argument("--batch-size", type=int, default=512)
    parser.add_argument("--steps", type=int, default=10, help="in each timed epoch")
    parser.add_argument("--timeout", type=int, default=900, help="for each contender")
    parser.add_argument(
        "--simclr-modes",
        nargs="+",
        choices=step.SIMCLR_MODES,
        default=step.SIMCLR_MODES,
        help="the best of them counts",
    )
    parser.add_argument("--no-jacobian", action="store_true", help="it is the slowest")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        check_golden_cases() if args.child == "golden" else measure(args)
        return
    # TensorFloat-32 keeps three digits, and the cases ask for four.
    exact = {"NVIDIA_TF32_OVERRIDE": "0", "JAX_DEFAULT_MATMUL_PRECISION": "highest"}
    print(child("--child", "golden", timeout=args.timeout, **exact))
    print("| encoder | precision | step | images/s | time against SimCLR | peak MiB |")
    print("| --- | --- | --- | --- | --- | --- |")
    for encoder in args.encoders:
        for precision in args.precisions:
            report(encoder, precision, args)


if __name__ == "__main__":
    main()
