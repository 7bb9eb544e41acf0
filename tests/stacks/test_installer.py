import json
import socket
import subprocess
import sys
import time

import pytest
from folders import commit, git, unpack, write
from new_python import python

from ascend_hil.errors import HilError
from ascend_hil.paths import root
from ascend_hil.record.model import Subject
from ascend_hil.subjects.pin_status import compare
from ascend_hil.subjects.provenance import describe
from ascend_hil.subjects.stacks import FALLBACKS_FILE, Pin, StackPins, pin_replaced_by, stack_named
from tools.install import environments, sources
from tools.install.environments import Venv, build_base, build_overlay, require_prerequisites, uncovered_lines
from tools.install.sources import SOURCES_VARIABLE, Unavailable, source_of
from tools.install.wheels import parse_release


@pytest.fixture(autouse=True)
def _no_archives(monkeypatch, tmp_path):
    monkeypatch.setenv("ASCEND_HIL_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv(SOURCES_VARIABLE, raising=False)


@pytest.fixture
def pin(tmp_path):
    """A commit of a local repository that is not the tip of its branch."""
    pinned = commit(tmp_path / "origin", {"src/transformers/__init__.py": '__version__ = "5.3.0.dev0"\n'})
    commit(tmp_path / "origin", {"src/transformers/__init__.py": '__version__ = "6.0.0"\n'})
    return Pin("transformers", commit=pinned, repository=(tmp_path / "origin").as_uri(), stand_in="5.4.0")


@pytest.fixture
def archive(tmp_path, pin, monkeypatch):
    file = tmp_path / "archives" / f"transformers-{pin.commit[:9]}.tar.gz"
    file.parent.mkdir()
    git(tmp_path / "origin", "archive", "--prefix=transformers/", f"--output={file}", pin.commit)
    monkeypatch.setenv(SOURCES_VARIABLE, str(file.parent))
    return file


def facts(folder):
    subject = describe("transformers", [str(folder)])
    return subject.version, subject.commit, subject.dirty


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


def overlay_of(tmp_path, *pins):
    base = Venv(tmp_path / "a venv")
    base.create(with_pip=False)
    return base, build_overlay(base, StackPins("other", "", pins), tmp_path / "tools")


def test_a_commit_is_fetched_from_its_repository(pin, tmp_path):
    assert facts(source_of(pin, tmp_path / "tools")) == ("5.3.0.dev0", pin.commit, False)


@pytest.mark.parametrize("name", ["transformers-{short}.tar.gz", "transformers-{full} (1).tgz"])
def test_a_commit_comes_from_an_archive_and_the_repository_is_not_tried(name, pin, archive, tmp_path, monkeypatch):
    archive.rename(archive.with_name(name.format(short=pin.commit[:7], full=pin.commit)))
    monkeypatch.setenv("PATH", "")
    assert facts(source_of(pin, tmp_path / "tools")) == ("5.3.0.dev0", pin.commit, False)


def test_an_archive_in_the_cache_folder_is_found_unasked(pin, archive, tmp_path, monkeypatch):
    (tmp_path / "cache").mkdir()
    archive.parent.rename(tmp_path / "cache" / "sources")
    monkeypatch.delenv(SOURCES_VARIABLE)
    monkeypatch.setenv("PATH", "")
    assert facts(source_of(pin, tmp_path / "tools"))[1] == pin.commit


def test_an_archive_of_another_commit_is_refused(pin, archive, tmp_path):
    git(tmp_path / "origin", "archive", "--prefix=transformers/", f"--output={archive}", "HEAD")
    with pytest.raises(HilError, match=f"not {pin.commit}"):
        source_of(pin, tmp_path / "tools")


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: b"<html>Not found</html>", lambda data: b""])
def test_a_damaged_archive_is_one_error_and_leaves_nothing(damage, pin, archive, tmp_path):
    archive.write_bytes(damage(archive.read_bytes()))
    with pytest.raises(HilError, match="cannot unpack"):
        source_of(pin, tmp_path / "tools")
    assert list((tmp_path / "tools" / "sources").iterdir()) == []


