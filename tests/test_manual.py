"""The manual's examples run, on tiny budgets, and its links and generated page are current."""

import re
import shlex
import shutil
import signal
from functools import partial
from pathlib import Path

import pytest

import onetake
from onetake.cli import main
from onetake.data.phantom import write_phantom
from scripts import write_settings

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"(<!-- not run: .* -->\n)?```(sh|python)\n((?s:.*?))```")
QUICK = {  # by command; `demo` and `serve` have their own tests
    "train": "--preset tiny --steps 2",
    "train-tokenizer": "--preset tiny --steps 2",
    "evaluate": "--count 8 --features none",
    "inspect": "",
    "sample": "",
    "export": "",
    "study": "",
    "status": "",
    "clean": "",
    "clips": "",
}


def examples(page):
    return [(kind, code) for skipped, kind, code in EXAMPLE.findall(page.read_text()) if not skipped]


def run_commands(script):
    for line in script.replace("\\\n", "").splitlines():
        words = shlex.split(line, comments=True)
        if words[:1] == ["onetake"] and words[1] in QUICK:
            if words[1].startswith("train"):
                words = shlex.split(re.sub(r"--(minutes|steps|preset) \S+", "", line), comments=True)
            words = ["4" if word == "400" else word for word in words]  # a --count
            with pytest.raises(SystemExit) as exit_:
                main([*words[1:], *QUICK[words[1]].split()])
            assert not exit_.value.code, line


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, clips, tiny_run, tmp_path, monkeypatch, request):
    request.addfinalizer(partial(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM)))
    monkeypatch.chdir(tmp_path)
    shutil.copytree(clips, "clips")
    if "--out runs/echo" not in "".join(code for _, code in examples(page)):
        shutil.copytree(tiny_run, "runs/echo")
    if any("onetake-demo/clips" in code for _, code in examples(page)):
        write_phantom(Path("onetake-demo/clips"), 10)
    train, evaluate, names = onetake.train, onetake.evaluate, {}
    quick = {"minutes": None, "steps": 2, "preset": "tiny"}
    monkeypatch.setattr(onetake, "train", lambda *paths, **options: train(*paths, **options | quick))
    monkeypatch.setattr(onetake, "evaluate", partial(evaluate, count=8, features="none"))
    for kind, code in examples(page):
        run_commands(code) if kind == "sh" else exec(code, names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []


def test_the_manual_is_short():
    assert sum(len(page.read_text().split()) for page in PAGES if page != write_settings.PAGE) < 20_000


def test_the_settings_page_is_the_schema():
    assert write_settings.PAGE.read_text() == write_settings.page(), "run scripts/write_settings.py"
