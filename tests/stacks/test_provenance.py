import importlib.util
import json
import os
import sys

import pytest
from folders import commit, git, unpack, write

from ascend_hil.subjects.checkouts import MANIFEST, checkout_commit, checkout_is_dirty, write_manifest
from ascend_hil.subjects.packages import locate, published_name
from ascend_hil.subjects.pin_status import with_stand_ins
from ascend_hil.subjects.provenance import describe

SOME_COMMIT = "ab" * 20
TRANSFORMERS = {"src/transformers/__init__.py": '__version__ = "5.3.0.dev0"\n'}


def found(name, *folders):
    subject = describe(name, [str(folder) for folder in folders])
    return subject.version, subject.commit, subject.dirty


def test_the_first_copy_on_the_path_is_described(tmp_path):
    old, new = (unpack(tmp_path / v, "verl", v, {"verl/__init__.py": ""}) for v in ("0.8.0", "0.9.0"))
    assert found("verl", old, new) == ("0.8.0", None, False)
    assert locate("verl", [str(new), str(old)]) == new / "verl"


def test_a_folder_that_only_has_the_name_hides_nothing(tmp_path):
    write(tmp_path, {"a/widget/README.md": "", "b/widget/__init__.py": ""})
    assert locate("widget", [str(tmp_path / "a")]) is None
    assert locate("widget", [str(tmp_path / "a"), str(tmp_path / "b")]) == tmp_path / "b/widget"


def test_a_namespace_joins_folders_and_a_regular_package_does_not(tmp_path):
    write(tmp_path, {"a/space/core/__init__.py": "", "b/space/bridge/__init__.py": ""})
    path = [str(tmp_path / "a"), str(tmp_path / "b")]
    assert locate("space.bridge", path) == tmp_path / "b/space/bridge"
    write(tmp_path, {"a/space/__init__.py": ""})
    assert locate("space.bridge", path) is None


def test_an_editable_install_through_an_import_hook_is_found(tmp_path, monkeypatch):
    init = write(tmp_path, {"widget/__init__.py": ""}) / "widget/__init__.py"

    class Finder:
        __module__ = "__editable___widget_1_0_finder"

        @staticmethod
        def find_spec(name, path, target=None):
            return importlib.util.spec_from_file_location(name, init) if name == "widget" else None

    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, Finder])
    assert locate("widget", []) == init.parent


@pytest.mark.parametrize(
    ("name", "files", "version"),
    [
        ("verl", {"verl/__init__.py": "", "verl/version/version": "0.8.0.dev\n"}, "0.8.0.dev"),
        ("transformers", {"transformers/__init__.py": '__version__ = "5.3.0"'}, "5.3.0"),
        ("slime", {"slime/__init__.py": "", "setup.py": 'setup(\n  name="slime",\n  version="0.3.1",\n)'}, "0.3.1"),
        ("slime", {"slime/__init__.py": "", "pyproject.toml": 'name = "other"\nversion = "9"'}, None),
        (
            "mindspeed",
            {"mindspeed/__init__.py": "", "setup.py": "__version__ = '0.16.0'\n__package_name__ = 'mindspeed'\n"},
            "0.16.0",
        ),
        (
            "megatron-core",
            {
                "megatron/core/__init__.py": "",
                "megatron/core/package_info.py": "MAJOR = 0\nMINOR = 16\nPATCH = 0\nPRE_RELEASE = 'rc0'\n",
            },
            "0.16.0rc0",
        ),
    ],
)
def test_a_copy_without_metadata_has_its_own_version_not_the_installed_one(name, files, version, tmp_path):
    assert found(name, write(tmp_path, files)) == (version, None, None)


@pytest.mark.parametrize(("installed", "version"), [(True, "0.18.0+empty"), (False, None)])
def test_vllms_fallback_word_is_no_version(installed, version, tmp_path, monkeypatch):
    fallback = 'try:\n    from ._version import __version__\nexcept Exception:\n    __version__ = "dev"\n'
    checkout = write(tmp_path / "vllm", {"vllm/__init__.py": "", "vllm/version.py": fallback})
    origin = json.dumps({"url": checkout.as_uri(), "dir_info": {"editable": True}})
    site = unpack(tmp_path / "site", "vllm", "0.18.0+empty", {"vllm-0.18.0+empty.dist-info/direct_url.json": origin})
    monkeypatch.setattr(sys, "path", [*sys.path, *[str(site)] * installed])
    assert found("vllm", checkout)[0] == version


