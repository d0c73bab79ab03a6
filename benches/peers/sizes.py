"""Draws sizes that nobody tuned for, as values of the workloads' flags."""

from random import Random
from typing import Any

import timing

WIDTHS = (10, 24, 50, 72, 100, 200, 333, 500, 1000)
# The workloads whose sizes say something: the others are a ceiling, or have one size.
KINDS = [kind for kind in timing.KINDS if kind not in ("copy", "gradcheck")]


def draw(kind: str, device: str, random: Random) -> dict[str, Any]:
    def between(low: int, high: int) -> int:
        """Each doubling is as likely as any other."""
        return int(low * ((high + 1) / low) ** random.random())

    def widths(count: int, largest: int = max(WIDTHS)) -> tuple[int, ...]:
        return tuple(random.choices([width for width in WIDTHS if width <= largest], k=count))

    batch = between(1, 512)
    match kind:
        case "mlp_tiny":
            return {"batch": batch, "widths": widths(4, 100)}
        case "mlp" | "qat_mlp":
            return {"batch": batch, "widths": widths(4)}
        case "cnn":
            return {"batch": batch, "widths": (random.choice((1, 3)), *widths(2, 72), *widths(1))}
        case "gpt_tiny":
            layers = (*widths(1), timing.HEADS * between(6, 50), *widths(1))
            return {"batch": between(1, 32), "seq": between(8, 200) | 1, "widths": layers}
        case "softmax":
            return {"shape": (between(1, 8192), *widths(1))}
        case "matmul":
            return {"n": [between(10, 1500) | 1]}
        case _:
            return {"n": [between(timing.SIZES[device][0], timing.SIZES[device][-1]) | 1]}
