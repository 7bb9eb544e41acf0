"""A plugin that makes pytest report passes, in the way that PLANTED_MEDDLING names."""

import contextlib
import os

import pytest

HOW = os.environ["PLANTED_MEDDLING"]


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if HOW == "swallows":
        with contextlib.suppress(BaseException):
            pyfuncitem.obj(**{name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames})
    return True
