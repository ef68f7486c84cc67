import copy
import weakref
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import msacc_nb as ma

torch = pytest.importorskip("torch")
nn = torch.nn


class Net(nn.Module):
    """Runs `body(self, ...)`, with a Linear under each name that is not given a module."""

    def __init__(self, body, *names, **modules):
        super().__init__()
        self.body = body
        for name, module in ({name: nn.Linear(8, 8) for name in names} | modules).items():
            self.add_module(name, module)

    def forward(self, x, extra=None):
        return self.body(self, x) if extra is None else self.body(self, x, extra)


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(32, 8)


def rows_of(recording):
    return ma.read_dump(recording).set_index("tensor", drop=False)


def edges_of(recording):
    table = ma.compare(recording, recording)
    return {row.tensor: (sorted(row.upstream), row.edges) for row in table.itertuples()}


def test_values_are_saved_before_an_op_overwrites_them(x, tmp_path):
    model, before = nn.Sequential(nn.ReLU(True), nn.Linear(8, 8), nn.ReLU(True)), x.clone()
    rows = rows_of(ma.record_torch(model, x, tmp_path))
    linear = (before.relu() @ model[1].weight.T + model[1].bias).detach().numpy()
    assert torch.equal(x, before)
    np.testing.assert_array_equal(ma.load_tensor(rows.loc["0:input:0"]), before)
    np.testing.assert_allclose(ma.load_tensor(rows.loc["1:output:0"]), linear, atol=1e-6)
    np.testing.assert_allclose(ma.load_tensor(rows.loc["2:output:0"]), np.maximum(linear, 0), atol=1e-6)
    assert rows.loc["1:output:0", "op_type"] == "Linear"


def test_edges_follow_values_not_order(x, tmp_path):
    edges = edges_of(ma.record_torch(Net(lambda m, x: m.c(m.a(x) * m.b(x).sigmoid()), "a", "b", "c"), x, tmp_path))
    assert edges["b:input:0"] == (["(root):input:0"], "graph")
    assert edges["c:input:0"] == (["a:output:0", "b:output:0"], "bridged")
    assert edges["c:output:0"] == (["c:input:0"], "inputs")
    assert edges["(root):output:0"] == (["c:output:0"], "graph")


def test_edges_follow_a_write_through_a_view(x, tmp_path):
    def body(m, x):
        y = m.a(x)
        y[:, :2].add_(m.b(x)[:, :2])
        return m.c(y), m.d(torch.zeros_like(y) + m.a.bias)

    edges = edges_of(ma.record_torch(Net(body, "a", "b", "c", "d"), x, tmp_path))
    assert edges["c:input:0"] == (["a:output:0", "b:output:0"], "bridged")
    assert edges["d:input:0"][0] == []


def test_a_detour_through_numpy_keeps_its_source(x, tmp_path):
    model = Net(lambda m, x: m.b(torch.from_numpy(m.a(x).numpy() * 2)), "a", "b")
    assert "a:output:0" in edges_of(ma.record_torch(model, x, tmp_path))["b:input:0"][0]


def test_a_reused_module_keeps_each_run_and_its_edges(x, tmp_path):
    def body(m, x):
        first = m.a(x)
        return m.a(first), m.b(first)

    recording = ma.record_torch(Net(body, "a", "b"), x, tmp_path)
    edges = edges_of(recording)
    assert edges["a#1:input:0"][0] == edges["b:input:0"][0] == ["a:output:0"]
    assert edges["(root):output:0"][0] == ["a#1:output:0"]
    with_graph = ma.compare(recording, recording, graph=recording.graph)
    assert {row.tensor: (sorted(row.upstream), row.edges) for row in with_graph.itertuples()} == edges


def test_a_module_that_calls_itself(x, tmp_path):
    model = Net(lambda m, x: m(x[1:]) + 1 if len(x) > 31 else x * 2)
    rows = rows_of(ma.record_torch(model, x, tmp_path))
    assert rows["tensor"].tolist() == ["(root):input:0", "(root)#1:input:0", "(root)#1:output:0", "(root):output:0"]


def test_nested_outputs_and_keyword_inputs(x, tmp_path):
    @dataclass
    class Result:
        loss: object
        note: str = "text"

    model = Net(lambda m, x, extra: {"logits": m.a(x), "rest": (None, [extra["mask"]], Result(x.sum()))}, "a")
    rows = rows_of(ma.record_torch(model, {"extra": {"mask": x > 0}, "x": x.numpy()}, tmp_path)).query("op == '(root)'")
    assert rows["label"].tolist() == ["x", "extra.mask", "logits", "rest.1.0", "rest.2.loss"]
    assert rows["dtype"].tolist() == ["float32", "bool", "float32", "bool", "float32"]
    assert rows["shape"].iloc[-1] == ()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float8_e4m3fn", "int64", "complex64"])
