"""Prints the weight path that doctor predicts, and the one that verl takes, on each built-in profile."""

import dataclasses
import json
import os
import sys
from pathlib import Path

from verl.plugin.platform.platform_npu import PlatformNPU

from ascend_hil.doctor.facts import facts_of_paste, installed_verl
from ascend_hil.doctor.weights import weight_path
from ascend_hil.node.probe import smi_snapshot
from ascend_hil.node.profile import built_in_profiles, load_profile
from ascend_hil.simulation import light_node


def path_taken():
    try:
        return "ipc" if PlatformNPU().is_ipc_supported() else "shared-memory"
    except RuntimeError:
        return "fails"


def path_predicted(profile):
    facts = facts_of_paste(smi_snapshot())
    live = {"live": True, "cann_version": profile.cann_version, "environment": os.environ, "verl": installed_verl()}
    return weight_path(dataclasses.replace(facts, **live)).path


predicted, taken = {}, {}
for profile in map(load_profile, built_in_profiles()):
    for mounted in (None, "0", "5,6", "10", "4-7", "npu-5"):
        with light_node(profile, Path(sys.argv[1]), environment={"ASCEND_VISIBLE_DEVICES": mounted}):
            case = f"{profile.name} with {mounted}"
            predicted[case], taken[case] = path_predicted(profile), path_taken()
print(json.dumps([predicted, taken]))
