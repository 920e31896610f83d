"""Adam for the dense weights."""

from collections.abc import Iterable, Sequence

import torch
from torch.optim.adam import adam

BETAS = (0.9, 0.999)
EPSILON = 1e-8


class Adam:
    """torch's fused update. torch.optim.Adam would import the compiler, a second of start-up."""

    def __init__(self, parameters: Iterable[tuple[str, torch.nn.Parameter]]) -> None:
        self._parameters = dict(parameters)
        self.state: dict[str, torch.Tensor] = {}
        for name, parameter in self._parameters.items():
            self.state[f"{name}.mean"] = torch.zeros_like(parameter)
            self.state[f"{name}.square"] = torch.zeros_like(parameter)
            self.state[f"{name}.step"] = parameter.new_zeros(())

    @torch.no_grad()
    def step(self, rate: float, decay: float) -> None:
        """Apply the gradients and clear them."""
        gradients = {n: p.grad for n, p in self._parameters.items() if p.grad is not None}
        means, squares, steps = (
            [self.state[f"{name}.{part}"] for name in gradients]
            for part in ("mean", "square", "step")
        )
        weights = [self._parameters[name] for name in gradients]
        adam_update(weights, list(gradients.values()), means, squares, steps, rate, decay)
        for parameter in self._parameters.values():
            parameter.grad = None


def adam_update(
    weights: Sequence[torch.Tensor],
    gradients: list[torch.Tensor],
    means: list[torch.Tensor],
    squares: list[torch.Tensor],
    steps: list[torch.Tensor],
    rate: float,
    decay: float,
) -> None:
    adam(
        list(weights),
        gradients,
        means,
        squares,
        [],
        steps,
        fused=True,
        amsgrad=False,
        beta1=BETAS[0],
        beta2=BETAS[1],
        lr=rate,
        weight_decay=decay,
        eps=EPSILON,
        maximize=False,
    )
