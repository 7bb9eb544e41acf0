"""A bare checkout on the pytest and xdist that triton-ascend pins, with no allure-pytest and with unrelated plugins."""

import os

import pytest
from folders import STRAY_PLUGIN, write
from new_python import python

from ascend_hil.paths import root
from ascend_hil.record.model import Outcome
from ascend_hil.record.store import load_run
from ascend_hil.report.allure_results import export
from tools.install.wheels import parse_release, unpacked_wheel
from tools.sample_runs import lab_run, saved

pytestmark = pytest.mark.slow

PINNED = ("pytest==8.3.2", "pytest-xdist==3.6.1")
# -P, since the `pytest` script does not put the working directory on the path.
PYTEST = ["-P", "-m", "pytest"]
STRAY = """
import os, pytest

with open(os.environ["STRAY_IMPORTS"], "a") as imports:
    imports.write("x")

def pytest_configure():
    raise SystemExit("a stray hook ran")

@pytest.fixture(autouse=True)
def stray():
    raise AssertionError("a stray fixture ran")
"""


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("image"), STRAY_PLUGIN | {"stray.py": STRAY})
    for absent in ("allure", "allure_commons", "allure_pytest"):
        (folder / f"{absent}.py").write_text(f"raise ModuleNotFoundError('No module named {absent}')")
    wheels = [unpacked_wheel(*parse_release(release), root() / ".tools") for release in PINNED]
    return os.pathsep.join(map(str, [folder, *wheels]))


@pytest.mark.parametrize(
    ("command", "stray_imports"),
    [(PYTEST, 1), ([*PYTEST, "-n2"], 1), (["-m", "ascend_hil", "run", "-n2"], 0)],
    ids=["pytest", "workers", "ascend-hil-run"],
)
def test_a_bare_checkout_runs_on_the_images_pytest(project, image, tmp_path, command, stray_imports):
    (tmp_path / "imports").touch()
    environment = os.environ | {"PYTHONPATH": image, "STRAY_IMPORTS": str(tmp_path / "imports")}
    environment.pop("PYTEST_DISABLE_PLUGIN_AUTOLOAD", None)
    folders = [f"--verl={project / 'subject'}", f"--run-dir={tmp_path / 'run'}"]
    arguments = ["-m", "a5", "-k", "first or last", "-p", "no:cacheprovider", *folders]
    done = python(*command, *arguments, cwd=project, inherit=environment)

    assert "pytest-8.3.2" in done.stdout
    assert [check.outcome for check in load_run(tmp_path / "run").checks] == [Outcome.PASSED] * 2
    assert not (tmp_path / "run" / "allure-results").exists()
    results = export([(load_run(tmp_path / "run"), tmp_path / "run")], "a5", tmp_path / "elsewhere")
    assert [result.status for result in results] == ["passed"] * 2
    assert len((tmp_path / "imports").read_text()) == stray_imports


def test_without_allure_pytest_the_commands_work_or_name_it(project, image, tmp_path):
    def command(*arguments, status=0):
        return python("-m", "ascend_hil", *arguments, status=status, cwd=project, PYTHONPATH=image)

    folder = saved(lab_run("a5"), tmp_path / "run")
    command("pack", folder, "-o", tmp_path / "run.zip")
    assert "pip install -U allure-pytest" in command("report", folder).stdout
    assert (folder / "index.html").is_file()
    assert "pip install -U allure-pytest" in command("run", "--alluredir", tmp_path / "allure", status=4).stderr
