"""Lightly's plain SimCLR. `benchmarks.images` runs it in its own environment.

Its arguments are the images' file, the batch size, the workers, the rounds, and a conv
net's filters, or none for ResNet-18. It prints milliseconds a step, as JSON.
"""

import itertools
import json
import math
import sys
import time

import numpy as np
import torch
import torchvision
from lightly.loss import NTXentLoss
from lightly.models.modules import SimCLRProjectionHead
from lightly.transforms import SimCLRTransform
from PIL import Image
from torch import nn


def conv_net(filters: tuple[int, ...], side: int) -> tuple[nn.Module, int]:
    blocks = [
        nn.Sequential(
            nn.Conv2d(before, after, 3, stride=2, padding=1, bias=False),
            nn.BatchNorm2d(after),
            nn.ReLU(inplace=True),
        )
        for before, after in itertools.pairwise((3, *filters))
    ]
    places = math.ceil(side / 2 ** len(filters)) ** 2
    return nn.Sequential(*blocks, nn.Flatten()), places * filters[-1]


def resnet18() -> tuple[nn.Module, int]:
    network = torchvision.models.resnet18()
    network.fc = nn.Identity()
    return network, 512


class Views(torch.utils.data.Dataset):
    def __init__(self, images: np.ndarray) -> None:
        self.images = images
        # ImageAugmenter's defaults. Lightly's differ only in the jitter's strength.
        self.transform = SimCLRTransform(input_size=images.shape[1], cj_strength=0.5)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> list[torch.Tensor]:
        return self.transform(Image.fromarray(self.images[index]))


def main(path: str, batch_size: int, workers: int, rounds: int, *filters: int) -> None:
    images = np.load(path)
    network, width = conv_net(filters, images.shape[1]) if filters else resnet18()
    head = SimCLRProjectionHead(width, 256, 128, batch_norm=False)
    model = nn.Sequential(network, head).to(memory_format=torch.channels_last)
    optimizer, loss = torch.optim.Adam(model.parameters()), NTXentLoss(0.5)
    loader = torch.utils.data.DataLoader(
        Views(images),
        batch_size,
        shuffle=True,
        num_workers=workers,
        persistent_workers=workers > 0,
    )

    def step(views: list[torch.Tensor]) -> None:
        optimizer.zero_grad()
        loss(*map(model, views)).backward()
        optimizer.step()

    def per_step(batches: object, work: object) -> float:
        times = []
        for _ in range(rounds + 1):
            start = time.perf_counter()
            for batch in batches:
                work(batch)
            times.append(time.perf_counter() - start)
        return 1000 * float(np.median(times[1:])) / len(loader)

    found = {"whole": per_step(loader, step)}
    if workers == 0:
        found |= {"input": per_step(loader, len), "step": per_step(list(loader), step)}
    print(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
