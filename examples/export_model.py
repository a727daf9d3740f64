"""Trains a small network on the Fashion-MNIST slice, and saves it for grad_cam --model."""

import gzip
import sys
from pathlib import Path

import torch
from torch import nn


def read(name: str, header: int) -> torch.Tensor:
    data = gzip.decompress((Path(__file__).parent / "data" / f"{name}-ubyte.gz").read_bytes())
    return torch.frombuffer(bytearray(data[header:]), dtype=torch.uint8)


def stage(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]


def main() -> None:
    torch.manual_seed(0)
    images = read("train-images-idx3", 16).view(-1, 1, 28, 28) / 255
    labels = read("train-labels-idx1", 8).long()
    net = nn.Sequential()
    net.add_module("features", nn.Sequential(*stage(1, 16), *stage(16, 32)))
    net.add_module("head", nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10)))
    optimizer = torch.optim.Adam(net.parameters(), 1e-2)
    for _epoch in range(5):
        for x, y in zip(images.split(50), labels.split(50), strict=True):
            optimizer.zero_grad()
            nn.functional.cross_entropy(net(x), y).backward()
            optimizer.step()
    torch.jit.script(net.eval()).save(sys.argv[1])


if __name__ == "__main__":
    main()
