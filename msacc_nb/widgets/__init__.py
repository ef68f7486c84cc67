"""The explorer and its components. Each is an ipywidget that works alone or linked to the others."""

from msacc_nb.widgets.component import Component, link
from msacc_nb.widgets.explorer import Explorer, Finding, Inspector, Neighbourhood, Overview, Table
from msacc_nb.widgets.keys import Key

__all__ = ["Component", "Explorer", "Finding", "Inspector", "Key", "Neighbourhood", "Overview", "Table", "link"]
