"""Figures of one row's values. Each reads the tensor once, in blocks, whatever its size."""

from collections.abc import Sequence

import pandas as pd
import plotly.graph_objects as go

from msacc_nb.analysis.views.reduction import Reduction, reduce_values
from msacc_nb.analysis.views.slicing import channel_axis, slicing_of
from msacc_nb.analysis.views.values import Values
from msacc_nb.errors import DumpError
from msacc_nb.measuring import cores
from msacc_nb.plots import cells, spreads
from msacc_nb.plots.style import figure
from msacc_nb.tables import Row


def tensor_heatmaps(
    row: Row | pd.DataFrame, *, axes: Sequence[int] | None = None, window: Sequence[slice] = ()
) -> go.Figure:
    """Actual, golden and error side by side. Each cell shows its worst element, so one bad value stays visible.

    Parameters
    ----------
    row
        A row of a comparison table, or of a tensor table for the values alone.
    axes
        The axes that run down and across. By default, channels and the last other axis.
    window
        Show only this part, as in ``np.s_[0:1, 16:32]``.
    """
    return figure(cells.heatmaps(_reduced(Values(row), axes, window)))


def error_by_channel(row: Row | pd.DataFrame, axis: int | None = None) -> go.Figure:
    """The mean and the worst error at each index of an axis, by default the one that holds channels."""
    values = Values(row)
    if axis is None:
        axis = channel_axis(values.shape, values.row.get("layout"))
    if not -len(values.shape) <= axis < len(values.shape):
        raise DumpError(f"Shape {list(values.shape)} has no axis {axis}.")
    return figure(spreads.along_axis(_reduced(values), axis % len(values.shape)))


def error_by_core(row: Row | pd.DataFrame, blockdim: int | None = None) -> go.Figure:
    """The share of mismatches in each core's part of a kernel's output."""
    return figure(spreads.over_cores(cores.error_by_core(row, blockdim)))


def histograms(row: Row | pd.DataFrame) -> go.Figure:
    """Histograms of the finite values and errors, from a random 65,536 elements of a larger tensor."""
    return figure(spreads.histograms(_reduced(Values(row))))


def actual_against_golden(row: Row | pd.DataFrame) -> go.Figure:
    """A sample of elements and the worst ones, as actual against golden. A scale or an offset shows as a line."""
    return figure(spreads.against_golden(_reduced(Values(row))))


def _reduced(values: Values, axes: Sequence[int] | None = None, window: Sequence[slice] = ()) -> Reduction:
    parts = [window] if isinstance(window, slice) else window
    if len(parts) > len(values.shape) or any(
        not isinstance(part, slice) or part.step not in (None, 1) for part in parts
    ):
        raise DumpError(f"A window into shape {list(values.shape)} is a slice with no step for each leading axis.")
    ranges = [part.indices(size)[:2] for part, size in zip(parts, values.shape, strict=False)]
    return reduce_values(values, slicing_of(values.shape, axes, ranges, values.row.get("layout")))
