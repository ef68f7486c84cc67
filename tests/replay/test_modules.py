"""Replay against PyTorch modules that do awkward things."""

import copy
import gc
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import msacc_nb as ma
from tests.support.msprobe import write_process
from tests.support.runs import passes

torch = pytest.importorskip("torch")
nn = torch.nn

WIDTH = 48
HALVES = [torch.bfloat16, torch.float16]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.act, self.down = nn.Linear(WIDTH, 96), nn.ReLU(inplace=True), nn.Linear(96, WIDTH)
        self.scale = 1.0
        nn.init.normal_(self.norm.weight, 1, 0.3)

    def forward(self, x):
        q, k, v = (part.unflatten(-1, (4, -1)).transpose(1, 2) for part in self.qkv(self.norm(x)).chunk(3, -1))
        x = x + self.out(
            nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, scale=self.scale)
            .transpose(1, 2)
            .flatten(2)
        )
        hidden = self.up(x)
        self.act(hidden)  # only its write in place is used
        return x + self.down(hidden)


class Net(nn.Module):
    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.embed, self.head = nn.Embedding(50, WIDTH), nn.Linear(WIDTH, 50)
        self.blocks = nn.ModuleList(Block() for _ in range(4))
        self.eval()

    def forward(self, ids):
        x = self.embed(ids)
        for block in self.blocks:
            x = block(x)
        return self.head(x)


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.gate = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 8)
        self.experts = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(8))
        self.is_reversed = False

    def forward(self, x):
        x = self.first(x)
        weights, chosen = self.gate(x).float().softmax(-1).topk(2)
        total = torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            tokens, places = (one.flip(0) if self.is_reversed else one for one in torch.where(chosen == number))
            total.index_add_(0, tokens, expert(x[tokens]) * weights[tokens, places, None].to(x.dtype))
        return total


IDS = torch.randint(50, (2, 24), generator=torch.Generator().manual_seed(0))
LINEARS = [name for name, part in Net().named_modules() if isinstance(part, nn.Linear)]


def spoilt(model, dtype=torch.bfloat16, names=(), size=0.02):
    model, generator = copy.deepcopy(model), torch.Generator().manual_seed(1)
    for weight in (model.get_submodule(name).weight.data for name in names):
        weight += size * weight.std() * torch.randn(weight.shape, generator=generator)
    return model.to(dtype)


def outputs_of(model, inputs, names):
    """A dump as a user's own hooks make it."""
    saved = {}
    for name in names:
        model.get_submodule(name).register_forward_hook(
            lambda _, __, y, name=name: saved.update({name: y.float().clone()})
        )
    with torch.no_grad():
        model(inputs)
    return saved


def named(table):
    return sorted(set(ma.diagnose(table)["op"]))


@pytest.fixture
def record(tmp_path):
    return lambda model, inputs=IDS: ma.record_torch(model, inputs, tmp_path / "actual", overwrite=True)


def test_local_error_is_the_ops_own_and_impact_is_its_share():
    """The second layer is 1.1 times too large and the third 1.05, so the output is 15.5% off."""
    torch.manual_seed(0)
    model, x = nn.Sequential(*(nn.Linear(8, 8, bias=False) for _ in range(4))), torch.randn(32, 8)
    actual = copy.deepcopy(model)
    actual[1].weight.data *= 1.1
    actual[2].weight.data *= 1.05
    table = ma.replay(outputs_of(actual, x, "0123"), model, x)
    assert table["rel_l2_error"].tolist() == pytest.approx([0, 0.1, 0.155, 0.155], abs=1e-5)
    assert table["local_error"].tolist() == pytest.approx([0, 0.1, 0.05, 0], abs=1e-5)
    assert table["verdict"].tolist() == ["ok", "suspect", "suspect", "affected"]
    assert table["kind"].tolist() == ["", "scale", "scale", ""]
    assert "1.05" in table["evidence"][2]  # not the 1.155 that it has against the golden
    assert table["impact"].tolist() == pytest.approx([0, 0.77, 0.23, 0], abs=0.02)
    mine, replayed = ma.load_pair(table.iloc[2], local=True)
    assert mine == pytest.approx(1.05 * replayed, abs=1e-5)


