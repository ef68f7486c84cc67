"""Print the finding, and with `--check` turn it into an exit code."""

from argparse import Namespace

import pandas as pd

from msacc_nb.analysis.diagnosis.summary import finding
from msacc_nb.cli.console import in_flags, say

_DEFAULT_FLOOR = 0.9


def conclude(options: Namespace, table: pd.DataFrame) -> int:
    say(in_flags(finding(table)))
    lacks_producers = options.ops or (getattr(options, "op_name", None) and not options.fusion_rule_file)
    if lacks_producers and (table["verdict"] == "suspect").any():
        say("Only the chosen ops were read, so a suspect may have inherited its error from one that was left out.")
    if not options.check and options.min_coverage is None:
        return 0
    floor = _DEFAULT_FLOOR if options.min_coverage is None else options.min_coverage
    done, due = _coverage(table)
    blames_left_out_op = ~table["error_source"].isin(["", *table["tensor"]])
    is_broken = (table["verdict"] == "affected") & ((table["nonfinite_mismatches"] > 0) | blames_left_out_op)
    counts = {
        "suspect": (table["verdict"] == "suspect").sum(),
        "unreadable or of another shape": (table["status"] == "error").sum(),
        "broken by an earlier op": is_broken.sum(),
    }
    failures = [f"{count:,} {'tensor' if count == 1 else 'tensors'} {what}" for what, count in counts.items() if count]
    covered = f"{done:,} of {due:,} tensors were judged"
    if not done or done / due < floor:
        failures.append(f"only {covered}, under the floor of {floor * 100:g}% (--min_coverage)")
    say(f"Check failed: {'; '.join(failures)}." if failures else f"Check passed: {covered}.")
    return 1 if failures else 0


def _coverage(table: pd.DataFrame) -> tuple[int, int]:
    """Weights and what the compiler made up have no golden in any run, so they do not count against it."""
    is_made_up = table["relation"] == "inserted" if "relation" in table else False
    is_excused = (table["status"] == "unmatched") & ((table["io"] == "input") | is_made_up)
    is_compared = table["status"] == "compared"
    is_expected_to_differ = is_compared & (table["verdict"] == "unknown") & table["rel_l2_error"].notna()
    done = is_compared & (table["verdict"] != "unknown")
    return int(done.sum()), int((~is_excused & ~is_expected_to_differ).sum())
