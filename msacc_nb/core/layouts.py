"""Device layouts, each as the formula from a logical index to a stored one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import gcd, lcm
from typing import Any, NamedTuple

from msacc_nb.core.form import Shape

Index = Any  # an int, or integer arrays that broadcast against each other
Locate = Callable[..., Sequence[Index]]

BLOCK_ROWS = 16


class LayoutError(ValueError):
    """A tensor's logical form cannot be recovered from what is known."""


class Tiling(NamedTuple):
    """How one logical shape is stored.

    `locate` takes one index for each logical axis and returns one for each axis of `split_shape`,
    which is `shape` with merged axes taken apart, or `shape` itself if None.
    """

    shape: Shape
    locate: Locate
    split_shape: Shape | None = None


TilingFormula = Callable[[Shape, Shape, int], Tiling]
"""(logical shape, stored shape, groups) -> Tiling. The stored shape is there to give block sizes."""


@dataclass(frozen=True)
class Layout:
    """`named` gets the logical shape in the order of `axes`; `unnamed` gets it as it is."""

    named: TilingFormula | None = None
    axes: str = "NCHW"
    unnamed: TilingFormula | None = None


def _blocks(length: int, block: int) -> int:
    return -(-length // block)


def _nc1hwc0(shape: Shape, stored: Shape, groups: int) -> Tiling:
    (n, c, h, w), c0 = shape, stored[-1]
    return Tiling((n, _blocks(c, c0), h, w, c0), lambda n, c, h, w: (n, c // c0, h, w, c % c0))


def _ndc1hwc0(shape: Shape, stored: Shape, groups: int) -> Tiling:
    (n, c, d, h, w), c0 = shape, stored[-1]
    return Tiling((n, d, _blocks(c, c0), h, w, c0), lambda n, c, d, h, w: (n, d, c // c0, h, w, c % c0))


def _fractal_nz(shape: Shape, stored: Shape, groups: int) -> Tiling:
    (*batch, m, k), (m0, k0) = shape, stored[-2:]
    return Tiling(
        (*batch, _blocks(k, k0), _blocks(m, m0), m0, k0),
        lambda *i: (*i[:-2], i[-1] // k0, i[-2] // m0, i[-2] % m0, i[-1] % k0),
    )


def _fractal_zz(shape: Shape, stored: Shape, groups: int) -> Tiling:
    (*batch, m, k), (m0, k0) = shape, stored[-2:]
    return Tiling(
        (*batch, _blocks(m, m0), _blocks(k, k0), m0, k0),
        lambda *i: (*i[:-2], i[-2] // m0, i[-1] // k0, i[-2] % m0, i[-1] % k0),
    )


def _fractal_z_matrix(shape: Shape, stored: Shape, groups: int) -> Tiling:
    (k, n), (n0, k0) = shape, stored[-2:]
    return Tiling((_blocks(k, k0), _blocks(n, n0), n0, k0), lambda k, n: (k // k0, n // n0, n % n0, k % k0))


def _fractal_z_3d(shape: Shape, stored: Shape, groups: int) -> Tiling:
    (filters, channels, d, h, w), (n0, c0) = shape, stored[-2:]
    if filters % groups:
        raise ValueError("the groups do not divide the filters")
    per_group = filters // groups
    # This many groups share one block-diagonal tile.
    shared = min(groups, lcm(c0 // gcd(channels, c0), n0 // gcd(per_group, n0)))
    tiles, c1, n1 = _blocks(groups, shared), _blocks(shared * channels, c0), _blocks(shared * per_group, n0)

    def locate(n: Index, c: Index, d: Index, h: Index, w: Index) -> Sequence[Index]:
        tile, row = divmod(n, shared * per_group)
        column = c if shared == 1 else row // per_group * channels + c
        return tile, d, column // c0, h, w, row // n0, row % n0, column % c0

    return Tiling((tiles * d * c1 * h * w, n1, n0, c0), locate, (tiles, d, c1, h, w, n1, n0, c0))


def _fractal_z(shape: Shape, stored: Shape, groups: int) -> Tiling:
    deep = _fractal_z_3d((*shape[:2], 1, *shape[2:]), stored, groups)
    return deep._replace(locate=lambda n, c, h, w: deep.locate(n, c, 0, h, w))


def _fractal_z_c04(shape: Shape, stored: Shape, groups: int) -> Tiling:
    (filters, channels, height, width), (n0, c0) = shape, stored[-2:]
    if channels > 4:
        raise ValueError("it holds at most 4 channels")

    def locate(n: Index, c: Index, h: Index, w: Index) -> Sequence[Index]:
        row, lane = divmod((h * width + w) * 4 + c, c0)
        return row, n // n0, n % n0, lane

    return Tiling((_blocks(4 * height * width, c0), _blocks(filters, n0), n0, c0), locate)


def _c1hwncoc0(shape: Shape, stored: Shape, groups: int) -> Tiling:
    (n, c, h, w), c0 = shape, stored[-1]
    return Tiling((_blocks(c, c0), h, w, n, c0, c0), lambda n, c, h, w: (c // c0, h, w, n, c % c0, c % c0))


def _c1hwc0(shape: Shape, stored: Shape, groups: int) -> Tiling:
    (n, c, h, w), c0 = shape, stored[-1]
    if c != 1:
        raise ValueError("it holds filters of one channel")
    return Tiling((_blocks(n, c0), h, w, c0), lambda n, c, h, w: (n // c0, h, w, n % c0))


LAYOUTS: dict[str, Layout] = {
    "NC1HWC0": Layout(_nc1hwc0),
    "NC1HWC0_C04": Layout(_nc1hwc0),
    "NDC1HWC0": Layout(_ndc1hwc0, "NCDHW"),
    "FRACTAL_NZ": Layout(unnamed=_fractal_nz),
    **{f"FRACTAL_NZ_C0_{c0}": Layout(unnamed=_fractal_nz) for c0 in (2, 4, 8, 16, 32)},
    "FRACTAL_ZZ": Layout(unnamed=_fractal_zz),
    "FRACTAL_Z": Layout(_fractal_z, unnamed=_fractal_z_matrix),
    "FRACTAL_Z_C04": Layout(_fractal_z_c04),
    "FRACTAL_Z_3D": Layout(_fractal_z_3d, "NCDHW"),
    "FRACTAL_Z_3D_TRANSPOSE": Layout(_fractal_z_3d, "CNDHW"),
    "C1HWNCoC0": Layout(_c1hwncoc0),
    "C1HWC0": Layout(_c1hwc0),
}

_BUILT_IN = dict(LAYOUTS)

LETTERED: dict[str, tuple[str, ...]] = {
    "NCHW": ("C", "CH", "CHW"),
    "NHWC": ("C", "HW", "HWC"),
    "HWCN": ("C", "CN", "WCN"),
    "CHWN": ("C", "WN", "HWN"),
    "NCDHW": ("C", "HW", "DHW", "CDHW"),
    "NDHWC": ("C", "WC", "HWC", "DHWC"),
    "DHWCN": ("C", "CN", "WCN", "HWCN"),
    "DHWNC": ("C", "NC", "WNC", "HWNC"),
    "NCL": (),
    "NC": (),
    "CN": (),
}
"""Plain axis orders, each with the axes that a shape of rank 1, 2, ... has by default."""


def is_plain(layout: str) -> bool:
    """Whether the layout stores every element once, in row-major order, with no padding."""
    return layout == "ND" or layout in LETTERED


def block_widths(layout: str, bits: int) -> list[int]:
    """For elements of this size, the usual first. A block's row is 32 bytes, or on some chips at least 16 elements."""
    stated = "4" if layout == "NC1HWC0_C04" else layout.removeprefix("FRACTAL_NZ_C0_")
    return [int(stated)] if stated.isdecimal() else sorted({max(256 // bits, 16), 256 // bits}, reverse=True)


def is_built_in(layout: str) -> bool:
    return LAYOUTS.get(layout) is _BUILT_IN.get(layout)


_SPELLINGS = {
    **{name.upper(): name for name in LAYOUTS},
    **dict.fromkeys(("", "DEFAULTFORMAT", "DEFAULT"), "ND"),
    "NZ": "FRACTAL_NZ",
    "FRACZ": "FRACTAL_Z",
}


def layout_name(spelling: str) -> str:
    """Our name for a layout as any tool spells it.

    >>> [layout_name(name) for name in ("DefaultFormat", "FracZ", "FORMAT_NHWC", "c1hwncoc0")]
    ['ND', 'FRACTAL_Z', 'NHWC', 'C1HWNCoC0']
    """
    name = spelling.strip().upper().removeprefix("FORMAT_").removeprefix("TILEOP_")
    return _SPELLINGS.get(name, name)


def register_layout(name: str, locate: Callable[[Sequence[Index], Shape, Shape], Sequence[Index]]) -> None:
    """Teach `compare` and `load_tensor` a layout, or replace a built-in one.

    `locate(index, shape, stored_shape)` maps a logical index to the stored index. `index` holds one integer
    array for each logical axis, and the arrays broadcast, so plain arithmetic is all it needs. For a
    matrix whose columns are cut into panels, stored as [panels, rows, width]::

        def panels(index, shape, stored_shape):
            row, column = index
            return column // stored_shape[-1], row, column % stored_shape[-1]

        register_layout("PANELS", panels)

    Register it in the workers too if you pass `compare` an executor that has processes of its own.
    """

    def formula(shape: Shape, stored: Shape, groups: int) -> Tiling:
        def checked(*index: Index) -> Sequence[Index]:
            try:
                found = tuple(locate(index, shape, stored))
            except Exception as error:
                raise LayoutError(
                    f"the formula registered for {name} failed on shape {list(shape)}: {error!r}"
                ) from error
            if len(found) != len(stored):
                raise LayoutError(
                    f"the formula registered for {name} must give {len(stored)} indexes, not {len(found)}"
                )
            return found

        return Tiling(stored, checked)

    LAYOUTS[layout_name(name)] = Layout(unnamed=formula)
