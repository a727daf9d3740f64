"""Compares what TensorBoard reads from a folder with run.csv, made from the same run's record."""

import csv
import math
import sys
from collections import defaultdict
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

folder = Path(sys.argv[1])
expected = defaultdict(dict)
with (folder / "run.csv").open(newline="") as file:
    for row in csv.DictReader(file):
        if row["direction"] == "metric":
            tag = f"metric/{row['field']}"
        else:
            path = row["path"] or "(root)"
            tag = f"{row['direction']}.{row['field'].replace('/', '.')}/{path}"
        if row["phase"] == "validation":
            tag = "validation." + tag
        expected[tag][int(row["step"])] = float(row["value"])

events = EventAccumulator(str(folder), size_guidance={"scalars": 0, "histograms": 0}).Reload()
assert len(expected) > 100
assert {"metric/loss", "validation.metric/accuracy"} <= set(expected)
assert set(events.Tags()["scalars"]) == set(expected)
for tag, values in expected.items():
    points = events.Scalars(tag)
    assert [point.step for point in points] == list(values), tag
    assert all(math.isclose(p.value, values[p.step], rel_tol=1e-6) for p in points), tag

histograms = events.Tags()["histograms"]
assert len(histograms) == sum(".mean/" in tag for tag in expected)
for tag in histograms:
    for point in events.Histograms(tag):
        bins = point.histogram_value
        count, low, high = (
            expected[tag.replace("histogram", f)][point.step] for f in ("count", "min", "max")
        )
        assert sum(bins.bucket) == bins.num == count, tag
        assert (bins.min, bins.max) == (low, high), tag
        assert bins.bucket_limit == sorted(bins.bucket_limit), tag

print(f"TensorBoard read {len(expected)} scalar series and {len(histograms)} histogram series.")
