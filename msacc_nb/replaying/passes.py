"""The two passes that put the dump's values into the model: one in float32, and one in the actual's precision."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import ml_dtypes
import numpy as np

from msacc_nb.containers import memory
from msacc_nb.containers.atomic import replacing
from msacc_nb.containers.payload import Stored
from msacc_nb.core import Box, Factors, LayoutError, dtype_of, masks
from msacc_nb.core import record as r
from msacc_nb.diagnosis import thresholds
from msacc_nb.diagnosis.own.errors import OwnErrors, by_token
from msacc_nb.diagnosis.own.weights import last_tokens
from msacc_nb.diagnosis.rounding import noise_of_type
from msacc_nb.errors import DumpError
from msacc_nb.measuring.jobs import Job
from msacc_nb.measuring.loading import load_placed
from msacc_nb.measuring.schedule import measure_one
from msacc_nb.replaying.arithmetic import Arithmetic, rounded
from msacc_nb.replaying.dumped import Dumped, Match
from msacc_nb.replaying.reference import Course, Reference, Site, Versions, Visit, Work

_FILES = (".replayed", ".replayed-rounded")  # hidden, so readers pass them over
_WORTH_A_REMARK = 1.2
_ANOTHER_TOKEN = 0.3
_RANDOM = "the model draws random numbers for it"
_NO_NOISE = "in the actual's precision the model gives NaN here, or no such tensor"
_REORDERED = "its tokens may be in another order, as an expert's are"


def first_pass(reference: Reference, dumped: Dumped, course: Course, arithmetic: Arithmetic, folder: Path) -> Passes:
    """`model.to(dtype)` rounds the rotary frequencies, and loading in that type does not. The run tells which it had.

    Allowing for both as noise would hide faults, since the two part further with each position.
    """
    exact, other = (Passes(dumped, course, arithmetic, folder / name) for name in _FILES)
    exact.measure_errors(reference)
    other.path.unlink(missing_ok=True)
    if not reference.frequencies or arithmetic.dtype == "float32":
        return exact
    errors = np.nan_to_num(by_token(exact.found.error), posinf=1)
    angles = [row for row, work in enumerate(exact.work) if Work.ANGLES in work]
    if (
        angles
        and not exact.found.is_product[angles].any()
        and errors[angles].max() < 2 * noise_of_type(arithmetic.dtype)
    ):
        return exact
    reference.frequencies = arithmetic.dtype
    other.measure_errors(reference)
    gains = np.log((errors + 1e-9) / (np.nan_to_num(by_token(other.found.error), posinf=1) + 1e-9))
    if gains.sum() <= 0:
        reference.frequencies = "float32"
        other.path.unlink()
        return exact
    exact.path.unlink()
    if np.exp(gains.max()) > _WORTH_A_REMARK:
        other.found.remarks[int(gains.argmax())] = f"the rotary frequencies were rounded to {arithmetic.dtype}"
    return other


class Passes:
    """What the reference computes from the actual's upstream values goes to one file, and the figures to `found`."""

    def __init__(self, dumped: Dumped, course: Course, arithmetic: Arithmetic, path: Path) -> None:
        self._course = course
        self._dumped, self._arithmetic, self.path = dumped, arithmetic, path
        size = dumped.signals.size
        self.found = OwnErrors.blank(arithmetic.coarseness(dumped.signals.quantised))
        self.work = [Work(0)] * size
        self.misfits: dict[int, str] = {}
        self.reordered: list[int] = []
        self._counted: dict[int, np.ndarray] = {}
        self._is_forced = np.zeros(size, bool)
        self._tolerances = np.nan_to_num([dumped.signals["rtol"], dumped.signals["atol"]]).T.tolist()

    def measure_errors(self, reference: Reference) -> None:
        with np.errstate(all="ignore"), replacing(self.path) as draft, draft.open("wb") as file:
            reference.run(self._course, self._through_views(lambda site: self._measure_error(site, file)))

    def measure_noise(self, reference: Reference) -> None:
        found = self.found
        with np.errstate(all="ignore"):
            reference.run(self._course, self._through_views(self._measure_noise), self._arithmetic)
        is_lost = (found.noise["elements"] < found.error["elements"]) | (found.noise["nonfinite_mismatches"] > 0)
        is_lost &= (found.error["differing"] > 0) & (found.error["nonfinite_mismatches"] == 0)
        found.why_not |= dict.fromkeys(np.flatnonzero(is_lost).tolist(), _NO_NOISE)

    def _through_views(self, visit: Visit) -> Visit:
        return self._dumped.through_views(visit, lambda row, own: _forced(self._dumped.matched(row, own)))

    def _matches(self, site: Site, versions: Versions) -> Iterator[tuple[int, Match]]:
        """The caller adds each row's values to `versions`, where a later conversion of the tensor starts from them."""
        dumped, values = self._dumped, None
        for row in site.rows:
            if site.held is not None and dumped.are_equal(row, site.held):
                if row not in self.found.local and row not in self.found.copies:
                    self.found.copies.add(row)
                    self.found.order.append(row)
                continue
            if (values := site.values() if values is None else values) is None:
                return
            try:
                yield row, dumped.matched(row, versions.get(dumped.before.get(row, -1), values))
            except (LayoutError, DumpError) as error:
                self.misfits.setdefault(row, str(error))

    def _measure_error(self, site: Site, file: BinaryIO) -> Versions:
        versions: Versions = {}
        for row, match in self._matches(site, versions):
            self.work[row], self.found.is_product[row] = site.work, Work.PRODUCT in site.work
            local = self._with_ignored(row, match, site.close_calls)
            path, form = memory.borrow(local)
            factors = self._dumped.factors[row]  # codes are read again, so that the figures are those of a later look
            actual = self._dumped.stored[row] if factors else self._borrowed(row, match.actual)
            rtol, atol = self._tolerances[row]
            record = measure_one(Job(actual, Stored(path, 0, form), rtol, atol, factors, self._counted.get(row)))
            if record[r.WORST_TOKEN] > _ANOTHER_TOKEN**2 and self._may_be_reordered(row, local):
                self.found.why_not[row] = _REORDERED
                self.reordered.append(row)
                continue
            self._is_forced[row], versions[row] = True, _forced(match)
            self.found.order.append(row)
            if Work.RANDOM in site.work:
                self.found.why_not[row] = _RANDOM
                continue
            self.found.errors[row], self.found.local[row] = record, Stored(str(self.path), file.tell(), form)
            file.write(np.ascontiguousarray(local).data)
        return versions

    def _may_be_reordered(self, row: int, values: np.ndarray) -> bool:
        """Unless a tensor before it has shown that both sides gather the tokens alike."""
        parents = (parent for parent in self._course.parents[row] if not self._dumped.signals.exact[parent])
        is_settled = any(Work.GATHERING in self.work[parent] and self._is_forced[parent] for parent in parents)
        return Work.GATHERING in self.work[row] and values.ndim == 2 and values.dtype.kind == "f" and not is_settled

    def _measure_noise(self, site: Site) -> Versions:
        versions: Versions = {}
        for row, match in self._matches(site, versions):
            if not self._is_forced[row]:
                continue
            versions[row] = _forced(match)
            local = self.found.local.get(row)
            if local and local.form.shape == match.own.shape:
                narrow = self._as_stored(row, match.own, site.dtype)
                job = Job(self._borrowed(row, narrow), local, counted=self._counted.get(row))
                self.found.noises[row] = measure_one(job)
                if self.found.is_product[row] and narrow.ndim > 1 and self._is_doubtful(row):
                    self.found.doubtful[row] = last_tokens(narrow) - last_tokens(load_placed(local))
        return versions

    def _is_doubtful(self, row: int) -> bool:
        if self.found.coarseness[row]:  # another way to quantise also gives other weights
            return False
        error, noise = (records[row, r.BY_TOKEN] for records in (self.found.errors, self.found.noises))
        return bool(thresholds.DOUBTFUL**2 * noise < error < (2 * thresholds.OWN_ERROR) ** 2 * noise)

    def _with_ignored(self, row: int, match: Match, close_calls: np.ndarray | None) -> np.ndarray:
        """The model's values, but the actual's wherever a difference means nothing."""
        own, ignored = match.own, None if match.counted is None else ~match.counted
        if close_calls is not None and own.ndim and close_calls.size == own[..., :1].size and close_calls.any():
            self.found.close_calls[row] = float(close_calls.mean())
            if close_calls.mean() <= 0.5:
                ignored = close_calls.reshape(*own.shape[:-1], 1) | (False if ignored is None else ignored)
        if ignored is None or own.dtype.kind != match.actual.dtype.kind:
            return own
        self._counted[row] = ~ignored
        return np.where(ignored, match.actual, own)

    def _as_stored(self, row: int, values: np.ndarray, dtype: str) -> np.ndarray:
        if values.dtype != np.float32:
            return values
        wanted, factors = self._arithmetic.stored[row], self._dumped.factors[row]
        if factors and "float" not in wanted:
            signals = self._dumped.signals
            return _quantised(values, factors, wanted, (signals["golden_min"][row], signals["golden_max"][row]))
        return rounded(values, wanted) if wanted != dtype and "float" in wanted else values

    def _borrowed(self, row: int, values: np.ndarray) -> Stored:
        """Under the row's own dtype, which says where a cast leaves a mask's constant."""
        path, form = memory.borrow(values)
        dtype = self._dumped.stored[row].form.dtype
        is_widened = form.dtype == "float32" and dtype in ("float16", "bfloat16")
        return Stored(path, 0, form._replace(dtype=dtype, stored_dtype="float32") if is_widened else form)


