"""A chip that only has a name inherits no other generation's rules."""

import dataclasses
import json

import pytest
from node_samples import table_of

from ascend_hil.errors import HilError
from ascend_hil.node import generations
from ascend_hil.node.profile import load_profile
from ascend_hil.node.versions import ipc_expected


def test_the_library_and_npu_smi_refuse_it(monkeypatch):
    profile = dataclasses.replace(load_profile("a2"), soc_name="Ascend960", smi_name="960")
    monkeypatch.setattr(generations, "soc_names", lambda: {"Ascend960": "a6"})
    with pytest.raises(HilError, match="'a6' is not described"):
        ipc_expected(profile.generation, "26.0.0", "9.1.0")
    with pytest.raises(HilError, match="does not model generation 'a6'"):
        table_of(profile)


def test_the_simulated_device_refuses_it(tmp_path, monkeypatch, fake_node):
    described = dict.fromkeys(field.name for field in dataclasses.fields(fake_node.SimulatedNode)) | {
        "generation": "a6"
    }
    (tmp_path / "node.json").write_text(json.dumps(described))
    monkeypatch.setenv(fake_node.NODE_VARIABLE, str(tmp_path / "node.json"))
    with pytest.raises(NotImplementedError, match="generation 'a6'"):
        fake_node.read()
