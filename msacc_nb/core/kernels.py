"""The compiled loops. Get this module from `compiled.kernels()`, which announces the first compile.

Every variant is compiled on import, so that no later call stops for the compiler. numba's cache watches
this file only: after changing `record`, `masks` or `lanes`, touch it.
"""

import math
from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic, register_jitable

from msacc_nb.core import compiled, masks
from msacc_nb.core import record as r
from msacc_nb.core.lanes import SMALLEST_LANE as _SMALLEST_LANE

_OPTIONS = {"cache": compiled.uses_cache, "nogil": True, "error_model": "numpy"}
# Sums may be reordered, which lets them vectorise. Only finite values reach these loops.
_FINITE = {"reassoc", "contract", "nnan", "ninf", "nsz"}
_PAIRS = ("f4[::1], f4[::1], none", "f8[::1], f8[::1], f8[::1]")

_CHUNK = 4096
_SHORTEST_ROW, _LONG_ROW = 32, 256
_PICKED = 31  # lanes, evenly spread, that a median is taken over
_TILE_ROWS, _TILE_COLUMNS = 16, 256
_ZERO_GOLDEN = 2.0**-52  # msaccucmp gives no relative error at or below this
_MAGNITUDE = 2**63 - 1
_KL_FLOOR = 2.0**-23
_SPREAD = 0x9E3779B1  # gives each position a key far from its neighbours'

for _rule in (masks.level, masks.is_cast, masks.is_shared, masks.may_be_constants):
    register_jitable(inline="always")(_rule)


@intrinsic
def _use_widest_vectors(_typing: object) -> tuple[Any, Any]:
    """On Intel, LLVM keeps to half of AVX-512's width unless the function asks for more. Other CPUs ignore this."""

    def add_attribute(_context: object, builder: Any, *_: object) -> None:
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')  # llvmlite's own add knows only plain names

    return types.void(), add_attribute


@njit(
    [f"void(u{n}[::1], u8[::1], u8[::1], f4[::1], f4[::1])" for n in (1, 2)]
    + [f"void(u{n}[::1], u8[::1], u8[::1], none, u{n}[::1])" for n in (1, 2, 4, 8)],
    **_OPTIONS,
)
def untile(
    source: np.ndarray, rows: np.ndarray, columns: np.ndarray, table: np.ndarray | None, out: np.ndarray
) -> None:
    """out[r, c] = table[source[rows[r] + columns[c]]], a tile at a time so that both sides stay in cache."""
    width = columns.size
    for top in range(0, rows.size, _TILE_ROWS):
        for left in range(0, width, _TILE_COLUMNS):
            lane = columns[left : left + _TILE_COLUMNS]
            for row in range(top, min(top + _TILE_ROWS, rows.size)):
                base = rows[row]
                target = out[row * width + left :]
                for i in range(lane.size):
                    if table is None:
                        target[i] = source[base + lane[i]]
                    else:
                        target[i] = table[source[base + lane[i]]]


