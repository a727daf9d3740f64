"""Loads, with PyTorch, the files that python_test.cc has saved after a step of training."""

import os
import sys

import models
import torch
from safetensors.torch import load_file

os.chdir(sys.argv[1])
for extension, load in (
    ("pt", lambda path: torch.load(path, weights_only=True)),
    ("safetensors", load_file),
):
    for name, model, x, path in models.cases():
        before = models.values(model, x, path)
        model.load_state_dict(load(f"{name}.back.{extension}"))
        after = models.values(model, x, path)
        assert not torch.allclose(after["output"], before["output"])
        torch.testing.assert_close(
            after, load(f"{name}.values.back.{extension}"), rtol=1e-4, atol=1e-4
        )
    torch.testing.assert_close(
        load(f"dtypes.back.{extension}"), models.every_dtype(extension), rtol=0, atol=0
    )
    torch.testing.assert_close(
        load(f"views.back.{extension}"),
        {k: v for k, v in torch.load("views.pt").items() if k[0] != "_"},
    )
print("PyTorch and safetensors read what C++ saved.")
