"""What PyTorch's cases are made of: inputs, quantizers, and ways to make a function a step."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from timing import Step

Function = Callable[..., Any]


def quantize(x: Tensor, scale: Tensor | float, low: int, high: int) -> Tensor:
    # The mask is explicit because clamp's gradient on a bound differs between PyTorch versions.
    rounded = (x.detach() * (1 / scale)).round_()
    clamped = rounded.clamp(low, high)
    return clamped * scale + (x - x.detach()) * (rounded == clamped)


def quantize_builtin(x: Tensor, scale: Tensor | float, low: int, high: int) -> Tensor:
    if isinstance(scale, float):
        return torch.fake_quantize_per_tensor_affine(x, scale, 0, low, high)
    zero = torch.zeros(len(scale), dtype=torch.int32, device=x.device)
    return torch.fake_quantize_per_channel_affine(x, scale.flatten(), zero, 0, low, high)


def value_and_vjp(f: Function, inputs: Sequence[Tensor], g: Tensor, jit: Any) -> Step:
    def eager() -> tuple[Tensor, Any]:
        y = f(*inputs)
        return y.detach(), torch.autograd.grad(y, inputs, g)

    def one_graph(g: Tensor, *inputs: Tensor) -> tuple[Tensor, Any]:
        y, pullback, *_ = torch.func.vjp(f, *inputs)
        return y, pullback(g)

    for x in inputs:
        x.requires_grad_(not jit)
    return partial(jit(one_graph), g, *inputs) if jit else eager


def mlp(*widths: int) -> nn.Module:
    layers = [layer for sizes in pairwise(widths) for layer in (nn.GELU(), nn.Linear(*sizes))]
    return nn.Sequential(*layers[1:])


@dataclass(frozen=True)
class Bench:
    """Where a case runs, and how large. While it is built, its device is the default one."""

    device: str
    scale: float
    jit: Any
    builtin: bool

    def scaled(self, size: int) -> int:
        return math.ceil(size * self.scale)

    def rows(self, first: int, *others: int) -> Tensor:
        """N(0, 1), whose first axis grows with the scale."""
        return torch.randn(self.scaled(first), *others)

    def indices(self, below: int, first: int, *others: int) -> Tensor:
        return torch.randint(below, (self.scaled(first), *others))

    def compiled(self, f: Function) -> Function:
        return self.jit(f) if self.jit else f

    def value(self, f: Function, *inputs: Tensor) -> Step:
        return partial(self.compiled(f), *inputs)

    def gradient(self, f: Function, *inputs: Tensor) -> Step:
        """A step that stores the value and the gradient of each input."""
        return value_and_vjp(f, inputs, torch.randn_like(f(*inputs)), self.jit)

    def layer(self, layer: nn.Module, x: Tensor) -> Step:
        """A step that stores the value, and the gradients of the input and the parameters."""

        def output(x: Tensor) -> Tensor:
            return layer(x)[0] if isinstance(layer, nn.RNNBase) else layer(x)

        forward, upstream = self.compiled(output), torch.randn_like(output(x))
        return value_and_vjp(lambda x, *_: forward(x), [x, *layer.parameters()], upstream, None)

    def infer(self, model: nn.Module, x: Tensor) -> Step:
        return torch.inference_mode()(self.value(model.eval(), x))
