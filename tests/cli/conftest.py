import json
from typing import NamedTuple

import pytest

from protoclust.cli import main
from tests.tables.samples import HEADER, customers, write


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder that holds customers.csv. Further arguments are not split."""
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "customers.csv", [HEADER, *customers()])

    def run(line, *more):
        code = main([*line.split(), *map(str, more)])
        return Result(code, *capsys.readouterr())

    return run
