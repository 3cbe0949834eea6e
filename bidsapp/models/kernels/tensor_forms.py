"""The operators as a GPU runs them: in PyTorch alone, so that they can be stacked and need no compiler.

The plain definitions build a value for every pair of regions and every channel. These sort the regions instead.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

RANKS_AT_ONCE = 120  # Their powers of four span nearly all that float32 can hold.
FIXED_POINT = 2.0**48  # This leaves room in 64 bits for a sum of 30,000 gradients.


class _Take(torch.autograd.Function):
    """`values.gather(-2, index)`, with a gradient that is the same in every run.

    A GPU's threads add to a gradient in no fixed order. So it is summed in integers, where order does not matter.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(values: Tensor, index: Tensor) -> Tensor:
        return values.gather(-2, index)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        values, index = inputs
        ctx.shape = values.shape
        ctx.save_for_backward(index)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (index,) = ctx.saved_tensors
        largest = gradient.abs().amax(dim=-2, keepdim=True)
        unit = (largest / FIXED_POINT).clamp(min=torch.finfo(gradient.dtype).tiny)
        counts = (gradient / unit).long()
        totals = counts.new_zeros(ctx.shape).scatter_add_(-2, index, counts)
        return totals * unit, None


def sorted_edge_sums(own: Tensor, other: Tensor, weight: Tensor, slope: float) -> Tensor:
    """One of the two sums of `edge_sums`, by running sums of the weights in the order of the `other` term."""
    with torch.no_grad():
        rising, order = (-other).sort(dim=-1, stable=True)
        n_positive = torch.searchsorted(rising.contiguous(), own.contiguous())
    scaled = other[..., None] * weight
    summands = torch.cat([weight.expand_as(scaled), scaled], dim=-1)
    in_order = _Take.apply(summands, order[..., None].expand_as(summands))
    running = functional.pad(in_order.cumsum(dim=-2), (0, 0, 1, 0))
    where_positive = _Take.apply(running, n_positive[..., None].expand_as(summands))
    everywhere = running[..., -1:, :]
    weight_sums, scaled_sums = torch.lerp(where_positive, everywhere, slope).chunk(2, dim=-1)
    return (own[..., None] * weight_sums + scaled_sums).sum(dim=1)


def _first_among_neighbours(ranks: Tensor, adjacency: Tensor) -> Tensor:
    """The least of each node's neighbours' `ranks` (graphs x N x features), by a matrix product.

    Each rank weighs a quarter of the one before it. So in a sum over the neighbours the least rank outweighs all the
    others together, and the logarithm of the sum names it.
    """
    least = []
    for first in range(0, ranks.shape[1], RANKS_AT_ONCE):
        middle = first + RANKS_AT_ONCE / 2
        weights = torch.exp2(2 * (middle - ranks)).masked_fill(ranks < first, 0)
        least.append(middle - torch.log2(adjacency @ weights) / 2)
    return torch.stack(least).amin(dim=0).round()


def ranked_extremes(values: Tensor, adjacency: Tensor) -> tuple[Tensor, Tensor]:
    """The largest and the smallest of each node's neighbours' `values` (graphs x N x features)."""
    with torch.no_grad():
        last = values.shape[1] - 1
        order = values.argsort(dim=1, stable=True)
        places = torch.arange(last + 1, dtype=values.dtype, device=values.device)[:, None].expand_as(values)
        ranks = torch.zeros_like(values).scatter(1, order, places)
        highest = last - _first_among_neighbours(last - ranks, adjacency)
        lowest = _first_among_neighbours(ranks, adjacency)
        winners = [order.gather(1, rank.long()) for rank in (highest, lowest)]
    return _Take.apply(values, winners[0]), _Take.apply(values, winners[1])
