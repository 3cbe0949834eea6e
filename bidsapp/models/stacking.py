"""Train networks of one design as one stacked model, whose weights have a leading axis for the network.

A GPU spends a small network's step on launching its operations, and a stack launches each only once. The
stack is `torch.func.vmap` of the network's own module, and gives the weights that separate training gives.
"""

import copy
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel

from bidsapp.core.arrays import Array
from bidsapp.core.errors import GpuMemoryError
from bidsapp.models.base import Fit
from bidsapp.models.course import Course
from bidsapp.models.kernels.compiling import gpu_operators


class Epoch(NamedTuple):
    """On the device, with the axes steps x networks x ...: what each batch is drawn from, and its targets."""

    places: Tensor
    targets: Tensor


class Stack:
    """The modules of some `courses`, with all their training data on the device.

    Each module's weights become views of the stack's, so a course validates and stops as it would alone. A network
    that has stopped is trained on with the rest, and gets its best weights back at the end.
    """

    def __init__(self, courses: Sequence[Course]) -> None:
        self.courses = courses
        self.first = courses[0].network
        modules = [course.network.module_ for course in courses]
        self.template = copy.deepcopy(modules[0]).train()
        self.parameters, self.buffers = stack_module_state([module.train() for module in modules])
        stacked = self.parameters | self.buffers
        for index, module in enumerate(modules):
            for name, tensor in _tensors_of(module).items():
                tensor.data = stacked[name].data[index]
        self.data = self.first._stacked([course.training.X for course in courses])
        optimiser = self.first._optimiser(self.parameters.values())
        self.scheduler = self.first._scheduler(optimiser, courses[0].epochs * courses[0].steps)

    def _forward(self, parameters: Any, buffers: Any, places: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """One network's outputs and loss."""
        outputs = functional_call(self.template, (parameters, buffers), (self.data.batch(places),))
        return outputs, self.first._loss(outputs, *targets)

    def plan_epoch(self, batches: Sequence[Array]) -> Epoch:
        """From each network's `batches`. This is all that an epoch copies to the device."""
        places = []
        targets = []
        for index, (course, rows) in enumerate(zip(self.courses, batches, strict=True)):
            places.append(self.data.places(index, rows, course.random))
            targets.append(course.targets_of(rows))
        on_device = torch.from_numpy(np.stack(places, axis=1)).to(self.first.device)
        return Epoch(on_device, self.first._tensor(np.stack(targets, axis=1)))

    def train_epoch(self, epoch: Epoch) -> Tensor:
        """The outputs, as networks x steps x batch size. Nothing here waits for the device."""
        seen = []
        with gpu_operators(), sdpa_kernel(SDPBackend.MATH):
            for places, targets in zip(epoch.places, epoch.targets, strict=True):
                outputs, losses = vmap(self._forward)(self.parameters, self.buffers, places, targets)
                self.first._update(losses.sum(), self.scheduler)
                seen.append(outputs.detach())
        return torch.stack(seen, dim=1)

    def train(self) -> None:
        """Until every course is over."""
        while not all(course.is_over for course in self.courses):
            batches = [course.draw_batches() for course in self.courses]
            outputs = self.train_epoch(self.plan_epoch(batches)).cpu().numpy()
            for course, its_batches, its_outputs in zip(self.courses, batches, outputs, strict=True):
                if not course.is_over:
                    course.end_epoch(its_batches, its_outputs)
        for course in self.courses:
            for tensor in _tensors_of(course.network.module_).values():
                tensor.data = tensor.data.clone()
            course.finish()


def _tensors_of(module: nn.Module) -> dict[str, Tensor]:
    return dict(module.named_parameters()) | dict(module.named_buffers())


def _design(course: Course) -> Hashable:
    """Equal for networks that can share a stack."""
    network = course.network
    settings = network.get_params() | {"random_state": None}
    shapes = tuple(tensor.shape for tensor in _tensors_of(network.module_).values())
    inputs = tuple(getattr(network, "shape_", ()))
    return type(network).__name__, repr(settings), shapes, inputs, course.epochs, course.steps, course.batch_size


def _fit_stacked(fits: Sequence[Fit]) -> None:
    stacks: dict[Hashable, list[Course]] = {}
    for network, *arguments in fits:
        course = network._begin(*network._examples(*arguments))
        stacks.setdefault(_design(course), []).append(course)
    for courses in stacks.values():
        Stack(courses).train()


def fit_together(fits: Sequence[Fit]) -> None:
    """Fit networks that are `stackable`. If they do not fit in the GPU's memory together, each half is tried."""
    try:
        with fits[0].estimator._computing():
            _fit_stacked(fits)
        return
    except GpuMemoryError:  # The memory is free again only once the error is gone.
        if len(fits) == 1:
            raise
    fit_together(fits[: len(fits) // 2])
    fit_together(fits[len(fits) // 2 :])
