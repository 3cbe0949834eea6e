"""Every command, and the Python API, as a whole process on a small cohort. Start-up counts."""

import sys
import tempfile
from pathlib import Path

from benchmarks.common import RESTDX, RESTDX_DATA, measure, timed_command

NOTEBOOK = "import numpy as np; from bidsapp import api; X = np.random.default_rng(0).random((100, 6670)) / 20; "
LINEAR = NOTEBOOK + "api.Linear().fit(api.TangentSpace().fit_transform(X), np.arange(100) % 2)"
NETWORK = NOTEBOOK + "api.BrainNetCNN().fit(X, np.arange(100) % 2)"


def from_python(scratch):
    yield timed_command("API: import and fit Linear people=100", [sys.executable, "-c", LINEAR])
    for case in ("API: import, compile and fit BrainNetCNN people=100", "API: the same, compiled already"):
        yield timed_command(case, ["env", f"NUMBA_CACHE_DIR={scratch / 'kernels'}", sys.executable, "-c", NETWORK])


def from_images(scratch):
    images, raw, output = scratch / "images", scratch / "raw", scratch / "features"
    measure([*RESTDX_DATA, "simulate", images, "--participants", 4, "--voxel-size", 3])
    yield timed_command("check fMRIPrep people=4", [*RESTDX, images, output, "check"])
    for case in ("participant fMRIPrep 3 mm people=4", "participant again, all finished"):
        yield timed_command(case, [*RESTDX, images, output, "participant"])
    measure([*RESTDX_DATA, "simulate", raw, "--kind", "raw", "--participants", 2])
    yield timed_command("participant raw people=2", [*RESTDX, raw, scratch / "from-raw", "participant"])


def from_signals(scratch):
    """The simulated download repeats some scans, as the real one does, which makes 81 of 60."""
    download, signals, output = scratch / "download", scratch / "signals", scratch / "output"
    measure([*RESTDX_DATA, "simulate", download, "--kind", "rest-meta-mdd", "--participants", 60])
    yield timed_command("import DPARSF scans=81", [*RESTDX_DATA, "import", download, signals, "--variant", "gsr"])
    yield timed_command("participant time series scans=81 atlases=3", [*RESTDX, signals, output, "participant"])
    for model in ("linear", "brainnetcnn", "depressiongraph"):
        group = [*RESTDX, signals, output, "group", "--atlases", "AAL", "--models", model, "--inner-folds", 2]
        yield timed_command(f"group {model} scans=81 inner-folds=2", group)
    yield timed_command("group again, all trained: tables, maps and report", group)
    predict = [*RESTDX, signals, output, "predict", "--model", output / "group/group/model"]
    yield timed_command("predict depressiongraph scans=81", predict)


def run():
    yield timed_command("--help", [*RESTDX, "--help"])
    with tempfile.TemporaryDirectory() as scratch:
        for commands in (from_python, from_images, from_signals):
            yield from commands(Path(scratch))
