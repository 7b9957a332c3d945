"""How each column is used."""

import numpy as np
import pytest

from tests.tables.samples import fit, true_groups, write

N = 60
RNG = np.random.default_rng(0)
SIZES = (10 * true_groups(N) + RNG.normal(size=N)).round(2)
WORDS = "the parcel came late and wet so we sent it back again".split()  # noqa: SIM905


def use(name, values, tmp_path, **roles):
    rows = [["size", name], *zip(SIZES, values, strict=True)]
    result = fit(write(tmp_path / "t.csv", rows), roles=roles)
    kinds = {
        name: "categories" if found else "numbers" for name, found in result.model.features.items()
    }
    return (kinds | result.left_out)[name]


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("x", RNG.permutation(N) + 100, "an identifier"),
        ("customerID", RNG.integers(20, size=N), "an identifier"),
        ("account no", RNG.choice(10**6, N, replace=False), "an identifier"),
        ("x", [f"C-{n}" for n in range(N)], "an identifier"),
        ("x", [f"{7 * n:05}" for n in range(N)], "an identifier"),
        ("x", [10**19 + 977 * n for n in range(N)], "an identifier"),
        ("x", ["#1003", *range(2000, 2000 + 50 * (N - 1), 50)], "an identifier"),
        ("x", [5] * N, "constant"),
        ("x", ["yes", "NA"] * (N // 2), "constant"),
        ("x", [""] * N, "empty"),
        ("x", [" ".join(RNG.choice(WORDS, 7)) for _ in range(N)], "free text"),
        ("x", ["2024-01-31", "2024-02-29"] * (N // 2), "dates or times"),
        ("x", ["31 Jan 2024", "1 Feb 2024"] * (N // 2), "dates or times"),
        ("Order Date", RNG.integers(45_000, 45_300, N), "dates or times"),
        ("joined", RNG.integers(45_000, 45_300, N), "dates or times"),
        ("created_at", RNG.integers(17 * 10**8, 18 * 10**8, N), "dates or times"),
        ("x", [20240131, 20231201] * (N // 2), "dates or times"),
        ("x", [20240131, 20235550] * (N // 2), "numbers"),
        ("Date Egg", np.arange(N) % 9 + 39_397, "dates or times"),
        ("sales to date", np.arange(N) % 9 + 39_397, "numbers"),
        ("joined", RNG.integers(2015, 2025, N), "numbers"),
        ("salary", RNG.integers(45_000, 45_030, N), "numbers"),
        ("x", [f"${n % 9}.50" for n in range(N)], "numbers"),
        ("term", ["36 months", "60 months"] * (N // 2), "categories"),
        ("income", RNG.choice(10**5, N, replace=False), "numbers"),
        ("id", RNG.random(N), "numbers"),
        ("acid", RNG.integers(5, size=N), "numbers"),
        ("zip", ["01234", "90210"] * (N // 2), "categories"),
        ("x", ["<50", ">50"] * (N // 2), "categories"),
    ],
)
def test_use_follows_the_values(name, values, expected, tmp_path):
    assert use(name, values, tmp_path) == expected


def test_roles_overrule_the_values(tmp_path):
    assert use("id", range(N), tmp_path, columns=("SIZE", "id")) == "numbers"
    assert use("x", [1, 2, "3+"] * (N // 3), tmp_path, categorical=("x",)) == "categories"
    assert use("x", ["#REF!", *RNG.random(N - 1)], tmp_path, exclude=("x",)) == "excluded"


def test_column_that_starts_empty_is_judged_by_the_rest(tmp_path):
    rows = [["a", "late"], *([n % 9, "" if n < 1500 else n % 4 + 0.5] for n in range(2000))]
    result = fit(write(tmp_path / "t.csv", rows))
    assert result.model.features == {"a": None, "late": None}
    assert result.assignment.missing == {"late": 1500}


def test_spellings_of_a_category_are_merged_and_named(tmp_path):
    notes, values = [], ["Caf\xe9", "Cafe\u0301", "CAF\xc9", "Caf\xe9", "a", "A"] * (N // 6)
    rows = [["size", "x"], *zip(SIZES, values, strict=True)]
    model = fit(write(tmp_path / "t.csv", rows), notes=notes).model
    assert model.features["x"] == ["Caf\xe9", "A", "a"]
    assert "'x': took 'CAF\xc9', 'Caf\xe9' for one category" in notes


def test_unknown_column_is_refused_with_the_known_ones(tmp_path):
    with pytest.raises(ValueError, match=r"no column 'sise'\. The columns are 'size', 'x'"):
        use("x", range(N), tmp_path, exclude=("sise",))


def test_table_with_nothing_to_cluster_says_why():
    with pytest.raises(ValueError, match=r"no column is left.*identifier\): 'id'.*constant\): 'x'"):
        fit({"id": np.arange(9), "x": np.ones(9)})
