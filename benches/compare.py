"""Times fusegrad against the fastest of its peers. peers/README.md defines the workloads."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

sys.path.insert(0, str(Path(__file__).resolve().parent / "peers"))

import sizes
import timing

BENCHES = Path(__file__).resolve().parent
OURS = "fusegrad"
# A peer's name starts with its family.
FAMILIES = {"torch": "torch_peer.py", "jax": "jax_peer.py", "numpy": "timing.py"}
# Families of one peer each, in the rivals' crate. They take minutes to build, so are not a default.
RIVALS = ["burn", "candle"]
# What `timing.keep_freed_memory` does for the peers in Python.
KEEP_FREED = f"GLIBC_TUNABLES=glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={2**62}"
WIDE_PEERS = ["torch-eager", "torch-builtin"]
TABLE_ROW = "{:<{width}}  {:>12}  {:<25}  {:>12}  {:>7}  {:>9}  {:>9}  {}"
HEADER = ("workload", f"{OURS} µs", "fastest peer", "peer µs", "speedup", "MB", "peer MB", "")

Commands = dict[str, list[str]]


@dataclass
class Results:
    """What the programs reported for one workload, over all rounds."""

    rounds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    peak_bytes: dict[str, int] = field(default_factory=dict)

    def time(self, peer: str | None) -> float | None:
        """The median over the rounds, in µs."""
        return statistics.median(self.rounds[peer]) if peer in self.rounds else None

    def fastest_peer(self) -> str | None:
        peers = [peer for peer in self.rounds if peer != OURS]
        return min(peers, key=lambda peer: statistics.median(self.rounds[peer]), default=None)

    def times(self) -> tuple[float | None, float | None]:
        """Ours, and the fastest peer's."""
        return self.time(OURS), self.time(self.fastest_peer())

    def peaks(self) -> tuple[int | None, int | None]:
        """Ours, and the least that a peer reported."""
        theirs = [peak for peer, peak in self.peak_bytes.items() if peer != OURS]
        return self.peak_bytes.get(OURS), min(theirs, default=None)

    def speedup(self) -> float | None:
        return ratio(*reversed(self.times()))

    def cells(self) -> tuple[str, ...]:
        ours, theirs = (shown(time, "{:.2f}") for time in self.times())
        peaks = (shown(ratio(peak, 1e6), "{:.2f}") for peak in self.peaks())
        return ours, self.fastest_peer() or "-", theirs, shown(self.speedup(), "{:.2f}x"), *peaks


@dataclass
class Runner:
    """Runs the programs in turn, so that a drift in the machine's speed reaches them all."""

    commands: Commands
    args: argparse.Namespace
    is_complete: bool = True

    def measure(self, flags: list[str]) -> tuple[dict[str, Results], str]:
        """The results by workload, and a note if a program failed."""
        results: dict[str, Results] = defaultdict(Results)
        failed = set()
        for _ in range(self.args.rounds):
            for name, program in self.commands.items():
                command = [*program, *flags, "--seconds", str(self.args.seconds)]
                done = subprocess.run(command, capture_output=True, text=True, check=False)
                lines = [line for line in done.stdout.splitlines() if line.startswith("{")]
                for row in map(json.loads, lines):
                    results[row["workload"]].rounds[row["peer"]].append(row["median_us"])
                    if row["peak_bytes"] is not None:
                        results[row["workload"]].peak_bytes[row["peer"]] = row["peak_bytes"]
                if self.args.json:
                    with self.args.json.open("a") as file:
                        file.writelines(line + "\n" for line in lines)
                if done.returncode != 0:
                    failed.add(name)
                    status = f"{name} {' '.join(flags)}: exit status {done.returncode}"
                    print(status, done.stderr, sep="\n", file=sys.stderr)
        self.is_complete &= not failed
        return results, f"INCOMPLETE: {', '.join(sorted(failed))} failed" if failed else ""


def ratio(above: float | None, below: float | None) -> float | None:
    return above / below if above and below else None


def shown(number: float | None, form: str) -> str:
    return "-" if number is None else form.format(number)


def print_row(width: int, *cells: str) -> None:
    print(TABLE_ROW.format(*cells, width=width).rstrip(), flush=True)


