"""`msacc-nb overflow`."""

import os
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from msacc_nb.compat.commands.convert import save_record, save_tensor, stored_array, tensor_rows
from msacc_nb.compat.files.writing import stamped, write_lines
from msacc_nb.errors import DumpError, explain
from msacc_nb.readers.ge.overflow import read_overflow
from msacc_nb.tables import Row
from msacc_nb.writers.console import say
from msacc_nb.writers.folders import output_folder


def run(options: Namespace) -> int:
    folder = output_folder(options.output, [options.dump_path])
    records = read_overflow(options.dump_path)
    if records.empty:
        say(f"{options.dump_path} holds no overflow record. Either nothing overflowed, or dump_debug was off.")
        return 0
    # A record whose status is zero must not use up a place that a real overflow needs.
    shown = records.sort_values("verdict", key=lambda verdicts: verdicts == "clear", kind="stable").head(options.top_n)
    lines: list[str] = []
    sources: dict[str, str] = {}
    for number, record in enumerate(shown.astype(object).where(shown.notna(), None).to_dict("records"), 1):
        # Another device or step can have files of the same names. Those get a folder of their own.
        paths = list(filter(None, (record["path"], record["op_path"])))
        clashes = any(sources.setdefault(os.path.basename(path), path) != path for path in paths)
        lines += [f"{'=' * 49}[{number}]{'=' * 50}", *_summary(record, folder / str(number) if clashes else folder)]
    path = stamped(folder, "overflow_summary_", ".txt")
    write_lines(path, lines)
    counts = ", ".join(f"{count:,} {verdict}" for verdict, count in records["verdict"].value_counts().items())
    say("\n".join([*lines, f"Showed {len(shown):,} of {len(records):,} records ({counts}).", f"Wrote {path}"]))
    return 0


def _summary(record: dict[str, Any], folder: Path) -> list[str]:
    lines = [f"[{record['op_type']}] {record['op']}"] if record["op"] else []
    if record["status"] is not None:
        words = [int(word, 16) for word in record["status_hex"].split()]
        ids = f"[TaskId:{record['task_id']}][StreamId:{record['stream_id']}]"
        lines.append(f" [{record['unit'] or 'AI Core'}]{ids}[Status:{words[0] if len(words) == 1 else words}]")
    lines.append(f" [timestamp:{record['timestamp']}]")
    if record["verdict"] != "unreadable" and not record["path"].lower().endswith(".json"):
        save_record(folder, record["path"], os.path.basename(record["path"]))
    name = os.path.basename(record["op_path"] or "")
    is_converted = name.lower().endswith((".npy", ".bin", ".pt", ".csv"))
    try:
        for row in tensor_rows(record["op_path"], name) if name and not is_converted else ():
            lines += _tensor_summary(row, name, folder)
    except DumpError as error:
        lines.append(f" {explain(record['op_path'], error)}")
    notes = " ".join(text for text in (record["meaning"], record["reason"]) if text)
    return [*lines, f" [{record['verdict']}] {notes}".rstrip()]


def _tensor_summary(row: Row, name: str, folder: Path) -> list[str]:
    array = stored_array(row)
    path = save_tensor(folder, name, row, array, "npy")
    values = np.load(path, mmap_mode="r" if 0 not in array.shape else None)  # our own file, which may outgrow memory
    facts = {"Format": array.layout, "Shape": array.shape, "Dtype": values.dtype}
    if values.size:
        with np.errstate(all="ignore"):
            facts |= {"Max": values.max(), "Min": values.min(), "Mean": values.mean()}
    return [f" {path.name}", " -" + " ".join(f"[{key}: {value!s}]" for key, value in facts.items())]
