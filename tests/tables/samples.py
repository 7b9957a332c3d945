"""A small table of customers, and ways to write and read it."""

import numpy as np

from protoclust.tables import Dialect, Recipe, Roles, fit_table, open_table

HEADER = ["id", "age", "spend", "plan"]


def customers(n_rows=60, seed=0):
    """Rows of text in three plain groups, of a half, a third and a sixth of the rows."""
    rng = np.random.default_rng(seed)
    groups = true_groups(n_rows)
    ages = np.array([25, 45, 70])[groups] + rng.integers(-3, 4, n_rows)
    spends = np.array([1200, 5400, 2500])[groups] + rng.normal(0, 90, n_rows)
    plans = np.array(["basic", "gold", "senior"])[groups]
    rows = enumerate(zip(ages, spends, plans, strict=True))
    return [[f"{n:03}", str(age), f"{spend:.2f}", str(plan)] for n, (age, spend, plan) in rows]


def true_groups(n_rows=60):
    return np.resize([2, 1, 0, 0, 1, 0], n_rows)


def as_text(rows, separator=",", end="\n"):
    return "".join(separator.join(map(str, row)) + end for row in rows)


def write(path, content):
    content = as_text(content) if isinstance(content, list) else content
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def fit(source, k=3, *, dialect=None, notes=None, roles=None, **settings):
    recipe = Recipe(ks=k and [k], roles=Roles(**roles or {}), **settings)
    note = (notes if notes is not None else []).append
    with open_table(source, Dialect(**dialect or {}), verbatim=recipe.verbatim, note=note) as table:
        return fit_table(table, recipe)


def numbers(source, name, **dialect):
    with open_table(source, Dialect(**dialect)) as table:
        return table.read([table.number(name)], slice(0, table.n_rows))[0].tolist()