def _forced(match: Match) -> np.ndarray:
    """The actual's values in the model's terms, which for a mask may be booleans or a constant to add."""
    actual, own = match.actual, match.own
    if actual.dtype.kind != "f" and own.dtype.kind == "f" and own.size and own.max() <= 0 and actual.min() >= 0:
        is_open = (actual > 0) if np.mean((actual > 0) == (own == 0)) >= 0.5 else actual == 0
        actual = np.where(is_open, 0, min(own.min(), masks.USUAL)).astype(own.dtype)
    elif actual.dtype.kind == "f" and own.dtype.kind == "b":
        actual = actual > masks.SOFT if (actual <= 0).all() else actual != 0
    return match.for_model(actual)


def _quantised(values: np.ndarray, factors: Factors, dtype: str, calibrated: tuple[float, float]) -> np.ndarray:
    """As a quantiser that suits the golden would leave them. An earlier fault may push values out of its range."""
    scale, offset = factors.over(Box((0,) * values.ndim, values.shape))
    codes, step = ml_dtypes.iinfo(dtype_of(dtype).numpy), np.abs(scale)
    if codes.bits == 8 and values.size > 256 and calibrated[1] > calibrated[0]:  # a far coarser step is a fault
        step = np.minimum(step, (calibrated[1] - calibrated[0]) / 64)
    ends = [(code - offset) * scale for code in (codes.min, codes.max)]
    values = values.clip(np.fmin(np.minimum(*ends), calibrated[0]), np.fmax(np.maximum(*ends), calibrated[1]))
    return (np.round(values / step) * step).astype(np.float32)