@settings(max_examples=8)
@given(st.sets(st.sampled_from(LINEARS), max_size=5), st.sampled_from(HALVES))
def test_any_few_faults_are_named_and_nothing_else(tmp_path_factory, culprits, dtype):
    model, size = Net(), 0.02 if dtype == torch.bfloat16 else 0.005
    run = ma.record_torch(spoilt(model, dtype, sorted(culprits), size), IDS, tmp_path_factory.mktemp("actual"))
    table = ma.replay(run, model)
    assert (named(table), passes(table)) == (sorted(culprits), not culprits)
    assert table[["local_error", "local_noise", "impact"]].notna().all(axis=None)
    assert table["impact"].sum() == pytest.approx(1)


def test_code_between_modules_is_blamed_on_the_module_around_it(record):
    actual = spoilt(Net(), names=["blocks.1.up"])
    actual.blocks[1].scale = actual.blocks[3].scale = 0.9
    table = ma.replay(record(actual), Net())
    assert named(table) == ["blocks.1", "blocks.1.up", "blocks.3"]
    row = table.query("op == 'blocks.3' and verdict == 'suspect'").iloc[0]
    assert row["local_error"] > 5 * row["local_noise"]
    assert "blocks.3.out:input:0" in row["evidence"]


@pytest.mark.parametrize("dtype", [*HALVES, torch.float32])
def test_one_tensor_a_block_is_enough(dtype):
    names, actual = [f"blocks.{number}" for number in range(4)], spoilt(Net(), dtype)
    assert passes(ma.replay(outputs_of(copy.deepcopy(actual), IDS, names), Net(), IDS))
    actual.blocks[0].scale = actual.blocks[2].scale = 0.7
    assert named(ma.replay(outputs_of(actual, IDS, names), Net(), IDS)) == ["blocks.0", "blocks.2"]


def test_a_module_that_is_called_twice_is_judged_call_by_call(record):
    model = Net()
    model.blocks[2] = model.blocks[0]
    actual, calls = spoilt(model), iter([1, 1.05])
    assert passes(ma.replay(record(actual), model))
    actual.blocks[0].down.register_forward_hook(lambda _, __, y: y * next(calls))
    assert ma.diagnose(ma.replay(record(actual), model))["tensor"].tolist() == ["blocks.0.down#1:output:0"]


def test_a_fault_in_a_module_that_hands_on_its_input_spoils_no_other_reader(record):
    class Skip(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.drop, self.last = nn.Linear(8, 8), nn.Dropout(0.5), nn.Linear(8, 8)

        def forward(self, x):
            x = self.first(x)
            return self.drop(x) + self.last(x)

    torch.manual_seed(0)
    model, x = Skip().eval(), torch.randn(16, 8)
    run = record(copy.deepcopy(model).train(), x)
    assert named(ma.replay(run, model)) == ["drop"]
    torch.manual_seed(1)
    table = ma.replay(run, model.train()).set_index("tensor")
    assert named(table) == []
    assert np.isnan(table.loc["drop:output:0", "local_error"])
    assert "not replayed" in table.loc["drop:output:0", "remark"]
    assert table.loc["(root):output:0", "verdict"] == "ok"  # two dumps could not check what follows the dropout


def test_tokens_that_got_other_experts_are_no_fault(record):
    model, x = Experts(), torch.randn(400, WIDTH)
    run = record(spoilt(model), x.bfloat16())
    table = ma.replay(run, model, x, out=run.path.parent / "golden")
    assert (ma.compare(run, run.path.parent / "golden")["status"] == "error").any()
    assert passes(table)
    assert named(ma.replay(record(spoilt(model, names=["experts.3"]), x.bfloat16()), model)) == ["experts.3"]


def test_an_expert_may_take_its_tokens_in_any_order(record):
    model, x = Experts(), torch.randn(100, WIDTH)
    actual = copy.deepcopy(model)
    actual.is_reversed = True
    assert passes(ma.replay(record(actual, x), model))
    assert named(ma.replay(record(spoilt(actual, torch.float32, ["experts.3"]), x), model)) == ["(root)"]


def test_without_the_routing_only_close_calls_are_let_off():
    model, x = nn.Sequential(Experts()), torch.randn(400, WIDTH)
    assert passes(ma.replay(outputs_of(spoilt(model), x.bfloat16(), "0"), model, x))
    actual = spoilt(model, names=["0.experts.3"], size=0.2)
    assert named(ma.replay(outputs_of(actual, x.bfloat16(), "0"), model, x)) == ["0"]


def test_a_nan_is_blamed_where_it_starts(record):
    actual = spoilt(Net(), torch.float16, ["blocks.0.out"])
    actual.blocks[2].up.register_forward_hook(lambda _, __, y: y.index_fill(1, torch.tensor([5]), torch.nan))
    table = ma.replay(record(actual), Net())
    assert ma.diagnose(table)[["op", "kind"]].values.tolist() == [
        ["blocks.2.up", "overflow"],
        ["blocks.0.out", "unknown"],
    ]
    assert "ok" not in set(table.query("nonfinite_mismatches > 0")["verdict"])
    assert table.loc[table["impact"].idxmax(), "op"] == "blocks.2.up"


@pytest.mark.parametrize("dtype", [*HALVES, torch.float32])
def test_a_half_precision_accumulator_is_found(record, dtype):
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(64, 2048), nn.GELU(), nn.Linear(2048, 64)), torch.randn(16, 64)
    actual, half = spoilt(model, dtype), torch.float16 if dtype == torch.float32 else dtype

    def product(x):
        total = torch.zeros(16, 64, dtype=half)
        for part, weight in zip(x.split(32, 1), actual[2].weight.split(32, 1), strict=True):
            total += (part.float() @ weight.float().T).to(half)
        return total.to(dtype) + actual[2].bias

    actual[2].forward = product
    assert ma.diagnose(ma.replay(record(actual, x.to(dtype)), model))[["op", "kind"]].values.tolist() == [
        ["2", "precision"]
    ]


