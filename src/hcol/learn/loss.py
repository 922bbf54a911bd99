"""The loss that makes a score independent of the mass."""

import torch
from torch import Tensor

from hcol.stats.dependence.formula import Statistic
from hcol.stats.dependence.samples import Method, check_method
from hcol.stats.dependence.tensors import differentiable


class DisCoLoss(torch.nn.Module):
    """Σ R(score, mass) over groups of events, where R is the distance correlation. It has no unit.

    Call it as `loss(score, mass, weights=None, groups=None)`. `score` and `mass` have shape (n,)
    or (n, d). `weights` are not negative, and `groups` gives each row a label, such as its class.
    A group that is empty, constant or weightless adds 0.

    On the CPU, NaN, infinities and negative weights raise `ValueError`. On a GPU the loss never
    waits for the device and so cannot check: validate the data once, before training.

    Args:
        squared: Sum R², as the widely copied DisCo loss does.
        method: How the pairs are summed, as in `hcol.distance_correlation`.

    >>> score = torch.tensor([0.1, 0.4, 0.35, 0.8], requires_grad=True)
    >>> loss = DisCoLoss()(score, torch.tensor([110.0, 120.0, 130.0, 150.0]))
    >>> loss.backward()
    >>> print(f"{loss.item():.3f}", score.grad.shape)
    0.953 torch.Size([4])
    """

    def __init__(self, *, squared: bool = False, method: Method = "auto") -> None:
        super().__init__()
        self.statistic = Statistic(squared=squared)
        self.method = check_method(method)

    def forward(
        self,
        score: Tensor,
        mass: Tensor,
        weights: Tensor | None = None,
        groups: Tensor | None = None,
    ) -> Tensor:
        return differentiable(
            score, mass, weights, groups, self.statistic, self.method, check_on_gpu=False
        )
