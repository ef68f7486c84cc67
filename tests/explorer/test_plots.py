from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import msacc_nb as ma
from msacc_nb import plots
from msacc_nb.plots.points import points
from msacc_nb.plots.thumbnail import thumbnail
from tests.support.tables import long_table


def heights(figure):
    """Each drawn tensor's height, by name."""
    marks = [trace for trace in figure.data if trace.mode == "markers"]
    return {text.split(":")[0]: y for trace in marks for text, y in zip(trace.hovertext, trace.y, strict=True)}


def test_zero_tiny_and_nan_errors_all_have_a_place_on_the_log_axis():
    golden = np.ones(3)
    actual = {"zero": golden, "tiny": golden + 1e-8, "small": golden + 1e-3, "nan": np.array([1, np.nan, 1])}
    figure = plots.overview(ma.compare(actual, dict.fromkeys(actual, golden)))
    drawn, axis = heights(figure), figure.layout.yaxis
    assert axis.type == "log"
    assert 10 ** axis.range[0] < drawn["zero"] < drawn["tiny"] < drawn["small"] < drawn["nan"] < 10 ** axis.range[1]
    labels = dict(zip(axis.tickvals, axis.ticktext, strict=True))
    assert (labels[drawn["zero"]], labels[drawn["nan"]]) == ("0", "NaN, inf")
    assert drawn["tiny"] == pytest.approx(1e-8)


def test_thinning_keeps_every_suspect_and_the_extremes():
    table = long_table(30_000, suspects=range(5, 30_000, 1000))
    table.loc[[123, 20_001], "rel_l2_error"] = 0.5, 1e-12
    drawn = heights(plots.overview(table))
    assert len(drawn) < 2000
    assert {"layer123", "layer20001", *(f"layer{row}" for row in range(5, 30_000, 1000))} <= set(drawn)


def test_execution_order_survives_shuffling(table):
    first, second = (plots.overview(one) for one in (table, table.sample(frac=1, random_state=0)))
    assert first.to_json() == second.to_json()
    assert first.data[0].name == "rounding noise"


def test_cosine_is_drawn_as_its_distance_from_one():
    figure = plots.overview(pd.DataFrame({"tensor": ["a:output:0"], "cosine": [0.99]}))
    assert (figure.layout.yaxis.title.text, heights(figure)["a"]) == ("1 − cosine", pytest.approx(0.01))


def test_op_types_go_worst_first_and_scopes_in_their_order():
    table = long_table(3).assign(rel_l2_error=[1e-3, 1e-1, 1e-2], scope=["z", "a", "m"])
    assert plots.by_op_type(table).layout.xaxis.ticktext == ("Add", "Cast", "Conv2D")
    assert plots.by_scope(table).layout.xaxis.ticktext == ("z", "a", "m")


def test_heatmap_has_a_line_for_each_run():
    rows = [(step, name, 10.0 ** -(3 - step * (name == "b"))) for step in (0, 1, 2) for name in "ab"]
    figure = plots.heatmap(pd.DataFrame(rows, columns=["step", "tensor", "rel_l2_error"]))
    np.testing.assert_allclose(figure.data[0].z, [[-3, -3], [-3, -2], [-3, -1]])
    assert figure.layout.yaxis.ticktext == ("step 0", "step 1", "step 2")


def test_before_and_after_share_a_plot():
    golden = {"a": np.arange(1.0, 9.0)}
    before, after = (ma.compare({"a": golden["a"] * scale}, golden) for scale in (1 + 1e-9, 1.5))
    figure = plots.before_after(ma.regressions(before, after))
    drawn = {trace.name: trace.y[0] for trace in figure.data}
    assert drawn == {"before": pytest.approx(1e-9, rel=1e-3), "after: regressed": pytest.approx(0.5)}


