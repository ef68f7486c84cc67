"""Print the finding, and with `--check` turn it into an exit code."""

from argparse import Namespace

import pandas as pd

from msacc_nb.diagnosis.signals import is_stray, is_unordered
from msacc_nb.diagnosis.summary import finding
from msacc_nb.tables.vocabulary import Relation, Status, Verdict
from msacc_nb.writers.console import in_flags, say

_DEFAULT_FLOOR = 0.9


def conclude(options: Namespace, table: pd.DataFrame) -> int:
    say(in_flags(finding(table)))
    lacks_producers = options.ops or (getattr(options, "op_name", None) and not options.fusion_rule_file)
    if lacks_producers and (table["verdict"] == Verdict.SUSPECT).any():
        say("Only the chosen ops were read, so a suspect may have inherited its error from one that was left out.")
    if not options.check and options.min_coverage is None:
        return 0
    floor = _DEFAULT_FLOOR if options.min_coverage is None else options.min_coverage
    done, due = _coverage(table)
    blames_left_out_op = ~table["error_source"].isin(["", *table["tensor"]])
    is_broken = (table["verdict"] == Verdict.AFFECTED) & ((table["nonfinite_mismatches"] > 0) | blames_left_out_op)
    counts = {
        "suspect": (table["verdict"] == Verdict.SUSPECT).sum(),
        "unreadable or of another shape": (table["status"] == Status.ERROR).sum(),
        "broken by an earlier op": is_broken.sum(),
        "off, in an unknown order": ((table["verdict"] == Verdict.AFFECTED) & is_unordered(table) & ~is_broken).sum(),
    }
    failures = [f"{count:,} {'tensor' if count == 1 else 'tensors'} {what}" for what, count in counts.items() if count]
    covered = f"{done:,} of {due:,} tensors were judged"
    if not done or done / due < floor:
        failures.append(f"only {covered}, under the floor of {floor * 100:g}% (--min_coverage)")
    say(f"Check failed: {'; '.join(failures)}." if failures else f"Check passed: {covered}.")
    return 1 if failures else 0


def _coverage(table: pd.DataFrame) -> tuple[int, int]:
    """What has no counterpart in any run, such as a weight, does not count against it."""
    is_compared, is_unmatched = table["status"] == Status.COMPARED, table["status"] == Status.UNMATCHED
    is_excused = is_unmatched & (table["io"] == "input") | is_stray(table)
    if "relation" in table:
        is_member = table["relation"].isin([Relation.ONE_TO_MANY, Relation.MANY_TO_MANY])
        groups = table["origins"][is_member].map(tuple)
        is_inner = groups.isin(set(groups[is_compared])).reindex(table.index, fill_value=False)
        is_excused |= is_unmatched & (is_inner | table["relation"].isin([Relation.INSERTED, Relation.L1_FUSION]))
        is_excused |= table["relation"] == Relation.NOT_RUN
    is_expected_to_differ = is_compared & (table["verdict"] == Verdict.UNKNOWN) & table["rel_l2_error"].notna()
    done = is_compared & (table["verdict"] != Verdict.UNKNOWN)
    return int(done.sum()), int((~is_excused & ~is_expected_to_differ).sum())