def test_editable_vllm_does_not_take_the_version_of_vllm_ascend(tmp_path, monkeypatch):
    for name, version in (("vllm", "0.23.0"), ("vllm-ascend", "0.23.1rc1")):
        module = name.replace("-", "_")
        checkout = write(tmp_path / name, {f"{module}/__init__.py": "", f"{module}/version.py": '__version__ = "dev"'})
        origin = json.dumps({"url": checkout.as_uri(), "dir_info": {"editable": True}})
        unpack(tmp_path / "site", name, version, {f"{module}-{version}.dist-info/direct_url.json": origin})
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "site")])
    assert [found(name, tmp_path / name)[0] for name in ("vllm", "vllm-ascend")] == ["0.23.0", "0.23.1rc1"]


def test_of_two_wheels_unpacked_in_one_folder_the_one_whose_files_are_there_counts(tmp_path):
    for version in ("0.9.1", "0.8.0"):
        unpack(tmp_path, "verl", version, {"verl/__init__.py": f"# {version}"})
    assert found("verl", tmp_path) == ("0.8.0", None, False)


def test_pip_s_record_of_a_git_install_gives_the_commit(tmp_path):
    unpack(tmp_path, "verl", "0.9.1", {"verl/__init__.py": ""})
    write(tmp_path, {"verl-0.9.1.dist-info/direct_url.json": json.dumps({"vcs_info": {"commit_id": SOME_COMMIT}})})
    assert found("verl", tmp_path) == ("0.9.1", SOME_COMMIT, False)


def test_a_checkout_gives_its_commit_and_is_dirty_only_for_edits_of_the_package(tmp_path):
    head = commit(tmp_path, TRANSFORMERS)
    write(tmp_path, {"notes.txt": "", "src/transformers/__pycache__/x.cpython-311.pyc": ""})
    assert found("transformers", tmp_path / "src") == ("5.3.0.dev0", head, False)
    write(tmp_path, {"src/transformers/patch.py": ""})
    assert found("transformers", tmp_path / "src") == ("5.3.0.dev0", head, True)


@pytest.mark.parametrize("state", [("checkout", "--detach"), ("pack-refs", "--all"), ("status",)])
def test_the_commit_is_known_without_a_git_program(state, tmp_path, monkeypatch):
    head = commit(tmp_path, TRANSFORMERS)
    git(tmp_path, *state)
    monkeypatch.setenv("PATH", "")
    assert found("transformers", tmp_path / "src") == ("5.3.0.dev0", head, None)


def test_a_worktree_gives_its_commit(tmp_path):
    head = commit(tmp_path / "main", TRANSFORMERS)
    git(tmp_path / "main", "worktree", "add", "--detach", "../other")
    assert checkout_commit(tmp_path / "other") == head


def test_a_package_does_not_borrow_the_commit_of_an_enclosing_repository(tmp_path):
    commit(tmp_path, {"README.md": ""})
    write(tmp_path, {"venv/site-packages/verl/__init__.py": ""})
    assert found("verl", tmp_path / "venv/site-packages") == (None, None, None)


def test_an_unpacked_archive_knows_its_commit_and_its_edits(tmp_path):
    write_manifest(write(tmp_path, {"slime/__init__.py": "", "limits.toml": ""}), SOME_COMMIT)
    assert found("slime", tmp_path) == (None, SOME_COMMIT, False)
    assert checkout_is_dirty(tmp_path, tmp_path) is False
    write(tmp_path, {"limits.toml": "looser = true"})
    assert (checkout_is_dirty(tmp_path, tmp_path), found("slime", tmp_path)[2]) == (True, False)


