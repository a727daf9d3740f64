"""Turns Bazel's compile actions, on standard input, into a compilation database for clang."""

import json
import sys
from pathlib import Path

GCC_ONLY = {"-fno-canonical-system-headers", "-Wno-maybe-uninitialized"}
TARGET = "x86_64-conda-linux-gnu"


def for_clang(arguments: list[str]) -> list[str]:
    compiler = Path(arguments[0])
    if compiler.name == "clang":
        return arguments
    prefix = compiler.parent.parent
    driver = ["clang++", "--no-default-config", f"--target={TARGET}", f"--gcc-toolchain={prefix}"]
    rest = [argument for argument in arguments[1:] if argument not in GCC_ONLY]
    return [*driver, f"--sysroot={prefix}/{TARGET}/sysroot", *rest]


def main() -> None:
    entries = {}
    for action in json.load(sys.stdin)["actions"]:
        arguments = for_clang(action["arguments"])
        position = arguments.index("-c") + 1
        if not arguments[position].startswith("bazel-out/"):
            file = arguments[position] = str(Path(arguments[position]).resolve())
            entries[file] = {"directory": sys.argv[1], "file": file, "arguments": arguments}
    json.dump(list(entries.values()), sys.stdout, indent=1)


if __name__ == "__main__":
    main()
