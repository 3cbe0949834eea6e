"""What the numba kernels share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numba
from torch import Tensor

from bidsapp.core.arrays import Array

# Every fast-math licence except assuming that values are finite.
FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}

_as_on_gpu = ContextVar("as_on_gpu", default=False)


@contextmanager
def gpu_operators() -> Iterator[None]:
    """Use the forms that a GPU uses on a CPU too. Only those can be stacked."""
    token = _as_on_gpu.set(True)
    try:
        yield
    finally:
        _as_on_gpu.reset(token)


def is_tuned_for(tensor: Tensor) -> bool:
    """Whether an operator on this tensor is to use its kernel."""
    return tensor.device.type == "cpu" and not _as_on_gpu.get()


def compiled_for(size: int) -> Callable[[Any], Any]:
    """Compile a closure over a constant `size`, such as the length of its vectors.

    Each size needs a name of its own: numba's cache files and linker symbols go by the name.
    """

    def decorate(function: Any) -> Any:
        function.__qualname__ += f"_{size}"
        return numba.njit(cache=True, fastmath=FAST_MATH)(function)

    return decorate


def as_array(tensor: Tensor) -> Array:
    """A CPU tensor's values as a C-contiguous array, without a copy where that is possible."""
    return tensor.detach().contiguous().numpy()
