"""Draw docs/speed.png from the tables in docs/performance.md: `python -m tools.chart`."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
# From a bar's name to the start of the first row that it shows.
ROWS = {
    "uniform": r"uniform\(\) float32",
    "normal": r"normal\(\) float32",
    "gamma": r"gamma\(alpha",
    "beta": r"beta\(alpha",
    "poisson": r"poisson\(rate",
    "binomial": r"binomial\(count",
    "multinomial": r"multinomial float32",
    "top-k": r"sample_logits .* top_k",
    "top-p": r"sample_logits .* top_p",
    "gumbel_softmax": r"gumbel_softmax float32",
    "permutation": r"permutation",
    "shuffle": r"shuffle",
    "sparse softmax": r"segment_softmax float32",
}
SECTIONS = {"## CPU": ("2 CPU cores", "#3b75af"), "## One H100": ("One H100", "#4f9d4a")}


def ratios(page, heading):
    tables = page.partition(f"\n{heading}\n")[2]
    return [float(re.search(rf"^\| {row}.*?\| ([\d.]+)x", tables, re.MULTILINE)[1]) for row in ROWS.values()]


def main():
    page, figure = (DOCS / "performance.md").read_text("utf-8"), Figure((9, 3.9), layout="constrained")
    for axes, (heading, (title, colour)) in zip(figure.subplots(1, 2, sharey=True), SECTIONS.items(), strict=True):
        found = ratios(page, heading)
        bars = axes.barh(list(ROWS), [ratio - 1 for ratio in found], left=1, color=colour)
        axes.bar_label(bars, [f"{ratio:.{1 if ratio < 10 else 0}f}x" for ratio in found], padding=3)
        axes.set(title=title, xscale="log", xlim=(1, 600), ylim=(len(ROWS) - 0.4, -0.6))
        axes.set_xticks([1, 3, 10, 30, 100, 300], ["1x", "3x", "10x", "30x", "100x", "300x"])
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Speed relative to the fastest of NumPy, MKL, torch, JAX and CuPy", fontsize="medium")
    figure.savefig(DOCS / "speed.png", dpi=110)


if __name__ == "__main__":
    main()
