"""Runs clang-tidy on compile_commands.json, or on the files that match the patterns given.

Nearly half of its time would go to parsing LibTorch's headers, so those are precompiled.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

# A file gets the first header for which it includes, at any depth, something that matches.
HEADERS = {
    "torch/nn/module.h": re.compile(r"torch/(nn|optim|data)/"),
    "ATen/core/Tensor.h": re.compile(r"ATen/"),
}
Entry = dict[str, Any]


@cache
def includes_of(file: Path) -> frozenset[str]:
    names = set(re.findall(r'^#include [<"](.*)[>"]', file.read_text(), re.MULTILINE))
    for name in list(names):
        own = Path(name.removeprefix("torchtap/"))
        if own.suffix == ".h" and own.is_file():
            names |= includes_of(own)
    return frozenset(names)


def header_for(entry: Entry) -> str | None:
    names = includes_of(Path(entry["file"]))
    return next((h for h, sign in HEADERS.items() if any(map(sign.match, names))), None)


def precompile(header: str, entry: Entry, folder: Path) -> Path:
    source = folder / Path(header).name
    source.write_text(f"#include <{header}>\n")
    flags = entry["arguments"][1 : entry["arguments"].index("-c")]
    flags = [flag for flag in flags if not flag.startswith("-D")]
    output = source.with_suffix(".pch")
    own = ["-DNDEBUG", "-fpch-instantiate-templates", "-MF", os.devnull, "-xc++-header"]
    subprocess.run(
        ["clang", *flags, *own, source, "-o", output], cwd=entry["directory"], check=True
    )
    return output


def main() -> int:
    entries: list[Entry] = json.loads(Path("compile_commands.json").read_text())
    entries = [entry for entry in entries if re.search("|".join(sys.argv[1:]), entry["file"])]
    if not entries:
        sys.exit("No C++ file matches.")
    for entry in entries:  # The precompiled header and its users must agree on this.
        entry["arguments"] = [flag for flag in entry["arguments"] if not flag.startswith("-O")]
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(os.cpu_count()) as pool:
        folder = Path(name)
        users = {header: entry for entry in entries if (header := header_for(entry))}
        jobs = {header: pool.submit(precompile, header, users[header], folder) for header in users}
        for entry in entries:
            if header := header_for(entry):
                entry["arguments"] += ["-include-pch", str(jobs[header].result())]
        (folder / "compile_commands.json").write_text(json.dumps(entries))
        command = ["run-clang-tidy", "-quiet", "-hide-progress", "-p", name]
        return subprocess.run([*command, "-j", str(os.cpu_count())], check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
