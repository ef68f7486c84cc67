"""The outputs of a kernel's test cases, typed by the JSON file that launched them."""

import os
from collections import Counter
from collections.abc import Iterator

from msacc_nb.core.form import Form
from msacc_nb.errors import DumpError
from msacc_nb.readers.common.folder import Folder
from msacc_nb.readers.common.text import parse_json, read_text
from msacc_nb.readers.msopprof.cases import SOLE_GOLDEN, CaseFiles, file_fault
from msacc_nb.readers.msopprof.validation import MAX_CASE_BYTES, CaseFile, validate
from msacc_nb.tables.tensors import Tensor

LOOKS_FOR = "Kernel cases: the JSON file that msopprof takes as --config"


def read(folder: Folder) -> Iterator[Tensor]:
    if folder.path != folder.top:
        return
    for name in [name for name in folder.files if name.lower().endswith(".json")]:
        path = folder.join(name)
        try:
            text = read_text(path, MAX_CASE_BYTES)
        except DumpError:
            if folder.given_file:
                raise
            continue
        if any(key in text for key in ('"test_cases"', '"kernel_path"')):
            folder.take([name])
            yield from _outputs(validate(parse_json(text, path), path))


def _outputs(case: CaseFile) -> Iterator[Tensor]:
    """Inputs are left out: they have no golden, and `read_kernel_cases` lists them."""
    outputs = [parameter for parameter in case.parameters if parameter.param_type == "output"]
    if not outputs:
        raise DumpError(f"{case.path} declares no output, so there is nothing to compare. Add one to param_desc.")
    files = CaseFiles(case)
    counts, operands = Counter(output.case for output in outputs), _operand_files(case)
    for position, output in enumerate(outputs):
        extra = {"blockdim": case.settings["blockdim"], "upstream": [], "operand_files": operands[output.case]}
        if counts[output.case] == 1:
            extra |= {"alias": SOLE_GOLDEN, "alias_rule": "as the golden of the case's only output"}
        path = files.path_of(output) or ""
        yield Tensor(
            output.name,
            "output",
            0,
            Form(output.dtype or "", output.shape),
            path,
            when=(position,),
            op_type=case.settings["kernel_name"],
            scope=output.case,
            error=file_fault(output, path),
            note="; ".join(case.surprises[:3]),
            extra=extra,
        )


def _operand_files(case: CaseFile) -> dict[str, str]:
    """For each case, the names of its inputs and of the files that it reads, joined by "/". They are no goldens."""
    names: dict[str, set[str]] = {parameter.case: set() for parameter in case.parameters}
    for parameter in case.parameters:
        if parameter.param_type != "output" and parameter.path:
            names[parameter.case] |= {parameter.name, os.path.splitext(os.path.basename(parameter.path))[0]}
    return {name: "/".join(sorted(filter(None, stems))) for name, stems in names.items()}