def test_a_silent_server_is_given_up_on_and_not_asked_again(pin, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "ANSWER_SECONDS", 2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"git://127.0.0.1:{silent.getsockname()[1]}/transformers"
        with pytest.raises(Unavailable, match="no answer in 2 s"):
            source_of(Pin("transformers", commit=pin.commit, repository=url), tmp_path / "tools")
    with pytest.raises(Unavailable, match="to try again"):
        source_of(pin, tmp_path / "tools")
    monkeypatch.setattr(time, "time", lambda now=time.time(): now + 4000)  # noqa: B008
    assert facts(source_of(pin, tmp_path / "tools"))[1] == pin.commit


def test_an_overlay_has_its_own_pins_and_leaves_the_base_alone(pin, tmp_path):
    base, overlay = overlay_of(tmp_path, pin)
    installed = {"transformers/__init__.py": '__version__ = "5.10.4"', "pytest.py": "print('from-the-base')"}
    unpack(base.site_packages, "transformers", "5.10.4", installed)
    code = "import importlib.metadata as m, transformers as t; print(t.__version__, m.version('transformers'))"
    assert run(overlay.python, "-I", "-c", code) == ["5.3.0.dev0"] * 2
    assert run(base.python, "-I", "-c", code) == ["5.10.4"] * 2
    assert run(overlay.folder / "bin" / "pytest") == ["from-the-base"]


def test_the_stand_in_is_taken_and_announced_until_the_commit_can_be_had(pin, archive, tmp_path, capsys):
    unpack(tmp_path / "tools/wheels/transformers-5.4.0", "transformers", "5.4.0", {"transformers/__init__.py": ""})
    ask = "-I", "-c", "import importlib.metadata as m; print(m.version('transformers'))"
    kept = archive.rename(tmp_path / "elsewhere")
    assert run(overlay_of(tmp_path, pin)[1].python, *ask) == ["5.4.0"]
    assert "5.4.0 is its stand-in" in capsys.readouterr().err
    labels = tmp_path / "a venv-other" / FALLBACKS_FILE
    assert json.loads(labels.read_text()) == {"transformers==5.4.0": pin.commit}
    kept.rename(archive)
    assert run(overlay_of(tmp_path, pin)[1].python, *ask) == ["5.3.0.dev0"]
    assert json.loads(labels.read_text()) == {}


def test_without_the_bridge_s_commit_megatron_falls_back_as_a_labelled_pair(tmp_path, monkeypatch):
    pinned = stack_named("pinned")
    pins = pinned.pin("megatron-bridge"), pinned.pin("megatron-core")
    monkeypatch.setenv(SOURCES_VARIABLE, str(tmp_path))
    _, overlay = overlay_of(tmp_path, *pins)
    assert not (tmp_path / "tools" / "wheels").exists()
    monkeypatch.setattr(sys, "prefix", str(overlay.folder))
    for pin, version in zip(pins, ("0.5.1", "0.18.2"), strict=True):
        found = Subject(pin.package, version, "here", stand_in_for=pin_replaced_by(pin.package, version))
        assert compare(pin, found).verdict == "stand-in"


@pytest.mark.parametrize("held", [(), ("megatron-bridge",), ("mindspeed",)], ids=str)
def test_mindspeed_is_a_labelled_stand_in_unless_it_and_the_bridge_can_be_had(held, tmp_path, monkeypatch):
    pins = tuple(map(stack_named("image").pin, ("mindspeed", "megatron-bridge")))
    for pin in pins:
        if pin.package in held:
            write(
                tmp_path / f"tools/sources/{pin.package}-{pin.commit}",
                {f"{pin.package.replace('-', '/')}/__init__.py": ""},
            )
    monkeypatch.setenv(SOURCES_VARIABLE, str(tmp_path))
    _, overlay = overlay_of(tmp_path, *pins)
    assert run(overlay.python, "-I", "-c", "import importlib.util as u; print(u.find_spec('mindspeed'))") == ["None"]
    monkeypatch.setattr(sys, "prefix", str(overlay.folder))
    stand_in = describe("mindspeed", [str(root() / "mocks" / "site")])
    assert compare(pins[0], stand_in).verdict == "stand-in"


def test_each_commit_that_the_stacks_lack_is_named_once(tmp_path):
    sources.folder_of(stack_named("image").pin("megatron-bridge"), tmp_path).mkdir(parents=True)
    lines = uncovered_lines(["current", "pinned", "image"], tmp_path)
    assert [line.split()[2] for line in lines] == ["slime", "transformers", "mindspeed"]


def test_an_older_core_hides_the_base_s_megatron_training(tmp_path):
    write(tmp_path / "tools/wheels/megatron-core-0.16.1", {"megatron/core/__init__.py": ""})
    base, overlay = overlay_of(tmp_path, Pin("megatron-core", "==0.16.1"))
    write(base.site_packages, {"megatron/training/__init__.py": ""})
    ask = "-I", "-c", "import importlib.util as u; print(bool(u.find_spec('megatron.training')))"
    assert (run(base.python, *ask), run(overlay.python, *ask)) == (["True"], ["False"])


def test_packages_are_installed_again_only_when_the_lock_changes(tmp_path, monkeypatch):
    project = write(tmp_path, {"pyproject.toml": "", "requirements/lock.txt": "a==1"})
    Venv(project / "venv").create(with_pip=False)
    write(project, {"venv/bin/pip": ""})
    installs = []
    monkeypatch.setattr(environments, "_install_locked", lambda *arguments: installs.append(arguments))
    monkeypatch.setenv(SOURCES_VARIABLE, str(tmp_path))
    for lock, total in (("a==1", 1), ("a==1", 1), ("a==2", 2)):
        build_base(project / "venv", write(project, {"requirements/lock.txt": lock}))
        assert len(installs) == total


def test_a_folder_of_other_files_is_not_made_a_venv(tmp_path):
    with pytest.raises(HilError, match="is not a venv"):
        Venv(write(tmp_path, {"thesis.tex": ""})).create(with_pip=False)


def test_a_missing_compiler_is_named_with_its_package(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(HilError, match=r"no-such-compiler.*apt-get install g\+\+"):
        require_prerequisites()


@pytest.mark.parametrize("text", ["verl", "verl>=0.9", "../verl==1", "--index-url==1", "verl==1/../.."])
def test_only_one_exact_release_can_be_unpacked(text):
    with pytest.raises(HilError, match="does not name one release"):
        parse_release(text)


def test_the_command_needs_no_package_and_refuses_an_unknown_stack_first(tmp_path):
    done = python("-S", "-m", "tools.install", "--venv", tmp_path / "venv", "--stack", "nope", status=1)
    assert done.stderr.count("\n") == 1 and "Choose one of: current, pinned" in done.stderr
    assert not (tmp_path / "venv").exists()