@njit([f"void(u{n}[::1], f4[::1], f4[::1])" for n in (1, 2)], **_OPTIONS)
def look_up(source: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    for i in range(out.size):
        out[i] = table[source[i]]


# A lookup does not vectorise, so the two commonest types are widened by their bits.
@njit("void(u2[::1], u4[::1])", **_OPTIONS)
def widen_bfloat16(source: np.ndarray, out: np.ndarray) -> None:
    for i in range(out.size):
        out[i] = np.uint32(source[i]) << 16


@njit("void(u2[::1], u4[::1])", **_OPTIONS)
def widen_float16(source: np.ndarray, out: np.ndarray) -> None:
    for i in range(out.size):
        size = np.int32(source[i] & 0x7FFF)
        subnormal = np.float32(np.float32(size) * np.float32(2.0**-24)).view(np.int32)
        rebiased = np.int32((size << 13) + ((255 - 31 if size >= 0x7C00 else 127 - 15) << 23))
        out[i] = (subnormal if size < 0x400 else rebiased) | (source[i] & 0x8000) << 16


@njit("void(u1[::1], u8, u8, b1, u1[::1])", **_OPTIONS)
def unpack(packed: np.ndarray, first_bit: int, bits: int, high_first: bool, out: np.ndarray) -> None:
    """Give each code of under 8 bits a byte. `packed` has one spare byte at its end."""
    one, three, seven, eight = np.uint64(1), np.uint64(3), np.uint64(7), np.uint64(8)
    mask = (one << bits) - one
    for i in range(out.size):
        position = first_bit + np.uint64(i) * bits
        byte = position >> three
        shift = eight - bits - (position & seven) if high_first else position & seven
        out[i] = ((np.uint64(packed[byte]) | np.uint64(packed[byte + one]) << eight) >> shift) & mask


@njit("void(u4[::1], u4[::1], i8, i8, i8[::1], f8[::1])", **_OPTIONS)
def fingerprint(
    actual: np.ndarray, golden: np.ndarray, count: int, first: int, starts: np.ndarray, out: np.ndarray
) -> None:
    """Add a box of `count` elements, whose runs start at the flat indexes `first + starts`, to each side's hash.

    The hash is the sum of (word + position * _SPREAD)², so it does not depend on how the tensor is cut.
    Results store it: a change here makes every stored row's files look rewritten.
    It also counts the mantissa bits in use, which means something for float32 words only.
    """
    _use_widest_vectors()
    for side, words in enumerate((actual, golden)):
        length, total, used = words.size // starts.size, np.uint64(0), np.uint32(0)
        for run in range(starts.size):
            part = words[run * length : (run + 1) * length]
            key = np.uint32((first + starts[run]) * (words.size // count) * _SPREAD)
            for i in range(part.size):
                mixed = np.uint64(np.uint32(part[i] + key))
                total += mixed * mixed
                used = np.uint32(used | part[i])
                key = np.uint32(key + _SPREAD)
        out[r.HASH_HIGH + side] += total >> np.uint64(32)
        out[r.HASH_LOW + side] += np.uint32(total)
        while np.uint32(used << (9 + np.int64(out[r.ACTUAL_BITS + side]))) and out[r.ACTUAL_BITS + side] < 23:
            out[r.ACTUAL_BITS + side] += 1


@njit([f"UniTuple(i8, 2)({pair}, f8, f8, f8[::1])" for pair in _PAIRS], **_OPTIONS)
def screen(
    actual: np.ndarray,
    golden: np.ndarray,
    residual: np.ndarray | None,
    lowest_a: float,
    lowest_g: float,
    out: np.ndarray,
) -> tuple[int, int]:
    """Count and drop the positions that stay out of the sums, moving the rest up.

    Return how many are kept, and the position of the first non-finite mismatch or -1.
    """
    kept, first_bad = 0, -1
    for start in range(0, actual.size, _CHUNK):
        a, g = actual[start : start + _CHUNK], golden[start : start + _CHUNK]
        low, high = np.float32(masks.ORDINARY_ABOVE), np.float32(np.inf)
        ordinary = True
        for i in range(a.size):
            ordinary &= (a[i] > low) & (a[i] < high) & (g[i] > low) & (g[i] < high)
        if ordinary and kept == start:
            kept += a.size
            continue
        for i in range(a.size):
            x, y = a[i], g[i]
            if not (x > low and x < high and y > low and y < high):
                finite = math.isfinite(x) and math.isfinite(y)
                if not finite:
                    out[r.ACTUAL_NAN] += x != x
                    out[r.GOLDEN_NAN] += y != y
                    out[r.ACTUAL_INF] += abs(x) == high
                    out[r.GOLDEN_INF] += abs(y) == high
                if masks.is_cast(x, y, lowest_a, lowest_g):
                    out[r.MASKED] += 1
                    if masks.level(y, lowest_g) == 1:
                        out[r.MASK_LOW], out[r.MASK_HIGH] = min(out[r.MASK_LOW], y), max(out[r.MASK_HIGH], y)
                    continue
                if not finite:
                    if x != y and (x == x or y == y):
                        out[r.NONFINITE_MISMATCHES] += 1
                        out[r.OVERFLOWS] += abs(x) == high or (x != x and abs(y) > -lowest_a)
                        first_bad = start + i if first_bad < 0 else first_bad
                    continue
            actual[np.uint64(kept)], golden[np.uint64(kept)] = x, y
            if residual is not None:
                residual[kept] = residual[start + i]
            kept += 1
    return kept, first_bad


@njit(fastmath=False, **_OPTIONS)
def _difference(a: float, g: float, residual: np.ndarray | None, i: int) -> float:
    """`residual` is what rounding to float64 took from the difference of two wide integers."""
    if residual is None:
        return a - g
    return (a - g) + residual[i]


@njit(inline="always")
def _rank(value: float) -> np.int64:
    """An integer that sorts as the float does. numba vectorises a running max of integers, but not of floats."""
    bits = np.float64(value).view(np.int64)
    return bits ^ (bits >> 63 & _MAGNITUDE)


@njit(inline="always")
def _unrank(rank: np.int64) -> float:
    return np.int64(rank ^ (rank >> 63 & _MAGNITUDE)).view(np.float64)


@njit(fastmath=False, **_OPTIONS)
def _fold_extent(out: np.ndarray, side: int, low: float, high: float, total: float) -> None:
    """`side` is 0 for the actual and 1 for the golden, whose fields follow the actual's."""
    out[r.ACTUAL_MIN + side] = min(out[r.ACTUAL_MIN + side], low)
    out[r.ACTUAL_MAX + side] = max(out[r.ACTUAL_MAX + side], high)
    out[r.ACTUAL_SUM + side] += total


@njit([f"b1({pair}, i8, b1, f8[::1])" for pair in _PAIRS], fastmath={"reassoc", "nsz"}, **_OPTIONS)
def first_pass(
    actual: np.ndarray, golden: np.ndarray, residual: np.ndarray | None, kept: int, is_screened: bool, out: np.ndarray
) -> bool:
    """The ranges and means, which the second pass scales and centres by.

    Most blocks need no `screen`. For one that does and has had none, add nothing and return False.
    """
    _use_widest_vectors()
    a_min = g_min = _rank(np.inf)
    a_max = g_max = _rank(-np.inf)
    a_sum = g_sum = 0.0
    max_abs = np.int64(0)
    for i in range(kept):
        a, g = np.float64(actual[i]), np.float64(golden[i])
        a_min, a_max = min(a_min, _rank(a)), max(a_max, _rank(a))
        g_min, g_max = min(g_min, _rank(g)), max(g_max, _rank(g))
        a_sum += a
        g_sum += g
        max_abs = max(max_abs, np.float64(abs(_difference(a, g, residual, i))).view(np.int64))
    # A NaN ranks beyond one of the infinities.
    if not is_screened and (min(a_min, g_min) <= _rank(masks.ORDINARY_ABOVE) or max(a_max, g_max) >= _rank(np.inf)):
        return False
    _fold_extent(out, 0, _unrank(a_min), _unrank(a_max), a_sum)
    _fold_extent(out, 1, _unrank(g_min), _unrank(g_max), g_sum)
    out[r.MAX_ABS] = max(out[r.MAX_ABS], _unrank(max_abs))
    out[r.ELEMENTS] += actual.size
    out[r.KEPT] += kept
    return True


@njit(fastmath=False, **_OPTIONS)
def _unit(peak: float) -> float:
    """A power of two that brings `peak` near 1, so that no square overflows or vanishes."""
    return math.ldexp(1.0, -max(min(math.frexp(min(peak, 1e308))[1], 1000), -1000))


@njit(fastmath=False, **_OPTIONS)
def _frame(out: np.ndarray, side: int) -> tuple[float, float, float, float]:
    """One side's unit and, in that unit, its centre, its least value and the inverse of its range."""
    low, high = out[r.ACTUAL_MIN + side], out[r.ACTUAL_MAX + side]
    unit = _unit(max(abs(low), abs(high)))
    mean = out[r.ACTUAL_SUM + side] / out[r.KEPT]
    centre = low if low == high else mean if math.isfinite(mean) else 0.0
    out[r.ACTUAL_UNIT + side], out[r.ACTUAL_CENTRE + side] = unit, centre * unit
    return unit, centre * unit, low * unit, 1 / (high * unit - low * unit) if high > low else 1.0


@njit(fastmath=False, **_OPTIONS)
def _add(out: np.ndarray, first_field: int, totals: tuple[float, ...]) -> None:
    for i, total in enumerate(totals):
        out[first_field + i] += total


@njit(inline="always")
def _log_ratio(p: float, q: float) -> float:
    """ln(p / q) in plain arithmetic, since a call to libm would stop the loop from vectorising."""
    q_bits = np.float64(q).view(np.int64)
    octaves = (np.float64(p).view(np.int64) - q_bits + (1 << 51)) >> 52
    near = np.int64(q_bits + (octaves << 52)).view(np.float64)
    z = (p - near) / (p + near)  # |z| <= 0.2, so eight terms of 2 atanh(z) reach 2e-13
    w = z * z
    v = w * w  # summing the terms in pairs halves the chain that each waits on
    tail = (2 / 9 + w * (2 / 11)) + v * (2 / 13 + w * (2 / 15))
    return np.int32(octaves) * 0.6931471805599453 + z * ((2 + w * (2 / 3)) + v * ((2 / 5 + w * (2 / 7)) + v * tail))


@njit([f"void({pair}, i8, f8, f8, f8, f8[::1])" for pair in _PAIRS], fastmath=_FINITE, **_OPTIONS)
def second_pass(
    actual: np.ndarray,
    golden: np.ndarray,
    residual: np.ndarray | None,
    kept: int,
    rtol: float,
    atol: float,
    smallest: float,
    out: np.ndarray,
) -> None:
    """All the sums. `out` holds the whole tensor's first pass; `smallest` is the least that the actual type holds."""
    _use_widest_vectors()
    if out[r.KEPT] == 0:
        return
    a_unit, a_centre, a_low, a_spread = _frame(out, 0)
    g_unit, g_centre, g_low, g_spread = _frame(out, 1)
    e_unit = out[r.ERROR_UNIT] = _unit(out[r.MAX_ABS])
    # In the values' own type, which for float32 compares twice as many at once.
    own = actual.dtype.type
    a_min, a_max, least, zero = own(out[r.ACTUAL_MIN]), own(out[r.ACTUAL_MAX]), own(smallest), own(0)
    # Each chunk stays in cache for the loops after the first.
    for start in range(0, kept, _CHUNK):
        first, stop = np.uint64(start), np.uint64(min(start + _CHUNK, kept))

        s_a = s_g = s_aa = s_gg = s_ag = p_sum = q_sum = terms = s_e = s_ee = s_abs = s_rel = 0.0
        max_rel, mismatches = np.int64(0), 0
        for i in range(first, stop):
            a, g = np.float64(actual[i]) * a_unit, np.float64(golden[i]) * g_unit
            x, y = a - a_centre, g - g_centre
            s_a += x
            s_g += y
            s_aa += x * x
            s_gg += y * y
            s_ag += x * y
            p, q = max((a - a_low) * a_spread, _KL_FLOOR), max((g - g_low) * g_spread, _KL_FLOOR)
            p_sum += p
            q_sum += q
            terms += p * _log_ratio(p, q)

            g = np.float64(golden[i])
            error = _difference(np.float64(actual[i]), g, residual, i)
            size, e = abs(error), error * e_unit
            s_e += e
            s_ee += e * e
            s_abs += size * e_unit
            relative = size / abs(g) if abs(g) > _ZERO_GOLDEN else 0.0
            s_rel += relative
            max_rel = max(max_rel, np.float64(relative).view(np.int64))
            mismatches += size > atol + rtol * abs(g)
        _add(out, r.SUM_A, (s_a, s_g, s_aa, s_gg, s_ag))
        _add(out, r.KL_P, (p_sum, q_sum, terms))
        _add(out, r.SUM_E, (s_e, s_ee, s_abs, s_rel, float(mismatches)))
        out[r.MAX_REL] = max(out[r.MAX_REL], _unrank(max_rel))

        differing = at_extreme = underflows = np.int32(0)
        for i in range(first, stop):
            a, g = actual[i], golden[i]
            differs = a != g if residual is None else _difference(a, g, residual, i) != 0
            differing = np.int32(differing + differs)
            at_extreme = np.int32(at_extreme + (((a == a_max) & (g > a)) | ((a == a_min) & (g < a))))
            underflows = np.int32(underflows + ((a == zero) & (g != zero) & (abs(g) < least)))
        _add(out, r.DIFFERING, (float(differing), float(at_extreme), float(underflows)))

        if out[r.GOLDEN_MIN] < masks.SOFT:  # otherwise all is signal
            signal_ee = signal_gg = mask_rel = mask_count = 0.0
            for i in range(first, stop):
                g = np.float64(golden[i])
                error = _difference(np.float64(actual[i]), g, residual, i)
                masked = masks.is_shared(error, g)
                signal_e, signal_g = (0.0 if masked else error * e_unit), (0.0 if masked else g * e_unit)
                signal_ee += signal_e * signal_e
                signal_gg += signal_g * signal_g
                mask_rel += (error / g) ** 2 if masked else 0.0
                mask_count += masked
            _add(out, r.SIGNAL_EE, (signal_ee, signal_gg, mask_rel, mask_count))


@njit(**_OPTIONS)
def _add_to_axes(
    totals: np.ndarray, box: np.ndarray, axes: np.ndarray, first: int, stop: int, sums: np.ndarray
) -> None:
    """`totals` has both sums for each position of the box's axes from `first` to `stop`."""
    inner = totals.shape[1]
    for axis in range(first, stop):
        start, length = box[0, axis], box[1, axis]
        inner //= length
        base, shift, position = axes[0, axis], axes[2, axis], 0
        while position < totals.shape[1] and axes[1, axis]:
            for index in range(start, start + length):
                s_ee = s_gg = 0.0
                for i in range(position, position + inner):
                    s_ee += totals[0, np.uint64(i)]
                    s_gg += totals[1, np.uint64(i)]
                lane = np.uint64(base + (index >> shift))
                sums[0, lane] += s_ee
                sums[1, lane] += s_gg
                position += inner


@njit(
    [f"void(f{n}[::1], f{n}[::1], i8[:, ::1], i8[:, ::1], b1, f8[:, ::1])" for n in (4, 8)],
    fastmath={"reassoc"},
    **_OPTIONS,
)
def add_lanes(
    actual: np.ndarray, golden: np.ndarray, box: np.ndarray, axes: np.ndarray, has_masks: bool, sums: np.ndarray
) -> None:
    """See `LanePlan.add`. The box is summed once as a matrix, and each axis is then among its rows or its columns."""
    _use_widest_vectors()
    cut, width, widest = box.shape[1], 1, min(_CHUNK, actual.size // _TILE_ROWS)
    while cut > 0 and (width < _SHORTEST_ROW or (width < _LONG_ROW and width * box[1, cut - 1] <= widest)):
        cut -= 1
        width *= box[1, cut]
    is_direct = cut == box.shape[1] - 1 and axes[1, cut] > 0 and axes[2, cut] == 0  # each column is a lane
    by_row, by_column = np.empty((2, actual.size // width)), sums if is_direct else np.zeros((2, width))
    first = axes[0, cut] + box[0, cut] if is_direct else 0
    errors, goldens = by_column[0, first : first + width], by_column[1, first : first + width]
    for row in range(by_row.shape[1]):
        a, g = actual[row * width : (row + 1) * width], golden[row * width : (row + 1) * width]
        s_ee = s_gg = 0.0
        for i in range(a.size):
            y = np.float64(g[i])
            e = a[i] - y
            if has_masks and not (abs(e) < np.inf and not masks.may_be_constants(a[i], y)):
                e = y = np.float64(0)
            errors[i] += e * e
            goldens[i] += y * y
            s_ee += e * e
            s_gg += y * y
        by_row[0, row], by_row[1, row] = s_ee, s_gg
    _add_to_axes(by_row, box, axes, 0, cut, sums)
    if not is_direct:
        _add_to_axes(by_column, box, axes, cut, box.shape[1], sums)


@njit(**_OPTIONS)
def _median(values: np.ndarray, count: int) -> float:
    """Of the first `count`, which it puts in order. They are too few to be worth compiling numba's sort."""
    for i in range(1, count):
        value, place = values[i], i
        while place > 0 and values[place - 1] > value:
            values[place] = values[place - 1]
            place -= 1
        values[place] = value
    return values[count // 2]


@njit("void(f8[:, ::1], i8[:, ::1], f8[::1])", fastmath={"reassoc"}, **_OPTIONS)
def weigh_lanes(sums: np.ndarray, axes: np.ndarray, out: np.ndarray) -> None:
    """Set each lane's error against its own size, and keep the figures of docs/metrics.md, squared."""
    picked = np.empty(_PICKED)
    for axis in range(axes.shape[1]):
        first, count = axes[0, axis], axes[1, axis]
        errors, goldens = sums[0, first : first + count], sums[1, first : first + count]
        step, kept = count // _PICKED + 1, 0
        for i in range(0, count, step):
            picked[kept] = goldens[i]
            kept += goldens[i] > 0
        if not kept:
            continue
        usual, elements = _median(picked, kept), out[r.ELEMENTS] / count
        # A lane that is nearly zero, by chance or by a rectifier, has no size of its own to go by.
        least = usual / (_SMALLEST_LANE if elements >= _SMALLEST_LANE else 1)
        total = emptied = 0.0
        worst, used, kept = np.int64(0), 0, 0
        for i in range(count):
            ratio = errors[i] / max(goldens[i], least)
            total += ratio
            used += goldens[i] > 0
            worst = max(worst, np.float64(ratio).view(np.int64))
            emptied += goldens[i] * (errors[i] == goldens[i])
        for i in range(0, count, step):
            picked[kept] = errors[i] / max(goldens[i], least)
            kept += goldens[i] > 0
        is_channel = axes[3, axis]
        if elements < 2:  # of single elements, only the usual one is steady enough
            out[r.TYPICAL_TOKEN + is_channel] = _median(picked, kept) if kept >= _SMALLEST_LANE else np.nan
            continue
        out[r.WORST_TOKEN + is_channel] = np.fmax(out[r.WORST_TOKEN + is_channel], _unrank(worst))
        out[r.EMPTIED] = np.fmax(out[r.EMPTIED], emptied / elements)
        if is_channel:
            out[r.TYPICAL_CHANNEL] = np.fmax(out[r.TYPICAL_CHANNEL], _median(picked, kept))
        else:
            out[r.BY_TOKEN] = np.fmax(out[r.BY_TOKEN], total / used)
            out[r.TYPICAL_TOKEN], out[r.TOKEN_SIZE] = _median(picked, kept), usual / elements
