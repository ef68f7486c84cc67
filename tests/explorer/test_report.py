import shutil

import numpy as np
import pandas as pd
import pytest

import msacc_nb as ma
from msacc_nb.widgets.report import parcels as report_parcels
from msacc_nb.widgets.report.privacy import Scrubber
from tests.support.tables import HOSTILE, all_text, long_table, parcels_in, unpack


def test_report_names_the_suspect_versions_and_embedded_tensors(table, run, tmp_path):
    path = ma.to_html(table, str(tmp_path / "new" / "report.html"))
    text = path.read_text("utf-8")
    assert path.stat().st_size < 8e6
    assert all(part in text for part in (f"Embedded for {run.culprit}", f"msacc_nb {ma.__version__}", "rtol"))
    assert "://" not in text


def test_no_absolute_path_by_default(tmp_path):
    home = tmp_path / "secret folder (2), 私人"
    run = ma.example(folder=home)
    files = sorted(path for path in run.actual.rglob("Conv2D*"))
    files[0].write_bytes(files[0].read_bytes()[:-100])
    table = ma.compare(run.actual, run.golden, graph=run.graph)
    assert table["reason"].str.contains("secret").any()
    table.loc[1, "source"] = "/home/secret user/net.py:12: y = x / 2"
    table.loc[2, "evidence"] = r"see C:\Users\secret\notes.txt"
    table["mine"] = [{"log": "/var/secret/run.log"}] * len(table)
    shutil.rmtree(run.golden)  # so that the inspector's message names a file too
    text = all_text(ma.to_html(table, tmp_path / "report.html"))
    assert "secret" not in text
    assert tmp_path.name not in text
    assert all(kept in text for kept in ("net.py:12: y = x / 2", "notes.txt", files[0].name))
    assert "secret folder" in all_text(ma.to_html(table, tmp_path / "report.html", paths=True))


@pytest.mark.parametrize(
    ("text", "scrubbed"),
    [
        ("inherits from /layer1/conv/Conv:output:0.", None),
        ("/layer1/conv/Conv and a/b/c, 3/4 of |a - g| / |g|", None),
        ("'/data/run 1/a.npy' against /data/b/c.npy", "'…/a.npy' against …/c.npy"),
        ("/data/a.npy is 3/4 full", "…/a.npy is 3/4 full"),
        ("/layer1/conv/Conv reads /data/x/a.npy", "/layer1/conv/Conv reads …/a.npy"),
        ("file=/data/x.bin; ~/dumps/y.bin (file:///srv/z.bin)", "file=…/x.bin; …/y.bin (…/z.bin)"),
        (r"\\server\share\a.npy, D:/runs/b.npy", "…/a.npy, …/b.npy"),
    ],
)
def test_paths_are_cut_and_op_names_kept(text, scrubbed):
    scrubber = Scrubber(pd.DataFrame({"tensor": ["/layer1/conv/Conv:output:0"]}))
    assert scrubber.text(text) == (scrubbed or text)


def test_values_can_be_left_out(tmp_path):
    golden = np.array([1.0, 2.0, 1.2345678912345, 3.0])
    table = ma.compare({"x": golden + np.array([0, 0, 1, 0])}, {"x": golden})
    assert "1.2345678912345" in all_text(ma.to_html(table, tmp_path / "with.html"))
    path = ma.to_html(table, tmp_path / "without.html", values=False)
    assert not [name for name in parcels_in(path) if name.startswith("tensor/")]
    assert "None are embedded" in path.read_text("utf-8")


def test_names_and_notes_cannot_end_a_script(awkward, tmp_path):
    widget = ma.explore(awkward, notes={"nan": HOSTILE})
    text = widget.to_html(tmp_path / "report.html", title=HOSTILE).read_text("utf-8")
    assert "<img src=x" not in text
    assert text.count("<script") == text.count("</script")


def test_a_long_table_drops_columns_to_stay_small_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(report_parcels, "BUDGET", 2_100_000)
    table = long_table(12_000, suspects=[7])
    noise = {f"mine{number}": np.random.default_rng(number).random(len(table)) for number in range(20)}
    path = ma.to_html(table.assign(**noise), tmp_path / "report.html")
    parcels = parcels_in(path)
    assert sum(map(len, parcels.values())) <= report_parcels.BUDGET
    assert "mine19" in path.read_text("utf-8").split("To keep the file small")[1]
    assert all(f"column/{name}" in parcels for name in unpack(parcels["summary"])["columns"])
    np.testing.assert_allclose(unpack(parcels["column/rel_l2_error"])["numbers"], table["rel_l2_error"], rtol=1e-7)


def test_names_that_fill_the_budget_do_not_push_out_the_filters(tmp_path, monkeypatch):
    monkeypatch.setattr(report_parcels, "BUDGET", 1000)
    parcels = parcels_in(ma.to_html(long_table(50).assign(step=np.arange(50) % 2), tmp_path / "report.html"))
    assert {"column/op_type", "column/step"} <= parcels.keys()


def test_it_does_not_overwrite_a_dump_or_hide_a_write_error(table, tmp_path):
    with pytest.raises(ma.DumpError, match="never written to"):
        ma.to_html(table, table["path"][0])
    with pytest.raises(ma.DumpError, match="cannot be written"):
        ma.to_html(table, tmp_path)
