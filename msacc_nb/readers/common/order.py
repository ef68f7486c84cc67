"""The order of execution of files that do not record it: from the numbers in their names, or from their times."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice, pairwise, starmap, takewhile
from operator import gt, le
from statistics import median
from typing import Any, NamedTuple

from msacc_nb.tables import OrderedBy, Tensor, grouped, natural_key

_WITHOUT_DIGITS = str.maketrans("", "", "0123456789")
_FIRST_NUMBER = re.compile("([^0-9]*)([0-9]{1,30})")
_LAST_NUMBER = re.compile("(?<![0-9])([0-9]{1,30})$")
_NUMBER_IN_WORD = re.compile("[^.0-9][0-9]|[0-9][^.0-9]")
# A copy takes no longer over a file than this much, and this much more for each byte.
_COPY_NS, _COPY_NS_PER_BYTE = 1_000_000, 10
_FEWEST_TO_TELL, _MOST_TO_TELL = 6, 200  # files whose order is unlikely to be another's by chance


class Order(NamedTuple):
    names: list[str]
    basis: str
    """For the column `ordered_by`. Empty if there is only one name."""
    written: dict[str, int]
    """Each name's place by its time of writing, unless the times are clearly a copy's."""
    unplaced: Collection[str] = ()
    """The names that the basis says nothing about. They come last."""

    def columns(self, name: str) -> dict[str, Any]:
        basis = OrderedBy.UNKNOWN if name in self.unplaced else self.basis
        return {"ordered_by": basis, "written": self.written.get(name)} if basis else {}


def order_saved(tensors: Sequence[Tensor]) -> None:
    """Complete `when` for those of one folder's tensors that have a `batch`."""
    saved = [tensor for tensor in tensors if tensor.batch and "stray" not in (tensor.extra or ())]
    order = infer_order({tensor.batch: tensor.path or "" for tensor in saved})
    places = {name: ((position,), order.columns(name)) for position, name in enumerate(order.names)}
    for tensor in saved:
        position, columns = places[tensor.batch]
        tensor.when = position + tensor.when
        if columns:
            tensor.extra = {**tensor.extra, **columns} if tensor.extra else columns


def infer_order(files: Mapping[str, str], key: Callable[[str], Any] = natural_key) -> Order:
    """`files` gives a file for each name. Where the order is unknown, the names are sorted by `key`."""
    names = sorted(files, key=key)
    if len(names) < 2:
        return Order(names, "", {})
    if all(name[:1].isdigit() for name in names) and _first_numbers_rise(names):
        return Order(names, OrderedBy.COUNTER, {})
    timed, is_credible = _by_time(names, files)
    written = {name: position for position, name in enumerate(timed)}
    if is_credible:
        return Order(timed, OrderedBy.TIMES, written)
    if not (numbered := _by_numbers(names)):
        return Order(names, OrderedBy.UNKNOWN, written)
    unplaced = set(names).difference(numbered)
    return Order([*numbered, *sorted(unplaced, key=key)], OrderedBy.NUMBERS, written, unplaced)


def _first_numbers_rise(names: list[str]) -> bool:
    firsts = map(_FIRST_NUMBER.match, names)
    return all(a and b and a[1] == b[1] and int(a[2]) < int(b[2]) for a, b in pairwise(firsts))


def _by_numbers(names: list[str]) -> list[str]:
    """Those whose numbers may count them, though they may as well count layers that ran backwards, or nothing.

    >>> _by_numbers(["Add_2", "Conv_0", "Relu_1"]), _by_numbers(["0_a", "1_b", "c"])
    (['Conv_0', 'Relu_1', 'Add_2'], ['0_a', '1_b'])
    """
    leading = [name for name in names if name[:1].isdigit()]
    if 2 * len(leading) > len(names):
        return leading
    if _first_numbers_rise(names):
        return names
    family = names[0].translate(_WITHOUT_DIGITS)
    if all(name.translate(_WITHOUT_DIGITS) == family for name in names):
        varying = sum(len(set(parts)) > 1 for parts in zip(*map(natural_key, names), strict=False))
        # Only a module's path says which of two numbers is the outer one.
        if varying == 1 or not _NUMBER_IN_WORD.search(names[0]):
            return names
    lasts = {int(match[1]): match.string for match in takewhile(bool, map(_LAST_NUMBER.search, names)) if match}
    is_trailing = len(lasts) == len(names) > 2 and max(lasts) - min(lasts) < 2 * len(names)  # sizes lie further apart
    return [lasts[number] for number in sorted(lasts)] if is_trailing else []


