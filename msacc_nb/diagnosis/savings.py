"""What keeping each op in a wider type would save: measured by a replay, or else inferred from the error it adds."""

import numpy as np
import pandas as pd

from msacc_nb.diagnosis import thresholds
from msacc_nb.diagnosis.roles import SOURCE_TYPES, traits_of_type
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.tables import Verdict, group_codes, has, is_among, upstream_rows

_RUINED = 1e3
_MOST_PARENTS = 8


def savings(table: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """A row for each op that adds error, the one that matters most first; and each one's share of all that is added."""
    if table.empty:
        return table, np.zeros(0)
    table = table.reset_index(drop=True)
    with np.errstate(all="ignore"):
        signals = Signals(table)
        parents, is_product = _products(signals)
        is_conversion = _conversions(signals, parents)
        if "impact" in table:
            own = np.nan_to_num(signals["impact"])
            adds = (signals["local_error"] > thresholds.FLOAT32_KERNEL) | has(table, Verdict.SUSPECT)
        else:
            own, adds = _inferred(signals, is_product, is_conversion)
        total, own = own.sum(), _passed_to_products(own * adds, parents, is_conversion, is_product)
    # Data, weights and the inputs of a sound op compute nothing.
    own *= signals.is_output & ~is_among(table, "op_type", *SOURCE_TYPES)
    by_op = pd.Series(own).groupby(group_codes(table, "scope", "op"))
    sums = by_op.sum().sort_values(ascending=False, kind="stable").loc[lambda sums: sums > 0]
    return table.take(by_op.idxmax()[sums.index]), sums.to_numpy() / (total or 1)


def _products(signals: Signals) -> tuple[list[list[int]], np.ndarray]:
    """Each row's measured parents, and whether a product with weights makes it: its own op, or one with no golden."""
    is_typed = ["product" in traits_of_type(name) for name in signals.text("op_type")] & signals.is_output
    parents: list[list[int]] = []
    is_product = np.zeros(signals.size, bool)
    for row, listed in enumerate(upstream_rows(signals.table)):
        hidden = [one for one in listed if one < row and not signals.measured[one]]
        seen = [one for one in listed if signals.measured[one] and not signals.exact[one]]
        parents.append(sorted({*seen, *(far for one in hidden for far in parents[one][-_MOST_PARENTS:])}))
        is_product[row] = (is_typed[row] and len(seen) <= 1) or is_product[hidden].any()
    return parents, is_product & signals.measured


def _conversions(signals: Signals, parents: list[list[int]]) -> np.ndarray:
    """A quantiser's output, or another form of a tensor that an earlier row holds."""
    goldens, types = signals.text("golden_tensor"), signals.text("op_type")
    is_again = [any(goldens[parent] == goldens[row] for parent in rows) for row, rows in enumerate(parents)]
    return np.array(is_again, bool) | (
        signals.quantised & [name.endswith(("Quant", "QuantizeLinear")) for name in types]
    )


def _inferred(signals: Signals, is_product: np.ndarray, is_conversion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The squared error that each row adds, and whether it surely adds any: a sound op amplifies what it is given too.

    A model's last product does so most, and so counts only if it is a suspect.
    """
    level = np.where(signals.broken, _RUINED, np.fmin(np.fmax(signals.error, signals["token_error"]), _RUINED))
    brought = np.fmin(np.nan_to_num(signals["upstream_error"]), _RUINED)
    is_untyped = np.array([not name for name in signals.text("op_type")], bool)
    grew = (level > thresholds.FORM_GROWTH * np.hypot(brought, thresholds.FLOAT32_KERNEL)) & signals.measured
    grew &= is_product | is_conversion | is_untyped
    ops = np.array(signals.text("op"), object)
    grew &= ~np.isin(ops, ops[(is_product | is_untyped) & signals.measured & signals.is_output][-1:])
    adds = grew | has(signals.table, Verdict.SUSPECT)
    return np.where(adds, np.fmax(level**2 - brought**2, 0.01 * level**2), 0), adds


def _passed_to_products(
    own: np.ndarray, parents: list[list[int]], is_conversion: np.ndarray, is_product: np.ndarray
) -> np.ndarray:
    """A conversion is there for the products that read it, or else for the op that made the tensor."""
    readers: list[set[int]] = [set() for _ in parents]
    for row in reversed(range(len(parents))):
        for parent in parents[row] if is_conversion[row] or is_product[row] else ():
            readers[parent] |= readers[row] if is_conversion[row] else {row}
    own = own.copy()
    for row in reversed(np.flatnonzero(is_conversion).tolist()):
        if takers := sorted(readers[row]) or parents[row][:1]:
            own[takers], own[row] = own[takers] + own[row] / len(takers), 0
    return own
