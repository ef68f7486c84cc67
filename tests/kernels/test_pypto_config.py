import json

import pytest

import msacc_nb as ma

DEFAULTS = "global.pass.default_pass_configs"
ENTRY = "global.pass_strategies.PVC2_OOO.ExpandFunction"


def write_config(path, entry=None, *, enabled=True, strategy="PVC2_OOO", **sections):
    entries = {"ExpandFunction": {"dump_graph": True} if entry is None else entry}
    shared = {
        "host": {"strategy": strategy} if strategy else {},
        "pass": {"default_pass_configs": {"pre_check": True}} | ({"enable_pass_configs": True} if enabled else {}),
        "pass_strategies": {"PVC2_OOO": entries, "OOO": {"Other": {"disable_pass": True}}},
    }
    path.write_text(json.dumps({"global": shared, **sections}))
    return path


def switched_on(table, name):
    rows = table[table["pass_name"] == name]
    assert {"dump_graph", "RESUME_PATH"} <= set(rows["setting"])
    return {row.setting: row.source for row in rows.itertuples() if row.value}


def test_entry_lies_over_defaults(tmp_path):
    entry = {"dump_graph": True, "RESUME_PATH": "x.json", "use_max_freq_label": True, "colour": True}
    table = ma.read_pypto_config(write_config(tmp_path / "c.json", entry), passes="Mine")
    own = dict.fromkeys(("dump_graph", "RESUME_PATH", "use_max_freq_label"), ENTRY)
    assert switched_on(table, "ExpandFunction") == {"pre_check": DEFAULTS, **own}
    for name in ("AutoCast", "Mine", "*"):
        assert switched_on(table, name) == {"pre_check": DEFAULTS}


@pytest.mark.parametrize("entry", [{}, {"dump_graph": True}])
def test_an_entry_loses_even_the_defaults_while_entries_are_off(tmp_path, entry):
    table = ma.read_pypto_config(write_config(tmp_path / "c.json", entry, enabled=False))
    assert switched_on(table, "ExpandFunction") == {}
    assert switched_on(table, "AutoCast") == {"pre_check": DEFAULTS}


def test_strategy_is_ooo_if_absent(tmp_path):
    table = ma.read_pypto_config(write_config(tmp_path / "c.json", strategy=None), passes=["ExpandFunction"])
    assert "disable_pass" in switched_on(table, "Other")
    assert "dump_graph" not in switched_on(table, "ExpandFunction")


@pytest.mark.parametrize(
    ("debug", "expand", "cast"),
    [
        ({"dump_pass_graph": ["AutoCast"]}, set(), {"dump_graph", "print_graph"}),
        ({"compile_debug_mode": 1}, *[{"dump_graph", "print_graph"}] * 2),
        ({"compile_debug_mode": 1, "dump_pass_graph": ["X"]}, *[{"dump_graph", "print_graph", "print_program"}] * 2),
    ],
)
def test_debug_section_has_the_last_word(tmp_path, debug, expand, cast):
    table = ma.read_pypto_config(write_config(tmp_path / "c.json", debug=debug))
    assert set(switched_on(table, "ExpandFunction")) - {"pre_check"} == expand
    assert set(switched_on(table, "AutoCast")) - {"pre_check"} == cast


def test_other_settings_are_flattened_and_top_level_pass_is_no_switch(tmp_path):
    sections = {"verify": {"pass_verify_error_tol": [0.001, 0.01]}, "pass": {"disable_pass": True}}
    table = ma.read_pypto_config(write_config(tmp_path / "c.json", **sections))
    written = table.query("pass_name == ''").set_index("setting")["value"]
    assert written["verify.pass_verify_error_tol"] == [0.001, 0.01]
    assert written["pass.disable_pass"] is True
    assert "disable_pass" not in switched_on(table, "*")


@pytest.mark.parametrize("entry", [{"dump_graph": "true"}, {"dump_graph": 1}, {"RESUME_PATH": False}, []])
def test_wrong_type_names_the_setting(tmp_path, entry):
    with pytest.raises(ma.DumpError, match=f"c.json: {ENTRY}"):
        ma.read_pypto_config(write_config(tmp_path / "c.json", entry))


def test_found_through_rundata_or_the_environment(tmp_path, monkeypatch):
    (tmp_path / "rundata.json").write_text(json.dumps({"pto_config_file": "/elsewhere/custom.json"}))
    with pytest.raises(ma.DumpError, match=r"/elsewhere/custom\.json"):
        ma.read_pypto_config(tmp_path)
    path = write_config(tmp_path / "custom.json")
    monkeypatch.setenv("TILEFWK_CONFIG_PATH", str(path))
    for table in (ma.read_pypto_config(tmp_path), ma.read_pypto_config()):
        assert switched_on(table, "ExpandFunction")["dump_graph"] == ENTRY


def test_another_kind_of_json_does_not_read_as_all_switches_off(tmp_path):
    (tmp_path / "program.json").write_text('{"functions": []}')
    with pytest.raises(ValueError, match=r"program\.json is no PyPTO config"):
        ma.read_pypto_config(tmp_path / "program.json")
