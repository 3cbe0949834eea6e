"""The default study of the ABIDE cohort, from the download to `predict`."""

import os
import re
import sys
import tempfile
from pathlib import Path

from benchmarks.common import RESTDX, RESTDX_DATA, measure, timed_command


def training_seconds(output):
    (log,) = (output / "logs").glob("group_*.log")
    hours, minutes, seconds = map(int, re.search(r"Training: \d+ done in (\d+):(\d+):(\d+)", log.read_text()).groups())
    return 3600 * hours + 60 * minutes + seconds


def whole_study(size, bids, scratch):
    output = Path(scratch, "output")
    for level in ("check", "participant"):
        yield timed_command(f"{level} {size}", [*RESTDX, bids, output, level])
    yield (group := timed_command(f"group {size}", [*RESTDX, bids, output, "group", "--device", "cpu"]))
    training = training_seconds(output)
    rest = {"case": f"group apart from training {size} baseline=training", "ours_s": group["ours_s"] - training}
    yield group | rest | {"baseline_s": training}
    yield timed_command(f"predict {size}", [*RESTDX, bids, output, "predict", "--model", output / "group/group/model"])


def run():
    unpack = Path(os.environ.get("RESTDX_TEST_DATA", ""), "tools", "unpack_abide.py")
    if not unpack.is_file():
        print("The abide benchmark is skipped: RESTDX_TEST_DATA holds no tools/unpack_abide.py.", file=sys.stderr)
        return
    with tempfile.TemporaryDirectory() as scratch:
        download, bids, size = Path(scratch, "download"), Path(scratch, "bids"), "people=675 atlases=3"
        measure([sys.executable, unpack, download])
        yield timed_command(f"import {size}", [*RESTDX_DATA, "import", download, bids])
        yield from whole_study(size, bids, scratch)
