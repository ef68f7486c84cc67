"""Judge a comparison: where error starts, and why."""
