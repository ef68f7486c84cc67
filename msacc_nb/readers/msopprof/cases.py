"""`read_kernel_cases`: the JSON file with which msopprof launches one kernel."""

import os
import warnings

import pandas as pd

from msacc_nb.readers.common.text import PathLike, read_json
from msacc_nb.readers.msopprof.files import CaseFiles, file_fault
from msacc_nb.readers.msopprof.validation import MAX_CASE_BYTES, validate
from msacc_nb.tables.columns import frame, optional_integers


def read_kernel_cases(path: PathLike, base: PathLike | None = None) -> pd.DataFrame:
    """List the parameters of a kernel's test cases, checked as msopprof's launcher checks them.

    An invalid file raises `DumpError`, a `ValueError`, that names the value. A warning tells of each thing that
    the launcher would pass over in silence, such as a `blockdim` of ``"8"``, and of each file of the wrong size.

    Parameters
    ----------
    path
        The case's JSON file.
    base
        The folder in which the launcher ran. By default, whichever holds most of the case's files: the
        JSON file's folder, the working directory, or the folder above the JSON file's.

    Returns
    -------
    A row per kernel argument, which `load_tensor` opens if it is an input or an output:

    - `case_name`, `slot`, `param_type`, `name`, `dtype`, `shape`, `size_bytes`.
    - `path`, whether it `exists`, and the `reason` if it is missing or has another size.
    - The launch: `kernel_name`, `kernel_path`, `kernel_exists`, `blockdim`, `mode`, `magic`, `device_id`,
      `tiling_key`.
    """
    path = os.path.abspath(os.path.expanduser(path))
    case = validate(read_json(path, MAX_CASE_BYTES), path)
    files = CaseFiles(case, None if base is None else os.path.abspath(os.path.expanduser(base)))
    parameters = case.parameters
    paths = [files.path_of(parameter) for parameter in parameters]
    exists = [os.path.isfile(file) if file else None for file in paths]
    faults = [file_fault(parameter, file) if file else "" for parameter, file in zip(parameters, paths, strict=True)]
    wrong_sizes = [fault for fault, found in zip(faults, exists, strict=True) if fault and found]
    for text in [f"{path}: {surprise}." for surprise in case.surprises] + wrong_sizes:
        warnings.warn(text, stacklevel=2)
    kernel = files.kernel()
    return frame(
        {
            "case_name": [parameter.case for parameter in parameters],
            **{
                column: [getattr(parameter, column) for parameter in parameters]
                for column in ("slot", "param_type", "name", "dtype", "shape")
            },
            "size_bytes": optional_integers([parameter.size for parameter in parameters]),
            "path": paths,
            "exists": pd.array(exists, "boolean"),
            "kernel_name": case.settings["kernel_name"],
            "kernel_path": kernel,
            "kernel_exists": os.path.isfile(kernel),
            **{key: case.settings[key] for key in ("blockdim", "mode", "magic", "device_id")},
            "tiling_key": pd.array([case.settings["tiling_key"]] * len(parameters), "UInt64"),
            "reason": faults,
        }
    )
