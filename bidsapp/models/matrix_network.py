"""Networks whose input is a table of scans x features."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bidsapp.connectome.connectivity import count_regions, to_edges, to_matrices
from bidsapp.core.arrays import Array
from bidsapp.core.options import option
from bidsapp.models.edges import mean_and_scale, require_edges
from bidsapp.models.explanation import Explanation, explain_edges
from bidsapp.models.training import Network

IG_STEPS = 4
EXPLAINING_BATCH = 16


@dataclass(repr=False, eq=False, kw_only=True)
class VectorNetwork(Network):
    """A network whose module reads batch x features."""

    standardise: bool = option(True, "Centre the features on the training mean, and scale them.")

    def _measure(self, X: Array) -> None:
        self.mean_, self.scale_ = mean_and_scale(X)

    def _arrange(self, X: Array) -> Array:
        """From scans x features to the layout that the module reads."""
        return X

    def _standardised(self, X: Array) -> Array:
        return (X - self.mean_) / self.scale_ if self.standardise else X

    def _resident(self, X: Array) -> Tensor:
        return self._tensor(self._arrange(self._standardised(X)))


@dataclass(repr=False, eq=False, kw_only=True)
class MatrixNetwork(VectorNetwork):
    """A network whose module reads batch x N x N: symmetric matrices with a zero diagonal. X holds their edges."""

    @property
    def n_regions(self) -> int:
        """N, of the training scans."""
        return count_regions(len(self.mean_))

    def _measure(self, X: Array) -> None:
        require_edges(self, X)
        super()._measure(X)
        # Edges share one scale, so that a connection that varies more between people counts for more.
        self.scale_[:] = self.scale_.mean()

    def _arrange(self, X: Array) -> Array:
        return to_matrices(X)

    def _average_matrix(self) -> Tensor:
        """The average training connectome as the module reads it: 1 x N x N."""
        return self._resident(self.mean_[None])

    def _parts_to_explain(self, X: Array) -> tuple[Tensor, ...]:
        return self._resident(X).split(self._at_once(EXPLAINING_BATCH))

    def _integrated_gradients(self, X: Array) -> Explanation:
        """Sundararajan et al. (2017), from the average training connectome, by the midpoint rule."""
        average = self._average_matrix()
        edge_evidence = []
        for matrices in self._parts_to_explain(X):
            gradients = torch.zeros_like(matrices)
            for step in range(IG_STEPS):
                point = torch.lerp(average, matrices, (step + 0.5) / IG_STEPS).requires_grad_()
                # A module that only thresholds its input has no gradient, and so gets an empty map.
                gradients += torch.autograd.grad(self.module_(point).sum(), point, materialize_grads=True)[0]
            # An edge stands in the matrix twice.
            evidence = (matrices - average) * (gradients + gradients.mT) / IG_STEPS
            edge_evidence.append(to_edges(evidence.cpu().numpy()))
        return explain_edges(np.concatenate(edge_evidence))
