"""Read one box of a tensor at a time, untiled and decoded, through buffers that each thread reuses."""

import threading
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from msacc_nb.core import Box, Form, Placement, ReadPlan, dtype_of, plan_read, value_table
from msacc_nb.core.compiled import kernels

if TYPE_CHECKING:
    from msacc_nb.containers.payload import Payload

FLOAT32, FLOAT64, _BYTE = np.dtype("float32"), np.dtype("float64"), np.dtype("uint8")
_WIDENERS = {"float16": "widen_float16", "bfloat16": "widen_bfloat16"}
_FEW = 1 << 14
_CACHE_LINE = 64


class _Buffers(threading.local):
    def __init__(self) -> None:
        self.by_name: dict[str, np.ndarray] = {}


_buffers = _Buffers()


def scratch(name: str, count: int, dtype: np.dtype) -> np.ndarray:
    """This thread's buffer of that name. It is overwritten by the next use of the name."""
    buffer = _buffers.by_name.get(name)
    if buffer is None or buffer.size < count * dtype.itemsize:
        buffer = np.empty(count * dtype.itemsize + 2 * _CACHE_LINE, _BYTE)
        buffer = _buffers.by_name[name] = buffer[-buffer.ctypes.data % _CACHE_LINE :]
    return np.ndarray(count, dtype, buffer)


class BoxReader:
    """Reads tensors of one form. A complex tensor gains a last axis of two reals."""

    def __init__(self, form: Form, placement: Placement, side: str = "") -> None:
        self.dtype = form.disk_type
        self.placement = placement
        if self.dtype.kind == "complex":
            self.dtype, self.placement = dtype_of(f"float{self.dtype.bits // 2}"), placement.with_lanes()
        self.fits_float32 = self.dtype.has_table or self.dtype.numpy == FLOAT32
        self._table = value_table(self.dtype.name) if self.dtype.has_table else None
        self._word = np.dtype(f"u{max(self.dtype.bits // 8, 1)}")
        self._swap = form.big_endian
        self._names = [f"{side}:{use}" for use in ("stored", "untiled", "decoded", "wide")]

    def values(self, payload: Payload, box: Box) -> np.ndarray:
        """The box, flat, in the tensor's own type."""
        plan = plan_read(self.placement, box)
        codes = self._untiled(self._read(payload, plan), plan)
        if self._table is not None and (self.dtype.decode or self.dtype.kind == "bool"):
            return self._table[codes].astype(self.dtype.numpy)
        return codes.view(self.dtype.numpy)

    def numbers(self, payload: Payload, box: Box, out: np.ndarray | None = None) -> np.ndarray:
        """The box, flat, in a type that numpy and the kernel compute with: float32 for the small ones.

        A reader that `fits_float32` can be given the array to fill.
        """
        plan = plan_read(self.placement, box)
        if self._table is None:
            codes = self._read(payload, plan, out if plan.rows is None else None)
            return self._untiled(codes, plan, out).view(self.dtype.numpy)
        codes = self._read(payload, plan)
        out = scratch(self._names[2], prod(box.shape), FLOAT32) if out is None else out
        widen = _WIDENERS.get(self.dtype.name)
        if plan.rows is not None and (not widen or plan.group < 4 or out.size < _FEW):
            kernels().untile(codes, plan.rows, plan.columns, self._table, out)
        elif widen:
            getattr(kernels(), widen)(self._untiled(codes, plan), out.view(np.uint32))
        else:
            kernels().look_up(codes, self._table, out)
        return out

    def widened(self, numbers: np.ndarray) -> np.ndarray:
        if numbers.dtype == FLOAT64:
            return numbers
        wide = scratch(self._names[3], numbers.size, FLOAT64)
        with np.errstate(invalid="ignore"):  # a signalling NaN is data like any other
            wide[:] = numbers
        return wide

    def _untiled(self, codes: np.ndarray, plan: ReadPlan, out: np.ndarray | None = None) -> np.ndarray:
        """Neighbours move together, as one wider word."""
        if plan.rows is None or plan.columns is None:
            return codes
        out = scratch(self._names[1], plan.rows.size * plan.columns.size, self._word) if out is None else out
        group = min(plan.group, 8 // self._word.itemsize)
        word, step = f"u{group * self._word.itemsize}", np.uint64(group)
        words = codes[: codes.size // group * group].view(word)
        kernels().untile(words, plan.rows // step, plan.columns[::group] // step, None, out.view(word))
        return out

    def _read(self, payload: Payload, plan: ReadPlan, out: np.ndarray | None = None) -> np.ndarray:
        size, bits = self._word.itemsize, self.dtype.bits
        length = plan.run_length * size
        raw = scratch(self._names[0], length * len(plan.run_starts), _BYTE) if out is None else out.view(_BYTE)
        for run, start in enumerate(plan.run_starts):
            target = raw[run * length : (run + 1) * length]
            if bits >= 8:
                payload.read_into(start * size, target)
                continue
            byte, bit = divmod(start * bits, 8)
            packed = scratch("packed", -(-(bit + length * bits) // 8) + 1, _BYTE)
            payload.read_into(byte, packed[:-1])
            kernels().unpack(packed, bit, bits, self.dtype.high_bit_first, target)
        codes = raw.view(self._word)
        return codes.byteswap(inplace=True) if self._swap else codes
