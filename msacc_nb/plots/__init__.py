"""The explorer's plots, each as a function that returns a plotly figure."""

from msacc_nb.plots.kept_ops import savings
from msacc_nb.plots.passes import plot_passes
from msacc_nb.plots.tables import before_after, by_op_type, by_scope, heatmap, overview
from msacc_nb.plots.tensors import actual_against_golden, error_by_channel, error_by_core, histograms, tensor_heatmaps

__all__ = [
    "actual_against_golden",
    "before_after",
    "by_op_type",
    "by_scope",
    "error_by_channel",
    "error_by_core",
    "heatmap",
    "histograms",
    "overview",
    "plot_passes",
    "savings",
    "tensor_heatmaps",
]
