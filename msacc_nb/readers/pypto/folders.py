"""From a run's rundata.json to its verification folders, wherever they have been copied."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from msacc_nb.errors import DumpError
from msacc_nb.readers.common.folder import Folder
from msacc_nb.readers.common.text import read_json

RUNDATA = "rundata.json"
METADATA = ("verify_result_metadata.csv", "verify_graph_data_metainfo.csv")
BRIEF = ("verify_result_brief.csv", "verify_graph_result_brief.csv")
COMBINED = "verify_result.csv"
"""0.1 writes this one file in place of both."""
FIRST_GRAPH = "tensor_graph"
"""The program before any pass."""

_MAX_RUNDATA_BYTES = 1 << 20
_LEVELS_UP = 5  # from HOME/run/rundata_TIME to the folder above HOME's
_PASS_FOLDER = re.compile(rf"{FIRST_GRAPH}|[Pp]ass_[0-9]+_.+")


class Verification(NamedTuple):
    metadata: str
    only_pass: str | None = None
    only_file: str | None = None


def index_in(folder: str, names: tuple[str, ...]) -> str | None:
    """The folder's METADATA or BRIEF file."""
    if os.path.isdir(os.path.join(folder, FIRST_GRAPH)):  # alone, a name so plain could be anyone's
        names = (*names, COMBINED)
    return next(filter(os.path.isfile, (os.path.join(folder, name) for name in names)), None)


def pass_folders(verification: str) -> list[str]:
    names = filter(_PASS_FOLDER.fullmatch, os.listdir(verification))
    return [name for name in names if os.path.isdir(os.path.join(verification, name))]


def read_rundata(path: str) -> dict[str, str]:
    document = read_json(path, _MAX_RUNDATA_BYTES)
    items = document.items() if isinstance(document, dict) else ()
    return {key: value for key, value in items if isinstance(value, str) and value and "\0" not in value}


def find_verifications(folder: Folder) -> Iterator[Verification]:
    """Those that this folder is, lies in or points to, and that the walk has not met yet. It takes their files."""
    met = folder.memo.setdefault("pypto verifications", set())
    pointed_to = _through_rundata(folder) if RUNDATA in folder.files else []
    for found in (*_claim(folder), *pointed_to):
        if (real := os.path.realpath(found.metadata)) not in met:
            met.add(real)
            yield found


def _claim(folder: Folder) -> list[Verification]:
    is_combined = COMBINED in folder.files and index_in(folder.path, ())
    if is_combined or any(name in folder.files for name in METADATA + BRIEF * folder.given_file):
        metadata = index_in(folder.path, METADATA)
        if metadata is None:
            raise DumpError(f"{folder.path} has no {METADATA[0]}, so it lists no tensors. Try read_result() on it.")
        folder.take((*METADATA, *BRIEF, os.path.basename(metadata)))
        return [Verification(metadata)]
    name = os.path.basename(folder.path)
    if _PASS_FOLDER.fullmatch(name) and (metadata := index_in(os.path.dirname(folder.path), METADATA)):
        data = [file for file in folder.files if file.endswith(".data")]
        folder.take(data)
        if folder.path != folder.top:  # they were read with the folder above
            return []
        if not folder.given_file:
            return [Verification(metadata, name)]
        return [Verification(metadata, name, file) for file in data]
    return []


def _through_rundata(folder: Folder) -> list[Verification]:
    """A copy near rundata.json wins over the path that it records."""
    path = folder.join(RUNDATA)
    written = read_rundata(path)
    for key in ("verify_path", "flow_verify_path", "compute_graph_path", "program_file"):
        for place in _places(written[key], path) if key in written else ():
            folders = sorted(glob.glob(os.path.join(glob.escape(str(place)), "verify*")))
            if found := [Verification(index) for name in folders if (index := index_in(name, METADATA))]:
                return found
    # Among many runs, some were never verified and some have had their output deleted.
    if folder.path == folder.top and not folder.subfolders and ("pto_config_file" in written or "runtype" in written):
        if output := written.get("compute_graph_path"):
            raise DumpError(
                f"{path} names the output folder {output}, and no saved verification was found there or near this "
                "file. Pass that folder's new path, or run again with enable_pass_verify and pass_verify_save_tensor."
            )
        raise DumpError(f"{path} names no output folder: that run compiled nothing. Pass another rundata folder.")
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
