"""The public widgets."""

from typing import Any

from msacc_nb.widgets import contents
from msacc_nb.widgets.component import Component
from msacc_nb.widgets.sheet import TableLike


class Finding(Component):
    """The headline, the top suspects with their evidence, and coverage with every gap explained."""

    PARTS = ("finding",)


class Overview(Component):
    """A metric on a log axis: in execution order, by op type, by scope, or by step and rank."""

    PARTS = ("overview",)


class Table(Component):
    """The rows, with search, filters, sorting, a choice of columns and CSV export."""

    PARTS = ("table",)


class Neighbourhood(Component):
    """The selected op between its producers and consumers, with its fused ops, its source line and a note."""

    PARTS = ("neighbourhood",)


class Inspector(Component):
    """The selected tensor: heatmaps, error by channel, histograms and the worst elements."""

    PARTS = ("inspector",)


class Explorer(Component):
    """All five components in one widget."""

    PARTS = contents.PARTS


def explore(table: TableLike | Component, **settings: Any) -> Explorer:
    """Show a table as a linked finding, overview, grid, graph and tensor inspector.

    Parameters
    ----------
    table
        From `compare`, `regressions`, `pair`, `read_dump`, `read_mapping` or `read_result`, or a result file's path.
    **settings
        First values for the widget's traits, such as ``selected="conv1"`` or ``filters={"verdict": ["suspect"]}``.

    Returns
    -------
    An ipywidget. Read or set its `selected`, and take `to_frame()` and `arrays()` to the next cell.
    """
    return Explorer(table, **settings)
