"""Draws docs/speed.svg from the speedups in the tables of docs/performance.md."""

from collections.abc import Iterator
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parent.parent / "docs"
# The sections whose tables are drawn, and what the chart calls them.
PANELS = {"CPU": "two CPU cores", "GPUs": "an H100"}


def speedups(section: str) -> Iterator[tuple[str, float]]:
    """Each workload of the section's first table, with its speedup."""
    text = (DOCS / "performance.md").read_text().partition(f"\n## {section}\n")[2]
    table = next(paragraph for paragraph in text.split("\n\n") if paragraph.startswith("|"))
    header, _, *rows = (line.strip("| ").split(" | ") for line in table.splitlines())
    for row in rows:
        yield row[0].replace("`", ""), float(row[header.index("speedup")].removesuffix("x"))


def draw() -> Figure:
    figure = Figure(figsize=(10, 4), layout="constrained")
    figure.suptitle("Speedup over the fastest of PyTorch and JAX")
    for position, (section, title) in enumerate(PANELS.items(), start=1):
        names, values = zip(*speedups(section), strict=True)
        axes = figure.add_subplot(1, len(PANELS), position, title=title)
        axes.bar_label(axes.barh(names, values, color="#0072b2"), fmt="%gx", padding=3)
        axes.axvline(1, color="#e69f00")
        axes.margins(x=0.12, y=0.02)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    return figure


if __name__ == "__main__":
    # Text stays text, and the same figures give the same file.
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "fusegrad"})
    draw().savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})
