"""The tensors that PyPTO saves when it interprets a program after each compiler pass."""

import os
from collections.abc import Iterator

from msacc_nb.readers.common.folder import Folder
from msacc_nb.readers.pypto.folders import find_verifications
from msacc_nb.readers.pypto.saved import read_saved
from msacc_nb.readers.pypto.tensors import read_tensors
from msacc_nb.tables.tensors import Tensor

LOOKS_FOR = (
    "PyPTO runs: rundata.json, a verify folder with its metadata CSV, a pass folder, or pass_verify_save's files"
)


def read(folder: Folder) -> Iterator[Tensor]:
    runs: list[tuple[str, list[Tensor]]] = folder.memo.setdefault("pypto runs", [])
    for verification in find_verifications(folder):
        tensors = list(read_tensors(verification, folder.selection))
        runs.append((_run_name(verification.metadata), tensors))
        # A scope needs its run's name only once a second run turns up, and then the first run's need it too.
        for name, members in runs if len(runs) == 2 else runs[2:][-1:]:
            for tensor in members:
                tensor.scope = f"{name}/{tensor.scope}"
        yield from tensors
    yield from read_saved(folder)


def _run_name(metadata: str) -> str:
    """The nearest folder with a time in its name."""
    output, verify = os.path.split(os.path.dirname(metadata))
    return os.path.basename(output) if verify == "verify" else verify
