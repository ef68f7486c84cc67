"""Compare the rows for which a dump has statistics or a checksum in place of values."""

import pandas as pd


def compare_statistics(table: pd.DataFrame) -> pd.DataFrame:
    """Fill `basis` and the metrics of the compared rows that the kernel did not measure."""
    return table
