"""What the golden holds where the actual is NaN or infinite. The table's ranges leave those positions out."""

from collections.abc import Iterator

import numpy as np

from msacc_nb.core import masks
from msacc_nb.measuring.loading import Block, scan_pair
from msacc_nb.tables import Row


def golden_peak(row: Row) -> float:
    """The golden's largest finite magnitude at those positions, masks aside."""
    return max(scan_pair(row, _peak))


def _peak(blocks: Iterator[Block]) -> float:
    peak = 0.0
    for _, actual, golden in blocks:
        lost = ~np.isfinite(actual) & np.isfinite(golden) & ~masks.is_constant(golden)
        peak = max(peak, float(np.abs(golden[lost]).max(initial=0)))
    return peak
