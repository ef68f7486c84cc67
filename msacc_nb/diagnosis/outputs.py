"""Say so where a model's output changes its top class."""

import numpy as np

from msacc_nb.diagnosis.allowance import FLOAT32_KERNEL, GROWTH
from msacc_nb.diagnosis.examiner import SAMPLE, Examiner
from msacc_nb.diagnosis.lineage import Lineage
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.diagnosis.trace import Trace
from msacc_nb.diagnosis.traits import is_gradient, traits_of
from msacc_nb.measuring.top_classes import describe_change, rank_agreement

_MOST_OUTPUTS = 8


def remark_on_outputs(signals: Signals, lineage: Lineage, examiner: Examiner, trace: Trace, by_tolerance: bool) -> None:
    """Covers the last few small outputs that nothing consumes. `top_k` serves any other."""
    is_last = signals.is_output & ~lineage.consumed & ~lineage.has_children & signals.differs
    is_scores = ~signals.integer & ~signals.broken & (signals["elements"] > 1) & (signals["elements"] <= SAMPLE)
    for row in np.flatnonzero(is_last & is_scores)[-_MOST_OUTPUTS:].tolist():
        sample = None if is_gradient(signals, row) else examiner.sample(row)
        if sample is None or np.squeeze(sample.actual).ndim > 2:
            continue
        scores = (np.squeeze(side).reshape(-1, np.squeeze(side).shape[-1]) for side in sample[:2])
        if change := describe_change(rank_agreement(*scores, k=1)):
            trace.remark(row, change)
            if not (by_tolerance or trace.inherited[row]):
                _hold_to_float32(signals, trace, row)


def _hold_to_float32(signals: Signals, trace: Trace, row: int) -> None:
    """Once it changes the answer, a float32 run is no longer allowed half precision's error in its last op."""
    coarsest = np.nanmax(signals.noise[signals.place == signals.place[row]], initial=0)
    if coarsest < FLOAT32_KERNEL and "accumulating" not in traits_of(signals, row):
        excess = signals.error[row] / (GROWTH * (trace.upstream[row] + FLOAT32_KERNEL))
        trace.excess[row] = max(trace.excess[row], excess)
