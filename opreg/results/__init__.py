"""A pipeline's results on disk, and pictures of them. docs/results.md describes the formats."""

from opreg.results.host import to_host
from opreg.results.plots import check_plot_target, write_plot
from opreg.results.reading import Results, read_results
from opreg.results.writing import check_target, write_results

__all__ = ["Results", "check_plot_target", "check_target", "read_results", "to_host", "write_plot", "write_results"]
