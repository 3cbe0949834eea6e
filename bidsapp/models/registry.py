"""Model names, with their variants. A new model is one file and one line in `MODELS`."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, NamedTuple

from bidsapp.core.errors import UsageError, suggestion
from bidsapp.core.options import Training
from bidsapp.core.parsing import options_of, typed_values
from bidsapp.models import user_code

Representation = Literal[
    "fisher", "tangent", "clustering", "amplitudes", "dynamic", "dynamic+tangent", "confounds", "predictors"
]
Arguments = dict[str, Any]  # Keyword arguments of an estimator. Those of a variant may also name a "representation".

ALWAYS_REPORTED = ("ensemble", "confounds")
RESERVED_NAMES = (*ALWAYS_REPORTED, "clinical")
USER_ESTIMATOR = "user_estimator.UserEstimator"
USER_NETWORK = "user_network.UserNetwork"

# The first paper trains BrainNetCNN and its neural baselines alike.
_PAPER_TRAINING: Arguments = {
    "standardise": False,
    "epochs": 200,
    "batch": 8,
    "rate": 1e-4,
    "schedule": "cosine",
    "patience": 20,
    "warmup": 70,
}
_BRAINNETCNN_VARIANTS: dict[str, Arguments] = {
    "paper": _PAPER_TRAINING
    | {"representation": "fisher", "init": "random", "start": 1.0}
    | {"widths": (32, 64, 1, 256, 128, 30), "plain_cam": True},
    "fisher": {"representation": "fisher"},
    "random": {"init": "random"},
}
_DEPRESSIONGRAPH_VARIANTS: dict[str, Arguments] = {
    "paper": {
        "representation": "dynamic",
        "init": "random",
        "width": 128,
        "crop": 0,
        "hop": 1,
        "profile": False,
        "centred": False,
        "epochs": 50,
        "batch": 4,
        "rate": 1e-3,
    },
    "random": {"init": "random"},
    "signals": {"representation": "dynamic"},
    "notransformer": {"transformer": False},
    "static": {"static": True},
    "channel1": {"readout": "channel1"},
    "channel2": {"readout": "channel2"},
    "gcn": {"readout": "gcn"},
    "gin": {"readout": "gin"},
}
_CLASSICAL_VARIANTS: dict[str, Arguments] = {"clustering": {"representation": "clustering", "components": 0}}
_VECTOR_VARIANTS: dict[str, Arguments] = {"clustering": {"representation": "clustering"}, "paper": _PAPER_TRAINING}
_GRAPH_VARIANTS = {"paper": _PAPER_TRAINING}
_USER_VARIANTS = {"fisher": {"representation": "fisher"}, "tangent": {"representation": "tangent"}}


@dataclass(frozen=True)
class Entry:
    """What a model's name stands for.

    Attributes
    ----------
    estimator : the classifier, as module.Class under bidsapp.models. The regressor is ClassRegressor.
    representation : what it reads
    variants : the arguments that each variant sets
    arguments : those that it always has
    baseline : whether it is only reported, and stays out of the ensemble and of the exported model
    """

    estimator: str
    representation: Representation
    variants: Mapping[str, Arguments] = field(default_factory=dict)
    arguments: Arguments = field(default_factory=dict)
    baseline: bool = True


MODELS = {
    "brainnetcnn": Entry("brainnetcnn.BrainNetCNN", "tangent", _BRAINNETCNN_VARIANTS, baseline=False),
    "depressiongraph": Entry(
        "depressiongraph.DepressionGraph", "dynamic+tangent", _DEPRESSIONGRAPH_VARIANTS, baseline=False
    ),
    "linear": Entry("linear.Linear", "tangent", {"fisher": {"representation": "fisher"}}, baseline=False),
    "amplitude": Entry("amplitude.Amplitude", "amplitudes", baseline=False),
    "cpm": Entry("cpm.CPM", "fisher", baseline=False),
    "svm": Entry("classical.SVM", "fisher", _CLASSICAL_VARIANTS),
    "rf": Entry("classical.RandomForest", "fisher", _CLASSICAL_VARIANTS),
    "xgboost": Entry("classical.XGBoost", "fisher", _CLASSICAL_VARIANTS),
    "mlp": Entry("baselines.MLP", "fisher", _VECTOR_VARIANTS),
    "cnn": Entry("baselines.CNN", "fisher", _VECTOR_VARIANTS),
    "gcn": Entry("baselines.GraphNetwork", "fisher", _GRAPH_VARIANTS, {"kind": "gcn"}),
    "gat": Entry("baselines.GraphNetwork", "fisher", _GRAPH_VARIANTS, {"kind": "gat"}),
    "gin": Entry("baselines.GraphNetwork", "fisher", _GRAPH_VARIANTS, {"kind": "gin"}),
}


def has_windows(representation: str) -> bool:
    """Whether a representation includes the sliding windows."""
    return representation.startswith("dynamic")


def estimator_class(path: str, continuous: bool = False) -> Any:
    """The classifier at `path` (module.Class under bidsapp.models), or its regressor."""
    module, name = path.split(".")
    if continuous:
        name += "Regressor"
    return getattr(import_module(f"bidsapp.models.{module}"), name)


@dataclass(frozen=True, eq=False)
class Model:
    """A model as the user named it, with every choice settled.

    Attributes
    ----------
    name : as in the tables, such as "svm:clustering"
    estimator, representation, baseline : as in `Entry`
    arguments : the estimator's keyword arguments, where they are not its defaults
    source : where a user's own model comes from (see `user_code`); empty for one of ours
    """

    name: str
    estimator: str
    representation: Representation
    arguments: Arguments
    baseline: bool
    source: str = ""

    @property
    def is_network(self) -> bool:
        """Whether it is trained by PyTorch, and so can use a GPU."""
        return bool(estimator_class(self.estimator).is_network)

    @property
    def starts_from_ridge(self) -> bool:
        """Whether it is a network whose first weights compute the score of a ridge."""
        return self.is_network and self.make().starts_from_ridge

    @property
    def starts_at_random(self) -> bool:
        """Whether it is a network whose first weights owe nothing to the data."""
        return self.is_network and not self.starts_from_ridge

    @property
    def trains_long(self) -> bool:
        """Whether it is a network that is more than fine-tuned, so that its updates are most of its time."""
        if not self.is_network:
            return False
        return self.starts_at_random or bool(self.arguments.get("epochs") or self.arguments.get("steps"))

    @property
    def reads_windows(self) -> bool:
        """Whether it needs signals and dynamic graphs."""
        return has_windows(self.representation)

    @property
    def takes_offset(self) -> bool:
        """Whether its classifier can learn beside the confounds' log-odds. If not, it needs matched people."""
        return bool(estimator_class(self.estimator).takes_offset)

    @property
    def hyperparameters(self) -> Arguments:
        """Everything that --set can change, defaults included."""
        estimator = self.make()
        return {name: getattr(estimator, name) for name in options_of(estimator)}

    @cached_property
    def fingerprint(self) -> str:
        """A checksum of the code of a user's own model; empty for one of ours."""
        return user_code.fingerprint(self.source) if self.source else ""

    @property
    def note(self) -> str:
        """What the report must say about this model; usually nothing."""
        if not (self.source and self.baseline):
            return ""
        return (
            f"{self.name} keeps training scans inside it, as nearest neighbours and kernel machines do. An exported "
            "model must hold nobody's data, so it is reported like a baseline: outside the ensemble, and not exported."
        )

    def seconds(self, n_scans: int, n_regions: int, windows: Sequence[int]) -> float:
        """Roughly how long one fit takes on one core. `windows` are each run's."""
        return float(self.make().seconds(n_scans, n_regions, windows))

    def check_suits(self, continuous: bool) -> None:
        """Refuse a user's classifier for a continuous target, and a user's regressor for classes."""
        if self.estimator != USER_ESTIMATOR:
            return
        from bidsapp.models.user_estimator import check_estimator

        check_estimator(self.source, continuous)

    def make(self, seed: int = 0, weighted: bool = True, device: str = "cpu", continuous: bool = False) -> Any:
        """An unfitted classifier, which balances the classes if `weighted`, or an unfitted regressor."""
        arguments = self.arguments | {"random_state": seed}
        if self.source:
            arguments["source"] = self.source
        if self.is_network:
            arguments["device"] = device
        if not continuous:
            arguments["class_weight"] = "balanced" if weighted else None
        return estimator_class(self.estimator, continuous)(**arguments)


