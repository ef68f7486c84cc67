"""What `compare` and `report` share: from their flags to a judged table, and from that to an exit code."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

import msacc_nb
from msacc_nb.containers.atomic import refuse_inside
from msacc_nb.diagnosis.gate import gate
from msacc_nb.diagnosis.summary import finding_with
from msacc_nb.errors import DumpError, PathNotFoundError, explain
from msacc_nb.readers.dump import Dump
from msacc_nb.tables import Verdict
from msacc_nb.writers.console import in_flags, say
from msacc_nb.writers.folders import output_folder
from msacc_nb.writers.result import SUFFIXES, write_result


def check_paths(options: Namespace) -> None:
    """Refuse now what would fail only after the long part."""
    dumps = (options.my_dump_path, options.golden_dump_path)
    if any(path and path.lower().endswith(".h5") for path in dumps):
        raise DumpError("PyTorch's old .h5 dumps are not read. Dump again with msprobe, or with record_torch().")
    if options.save:
        refuse_inside(options.save, dumps, "table (--save)")
        output_folder(os.path.dirname(options.save), (), "--save")
        if Path(options.save).suffix.lower() not in SUFFIXES:
            raise DumpError(f"--save {options.save} must end in {' or '.join(SUFFIXES)}.")
    if options.baseline and not os.path.exists(os.path.expanduser(options.baseline)):
        raise PathNotFoundError(explain(options.baseline, FileNotFoundError()))
    if options.model_run:
        refuse_inside(options.model_run, dumps, "model's run (--model_run)")
    if options.checkpoint:
        refuse_inside(options.checkpoint, dumps, "checkpoint")


def pairing(options: Namespace) -> dict[str, Any]:
    """The arguments of `pair`."""
    quant = options.quant_fusion_rule_file or []
    return {
        "graph": options.fusion_rule_file or None,
        "golden_graph": options.close_fusion_rule_file or None,
        "quant": [path for path in quant if path] or None,
        "mapping": options.pairs,
        "rename": options.rename and [tuple(rule) for rule in options.rename],
        "step": options.step,
        "rank": options.rank,
        "op": options.ops,
    }


def side(options: Namespace, path: Any) -> Any:
    if not (options.ffts and path):
        return path
    return msacc_nb.read_dump(path, step=options.step, rank=options.rank, keep_slices=True)


def compared(options: Namespace, actual: Dump, golden: Dump | None, arguments: dict[str, Any]) -> pd.DataFrame:
    with _executor(options.scheduler) as executor:
        settings = {"rtol": options.rtol, "atol": options.atol, "checkpoint": options.checkpoint}
        settings["precision"] = dict(options.precision) if options.precision else None
        settings["progress"] = sys.stderr.isatty()  # a CI log has no use for a bar
        if golden is not None:
            return judged(options, msacc_nb.compare(actual, golden, executor=executor, **settings, **arguments))
        try:
            inputs, out = _inputs(options.inputs), options.model_run
            table = msacc_nb.replay(actual, options.model, inputs, out=out, executor=executor, **settings, **arguments)
        except ModuleNotFoundError as error:
            raise DumpError(str(error)) from None
        return judged(options, table)


def _inputs(words: list[str] | None) -> Any:
    """A file's own name may hold an equals sign."""
    named = [word.split("=", 1) for word in words or () if "=" in word and not os.path.exists(word)]
    if 0 < len(named) < len(words or ()):
        raise DumpError("--inputs takes files in the model's order, or NAME=FILE for each, and not a mixture.")
    return dict(named) or words


def judged(options: Namespace, table: pd.DataFrame) -> pd.DataFrame:
    if options.baseline is None and options.sensitivity is None:
        return table
    baseline = msacc_nb.read_result(options.baseline) if options.baseline else None
    sensitivity = 1.0 if options.sensitivity is None else options.sensitivity
    return msacc_nb.judge(table, sensitivity=sensitivity, baseline=baseline)


def save(options: Namespace, table: pd.DataFrame) -> None:
    if options.save:
        say(f"Wrote {write_result(table, options.save)}")


@contextmanager
def _executor(scheduler: str | None) -> Iterator[Executor | None]:
    if not scheduler:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise DumpError("--scheduler needs Dask. Install it with: pip install 'msacc-nb[dask]'") from None
    try:
        client = Client(scheduler_file=scheduler) if os.path.isfile(scheduler) else Client(scheduler)
    except (OSError, ValueError) as error:
        raise DumpError(f"No Dask scheduler answers at {scheduler} ({error}). Check its address.") from None
    with client:
        yield client.get_executor()


def conclude(options: Namespace, table: pd.DataFrame) -> int:
    result = gate(table, allow_missing=options.allow_missing, min_coverage=options.min_coverage)
    say(in_flags(finding_with(table, result)))
    lacks_producers = options.ops or (getattr(options, "op_name", None) and not options.fusion_rule_file)
    if lacks_producers and not options.model and (table["verdict"] == Verdict.SUSPECT).any():
        say("Only the chosen ops were read, so a suspect may have inherited its error from one that was left out.")
    if not options.check and options.min_coverage is None:
        return 0
    say(
        f"Check failed: {'; '.join(result.failures)}."
        if result.failures
        else f"Check passed: {result.judged:,} of {result.due:,} tensors were judged."
    )
    return 1 if result.failures else 0
