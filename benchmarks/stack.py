"""Operations that PyTorch dispatches for each network and step: in a stack of 25, against one network at a time.

Both use the operators of a GPU, so the count needs none.
"""

import numpy as np
import psutil
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.brainnetcnn import paper_form
from bidsapp.models.brainnetcnn import BrainNetCNN
from bidsapp.models.depressiongraph import DepressionGraph
from bidsapp.models.dynamic import DynamicRun
from bidsapp.models.kernels.compiling import gpu_operators
from bidsapp.models.stacking import Stack

NETWORKS = 25
LABELS = np.arange(32) % 2


class Counter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += 1
        return function(*args, **kwargs or {})


def begin(network, X):
    return network._begin(*network._examples(X, LABELS, None, None))


def compare(case, kind, settings, X):
    """Of the second epoch, since the first also sets up the optimiser."""
    stack = Stack([begin(kind(**settings, random_state=seed), X) for seed in range(NETWORKS)])
    alone = begin(kind(**settings), X)
    network = alone.network
    scheduler = network._scheduler(network._optimiser(network.module_.parameters()), alone.epochs * alone.steps)
    for _ in range(2):
        with Counter() as stacked:
            stack.train_epoch(stack.plan_epoch([course.draw_batches() for course in stack.courses]))
        with Counter() as single, gpu_operators():
            network._train_epoch(alone, alone.draw_batches(), scheduler)
    return {
        "case": case,
        "ours_s": stacked.count / alone.steps / NETWORKS,
        "baseline_s": single.count / alone.steps,
        "peak_mb": psutil.Process().memory_info().rss / 1e6,
        "unit": "operations",
    }


def run():
    random = np.random.default_rng(0)
    edges = random.standard_normal((len(LABELS), 496))  # 32 regions
    runs = [DynamicRun.from_signals(signals) for signals in random.standard_normal((len(LABELS), 232, 10))]
    yield compare("brainnetcnn", BrainNetCNN, {}, edges)
    yield compare("brainnetcnn:paper", BrainNetCNN, paper_form("brainnetcnn"), edges)
    yield compare("depressiongraph", DepressionGraph, {}, runs)
    yield compare("depressiongraph:paper", DepressionGraph, paper_form("depressiongraph") | {"width": 8}, runs)
