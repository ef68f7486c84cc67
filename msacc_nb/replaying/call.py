"""`replay`."""

import atexit
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from inspect import signature
from numbers import Integral
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.containers.atomic import refuse_inside
from msacc_nb.diagnosis import thresholds
from msacc_nb.diagnosis.own.verdict import judge_own_errors
from msacc_nb.diagnosis.rounding import declared_noise, rounding_noise
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.values import RowValues
from msacc_nb.errors import DumpError, some
from msacc_nb.measuring.loading import load_tensor
from msacc_nb.measuring.padding import counted_positions
from msacc_nb.pairing.pair import pair
from msacc_nb.pipeline.comparison import compare
from msacc_nb.readers.common.text import PathLike
from msacc_nb.readers.dump import Dump, Patterns, read_dump, selection_of
from msacc_nb.recorders import needing
from msacc_nb.recorders.output import drafting
from msacc_nb.replaying import belonging
from msacc_nb.replaying.arithmetic import arithmetic_of
from msacc_nb.replaying.coverage import covered_rows, without_spare_goldens
from msacc_nb.replaying.dumped import Dumped
from msacc_nb.replaying.impact import RERUNS, impacts
from msacc_nb.replaying.passes import first_pass
from msacc_nb.replaying.reference import Moment, Reference
from msacc_nb.replaying.wiring import Wiring
from msacc_nb.tables import ROOT, as_shape, cells, grouped, in_column_order, is_among, with_columns, words

_PAIRING = ("graph", "golden_graph", "mapping", "quant", "rename")


def replay(
    actual: Dump,
    model: Any,
    inputs: Any = None,
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    reruns: int = RERUNS,
    op: Patterns = None,
    **options: Any,
) -> pd.DataFrame:
    """Measure the error that each op of a run adds, by running the reference model on the run's own tensors.

    Parameters
    ----------
    actual
        Any dump that `compare` takes.
    model
        A `torch.nn.Module`, which runs on its own device and is left as it was; or an ONNX model or its path.
    inputs
        As `record_torch` and `record_onnx` take them, or a dict of them by step. By default, those in the dump.
        For a module, also a function that is given the model and calls it, such as ``lambda m: m.generate(ids)``.
    out
        A new or empty folder for the model's own run. By default, a temporary one that lasts as long as the process.
    overwrite
        Replace an earlier replay in `out`.
    reruns
        The most ops whose `impact` is measured, with a run of the model each. The others' is estimated.
    op
        Keep only these ops' rows. All are replayed, so that none inherits error.
    **options
        `compare`'s, such as `graph`, `precision` and `step`.

    Returns
    -------
    A comparison with the model's own run, with `local_error`, `local_noise` and `impact`. The verdicts rest on them.

    Raises
    ------
    DumpError
        If the model or the inputs do not belong to the dump.
    """
    signature(compare).bind(actual, None, **options)  # a misspelt option fails now, and not after the model has run
    if not isinstance(reruns, Integral) or reruns < 0:
        raise DumpError(f"reruns must be a whole number of 0 or more, not {reruns!r}.")
    if out is not None:
        refuse_inside(out, [actual], "model's run (out=)")
    dumps = _by_moment(read_dump(actual, step=options.get("step"), rank=options.get("rank")))
    reference = _reference(model, _inputs_by_moment(inputs, list(dumps)), dumps, options)
    with _folder(out) as folder:
        goldens = _recorded(reference, folder, overwrite)
        if options.get("mask") is None and len(goldens) == 1:
            options["mask"] = _given_mask(*goldens.values(), *dumps.values())
        golden = pd.concat(goldens.values(), ignore_index=True) if len(goldens) > 1 else folder
        table = _replayed(compare(actual, golden, **options), reference, goldens, folder, reruns, options)
    chosen = selection_of(None, None, op)
    table = table[np.fromiter(map(chosen.has_op, words(table, "op")), bool)]
    if table.empty:
        raise DumpError(f"The dump has no op that matches {some(chosen.ops or ())}. See read_dump() for those it has.")
    return in_column_order(table.reset_index(drop=True))


