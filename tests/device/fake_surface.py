"""Prints what the simulated torch_npu offers, as JSON. It runs on a simulated node."""

import inspect
import json
import os

os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
import torch  # noqa: F401

threads = len(os.listdir("/proc/self/task"))  # noqa: PTH208
import torch_npu  # noqa: E402

threads_started = len(os.listdir("/proc/self/task")) - threads  # noqa: PTH208


def parameters(function):
    listed = inspect.signature(function).parameters.values()
    return [[each.name, each.kind.name, "" if each.default is each.empty else repr(each.default)] for each in listed]


def is_exempt(method):
    """A class that is not modelled refuses whatever it is given."""
    return method.__name__ in ("__exit__", "refuse")


def public(module):
    """Each name that the fake defines, with its parameters if it takes any."""
    found = {}
    for name, value in vars(module).items():
        if name.startswith("_") or not getattr(value, "__module__", "").startswith(("torch_npu", "npu_formulas")):
            continue
        found[name] = parameters(value) if inspect.isfunction(value) else None
        for method in vars(value) if inspect.isclass(value) else ():
            if inspect.isfunction(function := getattr(value, method, None)) and not is_exempt(function):
                found[f"{name}.{method}"] = parameters(function)
    return found


def turns_gradients_off(operator):
    return "@torch.no_grad()" in inspect.getsource(operator)


surface = {
    "operators": public(torch_npu),
    "without_gradients": [name for name in public(torch_npu) if turns_gradients_off(getattr(torch_npu, name))],
    "npu": public(torch_npu.npu),
    "rebuild": parameters(torch_npu._ipc.rebuild_npu_tensor),
    "soc_numbers": torch_npu._node.SOC_NUMBERS,
    "fork_error": torch_npu._runtime.FORK_ERROR,
    "threads_started": threads_started,
}
print(json.dumps(surface))
