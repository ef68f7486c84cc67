"""Statistics that a spreadsheet of another region saved again."""

import pytest

import msacc_nb as ma
from tests.support.atb import HEADER
from tests.support.ge import START

FILES = {
    "ge": (
        f"Add.add.1.1.{START}.csv",
        "Input/Output,Index,Data Size,Data Type,Format,Shape,Max Value,Min Value,Avg Value",
        ["Output", "0", "24", "DT_FLOAT", "ND", "2x3"],
        [],
    ),
    "mindspore": (
        "statistic.csv",
        "Op Type,Op Name,IO,Slot,Data Type,Shape,Max Value,Min Value,Avg Value",
        ["Add", "Default/Add-op0", "output", "0", "float32", "(6)"],
        [],
    ),
    "atb": (
        "statistic.csv",
        HEADER + "Tensor Path",
        ["0_1", "0", "Add", "Add", "0", "output", "0", "float", "nd", "2x3"],
        ["1300", "N/A"],
    ),
}


def written(folder, writer, figures, separator):
    name, header, before, after = FILES[writer]
    (folder / name).write_text(f"{header.replace(',', separator)}\n{separator.join([*before, *figures, *after])}\n")
    return ma.read_dump(folder).iloc[0]


@pytest.mark.parametrize("writer", FILES)
@pytest.mark.parametrize(
    ("figures", "separator"),
    [
        (["1234,5", "-1,5E-03", "1,234"], ";"),
        (["1.234,5", "-0,0015", "1,234"], "\t"),
        (['"1234,5"', '"-0,0015"', '"1,234"'], ","),
        (['"1,234.5"', "-0.0015", "1.234"], ","),
    ],
)
def test_the_figures_are_the_same(tmp_path, writer, figures, separator):
    row = written(tmp_path, writer, figures, separator)
    assert (row.error, row["max"], row["min"], row["mean"]) == ("", 1234.5, -0.0015, 1.234)


@pytest.mark.parametrize("writer", FILES)
def test_what_is_ambiguous_is_named(tmp_path, writer):
    assert "decimals or thousands" in written(tmp_path, writer, ['"1,234"', "0", "1"], ",").error
    assert "quote decimal commas" in written(tmp_path, writer, ["12,5", "0", "1"], ",").error
