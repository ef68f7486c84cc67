"""The code, the tables and the manual all keep to one schema."""

import ast
import re
from collections import Counter
from pathlib import Path

import pytest

import msacc_nb as ma
from msacc_nb.diagnosis.signals import Signals
from msacc_nb.tables import Cause, Status, Tensor, Verdict, cells, has, is_among, numbers, schema, tensor_table, words

ROOT = Path(__file__).resolve().parents[2]
MANUAL = {page.name: page.read_text("utf-8") for page in (ROOT / "docs").glob("*.md")}
SOURCE = {path: ast.parse(path.read_text("utf-8")) for path in (ROOT / "msacc_nb").rglob("*.py")}
OF_OTHER_TABLES = ("kernel-cases.md", "overflow.md", "regressions.md")


def first_cells(title):
    """For each table of the manual with this first heading: its page, and the names in its first column."""
    for page, text in MANUAL.items():
        for rows in re.findall(rf"^\| {title} \|.*\n\|[-|]+\n((?:\|.*\n)+)", text, re.MULTILINE):
            yield page, [name for row in rows.splitlines() for name in re.findall("`([^`]+)`", row.split("|")[1])]


@pytest.fixture(scope="module")
def table():
    run = ma.example("int8", steps=2)
    return ma.compare(run.actual, run.golden, graph=run.graph, quant=run.quant)


@pytest.mark.parametrize("read", [numbers, words, cells, is_among, lambda table, name: Signals(table)[name]])
def test_a_misspelt_column_is_an_error_and_an_absent_one_is_empty(table, read):
    with pytest.raises(KeyError, match="rel_l2_eror"):
        read(table, "rel_l2_eror")
    assert "blockdim" not in table
    assert len(read(table, "blockdim")) == len(table)


def test_a_reader_cannot_add_an_undeclared_column():
    with pytest.raises(KeyError, match="caveet"):
        tensor_table([Tensor("op", "output", 0, None, extra={"caveet": "x"})])


def test_words_of_two_columns_cannot_be_mixed(table):
    with pytest.raises(ValueError, match="too many"):
        has(table, Status.COMPARED, Verdict.OK)


def columns_named(node):
    """A column that this expression reads in a way that would pass over a wrong name."""
    match node:
        case ast.Call(func=ast.Name(id="numbers" | "words" | "is_among"), args=[_, ast.Constant(value=name), *_]):
            yield name
        case ast.Call(func=ast.Attribute(attr="text" | "texts" | "cells" | "get"), args=[ast.Constant(value=name), *_]):
            if re.search(r"\b(signals|row|side|actual|golden)$", ast.unparse(node.func.value)):
                yield name
        case ast.Subscript(value=ast.Name(id="signals"), slice=ast.Constant(value=name)):
            yield name
        case ast.Compare(left=ast.Constant(value=name), ops=[ast.In() | ast.NotIn()], comparators=[holder]):
            if ast.unparse(holder).endswith(".table"):
                yield name


def test_branches_that_seldom_run_name_only_declared_columns():
    trees = [tree for path, tree in SOURCE.items() if path.parent.name != "overflow"]  # which has a table of its own
    named = {name for tree in trees for node in ast.walk(tree) for name in columns_named(node)}
    assert len(named) > 60
    assert named - set(schema.COLUMNS) == set()


def test_no_column_or_type_is_declared_twice():
    classes = (node.name for tree in SOURCE.values() for node in tree.body if isinstance(node, ast.ClassDef))
    for names in (classes, (column.name for column in schema._DECLARED)):
        assert [name for name, count in Counter(names).items() if count > 1] == []


def test_tables_hold_plain_text_from_each_columns_own_words(table):
    run = ma.example()
    results = [table, ma.judge(table), ma.regressions(table, table), ma.read_mapping(run.graph)]
    results += [ma.pair(run.actual, run.golden, graph=run.graph), ma.read_graph(run.graph)]
    for result in results:
        for name in (name for name in result if name in schema.COLUMNS and schema.COLUMNS[name].words):
            found = result[name].dropna().tolist()
            assert {type(cell) for cell in found} == {str}
            assert set(found) <= {"", *schema.COLUMNS[name].words}
    assert set(table) <= set(schema.COLUMNS)


def test_the_manual_describes_only_declared_columns():
    listed = {name for page, names in first_cells("Column") if page not in OF_OTHER_TABLES for name in names}
    assert len(listed) > 60
    assert listed - set(schema.COLUMNS) == set()


def test_the_manual_describes_every_column_that_a_comparison_always_has():
    listed = {name for _, names in first_cells("Column") for name in names}
    lacking = set(schema.columns_for(schema.ALWAYS)) - listed
    assert {name for name in lacking if name.removeprefix("golden_") not in listed} == set()


@pytest.mark.parametrize("name", ["status", "verdict", "ordered_by", "relation", "change"])
def test_the_manual_lists_each_columns_words(name):
    ((_, listed),) = first_cells(f"`{name}`")
    assert set(listed) == set(schema.COLUMNS[name].words) - {schema.Relation.NOT_RUN}


def test_the_manual_lists_the_causes():
    ((_, listed),) = first_cells("`cause`")
    assert set(listed) == set(Cause)
