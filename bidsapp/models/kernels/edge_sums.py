"""BrainNetCNN's layer over an edge map, without building the map.

An E2E layer's output is A[m, i, j] = act(row[m, i] + column[m, j]). The next layer needs two sums of it:

    rows[i, n]    = sum over m, j of row_weight[m, j, n] * A[m, i, j]
    columns[j, n] = sum over m, i of column_weight[m, i, n] * A[m, i, j]

A leaky ReLU is linear on each side of zero, and the j at which row[m, i] + column[m, j] is positive are the
largest few of column[m]. So running sums of the weights, in that order, give every i in one look-up: the work
per channel is N x outputs, not N x N x outputs.
"""

from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bidsapp.core.arrays import Array
from bidsapp.models.kernels.compiling import as_array, compiled_for, is_tuned_for
from bidsapp.models.kernels.lanes import load, store, total
from bidsapp.models.kernels.tensor_forms import sorted_edge_sums

# The two sides of an edge map, as indices. For either side, the other one is 1 - side.
COLUMN = 0
ROW = 1

REGIONS_PER_OUTPUT_TO_SORT = 16  # With fewer, the running sums take about as much of a GPU's memory as the map.


def edge_map(row: Tensor, column: Tensor, slope: float) -> Tensor:
    """batch x channels x N x N from two terms of batch x channels x N."""
    return functional.leaky_relu(row[..., :, None] + column[..., None, :], slope)


def plain_edge_sums(
    row: Tensor, column: Tensor, row_weight: Tensor, column_weight: Tensor, slope: float
) -> tuple[Tensor, Tensor]:
    """The definition. Weights are channels x N x outputs, and both results batch x N x outputs."""
    edges = edge_map(row, column, slope)
    rows = torch.einsum("bmij,mjn->bin", edges, row_weight)
    columns = torch.einsum("bmij,min->bjn", edges, column_weight)
    return rows, columns


@numba.njit(cache=True)
def _sort_keys(bits: Any, low: int) -> Any:
    """Integers that sort as the floats with these bits do, but hold their own index in the `low` bits."""
    keys = np.empty_like(bits)
    for m in range(len(bits)):
        for k in range(bits.shape[1]):
            flip_if_negative = (bits[m, k] >> 31) & 0x7FFFFFFF
            keys[m, k] = ((bits[m, k] ^ flip_if_negative) & ~low) | k
    return keys


@numba.njit(cache=True)
def _mend_ties(values: Any, keys: Any, low: int) -> None:
    """Finish the sort of each row of `keys`. Only those that agree above the `low` bits can still be out of order."""
    for m in range(len(keys)):
        value = values[m]
        key = keys[m]
        ties = 0
        for k in range(len(key) - 1):
            high = (key[k] ^ key[k + 1]) | low
            ties += (high == low) | (high == -1)  # The second is -0 beside 0.
        if not ties:
            continue
        for k in range(1, len(key)):  # An insertion sort
            item = key[k] & low
            place = k
            while place and (value[key[place - 1] & low], key[place - 1] & low) > (value[item], item):
                key[place] = key[place - 1]
                place -= 1
            key[place] = item


@numba.njit(cache=True)
def _interleave(keys: Any, low: int) -> tuple[Any, Any]:
    """From the sorted indices of each [column, -row], read off each side's order and who pairs with whom."""
    size = keys.shape[1] // 2
    order = np.empty(keys.shape, np.uint32)
    partners = np.empty(keys.shape, np.uint32)
    for m in range(len(keys)):
        rows = 0
        columns_left = size
        for key in keys[m]:
            item = key & low
            is_row = int(item >= size)  # A number, so that the loop needs no branch: one would often be mispredicted.
            place = size + rows if is_row else columns_left - 1
            count = columns_left if is_row else rows
            order[m, np.uint32(place)] = item - is_row * size
            partners[m, np.uint32(item)] = count
            rows += is_row
            columns_left -= 1 - is_row
    return order, partners


def _rank(row: Array, column: Array) -> tuple[Array, Array]:
    """Each side's indices by falling value, and for each term how many of the other side make its sum positive.

    Both are batch x channels x 2 x N, with the column side first. NumPy sorts values five times faster than it
    sorts indices, so each index rides in the last bits of its float32 value, and an exact pass mends near ties.
    """
    values = np.concatenate([column, -row], axis=-1).reshape(-1, 2 * row.shape[-1])
    low = 2 ** values.shape[1].bit_length() - 1
    keys = _sort_keys(values.astype(np.float32, copy=False).view(np.int32), low)
    keys.sort()
    _mend_ties(values, keys, low)
    order, partners = _interleave(keys, low)
    return order.reshape(*row.shape[:2], 2, -1), partners.reshape(*row.shape[:2], 2, -1)


@numba.njit(inline="always")
def _running_sums(tables: Any, start: Any, vectors: Any, order: Any, terms: Any, rest: Any, width: Any) -> None:
    """Row k of the two `tables` sums the first k of `rest` x `vectors` in `order`: from `start`, and times `terms`."""
    plain, scaled = tables
    sums = load(start, 0, width)
    products = load(scaled, 0, width)
    store(plain, 0, sums)
    for k in range(len(order)):
        vector = rest * load(vectors, order[k] * width, width)
        sums = sums + vector
        products = products + terms[order[k]] * vector
        store(plain, (k + 1) * width, sums)
        store(scaled, (k + 1) * width, products)


