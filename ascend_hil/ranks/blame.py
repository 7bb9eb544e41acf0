"""Whose fault an exception is, and where it was raised. Decided by its type and frames, never by its wording."""

import dis
import errno
import sys
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FrameType, ModuleType

from ascend_hil.node.probe import fake_cann
from ascend_hil.paths import root
from ascend_hil.record.model import Fault
from ascend_hil.subjects.packages import MODULES

_OURS = ("ascend_hil", "fixtures", "suites")
# These are part of the checks that use them, as the files in suites/ are.
SHARED_BY_CHECKS = ("ascend_hil.algorithm", "ascend_hil.training", "ascend_hil.rollout", "ascend_hil.job")
# torch only reports what its caller got wrong.
SUBJECTS = {module.partition(".")[0] for module in MODULES.values()} - {"torch", "torch_npu"}
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


def fault_of(error: BaseException) -> Fault:
    """The subject's, unless something shows otherwise: our code may raise because the subject gave it a wrong value."""
    for each in _chain(error):
        if isinstance(each, OSError) and each.errno in _NO_ROOM:
            return Fault.ENVIRONMENT
        if _is_not_modelled(each):
            return Fault.HARNESS
    return Fault.HARNESS if _fake_cann_lacked_something() or _is_our_mistake(error) else Fault.SUBJECT


def origin_of(error: BaseException) -> str:
    """The innermost frame in a subject, or else in a check, as "verl/utils/device.py:get_npu_versions"."""
    frames = _frames(error)[::-1]
    for packages in (SUBJECTS, ("suites", *SHARED_BY_CHECKS), _OURS):
        if frame := next((frame for frame in frames if _is_in(frame, packages)), None):
            file = Path(frame.f_code.co_filename)
            depth = frame.f_globals["__name__"].count(".") + (2 if file.stem == "__init__" else 1)
            return f"{'/'.join(file.parts[-depth:])}:{frame.f_code.co_name}"
    return ""


def moved_name(error: BaseException) -> str | None:
    """The module or attribute of a subject that our own code asked for in vain."""
    if isinstance(error, AttributeError) and isinstance(error.obj, ModuleType):
        name = f"{error.obj.__name__}.{error.name}"
    elif isinstance(error, ImportError) and error.name:
        name = error.name
    else:
        return None
    return name if name.partition(".")[0] in SUBJECTS and _is_our_mistake(error) else None


def _is_not_modelled(error: BaseException) -> bool:
    if isinstance(error, AttributeError):
        return isinstance(error.obj, ModuleType) and _is_mock(vars(error.obj).get("__file__"))
    if not isinstance(error, NotImplementedError) or hasattr(error, "as_on_hardware") or not error.__traceback__:
        return False
    last = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    code = last.tb_frame.f_code
    if dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS":
        return _is_mock(code.co_filename)
    # From compiled code, which on a simulated node is our device and torch's CPU kernels.
    return _is_mock(getattr(sys.modules.get("torch_npu"), "__file__", None))


def _fake_cann_lacked_something() -> bool:
    """At any time in this process: the real torch_npu reports such a call late, and drops the work that follows it."""
    library = fake_cann()
    return library is not None and library.fake_cann_gaps() > 0


def _is_our_mistake(error: BaseException) -> bool:
    """Only what no value from the subject can cause."""
    frames = _frames(error)
    if isinstance(error, AttributeError):  # a lazy module raises it on behalf of its caller
        frames = [frame for frame in frames if frame.f_code.co_name != "__getattr__"]
    if not frames or _package(frames[-1]) not in _OURS:
        return False
    if frames[-1].f_globals["__name__"].startswith(f"{__package__}."):  # the program could not be called, or answer
        return True
    if isinstance(error, AttributeError):
        owner = error.obj if isinstance(error.obj, type) else type(error.obj)
        return issubclass(owner, ModuleType) or owner.__module__.partition(".")[0] in _OURS
    return isinstance(error, NameError | ImportError | SyntaxError)


def _chain(error: BaseException) -> Iterator[BaseException]:
    seen: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in seen:
        seen.append(link)
        yield link
        link = link.__cause__


def _frames(error: BaseException) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_tb(error.__traceback__) if _package(frame) != "importlib"]


def _is_in(frame: FrameType, packages: Iterable[str]) -> bool:
    return any(f"{frame.f_globals.get('__name__')}.".startswith(f"{package}.") for package in packages)


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _is_mock(file: str | None) -> bool:
    return file is not None and Path(file).resolve().is_relative_to(root() / "mocks")