def _replayed(
    table: pd.DataFrame,
    reference: Reference,
    goldens: dict[Moment, pd.DataFrame],
    folder: Path,
    reruns: int,
    options: dict[str, Any],
) -> pd.DataFrame:
    table, precision = without_spare_goldens(table), options.get("precision")
    with np.errstate(all="ignore"):
        signals = Signals(table.drop(columns="caveat"))
        floor = np.fmax(rounding_noise(signals, RowValues(signals, {}, True)), thresholds.FLOAT32_KERNEL)
    if isinstance(precision, Mapping):  # a type for the whole run is that of its products
        floor = np.fmax(floor, declared_noise(precision, signals.text("op")) * ~is_among(table, "io", "input"))
    dumped = Dumped(signals, goldens, counted_positions(table, options.get("mask")))
    wiring = Wiring(dumped, goldens)
    passes = first_pass(reference, dumped, wiring, arithmetic_of(signals, precision, dumped.fed_codes), folder)
    belonging.check_shapes(table, passes)
    passes.measure_noise(reference)
    passes.found.covered = covered_rows(dumped, passes.found.is_replayed, passes.reordered)
    by_tolerance = options.get("rtol") is not None or options.get("atol") is not None
    table = judge_own_errors(table, passes.found, wiring, floor, by_tolerance=by_tolerance)
    belonging.check_values(table, passes, wiring)
    return with_columns(table, {"impact": impacts(table, passes.found, wiring, dumped, reference, reruns)})


def _given_mask(golden: pd.DataFrame, dump: pd.DataFrame) -> np.ndarray | None:
    """The attention mask among the model's inputs, for a dump that holds none."""
    rows = golden[is_among(golden, "label", "attention_mask") & is_among(golden, "op", ROOT)]
    if rows.empty or (is_among(dump, "label", "attention_mask") | is_among(dump, "op", "attention_mask")).any():
        return None
    mask = load_tensor(rows.iloc[0])
    fits = any((as_shape(shape) or ())[:2] == mask.shape for shape in dump["shape"])
    return mask if fits and mask.any() and np.isin(mask, (0, 1)).all() else None


def _by_moment(dump: pd.DataFrame) -> dict[Moment, pd.DataFrame]:
    is_tensor = np.array(
        [bool(dtype) and not stray for dtype, stray in zip(words(dump, "dtype"), words(dump, "stray"), strict=True)]
    )
    dump = dump[is_tensor] if is_tensor.any() else dump
    rows = grouped(zip(zip(cells(dump, "step"), cells(dump, "rank"), strict=True), range(len(dump)), strict=True))
    return {moment: dump.iloc[numbers] for moment, numbers in rows.items()}


def _inputs_by_moment(inputs: Any, moments: list[Moment]) -> dict[Moment, Any]:
    if not (isinstance(inputs, Mapping) and inputs and all(isinstance(key, Integral) for key in inputs)):
        return dict.fromkeys(moments, inputs)
    if lacking := {step for step, _ in moments if step not in inputs}:
        raise DumpError(f"inputs has the steps {some(inputs)}, and lacks the dump's {some(lacking)}. Pass step=.")
    return {moment: inputs[moment[0]] for moment in moments}


def _reference(
    model: Any, inputs: dict[Moment, Any], dumps: dict[Moment, pd.DataFrame], options: dict[str, Any]
) -> Reference:
    if "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module):
        from msacc_nb.replaying.torch_reference import TorchReference

        return TorchReference(model, inputs, dumps)
    if not (isinstance(model, str | os.PathLike) or type(model).__name__ == "ModelProto"):
        raise TypeError(f"replay needs a torch.nn.Module, an ONNX model or its path, not {type(model).__name__}.")
    with needing("onnx"):
        from msacc_nb.replaying.onnx_reference import OnnxReference
    settings: dict[str, Any] = {name: options.get(name) for name in _PAIRING}
    return OnnxReference(model, inputs, dumps, lambda dump, golden: pair(dump, golden, **settings))


@contextmanager
def _folder(out: PathLike | None) -> Iterator[Path]:
    """After a failure, one that was new or empty is empty, so that the corrected call can use it."""
    folder, process = (
        Path(mkdtemp(prefix="msacc-nb-replay-") if out is None else out).expanduser().absolute(),
        os.getpid(),
    )
    if out is None:
        atexit.register(lambda: os.getpid() == process and shutil.rmtree(folder, ignore_errors=True))
    was_empty = not any(folder.glob("*")) and not folder.is_file()
    try:
        yield folder
    except BaseException:
        for path in folder.glob("*") if was_empty else ():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        raise


def _recorded(reference: Reference, folder: Path, overwrite: bool) -> dict[Moment, pd.DataFrame]:
    """The model's own run: in the folder itself, or in one for each step and rank."""
    folders = dict.fromkeys(reference.moments, folder)
    for step, rank in folders if len(folders) > 1 else ():
        folders[step, rank] = folder.joinpath(
            *(f"{name}{n}" for name, n in (("step", step), ("rank", rank)) if n is not None)
        )
    with ExitStack() as stack:
        reference.record(
            {moment: stack.enter_context(drafting(path, "model", overwrite)) for moment, path in folders.items()}
        )
    return {moment: read_dump(path) for moment, path in folders.items()}
