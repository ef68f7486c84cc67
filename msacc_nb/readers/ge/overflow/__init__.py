"""`read_overflow`: the device's overflow records, each tied to its op."""

import os
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import pandas as pd

from msacc_nb.containers.ge_dump import read_ge_header
from msacc_nb.containers.overflow_record import Record, read_binary_record
from msacc_nb.errors import DumpError, explain
from msacc_nb.readers.common.folder import Folder, Selection, walk
from msacc_nb.readers.common.places import place_of
from msacc_nb.readers.common.text import PathLike, read_json
from msacc_nb.readers.ge.names import DumpName, parse_dump_name
from msacc_nb.readers.ge.overflow.meaning import IDS, Event, interpret

_MAX_JSON_BYTES = 1 << 20
_COLUMNS = {
    **dict.fromkeys(("op", "op_type", "verdict", "meaning", "unit"), object),
    "status": "UInt64",
    **dict.fromkeys(("status_hex", "scope"), object),
    **dict.fromkeys(("step", "rank"), "Int64"),
    **dict.fromkeys(("timestamp", *IDS, "version"), "UInt64"),
    **dict.fromkeys(("path", "op_path", "reason"), object),
}
_IDS = ("stream_id", "context_id", "thread_id")


class NamedFile(NamedTuple):
    name: DumpName
    path: str


class OpDumps:
    """The ordinary dumps of one folder, by task."""

    def __init__(self, files: Iterable[NamedFile]) -> None:
        self._runs: dict[int, dict[tuple[int | None, ...], list[NamedFile]]] = {}
        # Of the files of one run, the binary dump stands for it, or else its first converted output.
        for file in sorted(
            files, key=lambda f: (f.name.time, bool(f.name.suffix), "output" not in f.name.suffix, f.path)
        ):
            name = file.name
            runs = self._runs.setdefault(name.task, {}).setdefault((name.stream, name.context, name.thread), [])
            if not runs or runs[-1].name.time != name.time:
                runs.append(file)

    def find(self, ids: Mapping[str, int], time: int | None) -> NamedFile | None:
        """An id that either side lacks rules nothing out. More ids in common win, then the nearest time."""
        wanted = [ids.get(name) for name in _IDS]
        candidates = []
        for known, runs in self._runs.get(ids["task_id"], {}).items():
            agree = [mine == theirs for mine, theirs in zip(wanted, known, strict=True) if None not in (mine, theirs)]
            if all(agree):
                after = bisect_left(runs, time or 0, key=lambda file: file.name.time)
                for file in runs[max(after - 1, 0) : after + 1]:
                    candidates.append(((-len(agree), abs(file.name.time - (time or 0))), file))
        return min(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def read_overflow(path: PathLike) -> pd.DataFrame:
    """List a dump's overflow records, earliest first: the first is the likeliest cause.

    Parameters
    ----------
    path
        A record, binary or converted to JSON, or a folder at any level above some.

    Returns
    -------
    A row per record, and none if nothing overflowed:

    - `op`, `op_type`, `op_path`: the op that it blames, and that op's dump, which `read_dump` opens.
    - `verdict`: ``overflow``; ``clear`` (the status is zero); ``suspect`` (the record cannot be trusted);
      ``unreadable``. `reason` explains the last two, and an op that was not found.
    - `unit`, `status`, `status_hex`, `meaning`: where it overflowed, and how, in words.
    - `scope`, `step`, `rank`, `timestamp`, `path`, the record's ids, and its `version` (none for the old layout).
    """
    path = os.path.abspath(os.path.expanduser(path))
    rows: list[dict[str, Any]] = []
    for number, folder in enumerate(walk(path, Selection())):
        if not isinstance(folder, DumpError):
            rows += _read_folder(folder)
        elif number:
            rows.append({"verdict": "unreadable", "reason": str(folder)})
        else:
            raise folder
    rows.sort(key=lambda row: (row.get("timestamp") is None, row.get("timestamp")))
    return pd.DataFrame(
        {name: pd.Series([row.get(name) for row in rows], dtype=kind) for name, kind in _COLUMNS.items()}
    )


def read_record(path: PathLike) -> Record:
    """One record, binary or JSON, as the dict that `msaccucmp convert` saves. Raise DumpError if unreadable."""
    path = os.fspath(path)
    if path.lower().endswith(".json"):
        return read_json(path, _MAX_JSON_BYTES)
    try:
        return read_binary_record(path)
    except OSError as error:
        raise DumpError(explain(path, error)) from None


def _read_folder(folder: Folder) -> Iterator[dict[str, Any]]:
    files = _named_files(folder)
    records: dict[tuple[object, ...], list[str]] = {}
    times: dict[str, int] = {}
    # A record and the JSON made from it are one record. The binary comes first, as it cannot be a wrong decode.
    for name, path in sorted(files, key=lambda file: file.name.suffix):
        if name.is_overflow_record and (not name.suffix or name.suffix.lower().endswith(".json")):
            records.setdefault(name[:-1], []).append(path)
            times[path] = name.time
    if folder.given_file:
        records = records or {(): [folder.join(folder.files[0])]}
        beside = next(walk(folder.path, Selection()))
        files = [] if isinstance(beside, DumpError) else _named_files(beside)
    if not records:
        return
    dumps = OpDumps(file for file in files if not file.name.is_overflow_record)
    place = place_of(folder, from_device=True)._asdict()
    for paths in records.values():
        path, event = _first_readable(paths)
        if folder.given_file and event.verdict == "unreadable":
            raise DumpError(event.doubt)
        time = times.get(path)
        yield {"path": path, "timestamp": time, **place, **_cells(path, event, dumps, time)}


def _named_files(folder: Folder) -> list[NamedFile]:
    parsed = ((parse_dump_name(full_name), name) for name, full_name in folder.named_files())
    return [NamedFile(dump_name, folder.join(name)) for dump_name, name in parsed if dump_name]


def _first_readable(paths: list[str]) -> tuple[str, Event]:
    faults = []
    for path in paths:
        try:
            return path, interpret(read_record(path))
        except DumpError as error:
            faults.append(str(error))
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            faults.append(f"{path} is no overflow record ({cause}). Pass the binary record, or convert it again.")
    return paths[0], Event("unreadable", doubt=faults[0])


def _cells(path: str, event: Event, dumps: OpDumps, time: int | None) -> dict[str, Any]:
    reasons = [f"{path} is suspect: {event.doubt}." if event.verdict == "suspect" else event.doubt]
    cells: dict[str, Any] = {name: getattr(event, name) for name in ("verdict", "meaning", "unit", "version")}
    if event.status:
        cells |= {"status": reduce(or_, event.status), "status_hex": " ".join(map(hex, event.status))}
    if event.ids and (dump := dumps.find(event.ids, time)):
        cells |= {"op": _real_name(dump), "op_type": dump.name.op_type, "op_path": dump.path}
    elif event.ids:
        task = f"task {event.ids['task_id']}, stream {event.ids.get('stream_id')}"
        reasons.append(f"No dump beside the record is of {task}. Copy the whole folder to learn the op.")
    return cells | event.ids | {"reason": " ".join(filter(None, reasons))}


def _real_name(dump: NamedFile) -> str:
    """A file's name has `_` for `/` and `.`, and the header has the real spelling."""
    if not dump.name.suffix:
        with suppress(DumpError, OSError):
            return read_ge_header(dump.path).op_name or dump.name.op
    return dump.name.op
