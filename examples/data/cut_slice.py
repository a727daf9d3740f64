"""Cuts the slice in this folder from Debian's dataset-fashion-mnist package.

Usage: python3 cut_slice.py [FOLDER]    (default: /usr/share/datasets/fashion-mnist)
"""

import gzip
import math
import struct
import sys
from pathlib import Path

COUNTS = {"train": 3000, "t10k": 1000}


def first_items(idx: bytes, count: int) -> bytes:
    """Returns an IDX file of bytes that holds the first `count` items of `idx`."""
    header_size = 4 + 4 * idx[3]
    item_shape = struct.unpack(f">{idx[3] - 1}I", idx[8:header_size])
    end = header_size + count * math.prod(item_shape)
    return idx[:4] + struct.pack(">I", count) + idx[8:end]


def main() -> None:
    source = Path(sys.argv[1] if len(sys.argv) > 1 else "/usr/share/datasets/fashion-mnist")
    for split, count in COUNTS.items():
        for kind in ("images-idx3", "labels-idx1"):
            name = f"{split}-{kind}-ubyte.gz"
            idx = first_items(gzip.decompress((source / name).read_bytes()), count)
            (Path(__file__).parent / name).write_bytes(gzip.compress(idx, mtime=0))


if __name__ == "__main__":
    main()
