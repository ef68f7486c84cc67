"""Notice that a row's files no longer hold the values that were compared, as after a rerun into the same folder."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing

import numpy as np

from msacc_nb.containers.payload import Stored, open_payload
from msacc_nb.core import Box
from msacc_nb.core import record as r
from msacc_nb.errors import DumpError
from msacc_nb.measuring.jobs import Job, Recipe, recipe_for
from msacc_nb.measuring.threads import in_shares
from msacc_nb.tables import Row, stored_in_row

PREFIXES = ("", "golden_")
_LARGE = 1 << 20  # bytes. Below this, hashing again takes no longer than a click
_confirmed: deque[int] = deque(maxlen=1 << 15)
"""Large tensors whose files had their fingerprint when they last had the same size, inode and times."""


def fingerprints(records: np.ndarray, side: int) -> list[str]:
    """The letter keeps a spreadsheet from taking one for a number."""
    high, low = records[:, [r.HASH_HIGH + side, r.HASH_LOW + side]].astype(np.uint64).T
    return [f"h{number:016x}" for number in ((high << np.uint64(32)) + low).tolist()]


def file_versions(jobs: Sequence[Job]) -> dict[tuple[int, int], int]:
    """Of the large tensors, by job and side. Take them before measuring, and `confirm` them after."""
    sides = ((number, *side) for number, job in enumerate(jobs) for side in enumerate((job.actual, job.golden)))
    return {(number, side): _version(stored) for number, side, stored in sides if stored.form.byte_count >= _LARGE}


def confirm(versions: Mapping[tuple[int, int], int], records: np.ndarray) -> None:
    _confirmed.extend(hash((it, *fingerprints(records[[number]], side))) for (number, side), it in versions.items())


def check_unchanged(row: Row, *sides: int) -> None:
    """Raise DumpError unless the actual (0) or the golden (1) has the row's fingerprint, if it has one."""
    for side in sides:
        expected = row.get(f"{PREFIXES[side]}fingerprint")
        if not isinstance(expected, str):
            continue
        job = Job(stored_in_row(row), stored_in_row(row, "golden_"))
        stored = (job.actual, job.golden)[side]
        key = hash((_version(stored), expected)) if stored.form.byte_count >= _LARGE else None
        if key is not None and key in _confirmed:
            continue
        if _fingerprint(stored, recipe_for(job), side) != expected:
            raise DumpError(
                f"{stored.path} has changed since it was compared: its values are not those of the row "
                f"{row.get('tensor')}. Compare the dumps again, or point relocate() at a copy of the earlier run."
            )
        _confirmed.extend(filter(None, [key]))


def _version(stored: Stored) -> int:
    return hash((stored, stored.stamp()))


def _fingerprint(stored: Stored, recipe: Recipe, side: int) -> str:
    def add_up(boxes: Iterator[Box]) -> np.ndarray:
        record = r.blank(1)
        with closing(open_payload(stored)) as payload:
            for box in boxes:
                values = (recipe.actual, recipe.golden)[side].numbers(payload, box)
                recipe.add_to_fingerprints(box, values, values[:0], record[0])
        return record

    return fingerprints(np.sum(in_shares(add_up, recipe.grid.boxes()), axis=0), 0)[0]
