"""Replay against transformers: caches, padding, generation, and recordings from a GPU."""

import copy
import importlib.util
import json
import tarfile

import pytest

import msacc_nb as ma
from tests.support.runs import passes

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")  # transformers renames arguments between releases

IDS = torch.randint(3, 128, (2, 20), generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    sizes = {"vocab_size": 128, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2, initializer_range=0.15)
    return transformers.LlamaForCausalLM(config).eval()


def narrow(model, scale=1):
    model = copy.deepcopy(model).bfloat16()
    model.model.layers[1].self_attn.scaling *= scale
    return model


def named(table):
    return sorted(set(ma.diagnose(table)["op"]))


@pytest.mark.parametrize("scale", [1, 0.8])
def test_steps_hand_their_cache_on(model, tmp_path, scale):
    actual, cache = narrow(model, scale), None
    for step, ids in enumerate([IDS[:, :17], *IDS[:, 17:].split(1, 1)]):
        ma.record_torch(actual, {"input_ids": ids, "past_key_values": cache}, tmp_path / f"step{step}")
        with torch.no_grad():
            cache = actual(ids, past_key_values=cache).past_key_values
    table = ma.replay(tmp_path, model)
    assert set(table["status"]) == {"compared"}
    assert ma.diagnose(table)["op"].tolist() == ["model.layers.1.self_attn"] * 4 * (scale != 1)
    assert passes(table) == (scale == 1)
    with pytest.raises(ma.DumpError, match="steps before it"):
        ma.replay(tmp_path, model, step=2)


def test_generation_is_checked_past_a_token_that_differs(model):
    def generate(model):
        return model.generate(IDS[:1], max_new_tokens=6, min_new_tokens=6, do_sample=False)

    actual, dump = narrow(model), {}
    actual.lm_head.weight.data[generate(model)[0, 21]] = 0
    for name in ("model.embed_tokens", "model.layers.0", "model.layers.1", "lm_head"):
        actual.get_submodule(name).register_forward_hook(
            lambda _, __, y, name=name: dump.update({name + f"#{len(dump) // 4}" * (len(dump) > 3): y.clone()})
        )
    assert not generate(actual).equal(generate(model))
    table = ma.replay(dump, model, generate)
    assert named(table) == ["lm_head"]
    assert table["local_error"].notna().all()


def test_what_a_kernel_leaves_in_the_padding_is_not_put_into_the_model(model):
    actual, dump, mask = narrow(model), {}, torch.ones_like(IDS)
    mask[0, :6] = 0
    for number, layer in enumerate(actual.model.layers):
        layer.register_forward_hook(
            lambda _, __, y, number=number: dump.update(
                {f"model.layers.{number}": y.masked_fill(mask[..., None] == 0, torch.nan)}
            )
        )
    actual(IDS, mask)
    assert passes(ma.replay(dump, model, {"input_ids": IDS, "attention_mask": mask}))


def test_recordings_from_a_gpu(samples, tmp_path):
    with tarfile.open(samples / "gpu/runs.tar.xz") as archive:
        archive.extractall(tmp_path, [one for one in archive if "tinysmol" in one.name], filter="data")
    spec = importlib.util.spec_from_file_location("smollm2", samples / "gpu/smollm2.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    reference, runs = module.reference(), json.loads((samples / "gpu/truth.json").read_text())
    for run in (runs := [run for run in runs if run["actual"].startswith("tinysmol")]):
        table = ma.replay(tmp_path / run["actual"], reference, **run.get("options", {}))
        assert (named(table), passes(table)) == (sorted(run["culprits"]), not run["culprits"]), run["actual"]
    assert len(runs) == 5


def test_the_benchmark_on_a_pretrained_model():
    from benchmarks.replay_faults import FIVE, HEALTHY, Bench

    bench = Bench("MiniLM", seed=0)
    bench.ways = bench.ways[:2]
    outcomes = [
        (measure, is_met, about)
        for measure, _, is_met, _, about in bench.outcomes(1, ["recording"], ["narrow accumulator"])
    ]
    assert [outcome for outcome in outcomes if not outcome[1]] == []
    assert len({measure for measure, *_ in outcomes} - {HEALTHY, FIVE}) == 1


@pytest.mark.parametrize("names", [None, ["model.layers.0", "model.layers.1"]], ids=["recording", "blocks"])
def test_rounded_frequencies_are_healthy_and_hide_no_rounded_angles(model, tmp_path, names):
    from benchmarks.real_models.bugs import BUGS

    ids = torch.randint(3, 128, (1, 600), generator=torch.Generator().manual_seed(0))

    def replayed(change):
        change((actual := narrow(model)).model.rotary_emb)
        dump = ma.read_dump(ma.record_torch(actual, ids, tmp_path, overwrite=True))
        return ma.replay(dump.query("op in @names and io == 'output'") if names else dump, model, ids)

    rounded = replayed(lambda _: None)
    exact = replayed(lambda rotary: setattr(rotary, "inv_freq", model.model.rotary_emb.inv_freq))
    assert passes(rounded) and passes(exact)
    assert [table["remark"].str.contains("frequencies were rounded").any() for table in (rounded, exact)] == [
        True,
        False,
    ]
    assert named(replayed(BUGS["RoPE precision"].plant)) == (names or ["model.rotary_emb"])