@cache
def _kernels(width: int) -> tuple[Any, Any]:
    """Forward and backward passes of one of the two sums, compiled for its number of outputs.

    act(x) = slope x + (1 - slope) relu(x), and `rest` is 1 - slope. Of the linear part, what depends on `own`
    starts the running sums (`start`); what depends on `other` is the same for every i, and the caller adds it.
    """

    @compiled_for(width)
    def forward(
        own: Any, other: Any, weight: Any, start: Any, order: Any, partners: Any, side: int, rest: Any, result: Any
    ) -> None:
        batch, channels, size = own.shape
        plain = np.zeros((size + 1, width), own.dtype)
        scaled = np.zeros((size + 1, width), own.dtype)
        tables = (plain, scaled)
        for m in range(channels):
            for b in range(batch):
                _running_sums(tables, start[m], weight[m], order[b, m, 1 - side], other[b, m], rest, width)
                for i in range(size):
                    row = partners[b, m, side, i] * width
                    place = (b * size + i) * width
                    sums = own[b, m, i] * load(plain, row, width) + load(scaled, row, width)
                    store(result, place, load(result, place, width) + sums)

    @compiled_for(width)
    def backward(
        own: Any,
        other: Any,
        weight: Any,
        grad: Any,
        starts: Any,
        order: Any,
        partners: Any,
        side: int,
        rest: Any,
        results: Any,
    ) -> None:
        """The mirror image: the gradient takes the place of the weights, and the two sides swap."""
        batch, channels, size = own.shape
        weight_start, grad_start = starts
        d_own, d_other, d_weight = results
        plain = np.zeros((size + 1, width), own.dtype)
        scaled = np.zeros((size + 1, width), own.dtype)
        tables = (plain, scaled)
        for m in range(channels):
            for b in range(batch):
                _running_sums(tables, grad_start[b], grad[b], order[b, m, side], own[b, m], rest, width)
                for j in range(size):
                    row = partners[b, m, 1 - side, j] * width
                    place = (m * size + j) * width
                    grads = load(plain, row, width)
                    d_other[b, m, j] += total(grads * load(weight, place, width))
                    store(
                        d_weight,
                        place,
                        load(d_weight, place, width) + other[b, m, j] * grads + load(scaled, row, width),
                    )

                weights = load(weight_start, m * width, width)
                store(plain, 0, weights)
                for k in range(size):
                    weights = weights + rest * load(weight, (m * size + order[b, m, 1 - side, k]) * width, width)
                    store(plain, (k + 1) * width, weights)
                for i in range(size):
                    weights = load(plain, partners[b, m, side, i] * width, width)
                    d_own[b, m, i] += total(weights * load(grad, (b * size + i) * width, width))

    return forward, backward


class _EdgeSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, row: Tensor, column: Tensor, row_weight: Tensor, column_weight: Tensor, slope: float) -> Any:
        terms = (as_array(column), as_array(row))
        weights = (as_array(column_weight), as_array(row_weight))
        ranks = _rank(terms[ROW], terms[COLUMN])
        rest = terms[ROW].dtype.type(1 - slope)
        batch, _, size = row.shape
        outputs = row_weight.shape[-1]
        add_sums, _ = _kernels(outputs)
        starts = [np.full(size, slope, rest.dtype) @ weight for weight in weights]
        results = []
        for side in (ROW, COLUMN):
            other = terms[1 - side]
            constant = slope * (other.reshape(batch, -1) @ weights[side].reshape(-1, outputs))
            result = np.repeat(constant[:, None], size, axis=1)
            add_sums(terms[side], other, weights[side], starts[side], *ranks, side, rest, result)
            results.append(torch.from_numpy(result))
        ctx.saved = terms, weights, starts, ranks, rest, slope
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, rows_grad: Tensor, columns_grad: Tensor) -> Any:
        terms, weights, starts, ranks, rest, slope = ctx.saved
        size = terms[ROW].shape[-1]
        _, add_gradients = _kernels(weights[ROW].shape[-1])
        d_terms = [np.zeros_like(term) for term in terms]
        d_weights = {}
        for side, grad in ((ROW, as_array(rows_grad)), (COLUMN, as_array(columns_grad))):
            own = terms[side]
            constant = slope * (own @ grad).sum(axis=0)
            d_weights[side] = np.repeat(constant[:, None], size, axis=1)
            both_starts = (starts[side], np.full(size, slope, rest.dtype) @ grad)
            results = (d_terms[side], d_terms[1 - side], d_weights[side])
            add_gradients(own, terms[1 - side], weights[side], grad, both_starts, *ranks, side, rest, results)
        gradients = (d_terms[ROW], d_terms[COLUMN], d_weights[ROW], d_weights[COLUMN])
        return *(torch.from_numpy(gradient) for gradient in gradients), None


def edge_sums(
    row: Tensor, column: Tensor, row_weight: Tensor, column_weight: Tensor, slope: float
) -> tuple[Tensor, Tensor]:
    """`plain_edge_sums`, by the tuned operator on a CPU. A GPU sorts too, where that takes less memory."""
    if is_tuned_for(row):
        return _EdgeSums.apply(row, column, row_weight, column_weight, slope)
    _, n_regions, outputs = row_weight.shape
    if n_regions < REGIONS_PER_OUTPUT_TO_SORT * outputs:
        return plain_edge_sums(row, column, row_weight, column_weight, slope)
    return sorted_edge_sums(row, column, row_weight, slope), sorted_edge_sums(column, row, column_weight, slope)
