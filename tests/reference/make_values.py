"""Prints the values that PyTorch gives for the cases of the parity tests.

    "$(tools/prefix peer)/bin/python" tests/reference/make_values.py > tests/reference/values.txt

Each line is a name and its numbers. reference.h builds the same inputs.
"""

import math
import struct
import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode


def pattern(name: str, *shape: int) -> Tensor:
    """Values that depend on the name alone, so that no weights need to be stored."""
    steps = torch.arange(math.prod(shape), dtype=torch.double)
    return (0.5 * torch.sin(0.37 * steps * steps + sum(name.encode()))).reshape(shape)


def emit(name: str, tensor: Tensor) -> None:
    """Prints four projections, each of which depends on every element."""
    projections = pattern(name, 4, tensor.numel()) @ tensor.detach().flatten()
    print(name, *(f"{value:.12g}" for value in projections.tolist()))


def functional(case: str, module: nn.Module, *shape: int) -> None:
    module.double()
    tensors = {n: pattern(n, *p.shape).requires_grad_() for n, p in module.named_parameters()}
    result = torch.func.functional_call(module, tensors, (pattern("x", *shape),))
    output = result[0] if isinstance(result, tuple) else result
    (output * pattern("y", *output.shape)).sum().backward()
    emit(f"{case}/output", output)
    for name, tensor in tensors.items():
        assert tensor.grad is not None
        emit(f"{case}/{name}", tensor.grad)


def fill(module: nn.Module) -> None:
    for name, tensor in module.state_dict().items():
        tensor.copy_(pattern(name, *tensor.shape))


def normalized(
    case: str, module: nn.Module, normalize: Callable[[nn.Module], object], *shape: int
) -> None:
    """Three optimizer steps in training mode, and one in eval mode."""
    normalize(module.double())
    fill(module)
    optimizer = torch.optim.SGD(module.parameters(), lr=0.05)
    for step in range(4):
        module.train(step < 3)
        optimizer.zero_grad()
        result = module(pattern("x", *shape))
        output = result[0] if isinstance(result, tuple) else result
        output.square().mean().backward()
        emit(f"{case}/{step}/output", output)
        gradients = [p.grad.flatten() for p in module.parameters() if p.grad is not None]
        emit(f"{case}/{step}/gradients", torch.cat(gradients))
        optimizer.step()


def crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def checksums() -> None:
    """The algorithm of docs/record-format.md, on a Linear with weight (1, NaN) and bias -2."""
    weight = b"Float[1,2]" + struct.pack("<fI", 1, 0x7FC00000)
    bias = b"Float[1]" + struct.pack("<f", -2)
    print("checksum", crc32c(weight + bias), crc32c(b"6:weight" + weight + b"4:bias" + bias + b"T"))


def schedules() -> None:
    """The rate of each of 12 steps, from a rate of 2."""
    rates = torch.optim.lr_scheduler

    def run(name: str, make: Callable[[torch.optim.SGD], object], *losses: float) -> None:
        optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=2)
        scheduler = make(optimizer)
        assert isinstance(scheduler, rates.LRScheduler)
        seen = []
        for step in range(12):
            seen.append(optimizer.param_groups[0]["lr"])
            optimizer.step()
            scheduler.step(*losses[step : step + 1])
        print(f"schedule/{name}", *(f"{rate:.15g}" for rate in seen))

    run(
        "warm_cosine",
        lambda o: rates.SequentialLR(
            o, [rates.LinearLR(o, 1 / 4, total_iters=4), rates.CosineAnnealingLR(o, 8, 0.2)], [4]
        ),
    )
    run("one_cycle", lambda o: rates.OneCycleLR(o, 2, total_steps=12, cycle_momentum=False))
    run(
        "plateau",
        lambda o: rates.ReduceLROnPlateau(o, factor=0.5, patience=1, cooldown=1, min_lr=0.3),
        *(5, 4, 3.9999, 4, 4, 4, 4, 3, 3, 3, 3, 3),
    )


def clipped_and_averaged() -> None:
    """Five steps at rate 1 whose gradients are patterns."""
    utils, swa = nn.utils, torch.optim.swa_utils
    clips: dict[str, Callable[[list[nn.Parameter]], object]] = {
        "norm": lambda parameters: utils.clip_grad_norm_(parameters, 1.3),
        "max": lambda parameters: utils.clip_grad_norm_(parameters, 0.2, math.inf),
        "value": lambda parameters: utils.clip_grad_value_(parameters, 0.2),
    }
    for name, clip in clips.items():
        layer = nn.Linear(3, 4).double()
        fill(layer)
        ema = swa.AveragedModel(layer, multi_avg_fn=swa.get_ema_multi_avg_fn(0.8))
        equal = swa.AveragedModel(layer)
        optimizer = torch.optim.SGD(layer.parameters(), lr=1)
        for step in range(5):
            optimizer.zero_grad()
            layer(pattern(f"x{step}", 2, 3)).square().sum().mul(0.2).backward()
            clip(list(layer.parameters()))
            optimizer.step()
            ema.update_parameters(layer)
            equal.update_parameters(layer)
        emit(f"clip/{name}", layer.weight)
    emit("average/ema", next(ema.parameters()))
    emit("average/equal", next(equal.parameters()))


def flops(case: str, module: nn.Module, *shape: int) -> None:
    """In float64, since the counter misses the fused CPU kernels of float32."""
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        module.double()(pattern("x", *shape))
    print(f"flops/{case}", counter.get_total_flops())


def costs() -> None:
    flops("linear", nn.Linear(3, 5), 2, 7, 3)
    flops("conv", nn.Conv2d(4, 6, (3, 2), stride=2, padding=1, groups=2), 2, 4, 9, 8)
    flops("transposed", nn.ConvTranspose1d(4, 6, 3, stride=2, groups=2), 2, 4, 9)
    flops("lstm", nn.LSTM(3, 4, num_layers=2, bidirectional=True), 5, 2, 3)
    flops("gru", nn.GRU(3, 4), 5, 2, 3)
    flops("transformer", nn.TransformerEncoderLayer(4, 2, 8), 5, 2, 4)


def main() -> None:
    warnings.simplefilter("ignore", FutureWarning)
    cnn = nn.Sequential(
        nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.Flatten(), nn.Linear(27, 2)
    )
    functional("cnn", cnn, 2, 1, 5, 5)
    functional("lstm", nn.LSTM(3, 4, num_layers=2), 5, 2, 3)
    functional("transformer", nn.TransformerEncoderLayer(4, 2, 8, dropout=0), 5, 2, 4)
    for kind, norm in (("weight", nn.utils.weight_norm), ("spectral", nn.utils.spectral_norm)):
        normalized(f"{kind}/linear", nn.Linear(3, 4), norm, 2, 3)
        normalized(f"{kind}/conv", nn.Conv2d(2, 3, 2), norm, 1, 2, 3, 3)
        normalized(f"{kind}/transposed", nn.ConvTranspose1d(2, 3, 2), norm, 1, 2, 3)
    normalized(
        "weight/gru", nn.GRU(3, 4), lambda m: nn.utils.weight_norm(m, "weight_hh_l0"), 5, 2, 3
    )
    checksums()
    schedules()
    clipped_and_averaged()
    costs()


if __name__ == "__main__":
    main()
