"""The examples in the docs and docstrings work, and imports run one way."""

import ast
import doctest
import importlib
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = Path(importlib.import_module("protoclust.batch").__file__).parent
SOURCES = sorted(PACKAGE.rglob("*.py"))
OPTIONS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
LAYERS = [
    ["_engine"],
    ["distances"],
    ["metrics", "kmeans"],
    ["lvq", "mixture"],
    ["selection", "batch", "comparison"],
    ["plot", "tables"],
    ["persistence"],
    ["cli"],
    ["__main__"],
]


def module_name(source):
    return ".".join(source.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", [module_name(s) for s in SOURCES if ">>>" in s.read_text()])
def test_docstrings(name):
    results = doctest.testmod(importlib.import_module(name), optionflags=OPTIONS)
    assert results.attempted
    assert not results.failed


PAGES = [
    page for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if "```py" in page.read_text()
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_pages(page):
    names = {}
    for block in page.read_text().split("```py")[1:]:
        code = block.split("```")[0].split("\n", 1)[1]
        if code.startswith(">>>"):
            test = doctest.DocTestParser().get_doctest(code, names, page.name, None, 0)
            assert (
                not doctest.DocTestRunner(optionflags=OPTIONS).run(test, clear_globs=False).failed
            )
            names = test.globs
        else:
            exec(code, names)
    assert names


def test_imports_run_one_way():
    height = {name: level for level, names in enumerate(LAYERS) for name in names}
    for source in SOURCES:
        own = [*module_name(source).split("."), None][1]
        for node in ast.walk(ast.parse(source.read_text())) if own else ():
            if isinstance(node, ast.ImportFrom) and node.module.startswith("protoclust"):
                parts = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                assert all(height.get(part, 0) <= height[own] for part in parts), (source, parts)


def test_the_photograph_example(capsys):
    runpy.run_path(str(ROOT / "examples" / "photograph.py"))
    assert capsys.readouterr().out.count("#") == 8
