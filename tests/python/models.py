"""The models that python_test.cc has too, and the values that it compares."""

import torch
from torch import nn


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2, 4, 3)
        self.norm = nn.BatchNorm2d(4)
        self.head = nn.utils.parametrizations.weight_norm(nn.Linear(4, 3))

    def forward(self, x):
        return self.head(self.norm(self.conv(x)).relu().mean((2, 3)))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(3, 5, 2)
        self.head = nn.Linear(5, 2)

    def forward(self, x):
        return self.head(self.gru(x)[0])


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0)
        self.head = nn.Linear(8, 11, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, x):
        return self.head(self.layer(self.embed(x)))


def cases():
    """Each has a name, a model, its input, and the path of a layer to look into."""
    torch.manual_seed(0)
    cnn = Cnn()
    cnn(torch.randn(8, 2, 6, 6))  # Moves the running statistics.
    yield "cnn", cnn.eval(), torch.randn(2, 2, 6, 6), "norm"
    yield "recurrent", Recurrent().eval(), torch.randn(4, 2, 3), "head"
    yield "transformer", Transformer().eval(), torch.randint(11, (5, 2)), "layer.linear1"


def values(model, x, path):
    found = {"input": x}

    def keep(_module, _inputs, output):
        found["activation"] = output.detach().clone()
        output.register_hook(lambda gradient: found.update(activation_gradient=gradient))

    with model.get_submodule(path).register_forward_hook(keep):
        found["output"] = model(x)
    model.zero_grad()
    found["output"].square().sum().backward()
    found["first_gradient"] = next(model.parameters()).grad
    return {name: value.detach().contiguous() for name, value in found.items()}


def every_dtype(extension):
    names = """float32 float64 float16 bfloat16 int64 int32 int16 int8 uint8 bool complex64 uint16
        uint32 uint64 float8_e4m3fn float8_e5m2"""
    if extension == "pt":
        names += " float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu"
    return {
        name: torch.tensor([[1, 1, 1], [1, 1, 1]]).cumsum(0).to(getattr(torch, name))
        for name in names.split()
    }