def test_a_release_is_a_stand_in_only_under_the_stack_that_declares_it(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    unpack(tmp_path, "transformers", "5.4.0", {"transformers/__init__.py": ""})
    subjects = [describe("transformers", [str(tmp_path)])]
    assert [with_stand_ins(name, subjects)[0].stand_in_for for name in (None, "current")] == [None, None]
    assert with_stand_ins("pinned", subjects)[0].stand_in_for.startswith("cc7ab9be")


def test_the_digest_follows_the_sources_and_not_the_way_of_installing(tmp_path):
    files = {"verl/__init__.py": "", "verl/engine.py": "step()", "verl/config/actor.yaml": "lr: 1"}

    def digest(folder):
        return describe("verl", [str(folder)]).digest

    same = {digest(unpack(tmp_path / "wheel", "verl", "0.9.1", files)), digest(write(tmp_path / "copy", files))}
    assert len(same) == 1 and None not in same
    for number, name in enumerate(["verl/engine.py", "verl/config/actor.yaml", "verl/added.py"]):
        assert digest(write(unpack(tmp_path / str(number), "verl", "0.9.1", files), {name: "other"})) not in same


@pytest.mark.parametrize(
    ("module", "name"),
    [("slime.backends", "slime"), ("vllm_ascend", "vllm-ascend"), ("triton.backends.ascend", "triton-ascend")],
)
def test_a_module_is_named_for_the_package_that_holds_it(module, name):
    assert published_name(module) == name


FILES = {"__init__.py": "", "config/actor.yaml": "lr: 1", "version/version": "1", "ops/kernel.so": "x" * (2 << 20)}
EDITS = {
    "YAML": lambda package: (package / "config/actor.yaml").write_text("lr: 2"),
    "no suffix": lambda package: (package / "version/version").write_text("2"),
    "large library": lambda package: (package / "ops/kernel.so").write_text("y" * (2 << 20)),
    "added": lambda package: (package / "config/critic.yml").write_text(""),
    "added module": lambda package: (package / "patch.py").write_text(""),
    "deleted": lambda package: (package / "config/actor.yaml").unlink(),
    "renamed": lambda package: (package / "config/actor.yaml").rename(package / "config/other.yaml"),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize(("name", "kind"), [("verl", "pin"), ("verl", "wheel"), ("vllm", "wheel"), ("ray", "wheel")])
def test_any_edit_of_any_file_shows(tmp_path, name, kind, edit):
    files = {f"{name}/{file}": text for file, text in FILES.items()}
    if kind == "pin":
        write_manifest(write(tmp_path, files), SOME_COMMIT)
    else:
        installed = (unpack(tmp_path, name, "1", files) / f"{name}-1.dist-info/RECORD").stat().st_mtime
        for path in tmp_path.rglob("*"):
            os.utime(path, (installed - 60, installed - 60))
    clean = describe(name, [str(tmp_path)])
    write(tmp_path, {f"{name}/__pycache__/a.pyc": "", f"{name}/config/.actor.yaml.swp": ""})
    assert describe(name, [str(tmp_path)]) == clean and not clean.dirty
    EDITS[edit](tmp_path / name)
    edited = describe(name, [str(tmp_path)])
    assert edited.digest not in (None, clean.digest) and edited.dirty is (None if name == "ray" else True)


def test_a_pin_that_was_unpacked_without_hashes_of_its_yaml_is_not_called_clean(tmp_path):
    write_manifest(write(tmp_path, {"verl/__init__.py": ""}), SOME_COMMIT)
    manifest = json.loads((tmp_path / MANIFEST).read_text())
    write(tmp_path, {MANIFEST: json.dumps({key: manifest[key] for key in ("commit", "files")}), "verl/a.yaml": ""})
    assert found("verl", tmp_path) == (None, SOME_COMMIT, None)


def test_runs_and_libraries_beside_a_lab_archive_s_code_are_no_edit(tmp_path):
    write_manifest(write(tmp_path, {"suites/a.py": "", "reports/policies/ci.toml": ""}), SOME_COMMIT)
    write(tmp_path, {"lib/pytest/__init__.py": "", "reports/runs/1/run.json": "", "a5.zip": ""})
    assert checkout_is_dirty(tmp_path, tmp_path) is False
    assert checkout_is_dirty(write(tmp_path, {"suites/cases.yaml": ""}), tmp_path) is True
