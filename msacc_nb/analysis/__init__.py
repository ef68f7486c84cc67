"""Questions asked of a finished table: regressions, steps, ranks, and views of one tensor."""
