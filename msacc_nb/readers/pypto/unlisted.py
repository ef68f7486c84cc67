"""The files in a verification's pass folders that no row of its metadata names."""

import os
import re
from collections.abc import Collection, Iterator

from msacc_nb.errors import explain, some
from msacc_nb.readers.pypto.folders import Verification, pass_folders
from msacc_nb.readers.pypto.metadata import Output
from msacc_nb.tables.names import natural_key
from msacc_nb.tables.tensors import Tensor, passed_over

_FUNCTION_INPUT = re.compile(r"tensor_Incast_[0-9]+\.data")
_RESULT = re.compile(r"(tensor|tensor_graph|usergolden)~.*\.data")
_TIME = re.compile(r"~([0-9]{16})\.data$")


def read_unlisted(verification: Verification, outputs: list[Output], checked: Collection[str]) -> Iterator[Tensor]:
    """Each file that is harmless is passed over, and the rest of a pass gets one error."""
    metadata, only_pass, only_file = verification
    listed = {(output.pass_name, output.file) for output in outputs}
    listed_passes = {name for name, _ in listed}
    began = next(filter(None, (_time(output.file) for output in outputs)), 0)
    for name in sorted(pass_folders(os.path.dirname(metadata)), key=natural_key):
        if only_pass not in (None, name):
            continue
        folder = os.path.join(os.path.dirname(metadata), name)
        try:
            files = [file for file in os.listdir(folder) if file.endswith(".data") and not file.startswith(".")]
        except OSError as error:
            yield _lost(name, explain(folder, error))
            continue
        excuses = {
            file: _excuse(file, began)
            for file in sorted(files)
            if (name, file) not in listed and only_file in (None, file)
        }
        is_stale = any(0 < _time(file) < began for file in files)
        if excuses and outputs and name not in listed_passes and not is_stale:
            excuses = dict.fromkeys(excuses, "")  # a pass that stopped at its first op leaves only inputs
        for file, excuse in excuses.items():
            if excuse and os.path.join(folder, file) not in checked:
                yield passed_over(file, excuse, name)
        if lost := [file for file, excuse in excuses.items() if not excuse]:
            remedy = "Copy it again if it was cut short, or see the log beside it."
            yield _lost(name, f"{metadata} does not list {len(lost):,} of the files of {name}: {some(lost)}. {remedy}")


def _lost(pass_name: str, error: str) -> Tensor:
    return Tensor("unlisted files", "output", 0, None, scope=pass_name, error=error)


def _time(file: str) -> int:
    match = _TIME.search(file)
    return int(match[1]) if match else 0


def _excuse(file: str, began: int) -> str:
    if 0 < _time(file) < began:  # later versions reuse the folder under pass_verify_save_tensor_dir
        return "left from an earlier run into this folder"
    if _FUNCTION_INPUT.fullmatch(file):
        return "a function's input, which each call overwrites"
    return "a result or its reference, which compare_passes() reads" if _RESULT.fullmatch(file) else ""
