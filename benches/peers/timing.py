"""Command line, inputs and timing shared by the peers. Run alone, it times NumPy's ceilings."""

import argparse
import ctypes
import json
import math
import platform
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import Any

import numpy as np

Step = Callable[[], Any]

SIZES = {"cpu": (2**12, 2**18, 2**24), "cuda": (2**12, 2**20, 2**26)}
MODELS = {  # name: (batch, widths)
    "mlp_tiny": (32, (64, 64, 64, 10)),
    "mlp": (128, (784, 256, 128, 10)),
    "qat_mlp": (128, (784, 256, 128, 10)),
    "cnn": (64, (1, 16, 32, 10)),
    "gpt_tiny": (16, (256, 128, 512)),
}
KINDS = ("fake_quant", "act_chain", "softmax", "copy", "matmul", *MODELS, "gradcheck")
# The wide set repeats these, which we then run on the CPU's interpreter.
INTERPRETED = ("fake_quant", "act_chain", "softmax", "mlp", "cnn", "gpt_tiny")
LR, BETA1, BETA2, EPS, DECAY = 1e-3, 0.9, 0.999, 1e-8, 0.01
IMAGE, HEADS, BLOCKS = 28, 4, 2


@dataclass(frozen=True)
class Workload:
    """One benchmark. `shape` is the input's shape, or a model's batch shape.

    A wide case is a kind of its own, which has a `scale` and knows its shapes.
    """

    name: str
    kind: str
    shape: tuple[int, ...]
    widths: tuple[int, ...] = ()
    scale: float = 1.0

    def arrays(self) -> list[np.ndarray]:
        """Two operands; for a model the batch, the labels and then the parameters."""
        rng = np.random.default_rng(0)

        def normal(*shape: int, std: float = 1.0) -> np.ndarray:
            return rng.standard_normal(shape, dtype=np.float32) * std

        def layer(out: int, *fan_in: int) -> list[np.ndarray]:
            return [normal(out, *fan_in, std=math.prod(fan_in) ** -0.5), np.zeros(out, "f4")]

        def norm(width: int) -> list[np.ndarray]:
            return [np.ones(width, "f4"), np.zeros(width, "f4")]

        if self.kind == "gradcheck":
            return [rng.standard_normal(self.shape), rng.standard_normal(self.shape[::-1])]
        if self.kind not in MODELS:
            return [normal(*self.shape, std=1.5), normal(*self.shape)]
        if self.kind == "gpt_tiny":
            vocab, d, hidden = self.widths
            x = rng.integers(vocab, size=self.shape)
            params = [normal(vocab, d, std=0.02), normal(self.shape[1], d, std=0.02)]
            for _ in range(BLOCKS):
                params += norm(d) + layer(3 * d, d) + layer(d, d)
                params += norm(d) + layer(hidden, d) + layer(d, hidden)
            params += norm(d) + layer(vocab, d)
        elif self.kind == "cnn":
            c0, c1, c2, classes = self.widths
            x = normal(*self.shape, c0, IMAGE, IMAGE)
            params = layer(c1, c0, 3, 3) + layer(c2, c1, 3, 3)
            params += layer(classes, c2 * (IMAGE // 4) ** 2)
        else:
            x = normal(*self.shape, self.widths[0])
            params = [p for fan_in, out in pairwise(self.widths) for p in layer(out, fan_in)]
        return [x, rng.integers(len(params[-1]), size=math.prod(self.shape)), *params]


def _ints(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(",")))


def _positive(text: str) -> float:
    if not 0 < (number := float(text)) < math.inf:
        raise argparse.ArgumentTypeError("expected a number above 0")
    return number


def workload_parser(description: str) -> argparse.ArgumentParser:
    """The flags that select and size the workloads."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", choices=SIZES, default="cpu")
    parser.add_argument("--only", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--n", nargs="+", type=int, help="element count, or matmul side")
    parser.add_argument("--shape", type=_ints, help="softmax ROWS,COLUMNS")
    parser.add_argument("--batch", type=int)
    parser.add_argument("--seq", type=int, help="gpt_tiny sequence length")
    parser.add_argument(
        "--widths", type=_ints, help="MLP layers; cnn IN,C1,C2,CLASSES; gpt_tiny VOCAB,D,HIDDEN"
    )
    parser.add_argument(
        "--wide",
        nargs="*",
        metavar="WORD",
        help="the wide set instead, or its cases whose names contain one of these words",
    )
    parser.add_argument(
        "--scale", nargs="+", type=_positive, default=[1.0], help="factors of the wide cases' work"
    )
    parser.add_argument(
        "--seconds", type=_positive, default=1.5, help="what a measurement's five blocks share"
    )
    return parser


def workloads(args: argparse.Namespace) -> Iterator[Workload]:
    """The selected workloads. A name carries every size that the command line overrode."""
    shape: tuple[int, ...]
    for kind in args.only:
        if kind in MODELS:
            batch, widths = MODELS[kind]
            shape, name = (args.batch or batch,), kind
            if kind == "gpt_tiny":
                shape += (args.seq or 64,)
            widths = args.widths or widths
            if args.batch or args.widths or args.seq:
                name += "".join("_" + "x".join(map(str, dims)) for dims in (shape, widths))
            yield Workload(name, kind, shape, widths)
        elif kind == "softmax":
            shape = args.shape or (4096, 256)
            yield Workload("softmax_" + "x".join(map(str, shape)), kind, shape)
        elif kind == "gradcheck":
            if args.device == "cpu":
                yield Workload(kind, kind, (16, 32))
        else:
            sizes = SIZES[args.device]
            for n in args.n or {"copy": sizes[-1:], "matmul": (1024,)}.get(kind, sizes):
                yield Workload(f"{kind}_{n}", kind, (n, n) if kind == "matmul" else (n,))


def scaled_name(name: str, scale: float) -> str:
    return name if scale == 1 else f"{name}@{np.format_float_positional(scale, trim='-')}"


def wide_workloads(cases: Sequence[str], args: argparse.Namespace) -> Iterator[Workload]:
    """The selected ones of a peer's wide cases and, on the CPU, of the interpreter's."""
    every = [Workload(name, name, ()) for name in cases]
    if cases and args.device == "cpu":
        usual = workload_parser("").parse_args(["--n", str(2**18), "--only", *INTERPRETED])
        every += [replace(w, name=f"interpreter/{w.kind}") for w in workloads(usual)]
    for case in every:
        if not args.wide or any(word in case.name for word in args.wide):
            for scale in args.scale:
                shape = (*(math.ceil(size * scale) for size in case.shape[:1]), *case.shape[1:])
                yield replace(case, name=scaled_name(case.name, scale), shape=shape, scale=scale)


def keep_freed_memory() -> None:
    """Make glibc reuse large blocks. Otherwise page faults dominate the large CPU workloads."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for option, value in ((trim_threshold, -1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def block(step: Step, sync: Callable[[Any], Any], iterations: int) -> float:
    """Seconds per iteration of back-to-back calls that end with one synchronisation."""
    start = time.perf_counter()
    for _ in range(iterations - 1):
        step()
    sync(step())
    return (time.perf_counter() - start) / iterations


def measure(step: Step, sync: Callable[[Any], Any], budget: float) -> dict[str, float]:
    """Time the first call, warm up, and take the median of 5 blocks that share `budget` seconds."""
    sync(None)
    first_call = block(step, sync, 1)
    iterations = 2
    while (seconds := block(step, sync, iterations)) * iterations < budget / 15:
        iterations *= 2
    median = statistics.median(block(step, sync, math.ceil(budget / 5 / seconds)) for _ in range(5))
    return {"median_us": round(median * 1e6, 2), "first_call_ms": round(first_call * 1e3, 2)}


def main(
    peers: Sequence[str],
    build: Callable[[Workload, str, str], Step | None],
    sync: Callable[[Any], Any],
    wide_cases: Sequence[str] = (),
    peak_bytes: Callable[[Workload, str, str], int | None] = lambda *_: None,
) -> None:
    """Time `build(workload, peer, device)` for each selected pair; None means not applicable."""
    parser = workload_parser("Prints one JSON line per workload and peer.")
    parser.add_argument("--peers", nargs="+", choices=peers, default=peers)
    parser.add_argument("--list", action="store_true", help="print the names, and run nothing")
    args = parser.parse_args()
    selected = list(workloads(args) if args.wide is None else wide_workloads(wide_cases, args))
    if args.list:
        print(*(workload.name for workload in selected), sep="\n")
        return

    def report(workload: Workload, peer: str) -> None:
        if (step := build(workload, peer, args.device)) is None:
            return
        times = measure(step, sync, args.seconds)
        del step
        row = {"workload": workload.name, "peer": peer, "device": args.device, **times}
        print(json.dumps(row | {"peak_bytes": peak_bytes(workload, peer, args.device)}), flush=True)

    keep_freed_memory()
    failures = 0
    for workload, peer in product(selected, args.peers):
        try:
            report(workload, peer)
        except (RuntimeError, ImportError) as error:
            print(f"{workload.name}, {peer}: {error}", file=sys.stderr)
            failures += 1
    if failures:
        sys.exit(f"error: {failures} of the measurements failed")


def _numpy_ceiling(workload: Workload, _peer: str, device: str) -> Step | None:
    if device != "cpu" or workload.kind not in ("copy", "matmul"):
        return None
    a, b = workload.arrays()
    out = np.empty_like(a)
    if workload.kind == "copy":
        return lambda: np.copyto(out, a)
    return lambda: np.matmul(a, b, out=out)


if __name__ == "__main__":
    main(["numpy"], _numpy_ceiling, lambda _: None)
