"""Say so where a model's output changes its top class."""

import numpy as np

from msacc_nb.analysis.diagnosis.examiner import SAMPLE, Examiner
from msacc_nb.analysis.diagnosis.lineage import Lineage
from msacc_nb.analysis.diagnosis.signals import Signals
from msacc_nb.analysis.diagnosis.trace import Trace
from msacc_nb.analysis.top_k import describe_change, rank_agreement

_MOST_OUTPUTS = 8


def remark_on_outputs(signals: Signals, lineage: Lineage, examiner: Examiner, trace: Trace) -> None:
    """Covers the last few small outputs that nothing consumes. `top_k` serves any other."""
    is_last = signals.is_output & ~lineage.consumed & ~lineage.has_children & signals.differs
    is_scores = ~signals.integer & ~signals.broken & (signals["elements"] > 1) & (signals["elements"] <= SAMPLE)
    for row in np.flatnonzero(is_last & is_scores)[-_MOST_OUTPUTS:].tolist():
        sample = examiner.sample(row)
        if sample is None or np.squeeze(sample.actual).ndim > 2:
            continue
        scores = (np.squeeze(side).reshape(-1, np.squeeze(side).shape[-1]) for side in sample[:2])
        trace.remark(row, describe_change(rank_agreement(*scores, k=1)))
