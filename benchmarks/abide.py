"""The default study of the ABIDE cohort, from the download to `predict`."""

import os
import sys
import tempfile
from pathlib import Path

from benchmarks.common import RESTDX_DATA, measure, timed_command
from benchmarks.studies import whole_study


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
