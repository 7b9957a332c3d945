"""The examples in the docs and docstrings work."""

import doctest
import importlib
import runpy
from pathlib import Path

import numpy as np
import pytest

from protoclust import KMeans, distances
from tests.pages import OPTIONS, VARIES, run_page

ROOT = Path(__file__).parents[1]
PACKAGE = Path(importlib.import_module("protoclust.selection").__file__).parent
SOURCES = sorted(PACKAGE.rglob("*.py"))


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
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if "```py" in page.read_text()
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_pages(page):
    assert run_page(page)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("```pycon\n>>> 1 + 1\n3\n```", "Expected"),
        ("```console\n$ echo 2 rows\n3 rows\n```", "Expected"),
        (f"{VARIES}\n```console\n$ echo 2 rows\n3 columns\n```", "Expected"),
        ("```console\n$ false\n```", "false"),
        ("![A picture](absent.png)", "absent.png"),
    ],
)
def test_a_wrong_page_fails(tmp_path, text, message):
    (page := tmp_path / "tutorials" / "page.md").parent.mkdir()
    page.write_text(text)
    with pytest.raises(AssertionError, match=message):
        run_page(page)


def test_the_photograph_example(capsys):
    runpy.run_path(str(ROOT / "examples" / "photograph.py"))
    assert capsys.readouterr().out.count("#") == 8


def test_the_faiss_example():
    pytest.importorskip("faiss")
    found = runpy.run_path(str(ROOT / "examples" / "faiss_index.py"))
    assert found["recall"] > 0.95
    assert found["product_recall"] > 0.7
    assert found["largest_share"] < 0.15
    euclidean = KMeans(found["N_LISTS"], random_state=0).fit(found["X"]).cluster_centers_
    lists, _ = distances.nearest(found["X"], euclidean, "inner_product")
    assert np.bincount(lists).max() > 0.25 * len(lists)


def test_the_deduplication_example():
    found = runpy.run_path(str(ROOT / "examples" / "deduplicate.py"))["is_duplicate"]
    assert found.nonzero()[0].tolist() == list(range(3000, 3500))
