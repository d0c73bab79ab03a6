"""The wide set in PyTorch. workloads/wide has the same cases under the same names."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn, optim, randn

import torch_programs as programs
from timing import Step
from torch_bench import Bench, Function, mlp, quantize, quantize_builtin

Cases = dict[str, Callable[[Bench], Step]]

# The starts of the names that `torch-builtin` takes, and of those that no compiler or graph does.
BUILTIN = ("quant/per_", "quant/lsq")
EAGER_ONLY = ("loop/", "file/", "layer/lstm", "layer/gru")

SQUARE, CUBE, IMAGES = (512, 512), (64, 128, 128), (8, 32, 28, 28)

ACTIVATIONS: dict[str, Function] = {
    **{name: getattr(torch, name) for name in ("exp", "log", "sqrt", "rsqrt", "neg", "abs", "erf")},
    **{name: getattr(torch, name) for name in ("sin", "cos", "tan", "atan", "tanh", "sigmoid")},
    **{name: getattr(torch, name) for name in ("floor", "ceil", "sign")},
    **{name: getattr(F, name) for name in ("relu", "leaky_relu", "elu", "gelu", "silu", "mish")},
    **{name: getattr(F, name) for name in ("softplus", "softsign", "logsigmoid")},
    **{name: getattr(F, name) for name in ("hardswish", "hardsigmoid")},
    "geluapprox": partial(F.gelu, approximate="tanh"),
    "recip": torch.reciprocal,
    "round": lambda x: straight_through(x, x.detach().round()),
}
DTYPES = {"f32": torch.float32, "f64": torch.float64, "f16": torch.float16, "bf16": torch.bfloat16}


def straight_through(x: Tensor, value: Tensor) -> Tensor:
    return x + (value - x.detach())


def fitted(b: Bench, size: int, highest: int) -> Step:
    """Symmetric fake-quantize, with a scale fitted to each run of `size` elements."""
    quant = quantize_builtin if b.builtin else quantize

    def f(x: Tensor) -> Tensor:
        runs = x.view(-1, size)
        scale = runs.detach().abs().amax(1, keepdim=True) / highest
        return quant(runs, scale, -highest, highest).view_as(x)

    return b.gradient(f, b.rows(*SQUARE))


def lsq(b: Bench, scale: Tensor) -> Step:
    zero = torch.zeros_like(scale)

    def f(x: Tensor, scale: Tensor) -> Tensor:
        if not b.builtin:
            codes = (x / scale[:, None]).clamp(-8, 7)
            return straight_through(codes, codes.detach().round()) * scale[:, None]
        if len(scale) == 1:
            return torch._fake_quantize_learnable_per_tensor_affine(x, scale, zero, -8, 7)
        return torch._fake_quantize_learnable_per_channel_affine(x, scale, zero, 0, -8, 7)

    return b.gradient(f, b.rows(*SQUARE), scale)


def fp8(x: Tensor) -> Tensor:
    scale = x.detach().abs().max() / 448
    return straight_through(x, (x.detach() / scale).to(torch.float8_e4m3fn).float() * scale)


def attention(b: Bench, *shape: int) -> Step:
    attend = partial(F.scaled_dot_product_attention, is_causal=True)
    return b.gradient(attend, *(b.rows(*shape) for _ in range(3)))


def adam(b: Bench, rule: Any, **options: Any) -> Step:
    rule = partial(rule, fused=True, capturable=b.device == "cuda")
    return programs.optimize(b, rule, **options)


def activation(name: str, b: Bench) -> Step:
    x = b.rows(*SQUARE)
    return b.gradient(ACTIVATIONS[name], x.abs() + 0.1 if name in ("log", "sqrt", "rsqrt") else x)


def reductions(place: str, axis: int) -> Cases:
    return {
        f"reduce/sum_{place}": lambda b: b.value(lambda x: x.sum(axis), b.rows(*CUBE)),
        f"reduce/max_{place}": lambda b: b.value(lambda x: x.amax(axis), b.rows(*CUBE)),
        f"reduce/argmax_{place}": lambda b: b.value(lambda x: x.argmax(axis), b.rows(*CUBE)),
        f"reduce/var_{place}": lambda b: b.value(lambda x: x.var(axis), b.rows(*CUBE)),
        f"reduce/softmax_{place}": lambda b: b.gradient(lambda x: x.softmax(axis), b.rows(*CUBE)),
    }


def typed(name: str, dtype: torch.dtype) -> Cases:
    def pair(b: Bench) -> list[Tensor]:
        return [b.rows(*SQUARE).to(dtype) for _ in range(2)]

    return {
        f"dtype/add_{name}": lambda b: b.value(torch.add, *pair(b)),
        f"dtype/gated_{name}": lambda b: b.gradient(lambda x, y: F.gelu(x) * y, *pair(b)),
        f"dtype/matmul_{name}": lambda b: b.value(
            torch.matmul, b.rows(128, 256).to(dtype), randn(256, 256).to(dtype)
        ),
    }


# fmt: off
CASES: Cases = {
    **{f"activation/{name}": partial(activation, name) for name in ACTIVATIONS},
    **reductions("outer", 0), **reductions("middle", 1), **reductions("inner", 2),
    **{name: case for item in DTYPES.items() for name, case in typed(*item).items()},

    "view/transposed": lambda b: b.value(lambda x, y: x + y.T, b.rows(*SQUARE), randn(512, b.scaled(512))),
    "view/permuted": lambda b: b.value(lambda x, y: x * y.permute(0, 2, 1), b.rows(*CUBE), b.rows(*CUBE)),
    "view/broadcast_row": lambda b: b.gradient(torch.mul, b.rows(*SQUARE), randn(512)),
    "view/broadcast_column": lambda b: b.gradient(torch.mul, b.rows(*SQUARE), b.rows(512, 1)),
    "view/broadcast_outer": lambda b: b.value(torch.mul, b.rows(512, 1), randn(512)),
    "view/broadcast_narrow": lambda b: b.value(torch.mul, b.rows(65536, 3), randn(3)),
    "view/sliced": lambda b: b.gradient(lambda x: x[:, 1:] * x[:, :511], b.rows(*SQUARE)),
    "view/stepped": lambda b: b.gradient(lambda x: x[:, ::2] * x[:, 1::2], b.rows(*SQUARE)),
    "view/matmul_transposed": lambda b: b.value(lambda x, y: x.T @ y.T, randn(256, b.scaled(256)), randn(256, 256)),
    "view/matmul_sliced": lambda b: b.value(lambda x, y: x[:, 3:259] @ y[:, 5:261], b.rows(256, 300), randn(256, 300)),
    "view/matmul_batched": lambda b: b.gradient(torch.bmm, b.rows(32, 64, 48), b.rows(32, 48, 64)),

    "reduce/sum_all": lambda b: b.value(torch.sum, b.rows(*CUBE)),
    "reduce/sum_narrow": lambda b: b.value(lambda x: x.sum(1), b.rows(65536, 3)),
    "reduce/sum_tall": lambda b: b.value(lambda x: x.sum(0), b.rows(65536, 3)),
    "reduce/layer_norm": lambda b: b.layer(nn.LayerNorm(512), b.rows(*SQUARE)),

    "quant/per_channel": lambda b: fitted(b, 512, 127),
    "quant/per_group": lambda b: fitted(b, 32, 7),
    "quant/lsq": lambda b: lsq(b, torch.full([1], 0.25)),
    "quant/lsq_per_channel": lambda b: lsq(b, b.rows(512).abs() + 0.1),
    "quant/fp8": lambda b: b.gradient(fp8, b.rows(*SQUARE)),

    "index/gather": lambda b: b.gradient(partial(torch.gather, dim=1, index=b.indices(512, 512, 128)), b.rows(*SQUARE)),
    "index/embedding": lambda b: b.gradient(partial(F.embedding, b.indices(b.scaled(8192), 2048)), b.rows(8192, 128)),
    "index/concat_outer": lambda b: b.value(lambda *parts: torch.cat(parts), b.rows(*SQUARE), b.rows(256, 512)),
    "index/concat_inner": lambda b: b.value(lambda *parts: torch.cat(parts, 1), *(b.rows(1024, width) for width in (72, 10, 200))),

    "order/cumsum_inner": lambda b: b.value(lambda x: x.cumsum(1), b.rows(*SQUARE)),
    "order/cumsum_outer": lambda b: b.value(lambda x: x.cumsum(0), b.rows(*SQUARE)),
    "order/topk_rows": lambda b: b.value(lambda x: x.topk(5), b.rows(128, 1000)),
    "order/topk_long": lambda b: b.value(lambda x: x.topk(50), b.rows(50257)),
    "order/sort_rows": lambda b: b.value(lambda x: x.sort(stable=True), b.rows(128, 500)),
    "order/sort_long": lambda b: b.value(lambda x: x.sort(stable=True), b.rows(50257)),

    "layer/conv_depthwise": lambda b: b.layer(nn.Conv2d(32, 32, 3, padding=1, groups=32), b.rows(*IMAGES)),
    "layer/conv_strided": lambda b: b.layer(nn.Conv2d(32, 64, 3, padding=1, stride=2), b.rows(*IMAGES)),
    "layer/conv_pointwise": lambda b: b.layer(nn.Conv2d(32, 64, 1), b.rows(*IMAGES)),
    "layer/conv1d": lambda b: b.layer(nn.Conv1d(32, 64, 5, padding=2), b.rows(8, 32, 500)),
    "layer/max_pool_overlapping": lambda b: b.layer(nn.MaxPool2d(3, stride=2, padding=1), b.rows(*IMAGES)),
    "layer/batch_norm": lambda b: b.layer(nn.BatchNorm2d(32), b.rows(*IMAGES)),
    "layer/lstm": lambda b: b.layer(nn.LSTM(64, 128, batch_first=True), randn(16, b.scaled(32), 64)),
    "layer/gru": lambda b: b.layer(nn.GRU(64, 128, batch_first=True), randn(16, b.scaled(32), 64)),
    "layer/attention_1024": lambda b: attention(b, 1, 4, 1024, 64),
    "layer/attention_4096": lambda b: attention(b, 1, 1, 4096, 32),

    "optimizer/sgd": lambda b: programs.optimize(b, partial(optim.SGD, fused=True)),
    "optimizer/sgd_momentum": lambda b: programs.optimize(b, partial(optim.SGD, momentum=0.9, fused=True)),
    "optimizer/adam": lambda b: adam(b, optim.Adam),
    "optimizer/adamw": lambda b: adam(b, optim.AdamW),
    "optimizer/adamw_clipped": lambda b: adam(b, optim.AdamW, clip_norm=1.0),
    "optimizer/rmsprop": lambda b: programs.optimize(b, partial(optim.RMSprop, capturable=b.device == "cuda")),
    "optimizer/own_rule": lambda b: programs.optimize(b, programs.Lion, rate=1e-4),

    "inference/mlp": lambda b: b.infer(mlp(784, b.scaled(256), 128, 10), randn(1, 784)),
    "inference/cnn": lambda b: b.infer(programs.cnn(1, 16, b.scaled(32), 10), randn(1, 1, 28, 28)),
    "inference/transformer": lambda b: b.infer(programs.Block(128, b.scaled(512)), randn(1, 64, 128)),

    "loop/decode_greedy": lambda b: programs.decode(b, lambda logits: logits.argmax(-1, keepdim=True)),
    "loop/decode_top_k": lambda b: programs.decode(b, programs.sample_top_k),
    "loop/recurring_shapes": lambda b: programs.changing_shapes(b, programs.STEPS),
    "loop/new_shapes": lambda b: programs.changing_shapes(b, 31 * 101),
    "loop/epoch": programs.epoch,

    "file/save": lambda b: programs.weights(b, loads=False),
    "file/load": lambda b: programs.weights(b, loads=True),
    "file/save_checkpoint": lambda b: programs.checkpoint(b, loads=False),
    "file/load_checkpoint": lambda b: programs.checkpoint(b, loads=True),
}
# fmt: on
