"""safetensors and .npz, as their own libraries write them."""

import json
import os
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from safetensors.numpy import save_file

import msacc_nb as ma
from msacc_nb.containers import payload
from tests.support.layer import NAMES, chain, saved

X = np.arange(24, dtype="float32").reshape(2, 3, 4)
WRITERS = {
    "safetensors": lambda path, content: save_file(content, path),
    "npz": lambda path, content: np.savez(path, **content),
    "packed.npz": lambda path, content: np.savez_compressed(path, **content),
}
NUMBERS = st.sampled_from(["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"])


def loaded(path):
    return {row.op: ma.load_tensor(row) for row in ma.read_dump(path).itertuples()}


@pytest.mark.parametrize("suffix", WRITERS)
@given(
    content=st.dictionaries(
        st.text("abc./层 ", min_size=1, max_size=8).map("k{}x".format),
        arrays.arrays(NUMBERS, arrays.array_shapes(min_dims=0, min_side=0, max_side=4)),
        min_size=1,
        max_size=4,
    )
)
def test_whatever_the_library_saves_is_read(tmp_path_factory, suffix, content):
    path = tmp_path_factory.getbasetemp() / f"any.{suffix}"
    WRITERS[suffix](path, content)
    found = loaded(path)
    assert found.keys() == content.keys()
    for name, array in content.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


