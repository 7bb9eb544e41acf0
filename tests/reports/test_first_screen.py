"""What the index shows without scrolling, and its links to logs, in headless Chromium."""

import dataclasses
import functools
import shutil
import zipfile

import pytest

from ascend_hil.cli import main
from ascend_hil.record.model import Log, Outcome
from ascend_hil.report import allure_tool
from ascend_hil.report.index import index_page
from ascend_hil.report.language import LANGUAGES, Language
from tools.sample_runs import VERL, full_size_run, lab_run, saved, with_result

pytestmark = pytest.mark.slow

SCREENS = [(1280, 650), (390, 660)]  # what a laptop and a phone have left beside the browser's own bars


@functools.cache
def run_that(fails):
    slime = dataclasses.replace(VERL, name="slime")
    run = full_size_run(subjects=(dataclasses.replace(VERL, version="0.10.0.dev", dirty=fails), slime))
    return with_result(run, "ipc/test_live", Outcome.FAILED, message="a long message " * 100) if fails else run


@pytest.fixture
def page(browser):
    with browser.new_page(offline=True) as page:
        yield page


@pytest.mark.parametrize("lang", LANGUAGES)
@pytest.mark.parametrize("fails", [False, True], ids=["passing", "failing"])
def test_the_verdict_and_the_first_blocker_show_without_scrolling(page, fails, lang):
    page.set_content(index_page([run_that(fails)], lang=Language(lang)))
    assert page.locator("#verdict").inner_text() == Language(lang)("No" if fails else "Yes")
    for width, height in SCREENS:
        page.set_viewport_size({"width": width, "height": height})
        for selector in ("h1", "#verdict", "#grounds", ".other", ".blocker" if fails else ".but"):
            box = page.locator(selector).first.bounding_box()
            assert box["y"] + box["height"] <= height, (selector, width)
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_silent_defects_come_first(page):
    run = lab_run("a5")
    for part, defect in (("names", "crash"), ("step", "leak")):
        run = with_result(run, part, Outcome.KNOWN_DEFECT, defect=defect)
    page.set_content(index_page([run]))
    assert page.locator("#defects td:first-child").all_inner_texts() == ["silent", "crash"]


@pytest.mark.parametrize("route", ["in place", "unzipped", "report of the archive"])
def test_a_log_opens_from_the_index_and_a_bad_path_is_no_link(page, tmp_path, monkeypatch, route):
    monkeypatch.setattr(allure_tool, "_home", lambda: tmp_path / "no allure")
    paths = ["logs/0.log", "logs/gone.log", "../outside.log", "javascript:alert(1)"]
    logs = tuple(Log(f"rank {number}", path) for number, path in enumerate(paths))
    folder = saved(with_result(lab_run("a5"), "step", Outcome.FAILED, logs=logs), tmp_path / "run")
    (folder / "logs").mkdir()
    for path in (folder / "logs/0.log", tmp_path / "outside.log"):
        path.write_text("<b>the rank said</b>")
    if route == "in place":
        main(["report", str(folder)])
    else:
        main(["pack", str(folder), "-o", str(tmp_path / "run.zip")])
        shutil.rmtree(folder)
        if route == "unzipped":
            with zipfile.ZipFile(tmp_path / "run.zip") as archive:
                archive.extractall(folder)
        else:
            main(["report", str(tmp_path / "run.zip"), "-o", str(folder)])
    page.goto((folder.rename(tmp_path / "carried away") / "index.html").as_uri())
    assert page.locator(".logs a").all_inner_texts() == ["rank 0"]
    page.get_by_text("rank 0").click()
    page.wait_for_url(lambda url: not url.endswith(".html"), timeout=10_000)
    assert page.locator("body").inner_text() == "<b>the rank said</b>"


def test_a_log_that_a_browser_would_run_is_no_link():
    logs = tuple(Log("rank 0", path) for path in ("logs/0.html", "logs/../../a.log", "//host/a.log"))
    assert ">rank 0</a>" not in index_page([with_result(lab_run("a5"), "step", Outcome.FAILED, logs=logs)])