@pytest.mark.parametrize("plot", [plots.overview, plots.by_op_type, plots.heatmap])
def test_nothing_to_plot_is_said_in_the_figure(plot, table):
    assert "no rows" in plot(table.head(0)).layout.annotations[0].text
    assert "No row has a value" in plot(table.assign(rmse=np.nan), "rmse").layout.annotations[0].text
    with pytest.raises(ma.DumpError, match="rel_l2_error"):
        plot(table, "no such metric")


def test_names_are_never_markup(awkward):
    table = awkward.assign(op_type="<a href='x'>y</a>", verdict="<b>")
    for figure in (plots.overview(table), plots.by_op_type(table), plots.heatmap(table)):
        assert not any(tag in str(figure.to_dict()) for tag in ("<img", "<a ", "<b>"))
    assert "<b>" in "".join(ElementTree.fromstring(thumbnail(points(table, "cosine"), len(table))).itertext())


def test_tensor_figures_point_at_the_bad_channel():
    golden = np.random.default_rng(0).standard_normal((2, 8, 30, 30))
    actual = golden.copy()
    actual[:, 5] += 0.25
    row = ma.compare({"x": actual}, {"x": golden}).iloc[0]
    np.testing.assert_allclose(plots.error_by_channel(row).data[0].y, np.eye(8)[5] / 4)
    np.testing.assert_allclose(plots.error_by_channel(row, axis=-1).data[0].y, 0.25 / 8)
    panels = {trace.name: trace for trace in plots.tensor_heatmaps(row, axes=(2, 3), window=np.s_[1:2, 5:6]).data}
    np.testing.assert_array_equal(panels["actual"].z, actual[1, 5])
    worst = plots.actual_against_golden(row).data[-1]
    np.testing.assert_allclose(worst.y - worst.x, 0.25)


def test_histograms_cover_the_finite_elements(awkward):
    totals = {trace.name: trace.y.sum() for trace in plots.histograms(awkward.query("op == 'nan'")).data}
    assert totals == {"golden": 4, "actual": 2, "error": 2}


def test_error_by_core_shows_a_dropped_tail():
    row = ma.compare({"x": np.r_[np.ones(48), np.zeros(16)]}, {"x": np.ones(64)})
    assert plots.error_by_core(row, 4).data[0].y.tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(
    "array", [[np.nan, np.nan], [0.0, 0.0], [1.7e308, -1.7e308], [5e-324, 0], [1.0, 1 + 2e-16], [-np.inf, -65504], 3.0]
)
@pytest.mark.parametrize("golden", ["same", "negated", "ones"])
def test_extreme_values_can_be_drawn(array, golden):
    array = np.array(array)
    table = ma.compare({"x": array}, {"x": {"same": array, "negated": -array, "ones": np.ones_like(array)}[golden]})
    for plot in (plots.tensor_heatmaps, plots.error_by_channel, plots.histograms, plots.actual_against_golden):
        figure = plot(table)
        assert figure.data or figure.layout.annotations
    assert heights(plots.overview(table))["x"] > 0


def test_the_noise_of_a_long_table_of_mixed_dtypes_is_a_line_and_not_a_hatching():
    table = long_table(5000).assign(noise=np.resize([2e-4, 2e-4, 3e-5], 5000))
    (line,) = [trace for trace in plots.overview(table).data if trace.name == "rounding noise"]
    assert len(set(line.y)) == 1


def test_only_the_start_of_a_regression_is_marked():
    golden = dict.fromkeys("ab", np.arange(1.0, 9.0))
    before, after = (ma.compare({name: golden[name] * scale for name in "ab"}, golden) for scale in (1, 1.5))
    marked = [
        trace for trace in plots.before_after(ma.regressions(before, after)).data if trace.marker.symbol == "diamond"
    ]
    assert [x for trace in marked for x in trace.x] == [0]


def test_a_channel_is_not_red_for_being_large():
    golden = np.tile(np.geomspace(1, 100, 32), (4, 1))
    actual = golden * 1.1
    actual[:, 3] += 100
    colours = plots.error_by_channel(ma.compare({"x": actual}, {"x": golden})).data[0].marker.color
    assert [channel for channel, colour in enumerate(colours) if colour != colours[0]] == [3]
