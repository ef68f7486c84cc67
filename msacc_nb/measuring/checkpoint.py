"""Keep finished records on disk, so that an interrupted comparison can resume."""

import hashlib
import os
import sqlite3
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import closing
from functools import cache
from pathlib import Path

import numpy as np

from msacc_nb import core
from msacc_nb.core import is_built_in
from msacc_nb.core import record as r
from msacc_nb.errors import DumpError, PathError
from msacc_nb.measuring.jobs import Job
from msacc_nb.measuring.schedule import measure
from msacc_nb.measuring.tasks import Outcome

_APPLICATION_ID = 0x6D736163


def measure_resuming(
    jobs: Sequence[Job], executor: Executor | None, path: str | os.PathLike[str], *, progress: bool
) -> Outcome:
    """`measure`, taking what it can from the checkpoint file and adding the rest to it as it goes."""
    file = Path(path).expanduser().absolute()
    file.parent.mkdir(parents=True, exist_ok=True)
    keys = [_key(job) for job in jobs]
    records = r.blank(len(jobs))
    try:
        with closing(_connect(file)) as database:
            todo = []
            for number, key in enumerate(keys):
                found = database.execute("SELECT record FROM records WHERE key = ?", (key,)).fetchone()
                if found:
                    records[number] = np.frombuffer(found[0], "<f8")
                else:
                    todo.append(number)

            def save(numbers: Sequence[int], finished: np.ndarray) -> None:
                rows = [
                    (keys[todo[n]], record.astype("<f8").tobytes()) for n, record in zip(numbers, finished, strict=True)
                ]
                with database:
                    database.executemany(
                        "INSERT OR REPLACE INTO records VALUES (?, ?)", [row for row in rows if row[0]]
                    )

            records[todo], errors = measure(
                [jobs[number] for number in todo], executor, progress=progress, on_finished=save
            )
    except sqlite3.Error as error:
        kind = DumpError if os.access(file if file.exists() else file.parent, os.W_OK) else PathError
        raise kind(f"{file} cannot serve as a checkpoint ({error}). Name a new file.") from None
    return records, {todo[number]: why for number, why in errors.items()}


def _connect(file: Path) -> sqlite3.Connection:
    is_new = not file.exists() or file.stat().st_size == 0
    database = sqlite3.connect(file)
    try:
        if is_new:
            database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        elif database.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
            raise sqlite3.DatabaseError("it is another program's database")
        database.execute("PRAGMA synchronous = OFF")  # safe against a killed process, which is what it is for
        database.execute("CREATE TABLE IF NOT EXISTS records (key BLOB PRIMARY KEY, record BLOB)")
    except sqlite3.Error:
        database.close()
        raise
    return database


def _key(job: Job) -> bytes | None:
    """Changes with the job's files, its settings and our arithmetic. None if we could not tell a change."""
    stamps = [side.stamp() if is_built_in(side.form.layout) else None for side in (job.actual, job.golden)]
    if None in stamps:
        return None
    return hashlib.sha256(_arithmetic() + repr((job, stamps)).encode(errors="surrogateescape")).digest()


@cache
def _arithmetic() -> bytes:
    return hashlib.sha256(
        b"".join(path.read_bytes() for path in sorted(Path(core.__file__).parent.glob("*.py")))
    ).digest()
