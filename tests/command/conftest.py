import csv
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from msacc_nb.cli import main
from tests.support.ge import graph_op, write_dump, write_golden, write_graph


@dataclass
class Outcome:
    code: int
    out: str
    err: str
    folder: Path

    def file(self, pattern):
        (path,) = self.folder.glob(pattern)
        return path

    def table(self, pattern="result_*.csv"):
        with self.file(pattern).open(newline="", encoding="utf-8") as file:
            return list(csv.reader(file))

    def rows(self, pattern="result_*.csv"):
        """By TensorIndex, or NPUDump where there is none. The golden's DataType and Address hide the actual's."""
        header, *rows = self.table(pattern)
        rows = [dict(zip(header, row, strict=True)) for row in rows]
        return {row["NPUDump"] if row["TensorIndex"] == "NaN" else row["TensorIndex"]: row for row in rows}

    def names(self):
        return sorted(path.name for path in self.folder.iterdir())


@pytest.fixture
def command(tmp_path, capsys, monkeypatch):
    """Run a command line in tmp_path, with a new output folder each time."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # plug-ins extend it
    count = iter(range(1000))

    def run(line, *more, out=None):
        folder = tmp_path / (out or f"out{next(count)}")
        try:
            code = main([*line.split(), *more, "-out", str(folder)])
        except SystemExit as stop:
            code = stop.code
        return Outcome(code, *capsys.readouterr(), folder)

    return run


@pytest.fixture
def chain(tmp_path):
    """Write `device`, `golden` and `graph.json` for a chain of ops, given as name=(actual, golden)."""

    def write(pairs, types=None):
        ops, previous = [], []
        for number, (name, (actual, golden)) in enumerate(pairs.items()):
            op_type = (types or {}).get(name, "Op")
            if actual is not None:
                write_dump(tmp_path / "device", name, [_typed(actual)], number=number, op_type=op_type)
            if golden is not None:
                write_golden(tmp_path / "golden", name, _typed(golden), number=number)
            ops.append(graph_op(name, op_type, previous))
            previous = [f"{name}:0"]
        write_graph(tmp_path / "graph.json", ops)
        return "compare -m device -g golden -f graph.json"

    return write


def _typed(values):
    return np.float32(values) if isinstance(values, list) else values
