"""The benchmarks' work in PyTorch: peer.py GROUP SECONDS prints figures by name, as JSON."""

import json
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

Work = Callable[[], object]
Figures = Iterator[tuple[str, float]]


def nanoseconds(work: Work, times: int = 1) -> float:
    start = time.perf_counter_ns()
    for _ in range(times):
        work()
    return (time.perf_counter_ns() - start) / times


def median_of(sample: Callable[[int], float], seconds: float) -> float:
    sample(0)
    end = time.monotonic() + seconds
    samples = [sample(1)]
    while time.monotonic() < end:
        samples.append(sample(len(samples) + 1))
    return statistics.median(samples)


def time_of(work: Work, seconds: float, times: int = 1) -> float:
    return median_of(lambda _: nanoseconds(work, times), seconds)


def added_time(without: Callable[[], float], with_: Callable[[], float], seconds: float) -> float:
    """The median of paired differences between two timers, which take turns at going first."""
    return median_of(
        lambda turn: with_() - without() if turn % 2 else -without() + with_(), seconds
    )


def added_by(without: Work, with_: Work, seconds: float, times: int = 1) -> float:
    return added_time(
        partial(nanoseconds, without, times), partial(nanoseconds, with_, times), seconds
    )


def small_linears(count: int) -> nn.Module:
    return nn.Sequential(*(nn.Linear(4, 4) for _ in range(count)))


def hooks(seconds: float) -> Figures:
    x = torch.ones(1)
    for count in (1, 10, 100):
        hooked = nn.Identity()
        for _ in range(count):
            hooked.register_forward_hook(lambda _module, _args, _output: None)
        yield (
            f"forward/{count}",
            added_by(partial(nn.Identity(), x), partial(hooked, x), seconds, 200),
        )

    row, gradient = torch.randn(1, 4, requires_grad=True), torch.ones(1, 4)
    plain, layer = nn.Linear(4, 4), nn.Linear(4, 4)
    layer.register_full_backward_hook(lambda _module, _inputs, _outputs: None)
    yield (
        "backward",
        added_by(
            lambda: plain(row).backward(gradient),
            lambda: layer(row).backward(gradient),
            seconds,
            10,
        ),
    )


def accessor(seconds: float) -> Figures:
    x = torch.randn(1, 4)
    for count in (100, 1000, 10000):
        model = small_linears(count // 2)
        tensors = {n: p.detach().clone().requires_grad_() for n, p in model.named_parameters()}
        functional = partial(torch.func.functional_call, model, tensors, (x,))
        added = added_by(partial(model, x), functional, seconds) / count
        yield f"functional_call/{count}", added
        yield f"prepared_swap/{count}", added


def reductions(x: Tensor) -> list[float]:
    return [x.mean().item(), x.std().item(), x.min().item(), x.max().item()]


def stats(seconds: float) -> Figures:
    for size in (1 << 16, 1 << 20):
        yield f"histogram/{size}", time_of(torch.randn(size).histc, seconds)
    layouts = {"contiguous": torch.contiguous_format, "channels_last": torch.channels_last}
    for dtype in ("float32", "float16", "bfloat16"):
        for layout, memory_format in layouts.items():
            for size in (1 << 12, 1 << 16, 1 << 20, 1 << 24):
                x = torch.randn(size // 4096, 16, 16, 16).to(getattr(torch, dtype))
                x = x.contiguous(memory_format=memory_format)
                yield f"summarize/{dtype}/{layout}/{size}", time_of(partial(reductions, x), seconds)


def conv(channels: int, out: int, size: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(channels, out, size, stride, size // 2, bias=False), nn.BatchNorm2d(out)]


class BasicBlock(nn.Module):
    def __init__(self, channels: int, out: int) -> None:
        super().__init__()
        stride = 1 if channels == out else 2
        self.body = nn.Sequential(*conv(channels, out, 3, stride), nn.ReLU(), *conv(out, out, 3))
        self.relu = nn.ReLU()
        self.down = nn.Sequential(*conv(channels, out, 1, stride)) if stride != 1 else None

    def forward(self, x: Tensor) -> Any:
        return self.relu(self.body(x) + (self.down(x) if self.down else x))


def workloads() -> Iterator[tuple[str, list[nn.Module], Tensor]]:
    yield (
        "mlp",
        [m for _ in range(8) for m in (nn.Linear(128, 128), nn.ReLU())],
        torch.randn(64, 128),
    )
    blocks = [m for c in ((1, 16), (16, 32)) for m in (*conv(*c, 3), nn.ReLU(), nn.MaxPool2d(2))]
    yield "cnn", [*blocks, nn.Flatten(), nn.Linear(32 * 7 * 7, 10)], torch.randn(64, 1, 28, 28)
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [*conv(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10)]
    yield (
        "resnet18",
        [*stem, *map(BasicBlock, widths, widths[1:]), *head],
        torch.randn(8, 3, 64, 64),
    )
    yield (
        "transformer",
        [nn.TransformerEncoderLayer(128, 4, 512, dropout=0) for _ in range(4)],
        torch.randn(32, 16, 128),
    )


def recorded_time(model: nn.Module, step: Work, times: int, record: bool) -> float:
    """Times steps, with or without the usual recorder on every layer."""
    series: list[list[float]] = []

    def hook(_module: nn.Module, _inputs: Any, outputs: Any) -> None:
        series.append(reductions((outputs[0] if isinstance(outputs, tuple) else outputs).detach()))

    with ExitStack() as handles:
        for module in model.modules() if record else ():
            if isinstance(module, nn.MultiheadAttention) or not any(module.children()):
                handles.enter_context(module.register_forward_hook(hook))
                handles.enter_context(module.register_full_backward_hook(hook))
        step()
        return nanoseconds(step, times)


def train(model: nn.Module, optimizer: torch.optim.Optimizer, x: Tensor) -> None:
    optimizer.zero_grad()
    (model(x) - 1).square().mean().backward()
    optimizer.step()


def recording(seconds: float) -> Figures:
    for name, layers, x in workloads():
        model = nn.Sequential(*layers)
        step = partial(train, model, torch.optim.SGD(model.parameters(), lr=1e-5), x)
        timer = partial(recorded_time, model, step, 20 if name == "mlp" else 1)
        yield (
            f"every_batch/{name}",
            added_time(partial(timer, False), partial(timer, True), seconds),
        )


def main() -> None:
    group, seconds = sys.argv[1], float(sys.argv[2])
    warnings.filterwarnings("ignore", "Full backward hook is firing")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    run = {"hooks": hooks, "accessor": accessor, "stats": stats, "recording": recording}[group]
    json.dump({f"{group}/{name}": value for name, value in run(seconds)}, sys.stdout)


if __name__ == "__main__":
    main()