def test_the_model_is_left_as_it_was_after_three_passes(record):
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True)), torch.randn(4, 3, 8, 8)
    run, before, calls = record(spoilt(model), x.bfloat16()), copy.deepcopy(model.state_dict()), []
    hook, random_state, given_x = (
        model.register_forward_pre_hook(lambda *_: calls.append(1)),
        torch.get_rng_state(),
        x.clone(),
    )
    assert passes(ma.replay(run, model, x))
    hook.remove()
    assert len(calls) == 3
    assert all(
        value.dtype == before[name].dtype and value.equal(before[name]) for name, value in model.state_dict().items()
    )
    assert x.equal(given_x) and torch.get_rng_state().equal(random_state) and model.training
    assert not any(part._forward_hooks or part._forward_pre_hooks for part in model.modules())


def test_few_tensors_are_alive_at_once(record):
    model, x = nn.Sequential(*(nn.Linear(8, 8) for _ in range(30))), torch.randn(4, 8)
    run, made, most = record(spoilt(model, names=["3", "9"]), x.bfloat16()), [], []
    for part in model:
        part.register_forward_hook(lambda _, __, y: made.append(weakref.ref(y)))
    model[-1].register_forward_hook(lambda *_: most.append(sum(one() is not None for one in made)))
    gc.collect()
    ma.replay(run, model)
    assert max(most) <= 5


def test_a_reference_in_16_bits_is_still_run_in_float32(record):
    table = ma.replay(record(spoilt(Net(), names=["blocks.2.qkv"])), Net().bfloat16())
    assert named(table) == ["blocks.2.qkv"]


def test_a_model_that_cannot_run_in_the_narrow_type_has_its_values_rounded(record):
    model = Net()

    def refuse(_, inputs):
        if inputs[0].dtype != torch.float32:
            raise NotImplementedError("no kernel")

    run = record(spoilt(model, names=["blocks.1.down"]))
    model.blocks[1].norm.register_forward_pre_hook(refuse)
    assert named(ma.replay(run, model)) == ["blocks.1.down"]


def test_autocast_is_healthy(tmp_path):
    with torch.autocast("cpu", torch.bfloat16):
        run = ma.record_torch(Net(), IDS, tmp_path)
    assert passes(ma.replay(run, Net()))


def quantised(model):
    model = copy.deepcopy(model)
    for name in LINEARS[1:]:
        weight = model.get_submodule(name).weight.data
        step = weight.abs().amax(1, keepdim=True) / 7
        weight.copy_((weight / step).round() * step)
    return model


