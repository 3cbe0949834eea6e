"""The forms of the operators that a GPU runs, against their definitions."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bidsapp.models.kernels.edge_sums import plain_edge_sums
from bidsapp.models.kernels.neighbours import plain_extremes
from bidsapp.models.kernels.tensor_forms import ranked_extremes, sorted_edge_sums

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


@pytest.mark.parametrize("device", DEVICES)
@given(size=st.integers(1, 70), slope=st.sampled_from([0.0, 0.25, 1.0]), ties=st.booleans())
def test_sorted_edge_sums_equal_their_definition(device, size, slope, ties):
    torch.manual_seed(size)
    terms = torch.randn(2, 2, 3, size, dtype=torch.float64, device=device)
    row, column = (term.clone().requires_grad_() for term in (terms.round() if ties else terms))
    weight = torch.randn(3, size, 4, dtype=torch.float64, device=device, requires_grad=True)
    ours = sorted_edge_sums(row, column, weight, slope)
    plain, _ = plain_edge_sums(row, column, weight, weight, slope)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(out.sin().sum(), [row, column, weight]) for out in (ours, plain)))


@pytest.mark.parametrize("device", DEVICES)
@given(
    size=st.sampled_from([1, 2, 50, 120, 121, 140, 300]), density=st.sampled_from([0, 0.01, 0.3, 1]), ties=st.booleans()
)
def test_ranked_extremes_equal_their_definition(device, size, density, ties):
    torch.manual_seed(size)
    adjacency = ((torch.rand(2, size, size) < density) | torch.eye(size, dtype=torch.bool)).float().to(device)
    values = torch.randn(2, size, 3, device=device)
    values = (values.round() if ties else values).requires_grad_()
    ours, plain = (torch.stack(extremes(values, adjacency)) for extremes in (ranked_extremes, plain_extremes))
    assert torch.equal(ours, plain)
    if not ties:  # Which of two equal neighbours gets the gradient is arbitrary.
        gradients = (torch.autograd.grad(out.sin().sum(), values) for out in (ours, plain))
        torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)


def test_a_gradient_that_is_not_finite_stays_so():
    values = torch.randn(1, 5, 2, requires_grad=True)
    largest, _ = ranked_extremes(values, torch.ones(1, 5, 5))
    (gradient,) = torch.autograd.grad(largest, values, torch.full_like(largest, torch.nan))
    assert gradient.isnan().all()
