"""Fitting a linear head to frozen features, in a way that wrong labels do not mislead."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

REFITS = 2


def fit(head: nn.Module, features: Tensor, labels: Tensor, balance: bool) -> None:
    """Logistic regression, fitted again with less weight on the labels that it disagrees with.

    With `balance`, every class has the same total weight.
    """
    centre = features.mean(dim=0)
    spread = (features - centre).square().sum(dim=1).mean().sqrt().clamp(min=1e-12)
    scaled = (features - centre) / spread  # of about unit length, so that one penalty suits every network
    weight, bias = (torch.zeros(each.shape, requires_grad=True) for each in head.parameters())
    trust = torch.ones(len(labels))
    for _ in range(1 + REFITS):
        shares = trust / labels.bincount(trust)[labels] if balance else trust
        _minimise(weight, bias, scaled, labels, shares / shares.sum())
        beliefs = F.linear(scaled, weight, bias).detach().softmax(dim=1)
        trust = (beliefs.gather(1, labels[:, None])[:, 0] / beliefs.amax(dim=1)).square().clamp(min=1e-6)
    head.load_state_dict({"weight": weight / spread, "bias": bias - weight @ centre / spread})


def _minimise(weight: Tensor, bias: Tensor, features: Tensor, labels: Tensor, shares: Tensor) -> None:
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=100, history_size=10, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        losses = F.cross_entropy(F.linear(features, weight, bias), labels, reduction="none")
        total = losses @ shares + weight.square().sum() / (2 * len(labels))
        total.backward()
        return total

    optimizer.step(loss)
