"""What every network has in common, and how one is trained alone. `stacking` trains several at once."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.backends import cudnn
from torch.nn import functional
from torch.optim import Adam
from torch.optim.lr_scheduler import CosineAnnealingLR, LRScheduler, OneCycleLR

from bidsapp.core.arrays import Array
from bidsapp.core.errors import GpuMemoryError
from bidsapp.core.options import option
from bidsapp.models.base import Estimator, Examples
from bidsapp.models.course import Course

SCORING_BATCH = 32
GPU_BATCH_FACTOR = 8
MIN_EPOCHS = 8


class Effort(NamedTuple):
    """The least length of a training whose `epochs` are not given, and its highest learning rate."""

    least_epochs: int
    least_steps: int
    rate: float


@contextmanager
def _seeded(seed: int, device: str) -> Iterator[None]:
    """Seed PyTorch, and give the caller's random state back afterwards."""
    gpus = [torch.device(device)] if device.startswith("cuda") else []
    with torch.random.fork_rng(gpus):
        torch.manual_seed(seed)
        yield


@contextmanager
def _without_denormals() -> Iterator[None]:
    """Decayed weights become denormal numbers, and a CPU is a hundred times slower on those."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@dataclass(repr=False, eq=False, kw_only=True)
class Network(Estimator):
    """A method that is a PyTorch module with one output, trained with Adam.

    The loss is the weighted cross-entropy of the output plus the offset, or the squared error of a z-score.

    After `fit`, `module_` is the module and `history_` has a row per epoch: the training loss and accuracy (Pearson
    r for a continuous target), then the same on the validation people. Unless stopping needs the latter, they are
    measured three times only, and are NaN otherwise.
    """

    epochs: int = option(
        0, "Most passes over the training people; 0 is 8, or more if `steps` needs it.", within=(0, 10_000)
    )
    steps: int = option(
        200, "With epochs 0, the least number of updates, so that small cohorts train too.", within=(1, 1e7)
    )
    batch: int = option(16, "People in a step.", within=(1, 10_000))
    rate: float = option(3e-4, "Adam's highest learning rate.", within=(0, 1))
    decay: float = option(5e-4, "L2 weight decay.", within=(0, 100))
    dropout: float = option(0.5, "Dropout rate.", within=(0, 0.99))
    schedule: Literal["cosine", "onecycle"] = option("onecycle", "How the learning rate changes.")
    patience: int = option(
        0,
        "Stop after this many epochs without a gain in validation loss, and keep the best; 0 keeps the last epoch.",
        within=(0, 10_000),
    )
    warmup: int = option(0, "Epochs before the count for stopping begins.", within=(0, 10_000))
    device: str = "cpu"

    is_network: ClassVar[bool] = True
    takes_offset: ClassVar[bool] = True

    @property
    def on_gpu(self) -> bool:
        """Whether the device is a CUDA one."""
        return self.device.startswith("cuda")

    @property
    def starts_from_ridge(self) -> bool:
        """Whether `_start` gives the module a ridge's score to begin with."""
        return False

    @property
    def effort(self) -> Effort:
        """How long and how fast the network trains."""
        return Effort(MIN_EPOCHS, self.steps, self.rate)

    def build(self) -> nn.Module:
        """A new, untrained module of the sizes that `_measure` found."""
        raise NotImplementedError

    def duration(self, n_scans: int) -> tuple[int, int]:
        """Epochs, and steps in each. Leftover people make the batches larger."""
        steps_per_epoch = max(1, n_scans // self.batch)
        epochs = self.epochs or max(self.effort.least_epochs, math.ceil(self.effort.least_steps / steps_per_epoch))
        return epochs, steps_per_epoch

    def seconds(self, n_scans: int, n_regions: int, windows: Sequence[int]) -> float:
        epochs, _ = self.duration(n_scans)
        return n_scans * epochs * n_regions**2 * 3e-8

    @contextmanager
    def _computing(self) -> Iterator[None]:
        # By default cuDNN rounds to TF32, which has 10 bits, and then scores would depend on the device.
        try:
            with cudnn.flags(enabled=cudnn.enabled, deterministic=True, allow_tf32=False):
                yield
        except torch.OutOfMemoryError:
            raise GpuMemoryError(
                f"{type(self).__name__} ran out of GPU memory. Lower its batch (now {self.batch}) with --set, use an "
                "atlas with fewer regions or a GPU that nothing else is using, or use --device cpu. "
                "Finished work is kept."
            ) from None

    def _measure(self, X: Any) -> None:
        """Learn from the training data the sizes and averages that `build` needs, as fitted attributes."""
        raise NotImplementedError

    def _start(self, training: Examples) -> None:
        """Replace the random weights of the new `module_` with ones that depend on the training data, if at all."""

    def _resident(self, X: Any) -> Any:
        """X in the form that batches are drawn from."""
        raise NotImplementedError

    def _training_batch(self, data: Any, rows: Array, random: np.random.Generator) -> Any:
        return data[rows]

    def _at_once(self, on_cpu: int) -> int:
        """How many inputs to score or explain at a time. A CPU wants them to fit its cache, and a GPU wants more."""
        return on_cpu * GPU_BATCH_FACTOR if self.on_gpu else on_cpu

    def _outputs(self, data: Any) -> Tensor:
        """The module's output for each scan of the resident `data`."""
        return torch.cat([self.module_(part) for part in data.split(self._at_once(SCORING_BATCH))])

    def _tensor(self, values: Any) -> Tensor:
        return torch.tensor(np.asarray(values), dtype=torch.float32, device=self.device)

    def _evaluate(self, data: Any) -> Array:
        self.module_.eval()
        with torch.no_grad():
            return np.asarray(self._outputs(data).cpu().numpy(), dtype=np.float64)

    def _score(self, X: Any) -> Array:
        return self._evaluate(self._resident(X))

    def _stacked(self, inputs: Sequence[Any]) -> Any:
        """For a network that is `stackable`: the resident inputs of several, as one of the classes of `resident`."""
        raise NotImplementedError

    def _finish(self, data: Any) -> None:
        """Learn from the resident training `data` whatever needs the trained module."""

    def _begin(self, training: Examples, validation: Examples | None) -> Course:
        """Make the untrained `module_`, and plan its training."""
        with _seeded(self.random_state, self.device):
            self._measure(training.X)
            self.module_ = self.build()
            self._start(training)
        self.module_.to(self.device)
        if validation is not None:
            validation = Examples(self._resident(validation.X), validation.targets)
        return Course(self, Examples(self._resident(training.X), training.targets), validation)

    def _fit(self, training: Examples, validation: Examples | None) -> None:
        course = self._begin(training, validation)
        scheduler = self._scheduler(self._optimiser(self.module_.parameters()), course.epochs * course.steps)
        # A module may draw random numbers as it trains.
        with _seeded(self.random_state + 1, self.device), _without_denormals():
            while not course.is_over:
                batches = course.draw_batches()
                course.end_epoch(batches, self._train_epoch(course, batches, scheduler))
            course.finish()

    def _optimiser(self, parameters: Iterable[Tensor]) -> Adam:
        return Adam(parameters, lr=self.effort.rate, weight_decay=self.decay, fused=True)

    def _scheduler(self, optimiser: Adam, total_steps: int) -> LRScheduler:
        """Cosine annealing, or the one-cycle policy (Smith and Topin, 2019)."""
        if self.schedule == "onecycle":
            return OneCycleLR(optimiser, max_lr=self.effort.rate, total_steps=total_steps, cycle_momentum=False)
        return CosineAnnealingLR(optimiser, T_max=total_steps)

    def _loss(self, outputs: Tensor, values: Tensor, weights: Tensor, offset: Tensor) -> Tensor:
        if self.continuous:
            return functional.mse_loss(outputs, values)
        return functional.binary_cross_entropy_with_logits(outputs + offset, values, weights)

    def _update(self, loss: Tensor, scheduler: LRScheduler) -> None:
        scheduler.optimizer.zero_grad()
        loss.backward()
        scheduler.optimizer.step()
        scheduler.step()

    def _train_epoch(self, course: Course, batches: Array, scheduler: LRScheduler) -> Array:
        """The outputs of the `batches`, as they were when each was trained on."""
        self.module_.train()
        seen = []
        for rows, targets in zip(batches, self._tensor(course.targets_of(batches)), strict=True):
            outputs = self.module_(self._training_batch(course.training.X, rows, course.random))
            self._update(self._loss(outputs, *targets), scheduler)
            seen.append(outputs.detach())
        return np.asarray(torch.stack(seen).cpu().numpy())
