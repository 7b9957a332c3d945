"""Runs stubtest on the kernels' stubs, each of which describes a part of one extension module."""

import os
import sys
from pathlib import Path

from mypy import stubtest

from protoclust._engine import isa

stubs = Path("src/protoclust/_engine/_kernels").glob("[a-z]*.pyi")
parts = {f"protoclust._engine._kernels.{stub.stem}": isa.kernels for stub in stubs}
sys.modules.update(parts)
os.environ["MYPYPATH"] = "src"
options = ["--concise", "--ignore-missing-stub", "--ignore-disjoint-bases"]
options += ["--allowlist", ".ci/stub-only.txt", "--mypy-config-file", "pyproject.toml"]
sys.exit(stubtest.test_stubs(stubtest.parse_options([*options, *parts, "protoclust._engine._cpu"])))
