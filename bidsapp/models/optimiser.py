"""Adam on the weighted cross-entropy."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.adam import adam

_DEFAULTS = {"amsgrad": False, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "maximize": False}


class Adam:
    """PyTorch's fused Adam, through its functional form: `torch.optim.Adam` spends a second on importing a compiler."""

    def __init__(self, module: nn.Module, rate: float, decay: float) -> None:
        self.parameters: list[Tensor] = list(module.parameters())
        self.rate = rate
        self._settings: dict[str, Any] = _DEFAULTS | {"weight_decay": decay, "fused": True}
        self._means, self._squares = ([torch.zeros_like(one) for one in self.parameters] for _ in range(2))
        self._steps = [torch.zeros((), device=one.device) for one in self.parameters]

    def step(self, logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        """One update. Returns the loss before it."""
        loss = functional.binary_cross_entropy_with_logits(logits, labels, weights)
        grads = [grad.contiguous() for grad in torch.autograd.grad(loss, self.parameters, materialize_grads=True)]
        with torch.no_grad():
            adam(self.parameters, grads, self._means, self._squares, [], self._steps, lr=self.rate, **self._settings)
        return loss.detach()
