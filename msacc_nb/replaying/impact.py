"""Each op's share of the error in the model's output: estimated for all, and measured by a rerun for the likeliest."""

import numpy as np
import pandas as pd

from msacc_nb.core import LayoutError
from msacc_nb.diagnosis import thresholds
from msacc_nb.diagnosis.own.errors import OwnErrors
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.measuring.loading import load_placed
from msacc_nb.replaying.dumped import Dumped, Match
from msacc_nb.replaying.reference import Reference, Result, Site, Versions, Work
from msacc_nb.replaying.wiring import Wiring
from msacc_nb.tables import Verdict, grouped, has, numbers

RERUNS = 16

_GAINS = (0.1, 25.0)  # the least and the most that an op is taken to make of its inputs' squared error


def impacts(
    table: pd.DataFrame, found: OwnErrors, wiring: Wiring, dumped: Dumped, model: Reference, reruns: int
) -> np.ndarray:
    """They add up to 1, unless no op has any error."""
    with np.errstate(all="ignore"):
        own = np.where(np.isfinite(found.error["max_abs_error"]), np.nan_to_num(numbers(table, "local_error")), 1e3)
        shares = _traced_back(Signals(table.drop(columns="caveat")), own, found, wiring)
        is_large = (own > thresholds.ELEVEN_BITS) & (found.coarseness > 0) | has(table, Verdict.SUSPECT)[wiring.hosts]
        by_op = grouped(
            (op, row)
            for row, op in enumerate(table["op"].iloc[wiring.hosts].tolist())
            if is_large[row] and row in found.local
        )
        chosen = _likeliest(list(by_op.values()), shares, own, reruns)
        if len(chosen) > 1:
            _measure(chosen, shares, _Reruns(found, wiring, dumped, model))
        shares = np.bincount(
            np.where(found.is_replayed[wiring.hosts], wiring.hosts, np.arange(len(own))), shares, len(own)
        )
        return np.where(found.is_replayed, shares / (shares.sum() or 1), np.nan)


def _traced_back(whole: Signals, own: np.ndarray, found: OwnErrors, wiring: Wiring) -> np.ndarray:
    """From the output backwards, split each row's error into its own part and each parent's."""
    level = np.where(whole.broken, 1e3, np.nan_to_num(np.fmin(np.fmax(whole.error, whole["token_error"]), 1e3))) ** 2
    size = np.nan_to_num(np.where(whole["token_size"] > 0, whole["token_size"], whole.rms)) ** 2
    reaching, shares = np.zeros(whole.size), np.zeros(whole.size)
    reaching[wiring.last] = level[wiring.last] + own[wiring.last] ** 2
    for row in reversed(found.order):
        parents = [parent for parent in wiring.parents[row] if level[parent]]
        if not reaching[row]:
            continue
        weights = level[parents]
        inherited = float(np.clip(level[row] - own[row] ** 2, *(gain * weights.max(initial=0) for gain in _GAINS)))
        shares[row] = reaching[row] * own[row] ** 2 / (own[row] ** 2 + inherited or 1)
        if len(parents) > 1:
            added = weights * size[parents] * [whole.shapes[parent] == whole.shapes[row] for parent in parents]
            weights = added if 0.5 < added.sum() / (inherited * size[row]) < 2 else weights  # a sum of its parents
        reaching[parents] += (reaching[row] - shares[row]) * weights / (weights.sum() or 1)
    return shares / (shares.sum() or 1)


def _likeliest(ops: list[list[int]], shares: np.ndarray, own: np.ndarray, count: int) -> list[list[int]]:
    """In turns by the estimate and by the error itself, since a ruined run misleads the estimate."""
    orders = (np.argsort([-figures[rows].sum() for rows in ops], kind="stable") for figures in (shares, own**2))
    in_turns = dict.fromkeys(np.stack(list(orders), 1).ravel().tolist())
    return [ops[number] for number in list(in_turns)[:count]]


def _measure(ops: list[list[int]], shares: np.ndarray, reruns: _Reruns) -> None:
    """Divide these ops' joint share by what each does to the output alone."""
    effects = np.array([reruns.effect_of(rows) for rows in ops])
    effects = np.where(np.isfinite(effects), effects, 1e3 * np.nanmax(effects, where=np.isfinite(effects), initial=1))
    if not effects.any():
        return
    joint = shares[np.concatenate(ops)].sum()
    for rows, effect in zip(ops, effects / effects.sum(), strict=True):
        within = shares[rows] + 1e-30
        shares[rows] = joint * effect * within / within.sum()


class _Reruns:
    """The reference with only some rows' residuals added. Tokens and routing stay the actual's."""

    def __init__(self, found: OwnErrors, wiring: Wiring, dumped: Dumped, model: Reference) -> None:
        self._found, self._wiring, self._dumped, self._model = found, wiring, dumped, model
        signals = dumped.signals
        self._choices = set(np.flatnonzero(signals.exact & (signals["differing"] > 0) & found.is_replayed).tolist())
        self._clean = self._results([])

    def effect_of(self, rows: list[int]) -> float:
        return sum(map(_distance, self._results(rows), self._clean, strict=False))

    def _results(self, rows: list[int]) -> list[Result]:
        def wanted(row: int, own: np.ndarray) -> np.ndarray | None:
            return self._changed(Site([row], lambda: own, "", Work(0)), chosen).get(row)

        chosen = set(rows)
        return self._model.run(
            self._wiring, self._dumped.through_views(lambda site: self._changed(site, chosen), wanted)
        )

    def _changed(self, site: Site, chosen: set[int]) -> Versions:
        versions: Versions = {}
        if (chosen.isdisjoint(site.rows) and self._choices.isdisjoint(site.rows)) or (values := site.values()) is None:
            return versions
        for row in site.rows:
            versions[row] = base = versions.get(self._dumped.before.get(row, -1), values)
            if row in chosen or row in self._choices:
                try:
                    match = self._dumped.matched(row, base)
                except LayoutError:
                    continue
                versions[row] = match.for_model(self._with_residual(row, match))
        return versions

    def _with_residual(self, row: int, match: Match) -> np.ndarray:
        if not match.own.dtype.kind == match.actual.dtype.kind == "f":
            return match.actual
        local = load_placed(self._found.local[row])
        return np.where(np.isfinite(local), match.own + (match.actual - local), match.own)


def _distance(changed: Result, clean: Result) -> float:
    """The KL divergence of logits, and otherwise half the squared relative error: both by token, and alike if small."""
    if changed.values.shape != clean.values.shape:
        return np.inf
    sides = [np.atleast_2d(one.values).reshape(-1, np.atleast_1d(one.values).shape[-1]) for one in (changed, clean)]
    if "logits" in clean.name.lower() and sides[0].shape[-1] > 1:
        shifted = [side - side.max(-1, keepdims=True) for side in sides]
        mine, theirs = (side - np.log(np.exp(side).sum(-1, keepdims=True)) for side in shifted)
        # This form has no terms that cancel, so float32 is enough.
        return float((np.exp(theirs) * (np.expm1(np.minimum(mine - theirs, 80)) - (mine - theirs))).sum(-1).mean())
    sizes = np.square(sides[1]).sum(-1)
    return float(np.mean(np.square(sides[0] - sides[1]).sum(-1) / np.maximum(sizes, 0.01 * sizes.mean() + 1e-30)) / 2)