def parse_arguments() -> argparse.Namespace:
    families = ", ".join([*FAMILIES, *RIVALS])
    parser = timing.workload_parser("Times fusegrad and its peers in turn, and prints the ratios.")
    parser.set_defaults(only=None)
    parser.add_argument(
        "--peers",
        nargs="+",
        help=f"single peers, such as torch-compile, or whole families: {families}",
    )
    parser.add_argument("--ours", help="our device, where it is not the peers': wgpu beside cuda")
    parser.add_argument("--rounds", type=int, default=1, help="repeats, combined by their median")
    parser.add_argument("--binary", type=Path, help="a prebuilt benchmark, in place of building")
    parser.add_argument("--rivals", type=Path, help="the same for Burn and Candle")
    parser.add_argument("--json", type=Path, help="a file for the raw JSON lines")
    parser.add_argument("--thresholds", nargs="*", metavar="WORD", help="as --wide; ours only")
    parser.add_argument("--random", type=int, metavar="N", help="draws N sizes of each workload")
    parser.add_argument("--seed", type=int, default=0, help="of the draws")
    args = parser.parse_args()
    modes = [args.wide, args.thresholds, args.only or args.random]
    if sum(mode is not None for mode in modes) > 1:
        parser.error("--wide and --thresholds go neither together nor with --only or --random")
    if args.wide is None and args.scale != [1]:
        parser.error("--scale needs --wide")
    args.peers = args.peers or (list(FAMILIES) if args.wide is None else WIDE_PEERS)
    if args.rounds < 1 or (args.random is not None and args.random < 1):
        parser.error("--rounds and --random must be at least 1")
    for peer in args.peers:
        if family_of(peer) not in FAMILIES and peer not in RIVALS:
            parser.error(f"the peer {peer} is in none of the families {families}")
        if peer in RIVALS and (args.device != "cpu" or args.wide is not None):
            parser.error(f"{peer} runs only the main workloads, on the CPU")
    return args


def family_of(peer: str) -> str:
    return peer.partition("-")[0]


def output_of(*command: str, **variables: str) -> str:
    environment = os.environ | variables
    return subprocess.check_output(command, text=True, cwd=BENCHES.parent, env=environment)


def built(target: str, *command: str, **variables: str) -> Path:
    """The executable that this Cargo command makes of `target`."""
    messages = output_of("cargo", *command, "--message-format=json-render-diagnostics", **variables)
    return next(
        Path(message["executable"])
        for message in map(json.loads, messages.splitlines())
        if message.get("executable") and message["target"]["name"] == target
    )


def build_benchmark() -> Path:
    return built("workloads", "bench", "--bench=workloads", "--no-run")


def build_rivals(features: list[str]) -> Path:
    manifest = f"--manifest-path={BENCHES / 'rivals' / 'Cargo.toml'}"
    chosen = ["--no-default-features", f"--features={','.join(features)}"]
    command = ["build", "--release", manifest, *chosen]
    return built("rivals", *command, RUSTFLAGS="-C target-cpu=native")


def select_kinds(wanted: list[str] | None, binary: Path) -> list[str]:
    implemented = output_of(str(binary), "--list").split()
    if missing := [kind for kind in wanted or () if kind not in implemented]:
        sys.exit(f"error: {OURS} has no {', '.join(missing)}; it has {', '.join(implemented)}")
    return wanted or implemented


def peer_commands(peers: list[str], device: str) -> Commands:
    """The command for each family that has a selected peer."""
    commands = {}
    for family, script in FAMILIES.items():
        if chosen := [peer for peer in peers if family_of(peer) == family]:
            narrowed = [] if family in chosen else ["--peers", *chosen]
            program = [sys.executable, str(BENCHES / "peers" / script)]
            commands[family] = [*program, "--device", device, *narrowed]
    return commands


def rival_commands(peers: list[str], prebuilt: Path | None) -> Commands:
    if not (chosen := [rival for rival in RIVALS if rival in peers]):
        return {}
    binary = prebuilt.resolve() if prebuilt else build_rivals(chosen)
    program = ["env", KEEP_FREED, str(binary), "--device", "cpu"]
    return {rival: [*program, "--peers", rival] for rival in chosen}