def test_a_quantised_dump_belongs_to_its_float_model(record):
    run = record(quantised(Net()))
    table = ma.replay(run, Net())
    assert named(table) == sorted(LINEARS[1:])
    assert sorted(ma.keep_float32(table, limit=99).split()) == sorted(LINEARS[1:])  # and not the head
    assert passes(ma.replay(run, Net(), precision="int4"))
    actual = quantised(Net())
    actual.blocks[2].scale = 0.9
    assert named(ma.replay(record(actual), Net(), precision="int4")) == ["blocks.2"]


def test_impact_follows_what_reaches_the_output_and_not_the_size_of_the_error(record):
    model = Net()
    model.blocks[1].down.weight.data *= 0.01
    actual = spoilt(spoilt(model, torch.float32, ["blocks.1.up"], 0.3), torch.float32, ["blocks.2.down"], 0.05)
    for reruns in (0, 16):
        table = ma.replay(record(actual), model, reruns=reruns)
        assert table.loc[table["local_error"].idxmax(), "op"] == "blocks.1.up"
        assert ma.keep_float32(table, limit=1) == "blocks.2.down\n"
    bars, left = ma.plots.savings(table).data
    assert bars.y[0] > 0.9 and left.y[-1] == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize(
    ("model", "inputs", "words"),
    [
        (lambda: Net(seed=1), IDS, "model does not belong.*same checkpoint"),
        (
            lambda: spoilt(Net(), torch.float32, [*LINEARS, "embed", *(f"blocks.{n}.norm" for n in range(4))], 0.1),
            IDS,
            "model does not belong",
        ),
        (Net, IDS.flip(1), r"inputs do not belong.*\(root\):input:0"),
        (Net, IDS[:, :9], "do not belong.*shapes differ"),
    ],
    ids=["another seed", "fine-tuned", "other tokens", "fewer tokens"],
)
def test_what_does_not_belong_gets_one_error(record, tmp_path, model, inputs, words):
    with pytest.raises(ma.DumpError, match=words):
        ma.replay(record(spoilt(Net())), model(), inputs, out=tmp_path / "golden")
    assert list((tmp_path / "golden").iterdir()) == []


def test_other_inputs_are_noticed_in_a_dump_that_lacks_them():
    dump = outputs_of(spoilt(Net()), IDS, ["blocks.0", "blocks.1"])
    with pytest.raises(ma.DumpError, match=r"inputs do not seem to belong.*blocks\.0"):
        ma.replay(dump, Net(), (IDS + 1) % 50)
    with pytest.raises(ma.DumpError, match="Pass them as inputs="):
        ma.replay(dump, Net())
    assert passes(ma.replay({"ids": IDS} | dump, Net()))


def test_an_msprobe_dump_of_modules(tmp_path):
    actual, calls = spoilt(Net(), torch.float16, ["blocks.3.qkv"]), {}
    for name, part in actual.named_modules():
        if name and name != "blocks":
            key = f"Module.{name}.{type(part).__name__}.forward.0"
            part.register_forward_pre_hook(lambda part, x: setattr(part, "seen", x[0].detach().clone().numpy()))
            part.register_forward_hook(
                lambda part, _, y, key=key: calls.update(
                    {key: {"input_args": [part.seen], "output": [y.detach().clone().numpy()]}}
                )
            )
    actual.blocks[0].scale = 0.9
    actual(IDS)
    table = ma.replay(write_process(tmp_path / "step0/rank0", calls), Net())
    assert named(table) == ["Module.blocks.0.Block.forward.0", "Module.blocks.3.qkv.Linear.forward.0"]
    assert table["local_error"].notna().all()
    assert ma.keep_float32(table, limit=2).split() in (["blocks.0", "blocks.3.qkv"], ["blocks.3.qkv", "blocks.0"])


