"""`regressions`: what changed between two builds that were compared with one golden."""

import numpy as np
import pandas as pd

from msacc_nb.diagnosis.signals import error_of, is_broken
from msacc_nb.diagnosis.verdicts import assessed
from msacc_nb.errors import DumpError, some
from msacc_nb.tables import FORM_COLUMNS, Change, Status, Verdict, grouped, has, numbers, words

_PLACE = ("scope", "step", "rank")
_FROM_EITHER = (*_PLACE, "tensor", "op", "op_type", "golden_tensor")
_FROM_BOTH = ("tensor", "status", "verdict", "rel_l2_error", "cosine", "max_abs_error")
_FOR_INSPECTION = (
    *("status", "reason", "label", "origins", "source", "upstream", "edges", "masked", "quant_scale", "quant_offset"),
    *(side + name for side in ("", "golden_") for name in (*FORM_COLUMNS, "path", "offset", "value", "fingerprint")),
)
_LEAST_NOISE = 2e-5


def regressions(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    """Join two builds' comparisons with one golden, and say what got worse and where that starts.

    Rows join by `tensor` or, where fusion changed, by `golden_tensor`. No file is read.

    Returns
    -------
    A row for each tensor of either build, in execution order:

    - `change`: ``regressed``, ``improved``, ``same`` (within rounding noise), ``added`` or ``removed``.
    - `starts`: True where a regression begins, and False where it is inherited. `kind` and `evidence` are `after`'s.
    - `joined_by`: ``tensor``, or ``golden_tensor`` where fusion changed.
    - `tensor`, `status`, `verdict`, `rel_l2_error`, `cosine` and `max_abs_error`, with ``_before`` and ``_after``.
    - What `load_pair` and the explorer need, such as `path` and `upstream`: `after`'s, or `before`'s for a removed row.

    >>> from msacc_nb import compare
    >>> golden = {"a": [1.0, 2.0], "b": [3.0, 4.0]}
    >>> regressions(compare(golden, golden), compare({"a": [1.0, 2.0], "b": [3.0, 5.0]}, golden))["change"].tolist()
    ['same', 'regressed']
    """
    before, after = (_in_execution_order(assessed(table)) for table in (before, after))
    partner, joined_by = _partners(before, after)
    if len(before) and len(after) and (partner < 0).all():
        names = f"before: {some(before['tensor'])}; after: {some(after['tensor'])}"
        raise DumpError(f"The two tables share no tensor or golden ({names}). Compare both builds with one golden.")
    removed = np.setdiff1d(np.arange(len(before)), partner)
    old = before.reindex(np.concatenate([partner, removed])).reset_index(drop=True)
    new = after.reindex(np.concatenate([np.arange(len(after)), np.full(len(removed), -1)])).reset_index(drop=True)
    with np.errstate(all="ignore"):
        change, starts = _changes(old, new)
    is_current = np.arange(len(new)) < len(after)
    columns = {
        **{name: pd.concat([after[name], before[name].take(removed)], ignore_index=True) for name in _FROM_EITHER},
        "change": change,
        "starts": starts,
        **{f"{name}_{when}": side[name] for name in _FROM_BOTH for when, side in (("before", old), ("after", new))},
        "joined_by": [*joined_by, *[""] * len(removed)],
        **{name: np.where(is_current, np.array(words(new, name), object), "") for name in ("kind", "evidence")},
    }
    # A removed row's edges belong to a graph that is gone.
    gone = before.take(removed).assign(upstream=[[] for _ in removed])
    sides = [side.filter(_FOR_INSPECTION) for side in (after, gone) if len(side)] or [after.filter(_FOR_INSPECTION)]
    joined = pd.DataFrame(columns).join(pd.concat(sides, ignore_index=True))
    # A fused op can keep the name of a member that is gone, and a row's name must stay its own.
    is_namesake = joined.duplicated([*_PLACE, "tensor"]) & ~is_current
    joined.loc[is_namesake, "tensor"] += " (before)"
    joined = joined.take(_merged_order(partner, removed, len(before))).reset_index(drop=True)
    joined.insert(len(_FROM_EITHER), "order", np.arange(len(joined)))
    return joined


def _in_execution_order(table: pd.DataFrame) -> pd.DataFrame:
    lacking = {name: None for name in (*_FROM_EITHER, *_FROM_BOTH, "order") if name not in table}
    return table.assign(**lacking).sort_values(["step", "rank", "order"], na_position="first", ignore_index=True)


def _partners(before: pd.DataFrame, after: pd.DataFrame) -> tuple[np.ndarray, list[str]]:
    """For each row of `after`: its row in `before` or -1, and the column that joined them."""
    # Two builds may name their one model differently, or have run on different devices.
    place = [name for name in _PLACE if max(side[name].nunique(dropna=False) for side in (before, after)) > 1]
    partner, joined_by, taken = np.full(len(after), -1), [""] * len(after), set()
    # A fused op can keep its first member's name, so the golden decides before the name alone does.
    for names, ran in (
        (("tensor", "golden_tensor"), True),
        (("golden_tensor", "io"), True),
        (("tensor",), False),
        (("golden_tensor", "io"), False),
    ):
        free = grouped((key, row) for row, key in reversed(_keys(before, place, names, ran)) if row not in taken)
        for row, key in _keys(after, place, names, ran):
            if partner[row] < 0 and free.get(key):
                partner[row] = free[key].pop()
                taken.add(partner[row])
                joined_by[row] = names[0]
    return partner, joined_by


def _keys(table: pd.DataFrame, place: list[str], names: tuple[str, ...], ran: bool) -> list[tuple[int, tuple]]:
    """With `ran`, leave out the rows that stand for a golden alone."""
    keys = zip(*(words(table, name) for name in (*names, *place)), strict=True)
    skipped = (has(table, Status.MISSING) & ran).tolist()
    return [(row, key) for row, key in enumerate(keys) if key[0] and not skipped[row]]


def _changes(old: pd.DataFrame, new: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    was, now = (has(side, Status.COMPARED) for side in (old, new))
    ran_before, ran_after = (has(side, Status.COMPARED, Status.UNMATCHED, Status.ERROR) for side in (old, new))
    worse, better = _is_worse(new, old), _is_worse(old, new)
    change = np.select(
        [
            (was & now & worse) | (was & has(new, Status.ERROR)),
            (was & now & better) | (now & has(old, Status.ERROR)),
            (now & ~was) | (ran_after & ~ran_before),
            (was & ~now) | (ran_before & ~ran_after),
        ],
        [Change.REGRESSED, Change.IMPROVED, Change.ADDED, Change.REMOVED],
        Change.SAME,
    )
    noise = np.fmax(numbers(new, "noise"), _LEAST_NOISE)
    is_fed_worse = numbers(new, "upstream_error") > 1.5 * numbers(old, "upstream_error") + noise
    is_origin = has(new, Verdict.SUSPECT) | (~is_fed_worse & ~has(new, Verdict.AFFECTED))
    return change.astype(object), (change == Change.REGRESSED) & is_origin


def _is_worse(first: pd.DataFrame, second: pd.DataFrame) -> np.ndarray:
    """Whether `first` is worse by more than two healthy builds differ."""
    mine, theirs = error_of(first), error_of(second)
    noise = np.fmax(np.fmax(numbers(first, "noise"), numbers(second, "noise")), _LEAST_NOISE)
    is_ok, was_ok = has(first, Verdict.OK), has(second, Verdict.OK)
    # The error of a few elements is luck, and that of a coarser dtype is its rounding.
    factor = np.where(is_ok, np.where(numbers(first, "elements") < 100, 20, 4), 1.5)
    is_recast = is_ok & (numbers(first, "noise") > 2 * np.fmax(numbers(second, "noise"), _LEAST_NOISE))
    has_grown = (mine > factor * theirs + np.where(is_ok, 5, 2) * noise) & ~is_recast
    is_newly_flagged = was_ok & has(first, Verdict.SUSPECT) & (mine > theirs)
    counts = [np.fmax(numbers(side, "nonfinite_mismatches"), is_broken(side)) for side in (first, second)]
    by_size = np.where(is_broken(first) | is_broken(second), counts[0] > 2 * counts[1], has_grown | is_newly_flagged)
    return by_size & ~has(first, Verdict.UNKNOWN)


def _merged_order(partner: np.ndarray, removed: np.ndarray, count_before: int) -> np.ndarray:
    """`after`'s order, with each removed row just before the next row that survived it."""
    position = np.full(count_before + 1, np.nan)
    position[partner[partner >= 0]] = np.flatnonzero(partner >= 0)
    position[-1] = len(partner)
    following = pd.Series(position).bfill().to_numpy()
    return np.argsort(np.concatenate([np.arange(len(partner)), following[removed] - 0.5]), kind="stable")