def _by_time(names: list[str], files: Mapping[str, str]) -> tuple[list[str], bool]:
    """The names by time, or none if a copy set the times; and whether those are credible with no second witness."""
    if len(set(files.values())) < len(files):
        return [], False
    try:
        found = {name: os.stat(files[name]) for name in names}
    except OSError:
        return [], False
    # A kernel's clock ticks every few milliseconds. Within a tick, new files get their inodes in turn.
    timed = sorted(names, key=lambda name: (found[name].st_mtime_ns, found[name].st_ino))
    steps = list(pairwise(map(found.__getitem__, timed)))
    ties = [later for earlier, later in steps if earlier.st_mtime_ns == later.st_mtime_ns]
    rising = [earlier.st_ino < later.st_ino for earlier, later in steps if earlier.st_mtime_ns != later.st_mtime_ns]
    is_untouched = all(status.st_ctime_ns == status.st_mtime_ns for status in ties)
    if not (is_untouched or (len(rising) > 2 and sum(rising) >= 0.8 * len(rising))):
        return [], False
    paths = [files[name] for name in timed]
    is_by_name = any(all(starmap(le, pairwise(map(key, paths)))) for key in (str, str.casefold, natural_key))
    if is_by_name or _is_shuffled(timed, names):
        return [], False
    spare = (b.st_mtime_ns - a.st_mtime_ns - _COPY_NS_PER_BYTE * b.st_size for a, b in steps)
    if not ties and median(spare) > _COPY_NS:
        return timed, not (_is_nearly_by_name(timed) or _is_as_listed(paths))
    return ([] if _is_as_listed(paths) else timed), False


def _is_nearly_by_name(timed: list[str]) -> bool:
    """As when several threads copied the files, or one was touched afterwards."""
    families = list(dict.fromkeys(name.translate(_WITHOUT_DIGITS) for name in timed))
    if len(families) < _FEWEST_TO_TELL:
        return False
    by_name = {family: place for place, family in enumerate(sorted(families))}
    has_few_steps_back = _FEWEST_TO_TELL * sum(starmap(gt, pairwise(timed))) <= len(timed)
    return has_few_steps_back or rank_correlation([by_name[family] for family in families]) > 0.5


def _is_shuffled(timed: list[str], names: list[str]) -> bool:
    """Layers run in turn, forwards or backwards, so names that differ only in their numbers should too."""
    places = {name: place for place, name in enumerate(names)}
    families = grouped((name.translate(_WITHOUT_DIGITS), places[name]) for name in timed)
    telling = [family for family in families.values() if len(family) > 2]
    in_order = sum(family in (sorted(family), sorted(family, reverse=True)) for family in telling)
    return len(families) > 1 and 2 * in_order < len(telling)


def _is_as_listed(paths: list[str]) -> bool:
    """A copy goes through a folder as the file system lists it."""
    with os.scandir(os.path.dirname(paths[0])) as entries:
        listed = [entry.path for entry in islice(entries, _MOST_TO_TELL)]
    known = set(listed).intersection(paths)
    listed, timed = [path for path in listed if path in known], [path for path in paths if path in known]
    return len(known) >= _FEWEST_TO_TELL and listed in (timed, timed[::-1])


def rank_correlation(keys: Sequence[float]) -> float:
    """Spearman's, between the keys and their positions. 0 for fewer than two.

    >>> rank_correlation([1, 5, 7]), rank_correlation([3, 2, 1])
    (1.0, -1.0)
    """
    count, order = len(keys), sorted(range(len(keys)), key=keys.__getitem__)
    squares = sum((position - rank) ** 2 for rank, position in enumerate(order))
    return 1 - 6 * squares / (count * (count**2 - 1)) if count > 1 else 0


def in_turn(names: Iterable[str], needs: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """`names` in their order, but each after those that it needs."""
    seen = set()
    pending = [(name, False) for name in names][::-1]
    while pending:
        name, is_ready = pending.pop()
        if is_ready:
            yield name
        elif name not in seen:
            seen.add(name)
            pending += [(name, True), *((needed, False) for needed in reversed(needs.get(name, ())))]