def test_an_msprobe_dump_of_functions(tmp_path):
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(32, 32), nn.GELU(), nn.Linear(32, 32), nn.Linear(32, 32)), torch.randn(16, 32)
    names, calls = ["linear.0", "gelu.0", "linear.1", "linear.2"], {}
    with torch.no_grad():
        for name, part in zip(names, spoilt(model, torch.float32, ["2"]), strict=True):
            given = [one.detach().numpy() for one in (x, *part.parameters())]
            calls[f"Functional.{name}.forward"] = {"input_args": given, "output": [(x := part(x)).numpy()]}
    suspects = ma.diagnose(ma.replay(write_process(tmp_path / "step0/rank0", calls), model))
    assert suspects["op"].tolist() == ["Functional.linear.1.forward"]
    assert "weights differ" in suspects["evidence"].item()


def test_msprobes_own_files(samples):
    """The dump holds the weights, and its LayerNorm has another epsilon."""

    class Sample(nn.Module):
        def forward(self, x):
            first, norm, last = self.children()
            return last(nn.functional.gelu(norm(first(x))))

    model, rows = Sample(), ma.read_dump(samples / "msprobe/fp32_tensor")
    rows = rows[rows["msprobe_name"].str.startswith("Module.") & (rows["direction"] == "forward")]
    parts = [nn.Linear(16, 32), nn.LayerNorm(32), nn.Linear(32, 4)]
    for (op, call), part in zip(rows.groupby("op", sort=False), parts, strict=True):
        weights = call[call["label"].isin(["weight", "bias"])]
        part.load_state_dict({row["label"]: torch.tensor(ma.load_tensor(row)) for _, row in weights.iterrows()})
        model.add_module(op.split(".")[1], part)
    assert named(ma.replay(samples / "msprobe/bf16_tensor", model)) == []
    assert named(ma.replay(samples / "msprobe/fp32_eps_tensor", model)) == ["Module.norm.LayerNorm.forward.0"]


def test_a_result_that_its_precision_ruins_does_not_pass(record):
    class Centre(nn.Module):
        def forward(self, x):
            return (x + 1000) - 1000

    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(8, 8), Centre(), nn.Linear(8, 8, bias=False)), torch.randn(32, 8)
    table = ma.replay(record(spoilt(model), x.bfloat16()), model)
    assert ma.diagnose(table)[["op", "kind"]].values.tolist() == [["1", "drift"]]


def test_wrong_weights_are_found_behind_a_bias_that_dwarfs_them(record):
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(64, 256)), torch.randn(80, 6) @ torch.randn(6, 64) + torch.randn(80, 64)
    nn.init.normal_(model[0].bias, std=12)
    table = ma.replay(record(spoilt(model, names="0"), x.bfloat16()), model)
    assert named(table) == ["0"] and (table["local_error"] < 2 * table["local_noise"]).all()
    twice_rounded = spoilt(model)
    twice_rounded[0].forward = lambda x: (
        (x @ twice_rounded[0].weight.T + twice_rounded[0].bias / 3) + twice_rounded[0].bias * 2 / 3
    )
    assert passes(ma.replay(record(twice_rounded, x.bfloat16()), model))


@pytest.mark.parametrize("half_step", [0, 1 << 12], ids=["cut", "rounded"])
def test_float32_products_in_11_bits_are_healthy(record, half_step):
    def short(values):
        return ((values.view(torch.int32) + half_step) & -(1 << 13)).view(torch.float32)

    actual = Net()
    for part in map(actual.get_submodule, LINEARS):
        part.weight.data = short(part.weight.data)
        part.forward = lambda x, part=part: nn.functional.linear(short(x), part.weight, part.bias)
    assert passes(ma.replay(record(actual), Net()))
    assert passes(ma.replay(outputs_of(actual, IDS, ["blocks.0", "blocks.1", "head"]), Net(), IDS))


def test_the_users_own_tensors_are_never_written_to(record):
    class Shifted(nn.Sequential):
        def forward(self, x):
            torch.rand(())  # as for a layer that training may drop
            return self[0](x.detach()) + self[1](shift.to(x.dtype))

    torch.manual_seed(0)
    model, (x, shift) = Shifted(nn.Linear(8, 8), nn.Linear(8, 8)), torch.randn(2, 16, 8)
    run, before = record(spoilt(model, names="0"), x.bfloat16()), torch.stack([x, shift])
    table = ma.replay(run, model, lambda model: model(x))
    assert named(table) == ["0"] and table["local_error"].notna().all()
    assert torch.stack([x, shift]).equal(before)
