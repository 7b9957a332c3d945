# Each target sets up what it needs in .venv.

PYTHON ?= python3
VENV := .venv
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)

# The install is editable: importing protoclust rebuilds whatever has changed.
INSTALL := pip install --quiet --no-build-isolation --config-settings=build-dir=build/dev --editable

.PHONY: demo test lint bench clean

demo: $(VENV)/installed
	python examples/photograph.py

test: $(VENV)/installed
	pytest

lint: $(VENV)/installed
	ruff check .
	ruff format --check .
	cython-lint src/*.pyx src/kernels/*.pxd src/kernels/*.pxi
	mypy

# For some rows only: make bench ROWS="lloyd/pixels predict"
bench: $(VENV)/peers
	python -m benchmarks $(ROWS)

clean:
	rm -rf $(VENV) build

$(VENV)/installed: pyproject.toml
	test -d $(VENV) || $(PYTHON) -m venv $(VENV)
	python -m pip install --quiet "pip>=25.1"
	pip install --quiet --group build --group test --group lint
	$(INSTALL) ".[cli,plot,dask]"
	touch $@

$(VENV)/peers: $(VENV)/installed
	$(INSTALL) ".[bench]"
	touch $@
