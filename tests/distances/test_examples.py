"""The examples in the docstrings and the docs of the distances and the indices."""

import doctest
from pathlib import Path

import pytest

from protoclust import distances, metrics

EXAMPLES = [
    example
    for package in (distances, metrics)
    for name in package.__all__
    for example in doctest.DocTestFinder().find(getattr(package, name), name)
    if example.examples
]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_docstring(example):
    assert doctest.DocTestRunner().run(example).failed == 0


@pytest.mark.parametrize("page", ["distances.md", "indices.md"])
def test_page(page):
    path = Path(__file__).parents[2] / "docs" / page
    assert doctest.testfile(str(path), module_relative=False).failed == 0
