"""Compares the example's picture with the Grad-CAM that PyTorch gives for the same model."""

import gzip
import sys
from pathlib import Path

import torch

model, picture = sys.argv[1:]
data = gzip.decompress(Path("examples/data/t10k-images-idx3-ubyte.gz").read_bytes())
images = torch.frombuffer(bytearray(data[16:]), dtype=torch.uint8).view(-1, 1, 28, 28)[:12] / 255

net = torch.jit.load(model)
features = net.features(images)
(gradient,) = torch.autograd.grad(net.head(features).amax(1).sum(), features)
heat = (gradient.mean((2, 3), keepdim=True) * features).sum(1, keepdim=True).relu()
heat = torch.nn.functional.interpolate(heat, 28, mode="bilinear")
heat = heat / heat.amax((2, 3), keepdim=True)

# The lower half's red is tinted by the maps.
pixels = torch.frombuffer(bytearray(Path(picture).read_bytes()), dtype=torch.uint8)
red = pixels[-28 * 12 * 28 * 3 :].view(28, 12, 28, 3)[..., 0].transpose(0, 1)
torch.testing.assert_close(red.float(), 255 * (0.4 * images + 0.6 * heat)[:, 0], rtol=0, atol=1.1)
print("The example's Grad-CAM equals PyTorch's.")