@pytest.mark.parametrize(
    ("dtype", "data", "values"),
    [
        ("BF16", b"\x80\x3f\x00\xc0", [1, -2]),
        ("F8_E4M3", b"\x38\x7e", [1, 448]),
        ("F8_E5M2", b"\x3c\xc0", [1, -2]),
        ("F8_E8M0", b"\x7f\x80", [1, 2]),
        ("F4", b"\xf2", [1, -6]),
    ],
)
def test_narrow_floats_worked_by_hand(tmp_path, dtype, data, values):
    entry = {"dtype": dtype, "shape": [2], "data_offsets": [0, len(data)]}
    header = json.dumps({"__metadata__": {"format": "pt"}, "x": entry}).encode() + b"   "
    (tmp_path / "a.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + data)
    assert loaded(tmp_path)["x"].astype(float).tolist() == values


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize(
    ("files", "ops"),
    [
        ({"one": ["a", "b"]}, ["a", "b"]),
        ({"one": ["a", "b"], "two": ["c"]}, ["a", "b", "c"]),
        ({"one": ["data"], "two": ["data"]}, ["one", "two"]),
        ({"one": ["in", "out"], "two": ["in", "out"]}, ["one.in", "one.out", "two.in", "two.out"]),
    ],
)
def test_keys_name_the_tensors_unless_files_repeat_them(tmp_path, suffix, files, ops):
    for stem, keys in files.items():
        WRITERS[suffix](tmp_path / f"{stem}.{suffix.rpartition('.')[2]}", dict.fromkeys(keys, X))
    assert sorted(loaded(tmp_path)) == ops


@pytest.mark.parametrize("suffix", ["npz", "packed.npz"])
def test_an_npz_keeps_the_order_of_saving(tmp_path, suffix):
    WRITERS[suffix](tmp_path / "a.npz", chain(faulty="o_proj"))
    table = ma.compare(tmp_path / "a.npz", saved(tmp_path / "g", chain("float32")))
    assert (table["op"].tolist(), ma.diagnose(table)["op"].tolist()) == (NAMES, ["o_proj"])


def write_checkpoint(folder, weights, shards):
    folder.mkdir()
    names = [f"model-{number:05d}-of-{shards:05d}.safetensors" for number in range(1, shards + 1)]
    weight_map = {key: names[number % shards] for number, key in enumerate(weights)}
    for name in names:
        save_file({key: value for key, value in weights.items() if weight_map[key] == name}, folder / name)
    for index in ("model.safetensors.index.json", "pytorch_model.bin.index.json"):
        files = {key: name.replace("safetensors", index.split(".")[1]) for key, name in weight_map.items()}
        (folder / index).write_text(json.dumps({"metadata": {}, "weight_map": files}))
    (folder / "config.json").write_text("{}")
    return folder


def test_checkpoints_pair_however_they_are_sharded(tmp_path):
    weights = {f"{name}.weight": value for name, value in chain("float32").items()}
    changed = {key: value.astype(ml_dtypes.bfloat16) for key, value in weights.items()}
    changed |= {key: 2 * changed[key] for key in ("act.weight", "norm.weight")}
    actual, golden = write_checkpoint(tmp_path / "a", changed, 3), write_checkpoint(tmp_path / "g", weights, 2)
    for path in (actual, actual / "model.safetensors.index.json"):
        table = ma.compare(path, golden)
        assert table["status"].tolist() == ["compared"] * 8
        assert sorted(ma.diagnose(table)["op"]) == ["act.weight", "norm.weight"]
        assert "order" not in ma.finding(table)
    (actual / "model-00003-of-00003.safetensors").unlink()
    lost = ma.compare(actual, golden).query("status == 'error'")
    assert sorted(lost["op"]) == ["gate.weight", "q_proj.weight"]
    assert lost["reason"].str.contains("00003.safetensors does not exist").all()


def test_shards_that_torch_saved(tmp_path):
    torch = pytest.importorskip("torch")
    for number, key in enumerate("ab", 1):
        torch.save({key: torch.ones(2)}, tmp_path / f"pytorch_model-0000{number}-of-00002.bin")
    assert list(loaded(tmp_path)) == ["a", "b"]


def test_damage_costs_the_entry_or_else_the_file(tmp_path):
    np.savez(tmp_path / "objects.npz", good=X, bad=np.array([None]))
    save_file({"first": X, "second": X}, tmp_path / "cut.safetensors")
    os.truncate(tmp_path / "cut.safetensors", (tmp_path / "cut.safetensors").stat().st_size - 1)
    (tmp_path / "pointer.safetensors").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
    (tmp_path / "half.npz").write_bytes((tmp_path / "objects.npz").read_bytes()[:200])
    errors = ma.read_dump(tmp_path).set_index("op")["error"]
    expected = {"bad": "pickled", "second": "truncated", "pointer": "git lfs pull", "half": "truncated"}
    assert {op: expected.get(op, "") in error and bool(error) for op, error in errors.items()} == {
        **dict.fromkeys(expected, True),
        **dict.fromkeys(("good", "first"), False),
    }


@pytest.mark.parametrize("suffix", WRITERS)
@given(changes=st.lists(st.tuples(st.integers(0, 10_000), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_changed_byte_never_raises(tmp_path_factory, suffix, changes):
    path = tmp_path_factory.getbasetemp() / f"changed.{suffix}"
    WRITERS[suffix](path, {"x": X})
    content = bytearray(path.read_bytes())
    for position, byte in changes:
        content[position % len(content)] = byte
    path.write_bytes(content)
    row = ma.compare(path, X).iloc[0]
    assert row.status == "compared" or row.reason


@pytest.mark.parametrize("in_memory", [1 << 20, 0])
def test_any_part_of_a_compressed_array_is_read(tmp_path, monkeypatch, small_blocks, in_memory):
    monkeypatch.setattr(payload, "MOST_IN_MEMORY", in_memory)
    small_blocks(64)
    whole = np.random.default_rng(0).normal(size=(40, 30))
    np.savez_compressed(tmp_path / "g.npz", c=whole, f=np.asfortranarray(whole))
    for rank, part in enumerate(np.split(whole, 2, axis=1)):
        saved(tmp_path / f"a/rank{rank}", {"c": part, "f": part + rank})
    table = ma.compare(tmp_path / "a", tmp_path / "g.npz", shard_axis=1)
    assert table["max_abs_error"].tolist() == pytest.approx([0, 0, 0, 1])
    np.testing.assert_array_equal(ma.load_pair(table.iloc[3], window=np.s_[5:9])[1], whole[5:9, 15:])


@pytest.mark.slow
@pytest.mark.parametrize("suffix", WRITERS)
def test_memory_does_not_grow_with_a_tensor(tmp_path, suffix):
    large = np.zeros(1 << 26, "float32")
    WRITERS[suffix](tmp_path / f"g.{suffix}", {"x": large})
    large[-1] = 1
    WRITERS[suffix](tmp_path / f"a.{suffix}", {"x": large})
    ma.compare({"x": X + 1}, {"x": X})
    tracemalloc.start()
    try:
        table = ma.compare(tmp_path / f"a.{suffix}", tmp_path / f"g.{suffix}")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (table["differing"].tolist(), peak < large.nbytes / 2) == ([1], True)


@pytest.mark.parametrize("suffix", ["safetensors", "npz"])
def test_a_files_names_do_not_depend_on_its_neighbours(tmp_path, suffix):
    for side, layers in (("a", 1), ("g", 3)):
        (tmp_path / side).mkdir()
        for layer in range(layers):
            WRITERS[suffix](tmp_path / side / f"layer{layer}.{suffix}", {"q": X + layer, "k": X})
    for actual in (tmp_path / "a", tmp_path / f"a/layer0.{suffix}"):
        compared = ma.compare(actual, tmp_path / "g").query("status == 'compared'")
        assert (sorted(compared["op"]), compared["max_abs_error"].max()) == (["layer0.k", "layer0.q"], 0)
    assert (ma.compare(tmp_path / "g", tmp_path / "a")["status"] == "compared").sum() == 2
    WRITERS[suffix](tmp_path / f"logits.{suffix}", {"data": X})
    assert ma.compare(tmp_path / f"logits.{suffix}", {"logits": X})["status"].tolist() == ["compared"]


def test_text_in_an_npz_fails_no_check(tmp_path):
    for side in "ag":
        np.savez(tmp_path / f"{side}.npz", prompt="hello", x=X)
    ma.assert_healthy(table := ma.compare(tmp_path / "a.npz", tmp_path / "g.npz"))
    assert "'prompt'" in ma.finding(table)
