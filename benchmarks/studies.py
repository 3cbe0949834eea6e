"""A whole study with default options, one command after the other."""

import re
from pathlib import Path

from benchmarks.common import RESTDX, timed_command


def training_seconds(output):
    (log,) = (output / "logs").glob("group_*.log")
    hours, minutes, seconds = map(int, re.search(r"Training: \d+ done in (\d+):(\d+):(\d+)", log.read_text()).groups())
    return 3600 * hours + 60 * minutes + seconds


def whole_study(size, bids, scratch, *options):
    output = Path(scratch, "output")
    for level in ("check", "participant"):
        yield timed_command(f"{level} {size}", [*RESTDX, bids, output, level])
    yield (group := timed_command(f"group {size}", [*RESTDX, bids, output, "group", "--device", "cpu", *options]))
    training = training_seconds(output)
    rest = {"case": f"group apart from training {size} baseline=training", "ours_s": group["ours_s"] - training}
    yield group | rest | {"baseline_s": training}
    yield timed_command(f"predict {size}", [*RESTDX, bids, output, "predict", "--model", output / "group/group/model"])