class _Request(NamedTuple):
    """One item of --models. `base` is the model's name without its variants."""

    base: str
    variants: tuple[str, ...]
    source: str = ""

    @property
    def name(self) -> str:
        return ":".join([self.base, *self.variants])


def _parse_request(text: str) -> _Request:
    file, mark, names = text.rpartition(user_code.FILE_MARK)
    base, *variants = names.lower().split(":")
    if text.endswith(".py"):
        raise UsageError(f"--models {text} must also name the class or the estimator in that file: {text}:NAME.")
    if mark:
        if base in MODELS or base in RESERVED_NAMES:
            raise UsageError(f"--models {text}: restdx has a model called {base}. Give yours another name.")
        path = Path(f"{file}.py").expanduser().absolute()
        return _Request(base, tuple(variants), source=f"{path}:{names.split(':')[0]}")
    if base in MODELS:
        return _Request(base, tuple(variants))
    installed = user_code.installed_models()
    if base not in installed:
        raise UsageError(f"There is no model {base!r}. {suggestion(base, [*MODELS, *installed])}")
    return _Request(base, tuple(variants), source=base)


def _parse_requests(texts: Sequence[str]) -> list[_Request]:
    requests = list(dict.fromkeys(_parse_request(text) for text in texts if text.lower() not in ALWAYS_REPORTED))
    sources: dict[str, str] = {}
    for request in requests:
        first_source = sources.setdefault(request.base, request.source)
        if first_source != request.source:
            raise UsageError(f"{first_source} and {request.source} would both be called {request.base}. Rename one.")
    return requests


