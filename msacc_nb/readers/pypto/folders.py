"""From a run's rundata.json to its verification folders, wherever they have been copied."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from msacc_nb.readers.text import read_json

RUNDATA = "rundata.json"
METADATA = ("verify_result_metadata.csv", "verify_graph_data_metainfo.csv")
BRIEF = ("verify_result_brief.csv", "verify_graph_result_brief.csv")
FIRST_GRAPH = "tensor_graph"
"""The program before any pass."""

_MAX_RUNDATA_BYTES = 1 << 20
_LEVELS_UP = 5  # from HOME/run/rundata_TIME to the folder above HOME's


def index_in(folder: str, names: tuple[str, ...]) -> str | None:
    """The folder's METADATA or BRIEF file."""
    return next(filter(os.path.isfile, (os.path.join(folder, name) for name in names)), None)


def read_rundata(path: str) -> dict[str, str]:
    document = read_json(path, _MAX_RUNDATA_BYTES)
    items = document.items() if isinstance(document, dict) else ()
    return {key: value for key, value in items if isinstance(value, str) and value and "\0" not in value}


def verification_folders(rundata: str) -> list[str]:
    """Those that hold tensors. A copy near rundata.json wins over the path that it records."""
    written = read_rundata(rundata)
    for key in ("verify_path", "flow_verify_path", "compute_graph_path", "program_file"):
        for place in _places(written[key], rundata) if key in written else ():
            folders = sorted(glob.glob(os.path.join(glob.escape(str(place)), "verify*")))
            if found := [folder for folder in folders if index_in(folder, METADATA)]:
                return found
    return []


def _places(written: str, rundata: str) -> Iterator[Path]:
    """Where the folder that holds `verify*` may be now."""
    path = PurePosixPath(written)
    if output := next(filter(_is_output, (path, *path.parents)), None):
        # Its name has the microsecond and the process id, so no other run shares it.
        tails = (output.parts[-1:], ("output", output.name), output.parts[-2:], output.parts[-3:])
        yield from (above.joinpath(*tail) for above in list(Path(rundata).parents)[:_LEVELS_UP] for tail in tails)
        yield Path(output).absolute()
    if path.name.startswith("verify"):  # under pass_verify_save_tensor_dir
        yield Path(path.parent).absolute()


def _is_output(path: PurePosixPath) -> bool:
    return path.name.startswith("output_") and path.name[7:15].isdigit()
