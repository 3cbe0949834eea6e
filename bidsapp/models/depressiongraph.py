"""DepressionGraph: a two-channel graph network on sliding-window graphs, and its explanation."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from bidsapp.connectome.connectivity import to_edges
from bidsapp.core.arrays import Array
from bidsapp.core.options import option
from bidsapp.models.base import Classifier, Examples, Regressor
from bidsapp.models.crops import Batch, Crop, covering_crops, gather, random_crop
from bidsapp.models.depressiongraph_layers import DepressionGraphModule
from bidsapp.models.dynamic import ScanRuns, check_runs
from bidsapp.models.explanation import Explanation, explain_regions
from bidsapp.models.profiles import mean_profile
from bidsapp.models.resident import ResidentRuns
from bidsapp.models.ridge_start import StartedNetwork, ridge_start
from bidsapp.models.training import Effort

IG_STEPS = 4
SCORING_WINDOWS = 48
FULL_CROP_SHARE = 0.98


def _usual_size(sizes: Sequence[int]) -> int:
    """The largest size that 98% of `sizes` reach."""
    return int(np.quantile(sizes, 1 - FULL_CROP_SHARE, method="lower"))


@dataclass(repr=False, eq=False, kw_only=True)
class WindowedGraphs(StartedNetwork):
    """What `DepressionGraph` and `DepressionGraphRegressor` share."""

    decay: float = option(0.0, "L2 weight decay.", within=(0, 100))
    width: int = option(8, "M, the width of a node's state.", within=(1, 2048))
    crop: int = option(3, "Windows seen at once; 0 is as many as 98% of the training scans have.", within=(0, 10_000))
    hop: int = option(10, "Take every n-th window.", within=(1, 10_000))
    encoder: Literal["across", "within"] = option("across", "The GRU steps across windows, or within each.")
    profile: bool = option(True, "Add each region's windowed connectivity, through weights of its own, to its state.")
    centred: bool = option(True, "In channel 1, average the neighbours and keep the node's own state.")
    readout: Literal["both", "channel1", "channel2", "gcn", "gin"] = option("both", "How a graph becomes a vector.")
    transformer: bool = option(True, "Join a transformer over time to the weighted sum.")
    static: bool = option(False, "Use one graph of the whole run, not a graph per window.")

    stackable: ClassVar[bool] = True
    from_random: ClassVar[Effort] = Effort(least_epochs=8, least_steps=200, rate=3e-3)

    @property
    def starts_from_ridge(self) -> bool:
        """A ridge's score can reach the output only through the profile, a node's own state and channel 1."""
        return self.init == "ridge" and self.profile and self.centred and self.readout in ("both", "channel1")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags

    @property
    def _n_regions(self) -> int:
        return int(self.shape_[0])

    @property
    def _window_length(self) -> int:
        return int(self.shape_[1])

    @property
    def _crop_windows(self) -> int:
        return int(self.shape_[2])

    def seconds(self, n_scans: int, n_regions: int, windows: Sequence[int]) -> float:
        epochs, _ = self.duration(n_scans)
        windows_seen = n_scans * epochs * (1 if self.static else self._crop_size(windows))
        gru_steps = 35 if self.encoder == "within" else 1
        per_region = 1.2e-6 + 8e-8 * self.width * gru_steps
        if self.profile:
            per_region += 8e-9 * n_regions
        return windows_seen * n_regions * per_region

    def build(self) -> nn.Module:
        return DepressionGraphModule(
            self,
            n_regions=self._n_regions,
            length=self._window_length,
            steps=self._crop_windows,
            mean_profile=torch.tensor(self.mean_profile_) if self.profile else None,
        )

    def last_layer(self, X: Any) -> Array:
        """The features that the score is linear in (scans x features), averaged over each scan's crops."""
        check_is_fitted(self)
        module: Any = self.module_
        scans = self._resident(self._check_inputs(X))
        with self._computing(), torch.no_grad():
            features = self._mean_over_crops(lambda batch: module.last_layer(module.encoder(batch), batch), scans)
        return np.asarray(features.cpu().numpy())

    def _check_inputs(self, X: Any, reset: bool = False) -> list[ScanRuns]:
        if reset:
            scans = check_runs(X)
            self.shape_ = self._shape_of(scans)
            return scans
        return check_runs(X, n_regions=self._n_regions, length=None if self.static else self._window_length)

    def _resident(self, X: list[ScanRuns]) -> list[ScanRuns]:
        if self.static:
            return [[run.as_static(self._window_length) for run in scan] for scan in X]
        return X

    def _crop_size(self, windows: Sequence[int]) -> int:
        """Windows in a crop, given how many each scan has."""
        return self.crop or 1 + (_usual_size(windows) - 1) // self.hop

    def _shape_of(self, X: list[ScanRuns]) -> Array:
        first_run = X[0][0]
        if self.static:
            length = _usual_size([max(len(run.signals) for run in scan) for scan in X])
            crop_windows = 1
        else:
            length = first_run.length
            crop_windows = self._crop_size([max(len(run.starts) for run in scan) for scan in X])
        return np.array([first_run.n_regions, length, crop_windows])

    def _measure(self, X: list[ScanRuns]) -> None:
        if self.profile:
            self.mean_profile_ = np.asarray(sum(mean_profile(scan) for scan in self._resident(X))) / len(X)

    def _start(self, training: Examples) -> None:
        """There is a ridge for each half of the profiles. They count by the squares of their skills.

        Variability is the noisier half by far, so it counts only for the skill that it has beyond two standard errors.
        """
        if not self.starts_from_ridge:
            return
        halves = [to_edges(np.stack(np.hsplit(mean_profile(scan), 2))) for scan in self._resident(training.X)]
        connectivity, variability = (ridge_start(edges, training.targets) for edges in np.stack(halves, axis=1))
        error = len(halves) ** -0.5
        shares = np.square([max(connectivity.skill, error), max(variability.skill - 2 * error, 0)])
        shares /= shares.sum()
        module: Any = self.module_
        module.start_from(torch.cat([shares[0] * connectivity.weights, shares[1] * variability.weights], dim=1))

    def _stacked(self, inputs: Sequence[list[ScanRuns]]) -> ResidentRuns:
        return ResidentRuns(inputs, self._crop_windows, self.hop, self.device)

    def _finish(self, data: list[ScanRuns]) -> None:
        """Average the node states over one random crop of every scan. The profiles are centred, and add nothing."""
        module: Any = self.module_
        random = np.random.default_rng(self.random_state)
        crops = [random_crop(scan, self._crop_windows, self.hop, random) for scan in data]
        total: Any = 0
        with torch.no_grad():
            for batch in self._batches(crops):
                states = module.encoder.recurrent_part(batch)
                total += torch.tensordot(batch.real.T.to(states), states, dims=2)
        self.mean_state_ = np.asarray(total.cpu().numpy() / sum(len(crop.windows) for crop in crops))

    def _training_batch(self, data: list[ScanRuns], rows: Array, random: np.random.Generator) -> Batch:
        crops = [random_crop(data[row], self._crop_windows, self.hop, random) for row in rows]
        return gather(crops, self._crop_windows, self.device)

    def _covering_crops(self, scans: list[ScanRuns]) -> tuple[list[Crop], Array]:
        """Crops that cover every scan, and the scan that each belongs to."""
        crops = []
        owners = []
        for index, scan in enumerate(scans):
            for crop in covering_crops(scan, self._crop_windows, self.hop):
                crops.append(crop)
                owners.append(index)
        return crops, np.array(owners)

    def _batches(self, crops: Sequence[Crop]) -> Iterator[Batch]:
        size = max(1, self._at_once(SCORING_WINDOWS) // self._crop_windows)
        for first in range(0, len(crops), size):
            yield gather(crops[first : first + size], self._crop_windows, self.device)

    def _mean_over_crops(self, function: Callable[[Batch], Tensor], scans: list[ScanRuns]) -> Tensor:
        """For each scan, the mean of `function`'s crops x ... over the crops that cover it."""
        crops, owners = self._covering_crops(scans)
        values = torch.cat([function(batch) for batch in self._batches(crops)])
        by_scan = values.split(np.bincount(owners).tolist())
        return torch.stack([scan_values.mean(dim=0) for scan_values in by_scan])

    def _outputs(self, data: list[ScanRuns]) -> Tensor:
        return self._mean_over_crops(self.module_, data)

    def _integrated_gradients(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Evidence (crops x windows x regions), and each crop's score.

        The path leads from the average training scan's node states to the crop's, on the crop's own graphs.
        """
        module: Any = self.module_
        average = self._tensor(self.mean_state_)
        with torch.no_grad():
            states = module.encoder(batch)
            scores = module.from_states(states, batch)
        gradients = torch.zeros_like(states)
        for step in range(IG_STEPS):
            point = torch.lerp(average, states, (step + 0.5) / IG_STEPS).requires_grad_()
            gradients += torch.autograd.grad(module.from_states(point, batch).sum(), point)[0]
        evidence = ((states - average) * gradients).sum(dim=-1) / IG_STEPS
        return evidence.transpose(0, 1), scores

    def _explain(self, X: list[ScanRuns]) -> dict[str, Explanation]:
        scans = self._resident(X)
        crops, owners = self._covering_crops(scans)
        results = [self._integrated_gradients(batch) for batch in self._batches(crops)]
        crop_evidence = torch.cat([evidence for evidence, _ in results]).cpu().numpy()
        crop_scores = torch.cat([scores for _, scores in results]).cpu().numpy()

        # A scan's score is the mean over its crops, so each crop has that share in the evidence.
        crop_evidence /= np.bincount(owners)[owners, None, None]
        region_evidence = np.zeros((len(scans), self._n_regions))
        np.add.at(region_evidence, owners, crop_evidence.sum(axis=1))

        windows = []
        for crop, owner, window_evidence in zip(crops, owners, crop_evidence.sum(axis=2), strict=True):
            run_number = scans[owner].index(crop.run)
            for step, first_volume in enumerate(crop.first_volumes):
                windows.append((owner, run_number, first_volume, window_evidence[step]))
        stretches = np.column_stack([owners, [crop.position for crop in crops], crop_scores])
        return {"ig": replace(explain_regions(region_evidence), windows=np.array(windows), stretches=stretches)}


@dataclass(repr=False, eq=False, kw_only=True)
class DepressionGraph(Classifier, WindowedGraphs):
    """DepressionGraph for two classes. X is a list with, for each scan, a `DynamicRun` or a list of them.

    A run's length can give away its site, so the network sees crops of one length: random ones in training, and
    afterwards the mean over crops that cover every run. `explain` gives "ig": integrated gradients by region and
    by window.

    Parameters
    ----------
    width : int
        M, the width of a node's state.
    crop, hop : int
        A crop is `crop` windows, each `hop` windows after the last. With `crop` 0, it is as long as 98% of the
        training scans allow.
    encoder : "across" or "within"
        Whether the GRU steps from window to window, or from volume to volume within each.
    profile : bool
        Whether a region's connectivity, and how much that varies, are added to its state through weights of its own.
    centred : bool
        Whether channel 1 averages the neighbours and keeps the node's own state. If not, it sums them.
    readout : "both", "channel1", "channel2", "gcn" or "gin"
        How a window's graph becomes a vector.
    transformer : bool
        Whether a transformer over time is joined to the weighted sum of the windows.
    static : bool
        Whether one graph of the whole run stands in for the windows' graphs.
    init : "ridge" or "random"
        Whether the first weights compute the score of a ridge on the training scans' mean profiles. A network
        without `profile`, `centred` or channel 1 always starts at random.
    epochs, steps, batch, rate, decay, dropout, schedule, patience, warmup, class_weight, random_state, device
        As for `BrainNetCNN`, but with `rate` 0 a random start trains at 3e-3.

    Attributes
    ----------
    classes_ : the two classes, in sorted order
    shape_ : the numbers of regions, of volumes in a window, and of windows in a crop
    mean_profile_, mean_state_ : each region's profile and state, averaged over the training scans
    module_, history_ : as for `BrainNetCNN`

    Examples
    --------
    >>> from bidsapp.models.dynamic import DynamicRun
    >>> signals = np.random.default_rng(0).standard_normal((8, 60, 5))  # scans x volumes x regions
    >>> runs = [DynamicRun.from_signals(run, window=20) for run in signals]
    >>> DepressionGraph(epochs=2).fit(runs, [0, 1] * 4).predict_proba(runs).shape
    (8, 2)
    """


@dataclass(repr=False, eq=False, kw_only=True)
class DepressionGraphRegressor(Regressor, WindowedGraphs):
    """DepressionGraph for a continuous target, trained on the squared error of its z-scores.

    Parameters
    ----------
    Those of `DepressionGraph`, without `class_weight`.

    Attributes
    ----------
    target_mean_, target_scale_ : the mean and the SD of the training targets
    shape_, mean_profile_, mean_state_, module_, history_ : as for `DepressionGraph`, with r in place of accuracy

    Examples
    --------
    >>> from bidsapp.models.dynamic import DynamicRun
    >>> signals = np.random.default_rng(0).standard_normal((8, 60, 5))
    >>> runs = [DynamicRun.from_signals(run, window=20) for run in signals]
    >>> DepressionGraphRegressor(epochs=2).fit(runs, np.arange(20.0, 28)).predict(runs).shape
    (8,)
    """
