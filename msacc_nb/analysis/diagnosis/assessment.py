"""The last step of `compare`: upstream error, evidence and verdicts."""

import numpy as np
import pandas as pd


def assess(table: pd.DataFrame) -> pd.DataFrame:
    bad = (table["mismatch_ratio"] > 0).to_numpy()
    verdict = np.where(table["status"] != "compared", "unknown", np.where(bad, "suspect", "ok"))
    return table.assign(upstream_error=0.0, verdict=verdict)
