"""Sum, maximum and minimum over each node's neighbours, followed by a linear layer, without edge messages."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from bidsapp.core.arrays import Array
from bidsapp.models.kernels.compiling import as_array, compiled_for, is_tuned_for
from bidsapp.models.kernels.lanes import load, spread, store, where_greater
from bidsapp.models.kernels.tensor_forms import ranked_extremes

_CHUNK_VALUES = 60_000  # Node features that are aggregated at a time, so that they stay in the cache for the product.


@numba.njit(cache=True)
def _neighbour_lists(adjacency: Any, n_edges: int) -> tuple[Any, Any]:
    graphs, size, _ = adjacency.shape
    starts = np.empty(graphs * size + 1, np.int32)
    targets = np.empty(n_edges + 1, np.int32)
    count = np.uint64(0)  # An unsigned index is not checked for counting from the end.
    for graph in range(graphs):
        for i in range(size):
            starts[graph * size + i] = count
            for j in range(size):
                # Always written, and kept only for an edge: a branch here is mispredicted too often.
                targets[count] = graph * size + j
                count += adjacency[graph, i, j]
    starts[-1] = count
    return starts, targets[:count]


@dataclass(frozen=True)
class Graphs:
    """Undirected graphs (graphs x N x N, bytes of 0 or 1) in which every node has a self-loop."""

    adjacency: Tensor

    @cached_property
    def lists(self) -> tuple[Array, Array]:
        """Where each node's neighbours start, and the neighbours; nodes are numbered through all the graphs."""
        adjacency = self.adjacency.numpy()
        starts, targets = _neighbour_lists(adjacency, int(np.count_nonzero(adjacency)))
        return starts, targets


def plain_extremes(values: Tensor, adjacency: Tensor) -> tuple[Tensor, Tensor]:
    """The definition: the largest and the smallest of each node's neighbours' `values` (graphs x N x features)."""
    barred = adjacency.log()[..., None]
    return (values[:, None] + barred).max(dim=2).values, (values[:, None] - barred).min(dim=2).values


def plain_neighbour_layer(
    nodes: Tensor, graphs: Graphs, weight: Tensor, mean: bool, extremes: Callable[..., Any] = plain_extremes
) -> Tensor:
    """The definition: [sum, max, min] @ weight.T for nodes x features. With `mean`, the sum is over the degree."""
    adjacency = graphs.adjacency.to(nodes)
    by_graph = nodes.unflatten(0, adjacency.shape[:2])
    sums = adjacency @ by_graph
    if mean:
        sums = sums / adjacency.sum(dim=2, keepdim=True)
    pooled = torch.cat([sums, *extremes(by_graph, adjacency)], dim=2)
    return pooled.flatten(0, 1) @ weight.T


@cache
def _kernels(width: int) -> tuple[Any, Any]:
    """Both passes over a run of nodes, whose neighbours start at `starts`. `winners` has, for each feature, the
    node that gave its maximum, then those of the minima."""
    lanes = math.gcd(width, 16)  # Five running values of this many features fit in the registers.

    @compiled_for(width)
    def forward(nodes: Any, starts: Any, targets: Any, mean: bool, pooled: Any, winners: Any) -> None:
        for i in range(len(pooled)):
            first = np.uint32(starts[i])
            end = np.uint32(starts[i + 1])
            for f in range(0, width, lanes):
                summed = load(nodes, targets[first] * width + f, lanes)
                high = summed
                low = summed
                top = spread(targets[first], lanes)
                bottom = top
                for edge in range(first + np.uint32(1), end):
                    x = load(nodes, targets[edge] * width + f, lanes)
                    node = spread(targets[edge], lanes)
                    summed = summed + x
                    top = where_greater(x, high, node, top)
                    high = where_greater(x, high, x, high)
                    bottom = where_greater(low, x, node, bottom)
                    low = where_greater(low, x, x, low)
                store(pooled, 3 * i * width + f, (1 / (end - first) if mean else 1.0) * summed)
                store(pooled, (3 * i + 1) * width + f, high)
                store(pooled, (3 * i + 2) * width + f, low)
                store(winners, 2 * i * width + f, top)
                store(winners, (2 * i + 1) * width + f, bottom)

    @compiled_for(width)
    def backward(grad: Any, starts: Any, targets: Any, mean: bool, winners: Any, result: Any) -> None:
        for i in range(len(grad)):
            first = np.uint32(starts[i])
            end = np.uint32(starts[i + 1])
            share = (1 / (end - first) if mean else 1.0) * load(grad, 3 * i * width, width)
            for edge in range(first, end):
                store(result, targets[edge] * width, load(result, targets[edge] * width, width) + share)
            for f in range(width):
                result[np.uint32(winners[i, f]), f] += grad[i, width + f]
                result[np.uint32(winners[i, width + f]), f] += grad[i, 2 * width + f]

    return forward, backward


class _NeighbourLayer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, nodes: Tensor, graphs: Graphs, weight: Tensor, mean: bool) -> Tensor:
        count, width = nodes.shape
        values = as_array(nodes)
        starts, targets = graphs.lists
        pool, _ = _kernels(width)
        result = nodes.new_empty(count, len(weight))
        chunk_size = max(1, _CHUNK_VALUES // width)
        chunks = []
        for first in range(0, count, chunk_size):
            rows = slice(first, min(first + chunk_size, count))
            pooled = nodes.new_empty(rows.stop - first, 3 * width)
            winners = np.empty((rows.stop - first, 2 * width), np.int32)
            pool(values, starts[first:], targets, mean, pooled.numpy(), winners)
            torch.mm(pooled, weight.T, out=result[rows])
            chunks.append((rows, pooled, winners))
        ctx.saved = chunks, graphs, mean, nodes.shape
        ctx.save_for_backward(weight)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        chunks, graphs, mean, shape = ctx.saved
        (weight,) = ctx.saved_tensors
        starts, targets = graphs.lists
        _, unpool = _kernels(shape[1])
        d_nodes = grad.new_zeros(shape)
        d_weight = torch.zeros_like(weight)
        for rows, pooled, winners in chunks:
            d_weight.addmm_(grad[rows].T, pooled)
            d_pooled = grad[rows] @ weight
            unpool(d_pooled.numpy(), starts[rows.start :], targets, mean, winners, d_nodes.numpy())
        return d_nodes, None, d_weight, None


def neighbour_layer(nodes: Tensor, graphs: Graphs, weight: Tensor, mean: bool) -> Tensor:
    """`plain_neighbour_layer`, by the tuned operator on a CPU, and with `ranked_extremes` on a GPU."""
    if is_tuned_for(nodes):
        return _NeighbourLayer.apply(nodes, graphs, weight, mean)
    return plain_neighbour_layer(nodes, graphs, weight, mean, extremes=ranked_extremes)
