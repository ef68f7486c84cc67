"""Find the dump of the op that a record blames."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msacc_nb.readers.ge.names import DumpName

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
