"""A rule that a reader supplies takes its turn in the one resolver."""

import numpy as np
import pytest

import msacc_nb as ma
from msacc_nb.pairing import by_names
from msacc_nb.readers.rules import Rule, View

ACTUAL = {"stem": [1.0, 2.0], "half": [5.0, 6.0], "doubted": [7.0]}
GOLDEN = {"STEM": [1.0, 2.0], "stem": [0.0, 0.0], "whole": [3.0, 4.0, 5.0, 6.0], "doubted": [7.0], "spare": [0.0]}


class Acme(Rule):
    LISTED_BY = "paired by Acme's list"

    def listed(self):
        return [("half", "whole")]

    def propose(self, row, candidates):
        runs = candidates.named(f"{self.actual.op[row].upper()}:output:0", False)
        return runs and candidates.pair(row, runs).noting("paired in capitals")

    def review(self, pair):
        return pair.refused("Acme doubts it", rivals=(pair.golden_row,)) if "doubted" in pair.name else pair

    def views(self, pairs):
        return (pair._replace(golden=View(pair.golden_row, (2,))) for pair in pairs if pair.name == "whole:output:0")

    def review_absence(self, absence):
        return absence._replace(excuse="Acme never dumps it") if absence.op == "spare" else absence


@pytest.fixture(autouse=True)
def acme(monkeypatch):
    monkeypatch.setattr(by_names, "vendor_rules", lambda *_, **__: lambda actual: [Acme(actual)])


def test_a_rule_pairs_refuses_cuts_and_excuses():
    table = ma.compare(ACTUAL, GOLDEN).fillna({"golden_tensor": ""})
    assert table[["tensor", "golden_tensor", "status"]].values.tolist() == [
        ["stem:output:0", "STEM:output:0", "compared"],
        ["stem#golden:output:0", "stem:output:0", "missing"],
        ["half:output:0", "whole:output:0", "compared"],
        ["doubted:output:0", "", "unmatched"],
    ]
    assert table["reason"][[0, 2, 3]].tolist() == ["paired in capitals", "paired by Acme's list", "Acme doubts it"]
    np.testing.assert_array_equal(ma.load_pair(table.iloc[2])[1], [5.0, 6.0])
    assert "Passed over, 'spare:output:0': Acme never dumps it." in ma.finding(table)


def test_the_users_pairs_outrank_it():
    table = ma.pair(ACTUAL, GOLDEN, mapping={"stem": "stem", "half": "STEM"}).set_index("tensor")
    assert table["golden_tensor"][["stem:output:0", "half:output:0"]].tolist() == ["stem:output:0", "STEM:output:0"]
