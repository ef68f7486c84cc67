"""`msacc-nb advisor`, and the three lines of advisor_summary.txt, in place of mscmp_advisor.py."""

from argparse import Namespace
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from msacc_nb.compat.files.writing import write_lines
from msacc_nb.pipeline.results import read_result
from msacc_nb.tables import Status, Verdict, texts
from msacc_nb.writers.console import say
from msacc_nb.writers.folders import output_folder

_LOW_COSINE = 0.99
_GLOBAL = "Global Consistency"


def run(options: Namespace) -> int:
    table = read_result(options.input_file)
    indexes = table["result_index" if "result_index" in table else "order"].tolist()
    inputs = [name.strip() for name in options.input_nodes.split(";")]
    advice = advise(table, indexes, np.where(table["overflow"], "YES", "NO").tolist(), inputs)
    if options.out_path:
        write_lines(output_folder(options.out_path, ()) / "advisor_summary.txt", advice)
    say("\n".join(advice))
    return 0


def advise(
    table: pd.DataFrame, indexes: Sequence[object], overflow: Sequence[str], inputs: Collection[str] = ()
) -> list[str]:
    """msaccucmp's rules, except that NaN counts as a low cosine, and that a suspect is never called healthy.

    `indexes` and `overflow` hold each row's Index and OverFlow cells. `inputs` names model inputs not of type Data.
    """
    kind, row, advice = _first_match(table, np.array(overflow, str) == "YES", inputs)
    name = "" if row is None else f"{table['tensor'].iloc[row]}: "
    return [
        f"Detection Type: {kind}",
        f"Operator Index: {'NA' if row is None else indexes[row]}",
        f"Expert Advice: {' '.join((name + advice).split())}",
    ]


def _first_match(table: pd.DataFrame, overflowed: np.ndarray, inputs: Collection[str]) -> tuple[str, int | None, str]:
    verdicts, statuses = np.array(texts(table["verdict"]), str), np.array(texts(table["status"]), str)
    broken = (table["nonfinite_mismatches"] > 0).to_numpy()
    low = broken | (table["cosine"] < _LOW_COSINE).to_numpy()
    suspects, compared = verdicts == Verdict.SUSPECT, np.flatnonzero(statuses == Status.COMPARED)
    is_input = (table["op_type"].eq("Data") | table["op"].isin(inputs)).to_numpy(bool)
    # An attention mask sits at the type's limit in both runs, and must not hide a real fault.
    overflowed = overflowed & ((verdicts != Verdict.OK) | ~(low | suspects).any())
    if overflowed.any():
        return "FP16 Overflow", _first(overflowed), "values reach the limit of their type. Fix that, and compare again."
    if (low & is_input).any():
        advice = "the two runs were given different inputs. Check the data and its preprocessing."
        return "Input Inconsistent", _first(low & is_input), advice
    if low.any():
        if broken[_first(low)]:
            advice = "it holds NaN or inf where the golden does not, or the reverse."
        elif low[compared[-1]]:
            advice = "accuracy drops here and stays low to the end. If the model is quantised, check its calibration."
        else:
            advice = "accuracy drops here but recovers by the last tensor, so this may be harmless."
        return _GLOBAL, _first(low), advice
    if suspects.any():
        evidence = table["evidence"].iloc[_first(suspects)]
        return _GLOBAL, _first(suspects), f"no cosine is below {_LOW_COSINE}, but error starts here: {evidence}"
    if (statuses == Status.ERROR).any():
        return _GLOBAL, _first(statuses == Status.ERROR), "it could not be compared. Its row in the result says why."
    if not compared.size:
        return "NA", None, "NA"
    return _GLOBAL, None, "Every compared tensor agrees. If the model's answers are still off, check post-processing."


def _first(rows: np.ndarray) -> int:
    return int(rows.argmax())
