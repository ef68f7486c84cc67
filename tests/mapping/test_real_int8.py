"""Small made-up dumps for the three real int8 graphs, of whose convolutions msaccucmp drops nine in ten."""

import re
from functools import cache

import numpy as np
import pandas as pd
import pytest

import msacc_nb as ma

read_graph = cache(ma.read_graph)
GRAPHS = {
    "resnet50_caffe_int8.json.gz": (53, r"(.+)_0_quant_layer", r"(.+)_dequant_layer", "{}"),
    "resnet101_pytorch_int8_910a.json.gz": (104, r"(.+)\.quant", r"(.+)\.dequant", "{}"),
    "resnet50_tf_int8_910a.json.gz": (
        53,
        r"(.+)/act_quant(?:_1)?/AscendQuant",
        r"(.+)/dequant/AscendDequant",
        "{}/Conv2D",
    ),
}


class Run:
    """Every tensor has values of its own, so that a wrong golden or a wrong scale shows."""

    def __init__(self, samples, tmp_path, name):
        self.convolutions, quant, dequant, layer_of = GRAPHS[name]
        self.graph = read_graph(samples / "ascend/graphs" / name)
        self.actual, self.golden, original, records = {}, {}, [], []
        random = np.random.default_rng(0)
        for op in self.graph.query("op_type == 'Conv2D'").itertuples():
            codes, scale = random.integers(-128, 128, 8), random.integers(1, 64) / 256
            values = (codes + 128) * scale
            sibling = next((output["origin"] for output in op.outputs if output["dtype"] == "float16"), None)
            for slot, output in enumerate(op.outputs):
                self.actual[f"{op.op}:output:{slot}"] = (codes if output["dtype"] == "int8" else values).astype(
                    output["dtype"]
                )
                if match := re.fullmatch(quant, output["origin"]):
                    layer = layer_of.format(match[1])
                    source = sibling or f"relu before {layer}"
                    original.append((layer, [source]))
                    records.append(f'record {{ key: "{layer}" value {{ scale_d: {scale} offset_d: -128 }} }}')
                elif match := re.fullmatch(dequant, output["origin"]):
                    layer = layer_of.format(match[1])
                    source = f"norm after {layer}"
                    original += [(layer, []), (source, [layer])]
                    self.golden[layer] = -values
                else:
                    source = output["origin"]
                self.golden[source] = values
        self.original = pd.DataFrame(original, columns=["op", "inputs"]).drop_duplicates("op")
        self.record = tmp_path / "record.txt"
        self.record.write_text("\n".join(records))


@pytest.fixture(params=GRAPHS)
def run(samples, tmp_path, request):
    return Run(samples, tmp_path, request.param)


def test_with_the_float_model_every_convolution_is_compared(run):
    table = ma.compare(run.actual, run.golden, graph=run.graph, golden_graph=run.original, quant=run.record)
    assert set(table["status"]) == {"compared"}
    assert table["op"].nunique() == run.convolutions
    assert table["rel_l2_error"].max() < 1e-3
    assert (table["quant_scale"].notna() == (table["dtype"] == "int8")).all()


def test_without_it_each_is_right_or_names_the_file_that_would_resolve_it(run):
    table = ma.compare(run.actual, run.golden, graph=run.graph, quant=run.record).query("status != 'missing'")
    assert table["op"].nunique() == run.convolutions
    compared, others = table.query("status == 'compared'"), table.query("status != 'compared'")
    assert compared["rel_l2_error"].max() < 1e-3
    assert set(compared["dtype"]) == {"float16", "int8"}
    assert set(others["status"]) == {"unmatched"}
    assert others["reason"].str.contains("_quant.json").all()


def test_the_real_record_gives_every_int8_output_of_its_graph_a_scale(samples, tmp_path):
    run = Run(samples, tmp_path, "resnet50_caffe_int8.json.gz")
    record = samples / "ascend/amct/resnet50_caffe_record.txt.gz"
    table = ma.pair(run.actual, run.golden, graph=run.graph, golden_graph=run.original, quant=record)
    assert table.query("dtype == 'int8'")["quant_scale"].between(0.001, 2).all()
