"""Runs the benchmarks, their floor and the PyTorch peer in turns, and prints one table."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
UNITS = ("ns", "bytes", "speedup", "percent", "kernels")
# For each group: the seconds that one figure is measured for, and whether the peer has it too.
GROUPS = {
    "hooks": (0.3, True),
    "accessor": (0.4, True),
    "stats": (0.15, True),
    "recording": (3.0, True),
    "watching": (1.0, False),  # Its runs have fixed lengths, and take many minutes.
    "records": (0.1, False),
    "scaling": (0.2, False),
    "training": (1.0, False),
}
# The allocator settings that plain.cc explains.
PEER_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}


@dataclass
class Figure:
    value: float
    unit: str
    floor_name: str
    others: dict[str, float]


@dataclass
class Row:
    """One piece of work. Each list has a value for each round."""

    unit: str = ""
    ours: list[float] = field(default_factory=list)
    peer: list[float] = field(default_factory=list)
    floor: list[float] = field(default_factory=list)
    peer_over_ours: list[float] = field(default_factory=list)
    others_over_ours: dict[str, list[float]] = field(default_factory=dict)


def run_program(name: str, group: str, seconds: float) -> dict[str, Figure]:
    flags = [f"--benchmark_filter=^{group}/", f"--benchmark_min_time={seconds}s"]
    program = str(ROOT / "bazel-bin/benchmarks" / name)
    if not subprocess.run(
        [program, *flags, "--benchmark_list_tests"], capture_output=True, check=False
    ).stdout:
        return {}
    figures = {}
    for result in json.loads(subprocess.check_output([program, *flags, "--benchmark_format=json"]))[
        "benchmarks"
    ]:
        unit = next(unit for unit in UNITS if unit in result)
        others = {key[3:]: value for key, value in result.items() if key.startswith("vs ")}
        work = re.sub(r"/(real_time|iterations:\d+)$", "", result["name"])
        figures[work] = Figure(result[unit], unit, result.get("label", ""), others)
    return figures


def run_peer(group: str, seconds: float) -> dict[str, float]:
    command = [sys.executable, str(ROOT / "benchmarks/peer.py"), group, str(seconds)]
    return dict(json.loads(subprocess.check_output(command, env=os.environ | PEER_MALLOC)))


def run_round(group: str, scale: float, rows: dict[str, Row]) -> None:
    seconds, has_peer = GROUPS[group]
    floor = run_program("floor", group, scale * min(seconds, 1))
    ours = run_program("watching" if group == "watching" else "benchmarks", group, scale * seconds)
    peer = run_peer(group, scale * seconds) if has_peer else {}
    for name, figure in ours.items():
        if name.startswith("hooks/plain/call"):  # Only the floor program can show this cost.
            figure.floor_name = "hooks/plain/call"
            figure.value -= floor[figure.floor_name].value
        elif "/plain/" in name:
            continue
        row = rows[name.replace("plain/", "unhooked_")]
        row.unit = figure.unit
        row.ours.append(figure.value)
        if figure.floor_name:
            row.floor.append(floor[figure.floor_name].value)
        if name in peer:
            row.peer.append(peer[name])
            if figure.value > 0:  # A difference that noise has made negative has no ratio.
                row.peer_over_ours.append(peer[name] / figure.value)
        for other, value in figure.others.items():
            row.others_over_ours.setdefault(other, []).append(value / figure.value)


def number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"


def spell(values: list[float], unit: str, spread: bool = False) -> str:
    if not values:
        return ""
    middle = statistics.median(values)
    names = {"ns": ["ns", "µs", "ms"], "bytes": ["B", "kB", "MB"]}.get(
        unit, ["x" if unit == "speedup" else unit]
    )
    power = sum(abs(middle) >= 1000**step for step in range(1, len(names)))
    low, centre, high = (number(v / 1000**power) for v in (min(values), middle, max(values)))
    return f"{centre} {names[power]}" + (f" ({low} to {high})" if spread else "")


def cells(name: str, row: Row) -> list[str]:
    notes = [f"{other} {spell(ratios, '')}" for other, ratios in row.others_over_ours.items()]
    if name.startswith("recording/"):
        notes.append(
            f"{100 * statistics.median(row.ours) / statistics.median(row.floor):.2f}% of the floor"
        )
    figures = [
        spell(row.ours, row.unit, True),
        spell(row.peer, row.unit),
        spell(row.floor, row.unit),
    ]
    # The rounds that have a ratio are the slow ones, so their median alone would mislead.
    noisy = len(row.peer_over_ours) < len(row.peer)
    ratio = "within noise" if noisy else spell(row.peer_over_ours, "", True)
    return [name, *figures, ratio, ", ".join(notes)]


def print_table(rows: dict[str, Row]) -> None:
    table = [["Work", "Ours", "PyTorch", "Floor", "PyTorch / ours", "Other / ours"]]
    table += [cells(name, row) for name, row in rows.items()]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    for line in table:
        print("|", " | ".join(map(str.ljust, line, widths)), "|")


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/compare", description=__doc__)
    parser.add_argument("--group", action="append", choices=GROUPS, help="by default, all")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--scale", type=float, default=1, help="measure each figure this many times as long"
    )
    parser.add_argument(
        "--quick", action="store_true", help="one brief round: a test, not a measurement"
    )
    parser.add_argument(
        "--json", type=argparse.FileType("w"), help="write every round's figures here"
    )
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not 0 < options.scale <= 1000:
        parser.error("--scale must be above 0 and at most 1000")
    subprocess.run(
        [
            ROOT / "tools/bazel",
            "build",
            "//benchmarks",
            "//benchmarks:floor",
            "//benchmarks:watching",
        ],
        cwd=ROOT,
        check=True,
    )
    rows: dict[str, Row] = defaultdict(Row)
    for turn in range(1 if options.quick else options.rounds):
        for group in options.group or GROUPS:
            if options.quick and group == "watching":
                continue
            print(f"round {turn + 1}: {group}", file=sys.stderr)
            run_round(group, 0.001 if options.quick else options.scale, rows)
    print_table(rows)
    if options.json:
        json.dump({name: asdict(row) for name, row in rows.items()}, options.json, indent=1)


if __name__ == "__main__":
    main()