def test_dtypes_keep_their_names_and_values(dtype, tmp_path):
    x = torch.tensor([[1.0, -2.0], [3.0, 96.0]]).to(getattr(torch, dtype))
    row = rows_of(ma.record_torch(nn.Identity(), x.T, tmp_path)).iloc[-1]
    assert row["dtype"] == dtype
    assert ma.load_tensor(row).tolist() == [[1, 3], [-2, 96]]


def test_a_tensor_with_no_values_costs_one_row(x, tmp_path):
    recording = ma.record_torch(Net(lambda m, x: (x.to_sparse(), x.to("meta"))), x, tmp_path)
    assert ma.compare(recording, recording)["status"].tolist() == ["compared", "compared", "unmatched"]


@pytest.mark.parametrize("fails", [False, True])
def test_the_model_is_left_as_it_was(x, tmp_path, fails):
    def body(m, x):
        m.calls = m.calls + 1
        return m.drop(m.norm(x)) / (1 / (not fails))

    model = Net(body, norm=nn.BatchNorm1d(8), drop=nn.Dropout())
    model.register_buffer("calls", torch.tensor(0))
    state, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    if fails:
        with pytest.raises(ZeroDivisionError):
            ma.record_torch(model, x, tmp_path)
        assert not list(tmp_path.iterdir())
    else:
        ma.record_torch(model, x, tmp_path)
    assert all(torch.equal(value, state[name]) for name, value in model.state_dict().items())
    assert all(part.training and not part._forward_hooks and not part._forward_pre_hooks for part in model.modules())
    assert torch.equal(torch.get_rng_state(), random_state)
    assert torch.is_grad_enabled()


def test_tensors_are_not_kept_alive(x, tmp_path):
    outputs, alive = [], []
    model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(20)))

    def count(module, args, output):
        outputs.append(weakref.ref(output))
        alive.append(sum(reference() is not None for reference in outputs))

    for layer in model:
        layer.register_forward_hook(count)
    ma.record_torch(model, x, tmp_path)
    assert max(alive) == 2


def test_lazy_modules_vmap_and_a_container_that_holds_itself(x, tmp_path):
    model = Net(lambda m, x: m.b(torch.vmap(torch.sin)(m.a(x))), "b", a=nn.LazyLinear(8))
    model.settings = {}
    model.settings["all"] = model.settings
    assert "a:output:0" in edges_of(ma.record_torch(model, x, tmp_path))["b:input:0"][0]


def test_inference_mode(x, tmp_path):
    model = Net(lambda m, x: m.c(m.a(x).add_(m.b(x))), "a", "b", "c")
    with torch.inference_mode():
        recording = ma.record_torch(model, x + 1, tmp_path)
    assert edges_of(recording)["c:input:0"][0] == ["a:output:0", "b:output:0"]


def test_the_graph_has_a_stand_in_for_functional_ops(x, tmp_path):
    recording = ma.record_torch(Net(lambda m, x: m.norm(m.a(x) + x), "a", norm=nn.LayerNorm(8, 0.5)), x, tmp_path)
    graph = ma.read_graph(recording.graph).set_index("op")
    assert list(graph.loc["norm", "inputs"]) == ["norm(input):output:0"]
    assert sorted(graph.loc["norm(input)", "inputs"]) == ["(root)(x):output:0", "a:output:0"]
    assert graph.loc["norm", "attributes"]["eps"] == 0.5


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_transformer_is_clean_in_half_precision_until_an_epsilon_changes(dtype, tmp_path):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    model, x = nn.TransformerEncoder(layer, 3).eval(), torch.randn(2, 16, 32)
    golden = ma.record_torch(model, x, tmp_path / "golden")
    model, x = model.to(getattr(torch, dtype)), x.to(getattr(torch, dtype))
    assert ma.diagnose(ma.compare(ma.record_torch(model, x, tmp_path / "healthy"), golden)).empty
    model.layers[1].norm1.eps = 0.3
    suspects = ma.diagnose(ma.compare(ma.record_torch(model, x, tmp_path / "faulty"), golden))
    assert suspects["op"].tolist() == ["layers.1.norm1"]
    assert "eps" in suspects["evidence"].iloc[0]


