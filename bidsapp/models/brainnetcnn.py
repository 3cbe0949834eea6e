"""BrainNetCNN (Kawahara et al., 2017) with two edge-to-edge layers, and its explanations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from bidsapp.core.arrays import Array, shares
from bidsapp.core.options import option
from bidsapp.models.base import Classifier, Examples, Regressor
from bidsapp.models.brainnetcnn_layers import BrainNetModule
from bidsapp.models.explanation import Explanation, explain_regions
from bidsapp.models.matrix_network import MatrixNetwork
from bidsapp.models.resident import ResidentTables
from bidsapp.models.ridge_start import StartedNetwork, ridge_start
from bidsapp.models.training import Effort


@dataclass(repr=False, eq=False, kw_only=True)
class BrainNet(StartedNetwork, MatrixNetwork):
    """What `BrainNetCNN` and `BrainNetCNNRegressor` share."""

    widths: tuple[int, int, int, int, int, int] = option(
        (32, 16, 8, 64, 64, 30), "Widths of E2E, E2E, E2N, N2G and the two dense layers.", within=(1, 4096)
    )
    slope: float = option(0.33, "Slope of the leaky ReLU below zero.", within=(0, 1))
    start: float = option(
        0.1, "Scale of the E2E layers' random weights. Small ones leave less noise in a short run.", within=(1e-4, 10)
    )
    plain_cam: bool = option(False, "Also give the paper's Grad-CAM to the letter, although it misses planted regions.")

    stackable: ClassVar[bool] = True
    from_random: ClassVar[Effort] = Effort(least_epochs=8, least_steps=200, rate=3e-4)

    def seconds(self, n_scans: int, n_regions: int, windows: Sequence[int]) -> float:
        epochs, _ = self.duration(n_scans)
        per_region = 3e-6 + 3e-9 * self.widths[0] * self.widths[1]
        return n_scans * epochs * n_regions * per_region

    def build(self) -> nn.Module:
        return BrainNetModule(self.n_regions, self.widths, self.slope, self.dropout, self.start)

    def _start(self, training: Examples) -> None:
        if self.starts_from_ridge:
            module: Any = self.module_
            module.start_from(ridge_start(self._standardised(training.X), training.targets).weights)

    def _stacked(self, inputs: Sequence[Tensor]) -> ResidentTables:
        return ResidentTables(inputs)

    def _signed_cam(self, X: Array) -> Explanation:
        module: Any = self.module_
        average = self._average_matrix()
        evidence = [module.signed_cam(matrices, average) for matrices in self._parts_to_explain(X)]
        return explain_regions(torch.cat(evidence).cpu().numpy())

    def _paper_cam(self, X: Array) -> Explanation:
        """A region's share is the sum of its row in the symmetrised map."""
        module: Any = self.module_
        sizes = []
        for matrices in self._parts_to_explain(X):
            maps = module.paper_cam(matrices)
            sizes.append((maps + maps.mT).sum(dim=2))
        return Explanation(regions=shares(torch.cat(sizes).cpu().numpy()))

    def _explain(self, X: Array) -> dict[str, Explanation]:
        explanations = {"gradcam": self._signed_cam(X), "ig": self._integrated_gradients(X)}
        if self.plain_cam:
            explanations["papercam"] = self._paper_cam(X)
        return explanations


@dataclass(repr=False, eq=False, kw_only=True)
class BrainNetCNN(Classifier, BrainNet):
    """BrainNetCNN (Kawahara et al., 2017) for two classes, on the edges of connectivity matrices (scans x edges).

    `explain` gives "gradcam" (signed, by region), "ig" (integrated gradients, by edge) and, with `plain_cam`,
    "papercam" (unsigned).

    Parameters
    ----------
    widths : six ints
        Channels of the two edge-to-edge layers, the edge-to-node layer, the node-to-graph layer and two dense layers.
    slope : float
        Slope of the leaky ReLU below zero.
    init : "ridge" or "random"
        Whether the first weights compute the score of a ridge that is fitted to the training scans.
    start : float
        Scale of the edge-to-edge layers' random weights; 1 is PyTorch's usual scale.
    plain_cam : bool
        Whether `explain` also gives Grad-CAM as Selvaraju et al. (2017) define it.
    standardise : bool
        Whether edges are centred on the training mean, and divided by their common SD.
    epochs, steps : int
        Passes over the training scans. With `epochs` 0 there are 2 from a ridge and 8 from a random start, or as many
        as `steps` updates need. With `steps` 0, those are 24 and 200.
    batch : int
        Scans in an update.
    rate, decay, dropout : float
        Adam's highest learning rate, the L2 weight decay, and the dropout rate. With `rate` 0, it is 1e-4 from a
        ridge and 3e-4 from a random start.
    schedule : "onecycle" or "cosine"
    patience, warmup : int
        With `validation` people, stop `patience` epochs after the best one or after `warmup`, whichever is later,
        and keep the best. With `patience` 0, the last epoch is kept.
    class_weight : "balanced", None, or a dict from class to weight
    random_state : int
    device : "cpu" or "cuda"

    Attributes
    ----------
    classes_ : the two classes, in sorted order
    mean_, scale_ : what standardises each edge
    module_ : the trained PyTorch module
    history_ : epochs x 4
        Loss and accuracy on the training scans, and on the validation scans (NaN where not measured).

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).standard_normal((32, 45))  # 10 regions
    >>> model = BrainNetCNN(epochs=2).fit(X, X[:, 0] > 0)
    >>> model.explain(X)["gradcam"].evidence.shape
    (32, 10)
    """


@dataclass(repr=False, eq=False, kw_only=True)
class BrainNetCNNRegressor(Regressor, BrainNet):
    """BrainNetCNN for a continuous target, trained on the squared error of its z-scores.

    Parameters
    ----------
    Those of `BrainNetCNN`, without `class_weight`.

    Attributes
    ----------
    target_mean_, target_scale_ : the mean and the SD of the training targets
    mean_, scale_, module_, history_ : as for `BrainNetCNN`, with Pearson r in place of accuracy

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).standard_normal((32, 45))
    >>> BrainNetCNNRegressor(epochs=2).fit(X, 40 + 10 * X[:, 0]).predict(X).shape
    (32,)
    """