def _entry_of(request: _Request) -> Entry:
    if not request.source:
        return MODELS[request.base]
    definition = user_code.load_definition(request.source)
    if hasattr(definition, "fit") and hasattr(definition, "get_params"):
        from bidsapp.models.user_estimator import keeps_training_scans

        return Entry(USER_ESTIMATOR, "fisher", _USER_VARIANTS, baseline=keeps_training_scans(request.source))
    from torch import nn

    if inspect.isclass(definition) and issubclass(definition, nn.Module):
        return Entry(USER_NETWORK, "fisher", _USER_VARIANTS, baseline=False)
    raise user_code.UserCodeError(
        f"--models names {request.source}, which is a {type(definition).__name__}. It must be a scikit-learn "
        "estimator, or a subclass of torch.nn.Module (the class, not an instance)."
    )


class _Assignment(NamedTuple):
    """One item of --set."""

    model: str
    hyperparameter: str
    value: str | list[str]


def _parse_assignment(text: str, requests: list[_Request]) -> _Assignment:
    target, equals, value = text.partition("=")
    model, dot, hyperparameter = target.strip().lower().partition(".")
    if not (equals and dot):
        raise UsageError(f"--set takes MODEL.NAME=VALUE, such as brainnetcnn.rate=1e-4, but got {text!r}.")
    known = sorted({request.name for request in requests} | {request.base for request in requests})
    if model not in known:
        raise UsageError(f"--set names {model!r}, which is not among --models. {suggestion(model, known)}")
    return _Assignment(model, hyperparameter, value.split(",") if "," in value else value.strip())


def _settle(request: _Request, assignments: list[_Assignment], protocol: Training) -> Model:
    entry = _entry_of(request)
    kind = estimator_class(entry.estimator)
    variants = list(request.variants)
    if protocol.form == "paper" and "paper" in entry.variants:
        variants.insert(0, "paper")

    arguments = dict(entry.arguments)
    for variant in variants:
        if variant not in entry.variants:
            raise UsageError(f"{request.base} has no variant {variant!r}. {suggestion(variant, entry.variants)}")
        arguments |= entry.variants[variant]
    if protocol.epochs and kind.is_network:
        arguments["epochs"] = protocol.epochs
    assigned = {one.hyperparameter: one.value for one in assignments if one.model in (request.base, request.name)}
    arguments |= typed_values(kind, assigned, prefix=f"{request.base}.")

    representation = arguments.pop("representation", entry.representation)
    return Model(request.name, entry.estimator, representation, arguments, entry.baseline, request.source)


def choose_models(protocol: Training) -> list[Model]:
    """The models of an analysis. Variants apply first, then --epochs, then --set."""
    requests = _parse_requests(protocol.models)
    if not requests:
        raise UsageError(f"ensemble and confounds are always reported. Name at least one of: {', '.join(MODELS)}.")
    assignments = [_parse_assignment(text, requests) for text in protocol.set]
    return [_settle(request, assignments, protocol) for request in requests]


def stored_model(
    name: str, representation: Any, hyperparameters: Mapping[str, Any], named: Sequence[str] = ()
) -> Model:
    """The model that an exported description speaks of, ready for `make` and `restore`.

    The description, which may come from a stranger, gives only a name and plain values: never a file or a class to
    load. A user's own code comes from `named`, the --models of the present command.

    Raises a KeyError for a description that restdx cannot have written, and a UserCodeError if code must be named.
    """
    base = name.split(":")[0]
    request = _Request(base, variants=())
    for other in _parse_requests(named):
        if other.base == base:
            request = other
    if base in MODELS or request.source:
        entry = _entry_of(request)
    elif hyperparameters:  # Of the users' models, only a network has hyperparameters that we know of.
        raise user_code.UserCodeError(
            f"This model includes {base!r}, a network of its author's own. An exported model holds no code, so name "
            f"the class as in training: --models FILE.py:NAME."
        )
    else:
        entry = Entry(USER_ESTIMATOR, "fisher", _USER_VARIANTS, baseline=False)

    representations = [entry.representation, *(variant.get("representation") for variant in entry.variants.values())]
    if entry.baseline or representation is None or representation not in representations:
        raise KeyError(name)
    arguments = entry.arguments | typed_values(estimator_class(entry.estimator), hyperparameters, prefix=f"{base}.")
    return Model(name, entry.estimator, representation, arguments, baseline=False, source=request.source)
