"""The words that a column may hold. A table has them as plain text, which each member equals."""

from enum import Enum


class Word(str, Enum):
    __str__ = str.__str__
    __format__ = str.__format__  # type: ignore[assignment]


class Status(Word):
    COMPARED, UNMATCHED, MISSING, ERROR = "compared", "unmatched", "missing", "error"


class Verdict(Word):
    OK, AFFECTED, SUSPECT, UNKNOWN = "ok", "affected", "suspect", "unknown"


class Basis(Word):
    VALUES, STATISTICS, CHECKSUM, ARGUMENT, RESULT = "values", "statistics", "checksum", "argument", "result"


class Edges(Word):
    GRAPH, BRIDGED, INPUTS, ORDER, NONE = "graph", "bridged", "inputs", "order", "none"


class OrderedBy(Word):
    COUNTER, GRAPH, GOLDEN = "counter", "graph", "golden"
    TIMES, NUMBERS, UNKNOWN = "times", "numbers", "unknown"


class Relation(Word):
    ONE_TO_ONE, MANY_TO_ONE, ONE_TO_MANY, MANY_TO_MANY = "one-to-one", "many-to-one", "one-to-many", "many-to-many"
    L1_FUSION, INSERTED, GIVEN, NOT_RUN = "l1-fusion", "inserted", "given", "not-run"


class Change(Word):
    REGRESSED, IMPROVED, SAME, ADDED, REMOVED = "regressed", "improved", "same", "added", "removed"
