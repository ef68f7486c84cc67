"""The words of msaccucmp's result file, which its reader, its writer and the command share."""

ALGORITHMS = {
    "CosineSimilarity": "cosine",
    "MaxAbsoluteError": "max_abs_error",
    "AccumulatedRelativeError": "sum_rel_error",
    "RelativeEuclideanDistance": "rel_l2_error",
    "KullbackLeiblerDivergence": "kl_divergence",
    "StandardDeviation": "",
    "MeanAbsoluteError": "mean_abs_error",
    "RootMeanSquareError": "rmse",
    "MaxRelativeError": "max_rel_error",
    "MeanRelativeError": "mean_rel_error",
}
"""Each metric in the order of its `-alg` number, with our column for it."""

MOMENTS = ("actual_mean", "actual_std", "golden_mean", "golden_std")
"""The four numbers in a StandardDeviation cell."""

NOT_COMPUTED = "NaN"
"""In lower case it means the opposite: computed, on data that holds NaN or inf."""

NO_OP = "*"

# Users' scripts match on these parts of CompareFailReason, so they keep msaccucmp's grammar.
NO_ACTUAL = "no dump file for my output operator"
NO_GOLDEN = "no the ground truth dump file"
OTHER_SHAPE = "Due to the different shapes"
ALL_ZERO = "All the data is zero in"
