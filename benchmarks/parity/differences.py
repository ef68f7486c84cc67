"""List the differences between two output folders, cell by cell."""

import csv
import json
import re
from collections import Counter

import numpy as np

_NUMBER = re.compile(r"(-?[0-9]+\.[0-9]+)")


def facts(folder):
    """Everything that the folder says, by a key that names the file, the row and the column."""
    found = {}
    for path in sorted(folder.iterdir()):
        name = re.sub(r"_[0-9]{14}\.", "_TIME.", path.name)
        if path.suffix == ".npy":
            array = np.load(path)
            found |= {f"{name} dtype": array.dtype.name, f"{name} shape": str(array.shape)}
            found[f"{name} values"] = str(array.ravel().astype(float).tolist())
        elif path.suffix == ".json":
            found[name] = json.dumps(json.loads(path.read_text()))
        elif path.suffix == ".csv" and name not in ("mapping.csv", "simple_op_mapping.csv"):
            found |= _cells(name, list(csv.reader(path.read_text().splitlines())))
        elif path.suffix == ".bin":
            found[name] = path.read_bytes().hex()
        else:
            lines = [line for line in path.read_text().splitlines() if not line.startswith(" [overflow]")]
            found |= {f"{name} line {number}": line for number, line in enumerate(lines, 1)}
    return found


def _cells(name, rows):
    header, *rows = rows
    titles = [f"golden {title}" if title in header[:position] else title for position, title in enumerate(header)]
    found, seen = {f"{name} header": ",".join(header)}, Counter()
    for number, row in enumerate(rows):
        cells = dict(zip(titles, row, strict=False))
        label = cells.get("TensorIndex", f"row {number}")
        label = f"{cells['NPUDump']}>{cells['GroundTruth']}" if label == "NaN" else label
        seen[label] += 1
        found |= {f"{name} {label}{'+' * (seen[label] - 1)} {title}": cell for title, cell in cells.items()}
    return found


def agree(ours, theirs):
    """Numbers may differ by what float32 sums and six decimals lose."""
    if ours is None or theirs is None:
        return False
    parts = [_NUMBER.split(text) for text in (ours, theirs)]
    if parts[0][::2] != parts[1][::2]:
        return False
    return np.allclose(*(np.array(side[1::2], float) for side in parts), rtol=2e-5, atol=2e-6)


def differences(ours, theirs):
    """(how many facts the two share, {key: (ours, theirs)} for those that differ)."""
    ours, theirs = facts(ours), facts(theirs)
    pairs = {key: (ours.get(key), theirs.get(key)) for key in {**theirs, **ours}}
    differing = {key: pair for key, pair in pairs.items() if not agree(*pair)}
    return len(pairs) - len(differing), differing
