"""Fitted estimators as plain arrays and JSON in a safetensors file, which runs no code when it is read.

A state is a flat dict, whose names can have parts, as in "module_/output.weight". A fitted attribute that is itself an
object, such as a scikit-learn model, is stored as bytes in skops' format. That names its classes and holds no code.
"""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from bidsapp.core.arrays import Array
from bidsapp.core.errors import BadDataError, listing
from bidsapp.core.storage import write_bytes
from bidsapp.models.user_code import UserCodeError

State = dict[str, Any]

NETWORK = "module_"
OBJECTS = "objects"

# Parts of usual scikit-learn models that skops does not list. Each only holds numbers, or computes on arrays.
_HARMLESS_TYPE = re.compile(
    r"""sklearn\.(
        feature_selection\._univariate_selection\.(f_classif|f_regression|r_regression|chi2)
        | feature_selection\._mutual_info\.mutual_info_(classif|regression)
        | model_selection\._split\.(Repeated)?(Stratified)?(KFold|ShuffleSplit)
        | metrics\._scorer\._(Passthrough)?Scorer
        | metrics\._(ranking|classification|regression)\.[a-z]\w*_(score|error|loss)
        | calibration\._(CalibratedClassifier|SigmoidCalibration)
        | neural_network\._stochastic_optimizers\.(Adam|SGD)Optimizer
    )""",
    re.VERBOSE,
)


def within(state: State, prefix: str) -> State:
    """The entries under `prefix`/, without it."""
    return {name.removeprefix(f"{prefix}/"): value for name, value in state.items() if name.startswith(f"{prefix}/")}


def under(prefix: str, state: State) -> State:
    """The same entries, under `prefix`/."""
    return {f"{prefix}/{name}": value for name, value in state.items()}


def _is_fitted_attribute(name: str) -> bool:
    return name.isidentifier() and name.endswith("_") and not name.startswith("_")


def _is_plain(value: Any) -> bool:
    """Whether `value` is an array of numbers, or survives JSON."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biuf"
    if isinstance(value, list):
        return all(isinstance(item, str | int | float) for item in value)
    return value is None or isinstance(value, str | int | float)


def _untrusted_types(estimator: Any, data: bytes) -> tuple[list[str], list[str]]:
    """The types in `data` that skops does not trust: all of them, and those that we do not trust either."""
    import skops.io

    names = skops.io.get_untrusted_types(data=data)
    trusts = getattr(estimator, "trusts", lambda name: False)
    return names, [name for name in names if not (_HARMLESS_TYPE.fullmatch(name) or trusts(name))]


def _pack(estimator: Any, value: Any) -> Array:
    import skops.io

    data = skops.io.dumps(value)
    _, refused = _untrusted_types(estimator, data)
    if refused:
        raise UserCodeError(
            f"A model that holds {listing(refused)} cannot be exported, as it could not be loaded safely. "
            "Use scikit-learn's classes, or named classes and functions of your own file; or pass --skip-final-fit."
        )
    return np.frombuffer(data, np.uint8)


def _unpack(estimator: Any, packed: Array) -> Any:
    import skops.io

    data = packed.tobytes()
    unlisted, refused = _untrusted_types(estimator, data)
    if refused:
        raise UserCodeError(
            f"The stored model holds {listing(refused)}, which is not loaded unasked. If you trained this model, "
            "name it again as you did then: --models FILE.py:NAME."
        )
    return skops.io.loads(data, trusted=unlisted)


def state_of(estimator: Any) -> State:
    """The fitted attributes of `estimator`, whose names end in an underscore, with a network's weights."""
    state: State = {}
    for name, value in vars(estimator).items():
        if not _is_fitted_attribute(name):
            continue
        if name == NETWORK:
            state |= under(NETWORK, {key: tensor.cpu().numpy() for key, tensor in value.state_dict().items()})
        elif isinstance(value, np.generic):
            state[name] = value.item()
        elif _is_plain(value):
            state[name] = value
        else:
            state[f"{OBJECTS}/{name}"] = _pack(estimator, value)
    return state


def restore(estimator: Any, state: State) -> Any:
    """Give an unfitted `estimator` the `state` of one with the same hyperparameters, and return it."""
    objects = {name: _unpack(estimator, packed) for name, packed in within(state, OBJECTS).items()}
    for name, value in (state | objects).items():
        if _is_fitted_attribute(name):
            setattr(estimator, name, value)
    weights = within(state, NETWORK)
    if weights:
        import torch

        module = estimator.build()
        module.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
        estimator.module_ = module.to(estimator.device).eval()
        estimator.check_restored()
    return estimator


def save_state(path: Path, state: State) -> None:
    """Write `state`, whole or not at all. What is not an array goes into the file's header as JSON."""
    arrays = {name: np.asarray(value, order="C") for name, value in state.items() if isinstance(value, np.ndarray)}
    values = {name: value for name, value in state.items() if name not in arrays}
    write_bytes(path, safetensors.numpy.save(arrays, {"values": json.dumps(values)}))


def load_state(path: Path) -> State:
    """What `save_state` wrote."""
    try:
        with safe_open(path, "numpy") as file:
            arrays = {name: file.get_tensor(name) for name in list(file.keys())}
            values = json.loads(file.metadata()["values"])
    except (SafetensorError, ValueError, TypeError, KeyError) as error:
        raise BadDataError(f"{path} is damaged ({error}). Delete it and train again, or copy it again.") from None
    return arrays | values
