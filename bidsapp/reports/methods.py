"""What the templates of the methods need: the signals, the atlases and the models in words."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from bidsapp.connectome.confounds import STRATEGIES
from bidsapp.core.options import Recipe
from bidsapp.derivatives.record import RunRecord
from bidsapp.learning.components import Component, echoes
from bidsapp.models.registry import Model
from bidsapp.reports.participant_methods import preprocessing_methods
from bidsapp.reports.references import Citations
from bidsapp.reports.wording import counted, joined

_ATLAS_SOURCES = {"AAL": "tzourio2002", "HarvardOxford": "desikan2006", "CC200": "craddock2012"}
_ATLAS_NAMES = {"HarvardOxford": "Harvard-Oxford"}

# By the name in --models: what the model is, and the works to cite.
_MODELS = {
    "brainnetcnn": ("BrainNetCNN, a convolutional network for connectomes", ("kawahara2017", "brainnetcnn_ideation")),
    "depressiongraph": ("DepressionGraph, a two-channel graph network", ("xia2023",)),
    "linear": ("ridge regression", ()),
    "amplitude": ("ridge regression", ()),
    "cpm": ("connectome-based predictive modelling", ("shen2017",)),
    "svm": ("a support vector machine", ()),
    "rf": ("a random forest", ()),
    "xgboost": ("gradient-boosted trees (XGBoost)", ()),
    "mlp": ("a multilayer perceptron", ()),
    "cnn": ("a one-dimensional convolutional network", ()),
    "gcn": ("a graph convolutional network", ()),
    "gat": ("a graph attention network", ()),
    "gin": ("a graph isomorphism network", ()),
}
_FEATURES = {
    "fisher": ("Fisher-transformed correlations", ()),
    "tangent": ("tangent-space connectivity", ("varoquaux2010",)),
    "clustering": ("local clustering coefficients", ()),
    "amplitudes": ("the logarithm of each region's standard deviation, relative to the mean over regions", ()),
    "dynamic": ("the dynamic graphs", ()),
    "dynamic+tangent": ("the dynamic graphs and tangent-space connectivity", ("varoquaux2010",)),
}

# What follows "It used". A hyperparameter that is off, which is 0 or False, gets no phrase.
_STRUCTURE = {
    "widths": "layers of {} units",
    "slope": "leaky rectifiers of slope {:g}",
    "start": "the initial weights of its edge-to-edge layers scaled by {:g}",
    "width": "node states of width {}",
    "encoder": "a gated recurrent unit that stepped {} windows",
    "crop": "inputs of {} windows at a time",
    "hop": "a step of {} between the windows that it used",
    "profile": "each region's connectivity and its variability added to its state",
    "centred": "each node's own state kept beside the mean of its neighbours",
    "readout": "{} as its read-out",
    "transformer": "a transformer over time",
    "static": "one graph of the whole run in place of a graph for each window",
    "density": "the strongest {:.0%} of connections as its edges",
    "standardise": "standardised inputs",
    "components": "its inputs reduced to at most {} principal components",
    "penalty": "a penalty of {:g} times the mean squared norm of the standardised training scans",
    "emphasis": "features weighted by one plus their relative correlation with the outcome, to the power {:g}",
    "threshold": "a threshold of p < {:g} for selecting connections",
}
_READOUTS = {"both": "both channels", "channel1": "the first channel", "channel2": "the second channel"}
_TRAINING = {"epochs", "steps", "batch", "rate", "decay", "dropout", "schedule", "patience", "warmup"}
_TRAINING |= {"init", "plain_cam"}


def signals_context(records: Sequence[RunRecord], n_scans: int, recipe: Recipe) -> dict[str, Any]:
    """What `signals.md` and `software.md` are written from. `records` are those of the runs of `n_scans` scans."""
    return {
        "recipe": recipe,
        "preprocessing": preprocessing_methods(records),
        "regressors": STRATEGIES[recipe.denoise],
        "imported": all(record.imported for record in records),
        "has_several_runs": len(records) > n_scans,
        "has_damaged_volumes": any(record.damaged_volumes for record in records),
        "pipeline": next((record.denoising for record in records if record.denoising), None),
        "has_motion": any(record.mean_fd is not None for record in records),
        "libraries": {name: version(name) for name in ("scikit-learn", "torch")},
        "atlas_in_words": atlas_in_words,
        "model_in_words": model_in_words,
        "model_in_detail": model_in_detail,
    }


def atlas_in_words(name: str, n_regions: int, cite: Citations) -> str:
    """
    >>> atlas_in_words("CC200", 200, Citations())
    'CC200 (200 regions; Craddock et al., 2012)'
    """
    source = "schaefer2018" if name.startswith("Schaefer") else _ATLAS_SOURCES.get(name)
    citation = f"; {cite.bare(source)}" if source else ""
    return f"{_ATLAS_NAMES.get(name, name)} ({n_regions} regions{citation})"


def _cited(words: str, sources: Sequence[str], cite: Citations) -> str:
    return f"{words} {cite(*sources)}" if sources else words


def model_in_words(model: Model, cite: Citations) -> str:
    """What a model is and what it reads, such as "ridge regression on tangent-space connectivity"."""
    kind = _MODELS.get(model.name.split(":")[0], ("the authors' own model", ()))
    return f"{_cited(*kind, cite)}, on {_cited(*_FEATURES[model.representation], cite)}"


def halved_models(components: Sequence[Component]) -> list[str]:
    """The names of the networks that count half in a calibrated ensemble."""
    return list(dict.fromkeys(one.model.name for one in echoes(components)))


def model_in_detail(model: Model, epochs: int | None) -> str:
    """Its hyperparameters as sentences. `epochs` is the most that a network was trained for."""
    values = model.hyperparameters
    from_ridge = model.starts_from_ridge
    phrases = []
    for name, value in values.items():
        if name in _TRAINING or not value or (name == "start" and from_ridge):
            continue
        if isinstance(value, tuple):
            value = joined(map(str, value))
        if name == "readout":
            value = _READOUTS.get(value, f"a {value.upper()} layer")
        phrases.append(_STRUCTURE.get(name, f"{name.replace('_', ' ')} set to {{}}").format(value))
    sentences = [f"It used {joined(phrases)}."] if phrases else []
    if from_ridge:
        sentences.append("Its initial weights computed the score of a ridge regression on the same training scans.")
    if epochs:
        sentences.append(_training_in_words(values | {"rate": model.make().effort.rate}, epochs))
    return " ".join(sentences)


def _training_in_words(values: dict[str, Any], epochs: int) -> str:
    schedule = {"onecycle": "one-cycle"}.get(values["schedule"], values["schedule"])
    settings = [f"batches of {values['batch']}", f"a learning rate of up to {values['rate']:g} ({schedule} schedule)"]
    if values["decay"]:
        settings.append(f"a weight decay of {values['decay']:g}")
    if values["dropout"]:
        settings.append(f"a dropout rate of {values['dropout']:g}")
    text = f"It was trained by Adam for up to {counted(epochs, 'epoch')}, with {joined(settings)}."
    if values["patience"]:
        start = f", counted from epoch {values['warmup']}," if values["warmup"] else ""
        text += (
            f" Training stopped when {counted(values['patience'], 'epoch')}{start} had not improved the loss on an "
            "inner validation fold, and the best epoch was kept."
        )
    return text
