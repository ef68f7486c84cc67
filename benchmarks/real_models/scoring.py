"""What the verdict makes of one run, seen through three kinds of dump."""

import re

import numpy as np

import msacc_nb as ma

VIEWS = ("recording", "outputs", "blocks")
GROSS = 10
"""A fault counts if it makes its module's output this many times worse than in the healthy run."""

_BLOCK = re.compile(
    r".*\b(layers?|h|block)\.[0-9]+$|.*(embed_tokens|wte|embed_in|embeddings|embedder|feature_projection)$"
)


def dump(folder, view):
    """A recording as it is; or, as a user's hooks would save them, bare outputs in order with no types or edges."""
    if view == "recording":
        return folder
    rows = ma.read_dump(folder)
    is_mask = (rows["label"] == "attention_mask") & (rows["op"] == "(root)")
    is_kept = (rows["io"] == "output") & (rows["slot"] == 0) & (rows["op_type"] != "Dropout")
    if view == "blocks":
        is_kept &= rows["op"].map(_BLOCK.match).astype(bool)
    names = rows["tensor"].str.removesuffix(":output:0").mask(is_mask, "attention_mask")
    return {names[row]: ma.load_tensor(rows.loc[row]) for row in rows.index[is_kept | is_mask]}


def compared(run, view, actual="actual"):
    return ma.compare(dump(run[actual], view), dump(run["golden"], view), progress=False)


def passes(table):
    try:
        ma.assert_healthy(table)
    except AssertionError:
        return False
    return True


def worsening(table, healthy, culprit):
    """Of the first dumped output that holds the culprit's, at the call where that is worst."""
    errors = [side.set_index("tensor").query("io == 'output' and slot == 0") for side in (table, healthy)]
    names = errors[0]["op"]
    holders = [name for name in names.unique() if f"{culprit}.".startswith(f"{name}.")]
    if not holders:
        return 0
    rows = errors[0][names == max(holders, key=len)]
    worse = rows["signal_error"].mask(rows["nonfinite_mismatches"] > 0, np.inf) / errors[1]["signal_error"]
    return worse.max()


def is_right(op, culprits, view):
    """The culprit or the module that encloses it. Without the modules' inputs, also the part that receives it."""
    for culprit in culprits:
        is_around = op == culprit.rpartition(".")[0] or (view == "blocks" and culprit.startswith(f"{op}."))
        if op == culprit or is_around or (view != "recording" and op.startswith(f"{culprit}.")):
            return True
    return False
