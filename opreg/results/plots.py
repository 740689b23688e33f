"""A picture of a run: a panel for each output."""

import itertools
import math
import os
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from opreg.errors import SpecError
from opreg.inputs.containers import library
from opreg.inputs.handles import DenseInput, SparseInput
from opreg.results import condensing
from opreg.results.condensing import Values
from opreg.results.drafts import naming, replacing, require_writable
from opreg.results.host import to_host

MOST_PANELS, MOST_LETTERS = 24, 40
PANEL_INCHES = 4.4, 3.2
INK, ACCENT, MUTED = "#2b6cb0", "#c05621", "#5a6472"
_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.labelcolor": MUTED,
    "axes.edgecolor": MUTED,
    "axes.formatter.limits": (-4, 6),
    "grid.color": "#e6e9ed",
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
}


def check_plot_target(path: str | os.PathLike[str]) -> None:
    """Raise PipelineError unless a plot can be written there."""
    path = Path(path)
    with naming(path):
        if path.suffix.lower() != ".png":
            raise SpecError("a plot is written as .png; give the name that ending")
        require_writable(path)
        library("matplotlib", "opreg[plot]")


def write_plot(
    path: str | os.PathLike[str], outputs: Mapping[str, Any], *, series: Collection[str] = (), title: str = ""
) -> None:
    """Draw a histogram of each output, or for those named in `series`, its course along axis 0."""
    check_plot_target(path)
    import matplotlib.style

    # The default style comes first, since a user's own could send names to TeX.
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = draw(outputs, series, title)
        with naming(Path(path)), replacing(Path(path)) as draft:
            figure.savefig(draft, format="png", dpi=130, backend="agg")


def draw(outputs: Mapping[str, Any], series: Collection[str], title: str) -> Any:
    from matplotlib.figure import Figure

    count = max(min(len(outputs), MOST_PANELS), 1)
    columns = count if count <= 3 else 2 if count == 4 else 3 if count <= 9 else 4
    rows, scale = -(-count // columns), 1.5 if count == 1 else 1
    inches = PANEL_INCHES[0] * columns * scale, PANEL_INCHES[1] * rows * scale + 0.3
    figure = Figure(inches, layout="constrained")
    figure.get_layout_engine().set(w_pad=0.12, h_pad=0.1)
    left_out = f" (the first {count} of {len(outputs)} outputs)" * (len(outputs) > count)
    figure.suptitle(_label(title) + left_out, parse_math=False, fontsize=12)
    for index, (name, output) in enumerate(itertools.islice(outputs.items(), count), 1):
        _panel(figure.add_subplot(rows, columns, index), name, output, name in series)
    return figure


def _label(text: str) -> str:
    shown = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
    return shown if len(shown) <= MOST_LETTERS else f"{shown[: MOST_LETTERS - 1]}…"


def _panel(axes: Any, name: str, output: Any, is_series: bool) -> None:
    output = output if isinstance(output, DenseInput | SparseInput) else to_host(output)
    dense = isinstance(output, np.ndarray | DenseInput)
    values = output if dense else output.parts["values"] if isinstance(output, SparseInput) else output.values
    size = math.prod(values.shape)
    facts = [f"{values.dtype} [{' x '.join(f'{n:,}' for n in output.shape)}]".removesuffix(" []")]
    facts += [] if dense else [f"{size:,} stored"]
    if is_series and dense and values.shape and size:
        facts += _draw_series(axes, values)
    else:
        facts += _draw_histogram(axes, values)
    axes.set_title(_label(name), loc="left", parse_math=False, fontweight="bold", fontsize=11, pad=20)
    axes.annotate(
        ", ".join(facts), (0, 1), (0, 7), xycoords="axes fraction", textcoords="offset points", color=MUTED, size=8
    )


def _draw_histogram(axes: Any, values: Values) -> list[str]:
    from matplotlib.ticker import MaxNLocator

    size, found = math.prod(values.shape), condensing.histogram(values)
    if found is None or found.low == found.high:
        text = f"{found.low:.7g}" if found else "no finite values" if size else "empty"
        axes.text(0.5, 0.5, text, ha="center", va="center", size=20 if found else 12, color=INK if found else MUTED)
        axes.set_axis_off()
        return [f"{found.not_finite:,} not finite" if found.not_finite else "all equal"] * (size > 1) if found else []
    widths = np.diff(found.edges)
    axes.bar(found.edges[:-1] + widths / 2, found.counts / size, widths * (0.88 if len(widths) < 40 else 1), color=INK)
    if found.edges[0] <= found.mean <= found.edges[-1]:
        axes.axvline(found.mean, color=ACCENT, linewidth=1.2, linestyle="--", label=f"mean {found.mean:.4g}")
        axes.legend()
    # One towering bar, such as the zeros of sparse counts, would flatten all the others.
    filled = found.counts[found.counts > 0]
    towering = len(filled) > 4 and filled.max() > max(100 * np.median(filled), 0.3 * size)
    axes.set_yscale("log" if towering else "linear")
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=found.whole, steps=[1, 2, 5, 10]))
    style = ",.0f" if found.whole else ".4g"
    axes.set_ylabel("share of values" + " (log scale)" * int(towering))
    axes.set_xlabel(
        f"from {found.low:{style}} to {found.high:{style}}" + f"; {found.beyond:,} off the axis" * (found.beyond > 0)
    )
    return [f"{found.not_finite:,} not finite"] * (found.not_finite > 0)


def _draw_series(axes: Any, values: Values) -> list[str]:
    from matplotlib.ticker import MaxNLocator

    found, width = condensing.series(values), math.prod(values.shape[1:])
    lowest, lower, median, upper, highest = found.quantiles
    axes.plot(found.steps, median, color=INK, marker="o" if len(median) < 20 else "", markersize=3, label="median")
    if width * found.pooled_steps > 1:
        axes.fill_between(found.steps, lower, upper, color=INK, alpha=0.3, linewidth=0, label="middle 50%")
        axes.fill_between(found.steps, lowest, highest, color=INK, alpha=0.15, linewidth=0, label="middle 90%")
        axes.legend()
    axes.margins(x=0.01)
    axes.yaxis.set_major_formatter(lambda y, _: f"{y:.9g}")  # The default puts a common factor where the caption is.
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    axes.set_xlabel("step" + f" (pooled in runs of {found.pooled_steps:,})" * (found.pooled_steps > 1))
    return [f"{condensing.MOST_SAMPLED:,} sampled a step"] * found.sampled
