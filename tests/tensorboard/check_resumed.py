"""Checks that TensorBoard shows one curve for a run that went back from step 600 to step 500."""

import sys

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

events = EventAccumulator(sys.argv[1], size_guidance={"scalars": 0}).Reload()
assert [point.step for point in events.Scalars("metric/loss")] == list(range(750))
assert [point.step for point in events.Scalars("validation.metric/distance")] == [250, 500, 750]
print("TensorBoard read one curve from a resumed run.")