def flags_for(workload: timing.Workload, args: argparse.Namespace) -> list[str]:
    """The flags that make a program run this workload and no other."""
    flags = ["--only", workload.kind]
    if workload.kind in timing.MODELS:
        values = {"--batch": args.batch, "--seq": args.seq, "--widths": args.widths}
    elif workload.kind == "softmax":
        values = {"--shape": workload.shape}
    else:
        values = {"--n": workload.shape[0]}
    for flag, size in values.items():
        if size:
            flags += [flag, ",".join(map(str, size)) if isinstance(size, tuple) else str(size)]
    return flags


def sizings(args: argparse.Namespace) -> Iterator[argparse.Namespace]:
    """The command line's flags, or a copy for each random draw. A size that it gives stays."""
    if not args.random:
        yield args
        return
    for kind in args.only:
        # A workload's draws do not depend on which others are selected.
        random = Random(f"{args.seed} {kind}")
        for _ in range(args.random):
            drawn = sizes.draw(kind, args.device, random)
            free = {flag: size for flag, size in drawn.items() if not getattr(args, flag)}
            yield argparse.Namespace(**vars(args) | free | {"only": [kind]})


def compare_workloads(runner: Runner, args: argparse.Namespace) -> None:
    """Print the table, a row as soon as it is known."""
    runs = [(w, flags_for(w, sizing)) for sizing in sizings(args) for w in timing.workloads(sizing)]
    width = max(map(len, [HEADER[0], *(workload.name for workload, _ in runs)]))
    print_row(width, *HEADER)
    speedups = defaultdict(list)
    for workload, flags in runs:
        results, note = runner.measure(flags)
        print_row(width, workload.name, *results[workload.name].cells(), note)
        if speedup := results[workload.name].speedup():
            speedups[workload.kind].append((speedup, workload.name))
    if args.random:
        print(f"\n{'workload':<10}  draws  geometric mean    worst")
        for kind, draws in speedups.items():
            mean = statistics.geometric_mean(speedup for speedup, _ in draws)
            worst, name = min(draws)
            print(f"{kind:<10}  {len(draws):>5}  {mean:>13.2f}x  {worst:>6.2f}x  {name}")


def check_names(commands: Commands, flags: list[str]) -> None:
    """Exit unless we and PyTorch have the same wide cases."""
    ours, theirs = (set(output_of(*commands[n], *flags, "--list").split()) for n in (OURS, "torch"))
    if ours != theirs:
        sys.exit(f"error: only one side has {', '.join(sorted(ours ^ theirs))}")


def growth(scaled: Results, plain: Results) -> str:
    def factors(*pairs: tuple[float | None, float | None]) -> str:
        return "{} (peer {})".format(
            *(shown(ratio(a, b), "{:.1f}x") for a, b in zip(*pairs, strict=True))
        )

    time, memory = factors(scaled.times(), plain.times()), factors(scaled.peaks(), plain.peaks())
    return f"time {time}, memory {memory}"


def compare_cases(runner: Runner, flags: list[str]) -> None:
    """Run all cases in one process for each program, and print them with the worst ratio first."""
    results, note = runner.measure(flags)
    width = max(map(len, [HEADER[0], *results]))
    print_row(width, *HEADER)
    for name, row in sorted(results.items(), key=lambda item: item[1].speedup() or 0):
        plain = results.get(name.partition("@")[0], row)
        print_row(width, name, *row.cells(), "" if plain is row else growth(row, plain))
    if note:
        print(note)


def compare(args: argparse.Namespace) -> bool:
    """False if any program failed."""
    binary = args.binary.resolve() if args.binary else build_benchmark()
    ours = {OURS: [str(binary), "--device", args.ours or args.device]}
    is_alone = args.thresholds is not None
    peers = [] if is_alone else args.peers
    theirs = peer_commands(peers, args.device) | rival_commands(peers, args.rivals)
    runner = Runner(ours | theirs, args)
    if args.json:
        args.json.write_text("")
    if is_alone:
        compare_cases(runner, ["--thresholds", *args.thresholds])
    elif args.wide is not None:
        check_names(ours | peer_commands(["torch"], args.device), ["--wide"])
        compare_cases(runner, ["--wide", *args.wide, "--scale", *map(str, args.scale)])
    else:
        args.only = select_kinds(args.only or (sizes.KINDS if args.random else None), binary)
        compare_workloads(runner, args)
    return runner.is_complete


if __name__ == "__main__":
    try:
        sys.exit(0 if compare(parse_arguments()) else 1)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