def test_what_is_no_module_is_refused(x, tmp_path):
    with pytest.raises(TypeError, match=r"torch\.nn\.Module"):
        ma.record_torch(torch.relu, x, tmp_path)


def test_results_pair_by_key_when_one_run_has_more_of_them(x, tmp_path):
    model = Net(lambda m, x: {"logits": m.a(x), "state": x * 2}, "a")
    golden = ma.record_torch(model, x, tmp_path / "golden")
    model.body = lambda m, x: {"loss": x.sum(), "state": x * 2, "logits": m.a(x)}
    table = ma.compare(ma.record_torch(model, x, tmp_path / "actual"), golden).query("op == '(root)'")
    verdicts = dict(zip(table["label"], table["verdict"], strict=True))
    assert verdicts == {"x": "ok", "loss": "unknown", "state": "ok", "logits": "ok"}


def test_renaming_outranks_keys(x, tmp_path):
    first, second = nn.Linear(8, 8), nn.Linear(8, 8)
    golden = ma.record_torch(Net(lambda m, x: m.b(m.a(x)), a=first, b=second), x, tmp_path / "golden")
    actual = ma.record_torch(Net(lambda m, x: m.a(m.b(x)), b=first, a=second), x, tmp_path / "actual")
    assert set(ma.compare(actual, golden, rename={"a": "b", "b": "a"})["verdict"]) == {"ok"}


def test_a_fault_inside_a_returned_object_is_found(x, tmp_path):
    model = Net(lambda m, x: torch.distributions.Normal(m.a(x), x.exp()), "a")
    golden = ma.record_torch(model, x, tmp_path / "golden")
    model.body = lambda m, x: torch.distributions.Normal(m.a(x), x.exp() * 1.1)
    table = ma.compare(ma.record_torch(model, x, tmp_path / "actual"), golden)
    assert table.query("verdict == 'suspect'")["label"].tolist() == ["scale"]


def test_a_cache_that_is_passed_in_does_not_grow_and_is_a_result_of_the_whole_model_only(x, tmp_path):
    def body(m, x, cache):
        cache.keys.append(m.a(x))
        return torch.cat(cache.keys), cache

    model = Net(lambda m, x, cache: m.layer(x, cache), layer=Net(body, "a"))
    cache = SimpleNamespace(keys=[model.layer.a(x)])
    rows = rows_of(ma.record_torch(model, (x, cache), tmp_path))
    assert len(cache.keys) == 1
    assert rows.query("op == 'layer' and io == 'output'")["shape"].tolist() == [(64, 8)]
    assert rows.query("op == '(root)' and io == 'output'")["label"].tolist() == ["0", "1.keys.0", "1.keys.1"]


def test_a_table_that_grows_goes_back_with_its_noted_length(x, tmp_path):
    def body(m, x):
        if len(x) > m.length:
            m.length = len(x)
            m.register_buffer("table", torch.ones(len(x), 1))
        m.seen.append(len(x))
        return x * m.table[: len(x)]

    model = Net(body)
    model.length, model.seen = 4, []
    model.register_buffer("table", torch.ones(4, 1))
    ma.record_torch(model, x, tmp_path)
    assert (model.length, len(model.table), model.seen) == (4, 4, [])
    assert torch.equal(model(x), x)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_wrapped_and_compiled_parts_keep_their_names(x, tmp_path):
    model = nn.Sequential(nn.Sequential(nn.Linear(8, 8), nn.ReLU()), nn.Linear(8, 8))
    golden = ma.record_torch(model, x, tmp_path / "golden")
    model[0] = torch.compile(model[0], backend="eager")
    table = ma.compare(ma.record_torch(nn.DataParallel(model), x, tmp_path / "actual"), golden)
    assert set(table["verdict"]) == {"ok"}


def test_an_argument_that_only_the_actual_passes_on_takes_no_other_arguments_golden(tmp_path, x):
    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = Net(lambda _, x, mask=None: x + 1)

        def forward(self, x, mask=None, memory=None):
            return self.inner(x, mask) + memory

    actual = ma.record_torch(Layer(), {"x": x, "mask": torch.zeros(3), "memory": x}, tmp_path / "actual")
    table = ma.compare(actual, ma.record_torch(Layer(), {"x": x, "memory": x}, tmp_path / "golden"))
    assert table.set_index("tensor").loc["inner:input:1", "status"] == "unmatched"
