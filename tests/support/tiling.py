"""Tile arrays element by element, from each stored index to its logical one: the reverse of the package's formulas."""

from math import gcd, lcm

import numpy as np

PADDING = 7


def up(length, block):
    return -(-length // block)


def _filled(stored_shape, array, logical_index):
    stored = np.full(stored_shape, PADDING, array.dtype)
    for index in np.ndindex(*stored_shape):
        source = logical_index(*index)
        if source is not None and all(i < n for i, n in zip(source, array.shape, strict=True)):
            stored[index] = array[source]
    return stored


def nc1hwc0(x, c0=16):
    n, c, h, w = x.shape
    return _filled((n, up(c, c0), h, w, c0), x, lambda n, c1, h, w, k: (n, c1 * c0 + k, h, w))


def ndc1hwc0(x, c0=16):
    n, c, d, h, w = x.shape
    return _filled((n, d, up(c, c0), h, w, c0), x, lambda n, d, c1, h, w, k: (n, c1 * c0 + k, d, h, w))


def fractal_nz(x, c0=16):
    *batch, m, k = x.shape
    shape = (*batch, up(k, c0), up(m, 16), 16, c0)
    return _filled(shape, x, lambda *i: (*i[:-4], 16 * i[-3] + i[-2], c0 * i[-4] + i[-1]))


def fractal_zz(x, c0=16):
    *batch, m, k = x.shape
    shape = (*batch, up(m, c0), up(k, c0), c0, c0)
    return _filled(shape, x, lambda *i: (*i[:-4], c0 * i[-4] + i[-2], c0 * i[-3] + i[-1]))


def fractal_z_matrix(x, c0=16):
    k, n = x.shape
    return _filled((up(k, c0), up(n, 16), 16, c0), x, lambda k1, n1, n0, k0: (c0 * k1 + k0, 16 * n1 + n0))


def fractal_z_3d(x, c0=16, groups=1):
    filters, channels, depth, height, width = x.shape
    each = filters // groups
    shared = min(groups, lcm(c0 // gcd(channels, c0), 16 // gcd(each, 16)))
    rows = (up(groups, shared), depth, up(shared * channels, c0), height, width)

    def source(row, n1, n0, k):
        tile, d, c1, h, w = np.unravel_index(row, rows)
        ci, co = c1 * c0 + k, 16 * n1 + n0
        member = co // each
        if ci // channels != member or member >= shared:
            return None
        return (tile * shared + member) * each + co % each, ci % channels, d, h, w

    return _filled((int(np.prod(rows)), up(shared * each, 16), 16, c0), x, source)


def fractal_z(x, c0=16, groups=1):
    return fractal_z_3d(x[:, :, None], c0, groups)


def fractal_z_3d_transpose(x, c0=16):
    return fractal_z_3d(x.swapaxes(0, 1), c0)


def fractal_z_c04(x, c0=16):
    n, _, h, w = x.shape

    def source(row, n1, n0, k):
        q = row * c0 + k
        return 16 * n1 + n0, q % 4, q // (4 * w), q // 4 % w

    return _filled((up(4 * h * w, c0), up(n, 16), 16, c0), x, source)


def c1hwncoc0(x, c0=16):
    n, c, h, w = x.shape
    return _filled(
        (up(c, c0), h, w, n, c0, c0), x, lambda c1, h, w, n, co, k: (n, c1 * c0 + k, h, w) if co == k else None
    )


def c1hwc0(x, c0=16):
    n, _, h, w = x.shape
    return _filled((up(n, c0), h, w, c0), x, lambda c1, h, w, k: (c1 * c0 + k, 0, h, w))
