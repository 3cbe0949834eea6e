"""Each region's connectivity profile in a window, which DepressionGraph adds to the region's state."""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn import functional

from bidsapp.models.crops import Batch
from bidsapp.models.dynamic import DynamicRun

MAX_KEPT_BYTES = 300e6

_kept: WeakKeyDictionary[DynamicRun, Tensor] = WeakKeyDictionary()


def _correlations(signals: Tensor) -> Tensor:
    """... x N x N from ... x N x volumes; 0 for a lost region."""
    unit = functional.normalize(signals - signals.mean(dim=-1, keepdim=True), dim=-1, eps=1e-6)
    return unit @ unit.mT


def _whole_run(run: DynamicRun, like: Tensor) -> Tensor:
    """A run's correlations. Every epoch needs them again, so they are kept for as long as the run is, if they fit."""
    r = _kept.get(run)
    if r is None or (r.dtype, r.device) != (like.dtype, like.device):
        r = _correlations(torch.tensor(run.signals).to(like).T)
        if len(_kept) * r.nbytes < MAX_KEPT_BYTES:
            _kept[run] = r
    return r


def profiles(batch: Batch) -> Tensor:
    """steps x crops x N x 2N: each region's correlations in the window, then twice their squared distances from its
    correlations over the whole run. The first half holds connectivity, and the second how much it varies.

    Each half loses its overall level, which is mostly motion and site.
    """
    r = _correlations(batch.windows)
    result = r.new_empty(*r.shape[:3], 2 * r.shape[3])
    first, second = result.chunk(2, dim=-1)
    torch.sub(r, r.mean(dim=(-1, -2), keepdim=True), out=first)
    for crop, run in zip(r.unbind(dim=1), batch.runs, strict=True):
        crop.sub_(_whole_run(run, r))
    squares = r.mul_(r)
    torch.add(-2 * squares.mean(dim=(-1, -2), keepdim=True), squares, alpha=2, out=second)
    return result
