"""A graph as plain records, whichever file it came from."""

from typing import Any, NamedTuple

from msacc_nb.core.form import Shape
from msacc_nb.errors import DumpError


class Output(NamedTuple):
    """What a graph says about one output of an op. Empty or None means that it does not say."""

    origin: str = ""
    origin_slot: int | None = None
    dtype: str = ""
    layout: str = ""
    stored_shape: Shape | None = None
    shape: Shape | None = None
    axes: str = ""
    present_axes: str = ""
    groups: int = 1


class Op(NamedTuple):
    op: str
    op_type: str
    inputs: list[str]
    """The tensors that feed it, as `producer:output:N`, in the order of its dumped inputs."""
    origins: list[str]
    """The ops of the original model that it was made from."""
    attributes: dict[str, Any]
    outputs: list[Output]
    id: int = 0
    graph: str = ""
    made_up: bool = False
    """The compiler added it. With no origins and this False, the op kept its own name."""
    relation: str = ""
    """How it was fused, if that was worked out on a larger graph than the one that it is in now."""
    subgraphs: tuple[str, ...] = ()
    """The graphs that it calls."""


class NotAGraphError(DumpError):
    """The file is of another kind, as opposed to a graph that is damaged."""
