"""Record a training step's launches on a GPU once, as a CUDA graph, and replay them."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor


class Replayed:
    """A `step` on CUDA tensors that always have the same shapes. It must never wait for the device.

    A stack's step is thousands of small operations, which take Python longer to launch than the GPU to run. The first
    call runs as usual, since it makes the optimiser's state. The second is recorded.
    """

    def __init__(self, step: Callable[..., Tensor]) -> None:
        self._step = step
        self._stream = torch.cuda.Stream()
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: list[Tensor] = []

    def __call__(self, *inputs: Tensor) -> Tensor:
        if not self._inputs:
            self._inputs = [tensor.clone() for tensor in inputs]
            return self._warm_up()
        for recorded, tensor in zip(self._inputs, inputs, strict=True):
            recorded.copy_(tensor)
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._output = self._step(*self._inputs)
        self._graph.replay()
        return self._output.clone()

    def _warm_up(self) -> Tensor:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="This instance was constructed with capturable=True")
            output = self._step(*self._inputs)
        torch.cuda.current_stream().wait_stream(self._stream)
        return output
