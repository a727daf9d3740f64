"""Prepares the sources of a Bazel target for a machine that has no Bazel.

Usage: list_sources.py FOLDER PROTOC LABEL

It evaluates the BUILD files as Python, writes what Bazel would generate into FOLDER, and prints one
file to compile for each library that the target needs.
"""

import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]


@cache
def targets_in(package: str) -> dict[str, dict[str, Any]]:
    targets: dict[str, dict[str, Any]] = {}

    def rule(kind: str) -> Callable[..., None]:
        return lambda *_, **attributes: targets.update(
            {attributes.get("name", ""): attributes | {"kind": kind}}
        )

    text = (ROOT / package / "BUILD").read_text()
    names: dict[str, Any] = {kind: rule(kind) for kind in re.findall(r"(?m)^ *(\w+)\(", text)}
    names["TOOL_COPTS"] = []
    names["glob"] = lambda patterns: [
        file.name for pattern in patterns for file in sorted((ROOT / package).glob(pattern))
    ]
    exec(text, names)
    return targets


def prepare(label: str, folder: Path, protoc: str, seen: set[str]) -> None:
    package, _, name = label.removeprefix("//").partition(":")
    name = name or package.rpartition("/")[2]
    if package == "third_party" or f"{package}:{name}" in seen:
        return
    seen.add(f"{package}:{name}")
    source, made = ROOT / package, folder / "torchtap" / package
    made.mkdir(parents=True, exist_ok=True)
    if name.endswith("_proto"):
        stem = name.removesuffix("_proto")
        subprocess.run(
            [protoc, f"--proto_path={source}", f"--cpp_out={made}", f"{stem}.proto"], check=True
        )
        print(made / f"{stem}.pb.cc")
        return
    target = defaultdict(list, targets_in(package)[name])
    if target["kind"] == "torchtap_text":
        text = "".join(text_of(package, file) for file in target["srcs"])
        (made / f"{name}.inc").write_text(f'R"torchtap({text})torchtap"\n')
    elif files := [file for file in target["srcs"] if file.endswith(".cc")]:
        joined = made / f"{name}.joined.cc"
        joined.write_text("".join(f'#include "{source / file}"\n' for file in files))
        print(joined)
    for each in target["deps"]:
        prepare(f"//{package}{each}" if each.startswith(":") else each, folder, protoc, seen)


def text_of(package: str, file: str) -> str:
    """The text of a source file, or of what a genrule prints."""
    if not file.startswith(":"):
        return (ROOT / package / file).read_text()
    rule = targets_in(package)[file[1:]]
    command = rule["cmd"].replace("$(SRCS)", " ".join(rule["srcs"]))
    command = command.replace(">$@", "").replace("$$", "$")
    return subprocess.check_output(["bash", "-c", command], cwd=ROOT / package, text=True)


if __name__ == "__main__":
    prepare(sys.argv[3], Path(sys.argv[1]), sys.argv[2], set())
