"""Training jobs: the unit of parallel work and of resuming."""

from dataclasses import dataclass

from bidsapp.core.arrays import Array
from bidsapp.core.options import Training
from bidsapp.learning.components import Component
from bidsapp.learning.data import Connectomes, Samples
from bidsapp.learning.splits import Split

REAL_LABELS = 0  # The number of the labeling that is not shuffled.


@dataclass(frozen=True, eq=False)
class Job:
    """Some `members` of one component's ensemble for one split, with all that it takes to train them.

    Member k trains on the training part without inner fold k, and scores that fold and the test part.

    Attributes
    ----------
    labelings
        The labels of the training part, by the number of the labeling. Training reads no other label.
    explained
        Whether what the maps and the default p-value need is kept of the test part.
    """

    component: Component
    split: Split
    members: tuple[int, ...]
    labelings: dict[int, Array]
    explained: bool
    samples: Samples
    connectomes: Connectomes | None
    protocol: Training

    @property
    def adjusted(self) -> bool:
        """Whether the model is trained on what the confounds leave. The model of the confounds never is."""
        return self.protocol.adjust != "none" and self.component.model.representation != "confounds"

    @property
    def oversampled(self) -> bool:
        """Whether SMOTE balances the classes. It needs vectors of brain features; other inputs get class weights."""
        has_vectors = self.connectomes is not None and not self.component.model.reads_windows
        return self.protocol.balance == "smote" and has_vectors and not self.samples.target.continuous

    @property
    def device(self) -> str:
        """Where the model trains."""
        return self.protocol.device if self.component.model.is_network else "cpu"

    @property
    def stacked(self) -> bool:
        """Whether its networks train in a stack. On a CPU, the tuned operators are faster on one network at a time."""
        return self.device == "cuda" and self.component.model.make().stackable


def training_memory_mb(n_scans: int, n_regions: int, features_mb: float) -> tuple[float, float]:
    """Roughly, for each worker and beside them. The edges are held once more, for the workers to share."""
    return 700 + 12 * n_scans * n_regions**2 / 1e6, 600 + 1.2 * features_mb


def memory_mb_for(n_scans: int, connectomes: dict[str, Connectomes]) -> tuple[float, float]:
    """`training_memory_mb` for features that are loaded."""
    most_regions = max(len(one.regions) for one in connectomes.values())
    return training_memory_mb(n_scans, most_regions, sum(one.megabytes for one in connectomes.values()))
