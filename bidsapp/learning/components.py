"""A component is one model on one feature set, such as BrainNetCNN on AAL. An analysis trains several."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bidsapp.core.arrays import Array
from bidsapp.core.errors import BadDataError
from bidsapp.core.options import Training
from bidsapp.learning.data import Connectomes, Samples
from bidsapp.learning.features import FeatureSet
from bidsapp.learning.splits import smaller_class
from bidsapp.models.registry import Model, choose_models

Row = tuple[str, str | None]  # A model and an atlas, as the tables name them.

MIN_CLASS_WITH_FEATURES = 4
LACKING = {"amplitudes": "amplitudes, which matrices and z-scored signals do not keep"}


@dataclass(frozen=True, eq=False)
class Component:
    """`atlas` is None for a model of phenotypes."""

    model: Model
    atlas: str | None = None

    @property
    def features(self) -> FeatureSet:
        """What the model reads."""
        return FeatureSet(self.model.representation, self.atlas)

    @property
    def row(self) -> Row:
        """Its name in the tables."""
        return self.model.name, self.atlas

    @property
    def is_linear(self) -> bool:
        """Whether this is `linear` on connectomes, or a variant of it."""
        return self.model.name.split(":")[0] == "linear"


def echoes(components: Sequence[Component]) -> list[Component]:
    """The networks that start from the ridge of a `linear` that is there too, and so say much the same."""
    if not any(one.is_linear for one in components):
        return []
    return [one for one in components if one.model.starts_from_ridge]


def _phenotype_component(name: str, representation: str, baseline: bool) -> Component:
    # With this penalty, all columns together are expected to explain a third of the variance.
    (linear,) = choose_models(Training(models=("linear",), set=("linear.penalty=2",)))
    return Component(replace(linear, name=name, representation=representation, baseline=baseline))  # type: ignore[arg-type]


CONFOUNDS = _phenotype_component("confounds", "confounds", baseline=True)
CLINICAL = _phenotype_component("clinical", "predictors", baseline=False)


def choose_components(
    models: list[Model], samples: Samples, connectomes: dict[str, Connectomes]
) -> tuple[list[Component], list[str]]:
    """Each model on each atlas, then the models of phenotypes; and a note for each that cannot score everyone."""

    def can_score(model: Model, atlas: str) -> Array:
        return Component(model, atlas).features.read(samples, connectomes[atlas])[1]

    return trainable_components(models, samples, list(connectomes), can_score)


def trainable_components(
    models: list[Model], samples: Samples, atlases: list[str], can_score: Callable[[Model, str], Array]
) -> tuple[list[Component], list[str]]:
    """As `choose_components`. `can_score` marks the scans that have what a model reads on an atlas."""
    components = []
    notes = [model.note for model in models if model.note]
    enough = min(MIN_CLASS_WITH_FEATURES, smaller_class(samples))
    for model in models:
        for atlas in atlases:
            component = Component(model, atlas)
            scorable = can_score(model, atlas)
            what = "usable window" if model.reads_windows else LACKING.get(model.representation, "features")
            lacking = f"{np.sum(~scorable)} of {len(samples)} scans have no {what}"
            if smaller_class(samples.subset(scorable)) < enough:
                notes.append(f"{model.name} on {atlas} is left out: {lacking}.")
                continue
            components.append(component)
            if not scorable.all():
                notes.append(f"{model.name} on {atlas} gives n/a where {lacking}.")
    if not components:
        raise BadDataError(f"No model can be trained. {' '.join(notes)} Try other --models, or a shorter --window.")
    if samples.predictors.shape[1]:
        components.append(CLINICAL)
    return [*components, CONFOUNDS], notes
