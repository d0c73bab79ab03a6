"""PyTorch's wide cases that are more than one function: optimizers, loops and files."""

import os
from collections.abc import Callable, Iterable
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from timing import HEADS, IMAGE, LR, Step
from torch_bench import Bench, Function, mlp

# The training steps in an iteration of `changing_shapes`.
STEPS = 8


class Lion(torch.optim.Optimizer):
    """An optimizer that is not built in."""

    def __init__(self, params: Iterable[Tensor], lr: float) -> None:
        self.params, self.lr = list(params), lr
        self.means = [torch.zeros_like(p) for p in self.params]
        super().__init__(self.params, {})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        grads: list[Any] = [p.grad for p in self.params]
        directions = torch._foreach_lerp(self.means, grads, 0.1)
        torch._foreach_sign_(directions)
        torch._foreach_lerp_(self.means, grads, 0.01)
        torch._foreach_add_(self.params, directions, alpha=-self.lr)


class Block(nn.Module):
    """A block of `gpt_tiny`. With a cache, `[2, batch, heads, seen, size]`, x is the last seen."""

    def __init__(self, size: int, hidden: int) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 3 * size))
        self.out = nn.Linear(size, size)
        self.mlp = nn.Sequential(nn.LayerNorm(size), mlp(size, hidden, size))

    def forward(self, x: Tensor, cache: Tensor | None = None) -> Tensor:
        qkv = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        if cache is None:
            heads = F.scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], is_causal=True)
        else:
            cache[..., -1:, :] = qkv[1:]
            heads = F.scaled_dot_product_attention(qkv[0], cache[0], cache[1])
        x = x + self.out(heads.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def cnn(inputs: int, first: int, second: int, classes: int) -> nn.Module:
    def stage(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]

    head = nn.Linear(second * (IMAGE // 4) ** 2, classes)
    return nn.Sequential(*stage(inputs, first), *stage(first, second), nn.Flatten(), head)


def adamw(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.AdamW(model.parameters(), LR, fused=True)


def descend(optimizer: torch.optim.Optimizer, loss: Tensor, clip_norm: float = 0) -> Tensor:
    loss.backward()
    if clip_norm:
        nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], clip_norm)
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


def optimize(b: Bench, rule: Function, rate: float = LR, clip_norm: float = 0) -> Step:
    """A training step whose batch is small, so that the update is much of it."""
    model, x, labels = mlp(784, b.scaled(256), 128, 10), torch.randn(32, 784), torch.arange(32) % 10
    optimizer = rule(model.parameters(), rate)
    loss = b.compiled(lambda: F.cross_entropy(model(x), labels))
    return lambda: descend(optimizer, loss(), clip_norm)


def sample_top_k(logits: Tensor) -> Tensor:
    values, tokens = logits.topk(40)
    return tokens.gather(-1, torch.multinomial((values / 0.8).softmax(-1), 1))


def decode(b: Bench, sample: Function) -> Step:
    """Generate 32 tokens from an empty cache, and read them at the end."""
    length, first = b.scaled(32), torch.zeros(1, 1, dtype=torch.long)
    embedding, head = nn.Embedding(1000, 128), nn.Linear(128, 1000)
    blocks = [Block(128, 512) for _ in range(2)]

    @torch.inference_mode()
    def step() -> Any:
        caches = [torch.empty(2, 1, HEADS, length, 128 // HEADS, device=b.device) for _ in blocks]
        tokens = [first]
        for position in range(length):
            x = embedding(tokens[-1])
            for block, cache in zip(blocks, caches, strict=True):
                x = block(x, cache[..., : position + 1, :])
            tokens.append(sample(head(x[:, 0])))
        return torch.cat(tokens, 1).tolist()

    return step


def changing_shapes(b: Bench, period: int) -> Step:
    """Training steps on `[batch, length, 64]`, whose sizes come round after `period` steps."""
    model, unit, counts = mlp(64, 64, 10), b.scaled(1), cycle(range(period))
    optimizer, inputs = adamw(model), torch.randn(31 * unit, 116, 64)

    def step() -> None:
        for count in islice(counts, STEPS):
            x = inputs[: (1 + 7 * count % 31) * unit, : 16 + 37 * count % 101]
            descend(optimizer, model(x).square().mean())

    return step


def epoch(b: Bench) -> Step:
    """One pass over shuffled examples. Indexing is faster than a DataLoader."""
    model, x, labels = mlp(784, 128, 10), b.rows(2000, 784), b.indices(10, 2000)
    optimizer = adamw(model)

    def step() -> None:
        for batch in torch.randperm(len(x), device=b.device).split(64):
            loss = F.cross_entropy(model(x.index_select(0, batch)), labels[batch])
            descend(optimizer, loss).item()

    return step


def file_step(write: Callable[[Path], Any], read: Callable[[Path], Any] | None) -> Step:
    """Repeat `read` if there is one, or else a save that is flushed and renamed, as ours is."""
    folder = TemporaryDirectory()

    def save() -> None:
        write(draft := Path(folder.name, "draft"))
        with draft.open("r+b") as file:
            os.fsync(file)
        draft.replace(draft.with_name("saved"))

    save()
    return (lambda: read(Path(folder.name, "saved"))) if read else save


def weights(b: Bench, loads: bool) -> Step:
    # Imported here, so that the other cases run without it.
    from safetensors.torch import load_file, save_file

    def load(path: Path) -> list[Tensor]:
        # The file is only mapped, so without a copy nothing would be read.
        return [tensor.to(b.device, copy=True) for tensor in load_file(path).values()]

    tensors = {str(nth): b.rows(256, 512) for nth in range(16)}
    return file_step(lambda path: save_file(tensors, path), load if loads else None)


def checkpoint(b: Bench, loads: bool) -> Step:
    model = mlp(784, b.scaled(256), 128, 10)
    optimizer = adamw(model)
    descend(optimizer, model(torch.randn(32, 784)).sum())

    def save(path: Path) -> None:
        torch.save([model.state_dict(), optimizer.state_dict()], path)

    def load(path: Path) -> None:
        of_model, of_optimizer = torch.load(path)
        model.load_state_dict(of_model)
        optimizer.load_state_dict(of_optimizer)

    return file_step(save, load if loads else None)
