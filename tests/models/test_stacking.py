"""A stack of networks against the same networks trained one by one, on the CPU and, if there is one, on a GPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.base import clone
from torch.utils._python_dispatch import TorchDispatchMode

from bidsapp.connectome.connectivity import correlation, to_edges
from bidsapp.learning.jobs import Job
from bidsapp.models import stacking
from bidsapp.models.base import Fit, Validation
from bidsapp.models.brainnetcnn import BrainNet, BrainNetCNN, BrainNetCNNRegressor
from bidsapp.models.depressiongraph import DepressionGraph
from bidsapp.models.dropout import Dropout
from bidsapp.models.dynamic import DynamicRun
from bidsapp.models.stacking import Stack, fit_together
from bidsapp.models.training import Network
from tests.cohorts import make_connectomes, make_samples, signals_with, trained

LABELS = np.arange(60) % 2
SIGNALS = signals_with({(0, 1, 2): 0.7 * LABELS}, regions=9)
EDGES = to_edges(correlation(SIGNALS)).astype(np.float32)
# Every fifth run is too short for a whole crop.
RUNS = np.fromiter((DynamicRun.from_signals(run[: 60 if n % 5 else 23], 20) for n, run in enumerate(SIGNALS)), object)
WITH_EDGES = np.fromiter((replace(run, connectivity=edges) for run, edges in zip(RUNS, EDGES, strict=True)), object)
AT_RANDOM = {"init": "random", "epochs": 3, "batch": 8}
DESIGNS = {
    "brainnetcnn": (BrainNetCNN(steps=6), EDGES),
    "regressor": (BrainNetCNNRegressor(**AT_RANDOM), EDGES),
    "stopping": (BrainNetCNN(**AT_RANDOM | {"epochs": 12, "patience": 1, "rate": 3e-3}), EDGES),
    "depressiongraph": (DepressionGraph(steps=6), WITH_EDGES),
    "paper": (DepressionGraph(**AT_RANDOM, profile=False, centred=False, crop=4, hop=1), RUNS),
    "gin": (DepressionGraph(**AT_RANDOM, readout="gin"), RUNS),
}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def fits_of(design, sizes=(40, 41, 42, 43, 32), device="cpu"):
    """Each has its own people, seed and offsets. The last has too few people to share a stack with the others."""
    estimator, X = DESIGNS[design]
    fits = []
    for seed, size in enumerate(sizes):
        random = np.random.default_rng(seed)
        rows, held = np.split(random.permutation(len(X)), [size])
        member = clone(estimator).set_params(random_state=seed, device=device)
        offset = 0.3 * random.standard_normal(size)
        fits.append(Fit(member, X[rows], LABELS[rows], offset, Validation(X[held], LABELS[held])))
    return fits


@pytest.fixture
def in_double(monkeypatch):
    """A bias before batch norm has no gradient but rounding, which Adam would magnify in float32."""

    def tensor(network, values):
        return torch.tensor(np.asarray(values), dtype=torch.float64, device=network.device)

    monkeypatch.setattr(Network, "_tensor", tensor)
    build = BrainNet.build
    monkeypatch.setattr(BrainNet, "build", lambda network: build(network).double())


def assert_alike(together, alone, X):
    for stacked, single in zip(together, alone, strict=True):
        single.run()
        tolerance = 1e-6 if isinstance(single.estimator, BrainNet) else 1e-3
        scores = single.estimator.raw_score(X)
        np.testing.assert_allclose(stacked.estimator.raw_score(X), scores, atol=10 * tolerance * scores.std())
        losses = [fit.estimator.history_[:, ::2] for fit in (stacked, single)]
        np.testing.assert_allclose(*losses, rtol=tolerance)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("design", DESIGNS)
def test_a_stack_trains_each_network_as_it_would_train_alone(design, device, in_double):
    together = fits_of(design, device=device)
    fit_together(together)
    assert_alike(together, fits_of(design), DESIGNS[design][1])
    if design == "stopping":
        assert len({len(fit.estimator.history_) for fit in together[:4]}) > 1


@needs_gpu
@pytest.mark.parametrize("design", ["brainnetcnn", "depressiongraph", "paper"])
def test_the_same_seed_gives_the_same_bytes_on_cuda(design):
    scores = []
    for _ in range(2):
        fits = fits_of(design, device="cuda")
        fit_together(fits)
        scores.append([fit.estimator.raw_score(DESIGNS[design][1]).tobytes() for fit in fits])
    assert scores[0] == scores[1]


@needs_gpu
def test_a_stack_is_halved_until_it_fits_in_cuda_memory(monkeypatch):
    edges = np.random.default_rng(0).standard_normal((32, 19900))
    fits = [Fit(BrainNetCNN(init="random", epochs=2, device="cuda"), edges, LABELS[:32]) for _ in range(16)]
    sizes = []
    train = Stack.train
    monkeypatch.setattr(Stack, "train", lambda stack: train(stack) or sizes.append(len(stack.courses)))
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(3e9 / torch.cuda.mem_get_info()[1])
    try:
        fit_together(fits)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert sum(sizes) == 16
    assert 1 < max(sizes) < 16


def test_a_stack_that_runs_out_of_memory_is_halved(monkeypatch, in_double):
    sizes = []

    class Cramped(Stack):
        def train(self):
            if len(self.courses) > 2:
                raise torch.OutOfMemoryError("CUDA out of memory.")
            sizes.append(len(self.courses))
            super().train()

    monkeypatch.setattr(stacking, "Stack", Cramped)
    together = fits_of("brainnetcnn", [40] * 4)
    fit_together(together)
    assert sizes == [2, 2]
    assert_alike(together, fits_of("brainnetcnn", [40] * 4), EDGES)


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names.append(function.__name__.split(".")[0])
        return function(*args, **kwargs or {})


def operations_of_an_epoch(design, count):
    courses = [network._begin(*network._examples(*rest)) for network, *rest in fits_of(design, [40] * count)]
    stack = Stack(courses)
    epoch = stack.plan_epoch([course.draw_batches() for course in courses])
    with Operations() as operations:
        stack.train_epoch(epoch)
    return operations.names


@pytest.mark.parametrize("design", ["brainnetcnn", "depressiongraph", "paper"])
def test_an_epoch_never_waits_for_the_device_and_its_operations_do_not_grow_with_the_stack(design):
    of_two = operations_of_an_epoch(design, 2)
    assert not {"_local_scalar_dense", "nonzero", "masked_select", "lift_fresh"} & set(of_two)
    assert len(operations_of_an_epoch(design, 6)) == len(of_two)


@pytest.mark.parametrize(("variant", "expected_sizes"), [("", [2] * 8), (":random", [8, 8])])
def test_an_analysis_gives_the_same_scores_when_it_is_stacked(variant, expected_sizes, monkeypatch):
    """A fold's members form a stack. Networks that train long, from a random start, are stacked across folds too."""
    cohort = make_samples(LABELS), make_connectomes(SIGNALS, window=20)
    options = {"folds": 2, "inner_folds": 2, "repeats": 2, "epochs": 4 if variant else 0}
    options["models"] = (f"brainnetcnn{variant}", f"depressiongraph{variant}", "linear")
    alone = trained(*cohort, **options).predictions()
    sizes = []
    train = Stack.train
    monkeypatch.setattr(Stack, "train", lambda stack: sizes.append(len(stack.courses)) or train(stack))
    monkeypatch.setattr(Job, "stacked", property(lambda job: job.component.model.is_network))
    for row, predictions in trained(*cohort, **options).predictions().items():
        np.testing.assert_allclose(predictions.estimate, alone[row].estimate, atol=5e-3)
    assert sizes == expected_sizes


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    dropout = Dropout(rate)
    first, second = (dropout(torch.ones(400, 250)).numpy() for _ in range(2))
    assert np.mean(first == 0) == pytest.approx(rate, abs=0.005)
    assert first.mean() == pytest.approx(1, abs=0.03)
    for other in (second, np.roll(first, 1), np.roll(first, 1, axis=0)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.015
    assert dropout.eval()(torch.ones(9)).tolist() == [1] * 9
