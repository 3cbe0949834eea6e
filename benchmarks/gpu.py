"""Everything that needs a GPU: CUDA against CPU results, steps against the plain forms, and whole workloads.

The papers' workloads train for all their epochs. Their baselines are one step's time, scaled up to all steps.
"""

import os
import sys
import tempfile
import time

import numpy as np
import pytest
import torch
from sklearn.base import clone

from benchmarks import brainnetcnn, depressiongraph
from benchmarks.common import RESTDX, ROOT, timed_command
from benchmarks.real_cohorts import prepared
from bidsapp.models.base import Fit, Validation
from bidsapp.models.brainnetcnn import BrainNetCNN
from bidsapp.models.depressiongraph import DepressionGraph
from bidsapp.models.stacking import fit_together


def workload(case, estimator, X, models, plain_step):
    """Train `models` networks, each without a fifth of the people, and score that fifth.

    `plain_step` is the comparison of one step at this size.
    """
    labels = np.arange(len(X)) % 2
    folds = [np.arange(len(X)) % 5 == model % 5 for model in range(models)]
    fits = []
    for seed, held in enumerate(folds):
        validation = Validation(X[held], labels[held]) if estimator.patience else None
        fits.append(Fit(clone(estimator).set_params(random_state=seed), X[~held], labels[~held], None, validation))
    torch.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    fit_together(fits)
    for fit, held in zip(fits, folds, strict=True):
        fit.estimator.raw_score(X[held])
    seconds = time.perf_counter() - start
    steps = sum(len(fit.estimator.history_) * estimator.duration(len(fit.y))[1] for fit in fits)
    return {
        "case": f"{case} models={models} steps={steps}",
        "ours_s": seconds,
        "baseline_s": plain_step["baseline_s"] * steps,
        "peak_mb": torch.cuda.max_memory_allocated() / 1e6,
    }


def timings(device):
    edges = np.random.default_rng(0).standard_normal((370, 6670))  # The training part of 463 people.
    estimator = BrainNetCNN(**brainnetcnn.paper_form("brainnetcnn"), device=device)
    estimator.set_params(warmup=estimator.epochs)  # Every epoch is validated, and none stops early.
    yield workload("brainnetcnn people=463", estimator, edges, 20, brainnetcnn.compare(116, device))

    runs = np.fromiter(depressiongraph.random_runs(533), object)
    estimator = DepressionGraph(**depressiongraph.PAPER, device=device)
    yield workload("depressiongraph people=533", estimator, runs, 5, depressiongraph.compare(device))


def default_analysis():
    """On the GPU, against the same command on this machine's cores alone."""
    bids, features = prepared("abide")
    results = []
    for device in ("cpu", "cuda"):
        with tempfile.TemporaryDirectory() as output:
            command = [*RESTDX, bids, output, "group", "--features", features, "--device", device]
            results.append(timed_command("group people=675 atlases=3 baseline=cpu", command))
    return results[1] | {"baseline_s": results[0]["ours_s"]}


def run():
    if not torch.cuda.is_available():
        print("The GPU benchmark is skipped: PyTorch sees no GPU.", file=sys.stderr)
        return
    print(torch.cuda.get_device_name(), file=sys.stderr)
    if pytest.main([str(ROOT / "tests" / "models"), "--quiet", "-k", "cuda"]):
        raise SystemExit("CUDA and CPU results differ.")
    yield from timings("cuda")
    if os.environ.get("RESTDX_TEST_DATA"):
        yield default_analysis()
