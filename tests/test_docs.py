"""The manual agrees with the code."""

import re
from dataclasses import fields
from pathlib import Path

import pytest

from gpuboost import GPUBoostClassifier, GPUBoostRegressor, limits

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
_WITH_FRAGMENTS = ("dask", "emulator", "model-file")
_WITH_EXAMPLES = [
    page.stem
    for page in PAGES[1:]
    if "```python" in page.read_text("utf-8") and page.stem not in _WITH_FRAGMENTS
]


def read(name):
    return (ROOT / name).read_text(encoding="utf-8")


@pytest.mark.parametrize("page", ["README.md", *map("docs/{}.md".format, _WITH_EXAMPLES)])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", read(page), re.DOTALL)), names)
    assert names["model"].n_features_in_ > 0


def test_every_parameter_is_listed_with_its_default():
    listed = dict(re.findall(r"^\| `(\w+)` \| `(.*?)`", read("docs/parameters.md"), re.MULTILINE))
    declared = *fields(GPUBoostRegressor), *fields(GPUBoostClassifier)
    assert listed == {own.name: repr(own.default).replace("'", '"') for own in declared}


def test_every_limit_is_stated():
    stated = re.findall(r"\| ([\d,e]+) \|$", read("docs/data.md"), re.MULTILINE)
    declared = [value for name, value in vars(limits).items() if name.startswith("MAX_")]
    assert sorted(float(text.replace(",", "")) for text in stated) == sorted(declared)


def test_links_lead_to_files_and_the_readme_lists_every_page():
    linked = {
        page: {(page.parent / to).resolve() for to in re.findall(r"\]\(([\w./-]+)[#)]", read(page))}
        for page in PAGES
    }
    assert [path for paths in linked.values() for path in paths if not path.exists()] == []
    assert linked[PAGES[0]] >= set(PAGES[1:])


def test_links_lead_to_headings():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", read(page))
        return {re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in headings}

    links = [
        (page.parent / to if to else page, anchor)
        for page in PAGES
        for to, anchor in re.findall(r"\]\(([\w./-]*)#([\w-]+)\)", read(page))
    ]
    assert links
    assert [link for link in links if link[1] not in anchors(link[0])] == []
