"""`read_graph`: a graph file as a table, and either of those as `Op` records."""

import pandas as pd

from msacc_nb.errors import DumpError
from msacc_nb.readers.gc_pause import collection_paused
from msacc_nb.readers.graphs.ge import ge_ops
from msacc_nb.readers.graphs.model import Op
from msacc_nb.readers.text import PathLike, read_json
from msacc_nb.tables.tensors import frame

Graph = PathLike | pd.DataFrame


@collection_paused()
def read_graph(path: PathLike) -> pd.DataFrame:
    """A row per op, in file order: `op`, `op_type`, `inputs`, `origins`, `attributes`, and more."""
    ops = load_graph(path)
    return frame({name: [op[index] for op in ops] for index, name in enumerate(Op._fields)})


def load_graph(graph: Graph) -> list[Op]:
    if isinstance(graph, pd.DataFrame):
        return [Op(*row) for row in graph[list(Op._fields)].itertuples(index=False)]
    model = read_json(graph)
    try:
        return ge_ops(model)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise DumpError(f"{graph} is not a GE graph ({error!r}). Pass the JSON that atc makes of the model.") from None
