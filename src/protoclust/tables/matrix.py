"""The features of a table as one matrix of numbers."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from protoclust.tables.columns import Features, look_up
from protoclust.tables.table import Source, Table, Vectors, Workspace, cut
from protoclust.tables.words import count, listing, quote

Doubles = NDArray[np.float64]
MOST_INDICATORS = 2_000
_LARGEST = 1e150  # so that squares stay finite


class Encoding:
    """Where each feature lies in the matrix. A gap is NaN.

    A category is its place in its list or, if `one_hot`, a 1 among a column for each.
    """

    def __init__(self, features: Features, one_hot: bool) -> None:
        self.features, self.one_hot = features, one_hot
        widths = [len(values) if values and one_hot else 1 for values in features.values()]
        edges = [0, *accumulate(widths)]
        self.width = edges[-1]
        self.spans = {
            name: slice(*pair) for name, pair in zip(features, pairwise(edges), strict=True)
        }
        self.is_number = np.array([not values for values in features.values()], bool).repeat(widths)
        self.is_code = ~self.is_number & (not one_hot)

    def encode(self, read: dict[str, NDArray[Any]], rows: slice) -> Doubles:
        """Some rows, transposed, from each feature's numbers or places. Gaps are below 0."""
        columns = np.empty((self.width, rows.stop - rows.start))
        for name, categories in self.features.items():
            values, span = read[name][rows], self.spans[name]
            is_spread = categories is not None and self.one_hot
            columns[span] = (
                values == np.arange(span.stop - span.start)[:, None] if is_spread else values
            )
            if categories is not None:
                columns[span, values < 0] = np.nan
        return columns

    def decode(self, row: NDArray[Any]) -> dict[str, Any]:
        """The numbers and the most usual categories that a centre stands for."""
        decoded: dict[str, Any] = {}
        for name, values in self.features.items():
            part = row[self.spans[name]]
            if values is None:
                decoded[name] = float(part[0])
            else:
                place = int(part.argmax() if self.one_hot else part[0])
                decoded[name] = values[place] if place >= 0 else None
        return decoded

    def spread_out(self, X: NDArray[Any], most: int) -> tuple[Doubles, list[str]]:
        """Rows with a 0 or 1 for each of the `most` usual categories, and the columns' names."""
        columns, names = [], []
        for name, values in self.features.items():
            part = X[:, self.spans[name]]
            if values is None:
                columns.append(part)
                names.append(name)
            else:
                shown = values[:most]
                columns.append(part[:, :most] if self.one_hot else part == np.arange(len(shown)))
                names += [f"{name} = {value}" for value in shown]
        return np.hstack(columns, dtype=np.float64), names


class Summary(NamedTuple):
    """For each column, of the values that are not missing."""

    n: Doubles
    mean: Doubles
    squares: Doubles  # about the mean
    low: Doubles
    high: Doubles

    @classmethod
    def of(cls, columns: Doubles) -> Summary:
        """`columns` has a row for each column, and is overwritten."""
        low, high = columns.min(axis=1), columns.max(axis=1)
        n, gaps = np.full(len(columns), float(columns.shape[1])), None
        if np.isnan(low).any():
            low, high = np.fmin.reduce(columns, axis=1), np.fmax.reduce(columns, axis=1)
            gaps = np.isnan(columns)
            n -= gaps.sum(axis=1)
            columns[gaps] = 0
        with np.errstate(all="ignore"):  # The range shows any value that is too large.
            mean = columns.sum(axis=1) / np.maximum(n, 1)
            columns -= mean[:, None]
            if gaps is not None:
                columns[gaps] = 0
            return cls(n, mean, np.einsum("ij,ij->i", columns, columns), low, high)

    @classmethod
    def join(cls, parts: Sequence[Summary]) -> Summary:
        n, mean, squares, low, high = map(np.array, zip(*parts, strict=True))
        with np.errstate(all="ignore"):
            overall = (n * mean).sum(axis=0) / np.maximum(n.sum(axis=0), 1)
            squares = (squares + n * np.square(mean - overall)).sum(axis=0)
        return cls(n.sum(axis=0), overall, squares, np.fmin.reduce(low), np.fmax.reduce(high))


class Scaling(TypedDict):
    """A gap becomes `fill`, and then every value becomes (value - shift) / scale."""

    fill: Doubles
    shift: Doubles
    scale: Doubles


class Matrix(NamedTuple):
    """Features in their own units."""

    X: NDArray[Any]
    encoding: Encoding
    summary: Summary
    missing: dict[str, int]
    unseen: dict[str, int]

    def without(self, names: Sequence[str]) -> Matrix:
        """The other features, in this matrix's own memory."""
        if not names:
            return self
        features, kept = dict(self.encoding.features), np.ones(self.encoding.width, bool)
        for name in names:
            del features[name]
            kept[self.encoding.spans[name]] = False
        X = self.X.reshape(-1)[: len(self.X) * kept.sum()].reshape(len(self.X), kept.sum())
        for block in cut(*self.X.shape):  # In order, so no row is overwritten before it is read.
            X[block] = self.X[block].compress(kept, axis=1)
        missing = {name: n for name, n in self.missing.items() if name in features}
        summary = Summary(*(values[kept] for values in self.summary))
        return Matrix(X, Encoding(features, self.encoding.one_hot), summary, missing, self.unseen)

    def report_gaps(self, workspace: Workspace) -> None:
        for is_number, what in ((True, "filled with the mean"), (False, "kept as unknown")):
            counts = [
                f"{n:,} in {quote(name)}"
                for name, n in self.missing.items()
                if (self.encoding.features[name] is None) == is_number
            ]
            rest = f" and more in {count(len(counts) - 30, 'column')}" * (len(counts) > 30)
            if counts:
                kind = "numbers" if is_number else "categories"
                workspace.note(f"missing {kind}, {what}: {', '.join(counts[:30])}{rest}")


def load_matrix(table: Source, encoding: Encoding) -> Matrix:
    """Read the features. A cell that should be a number and is not is an error."""
    if encoding.one_hot and (n := (~encoding.is_number).sum()) > MOST_INDICATORS:
        raise ValueError(
            f"there are {n:,} categories, and only k-prototypes takes over {MOST_INDICATORS:,}. "
            "Leave some out with --exclude."
        )
    unseen: dict[str, int] = {}
    if not encoding.width:
        X, summary = np.empty((table.n_rows, 0)), Summary(*np.empty((5, 0)))
    elif isinstance(table, Vectors):
        X, summary = _load_vectors(table, encoding)
    else:
        X, summary, unseen = _load_table(table, encoding)
    missing = {}
    is_bad = np.fmax(-summary.low, summary.high) > _LARGEST
    for name, span in encoding.spans.items():
        if is_bad[span.start]:
            row = int(np.argmax(np.abs(X[:, span.start], dtype=np.float64) > _LARGEST))
            place, text = table.locate(row, name)
            fault = "too large" if np.isfinite(X[row, span.start]) else "not a plain number"
            raise ValueError(
                f"{place} has {quote(text)} in column {quote(name)}, which is {fault}. "
                "Correct it, or pass the column to --exclude or --categorical."
            )
        if n_gaps := table.n_rows - int(summary.n[span.start]) - unseen.get(name, 0):
            missing[name] = n_gaps
    return Matrix(X, encoding, summary, missing, unseen)


def summarize(X: NDArray[Any]) -> Summary:
    return Summary.join([Summary.of(X[block].T.astype(np.float64)) for block in cut(*X.shape)])


def _load_vectors(table: Vectors, encoding: Encoding) -> tuple[NDArray[Any], Summary]:
    if not encoding.is_number.all():
        raise ValueError("an array holds only numbers, but the model has categories too.")
    X, places = table.array, [table.columns.find(name) for name in encoding.features]
    if places != list(range(X.shape[1])):
        X = table.workspace.allocate((len(X), len(places)))
        for block in cut(*table.array.shape):
            X[block] = table.array[block, places]
    else:
        X = X.view()
        X.flags.writeable = False
    parts = table.workspace.map(lambda block: summarize(X[block]), cut(*X.shape, n_values=2**22))
    return X, Summary.join(parts)


def _load_table(table: Table, encoding: Encoding) -> tuple[NDArray[Any], Summary, dict[str, int]]:
    expressions, places, strangers = [], {}, {}
    for name, categories in encoding.features.items():
        if categories is None:
            expressions.append(table.number(name))
        else:
            sql, texts = table.levels(name)
            expressions.append(sql)
            places[name] = look_up(texts, categories)
            strangers[name] = sorted(texts[level] for level in np.flatnonzero(places[name] == -2))
    X = table.workspace.allocate((table.n_rows, encoding.width))
    # Once it has freed this much, glibc keeps the blocks' memory and does not fault it in anew.
    np.empty(30 * 2**20, np.uint8)

    # How DuckDB cut the blocks depends on timing, so the sums go by fixed strips of rows instead.
    strips = cut(table.n_rows, min(encoding.width, 256))
    height, parts = strips[0].stop, {}

    def load(block: slice) -> dict[str, int]:
        read = dict(zip(encoding.features, table.read(expressions, block), strict=True))
        read |= {name: places[name][read[name]] for name in places}
        for strip in strips[block.start // height : -(-block.stop // height)]:
            start, stop = max(strip.start, block.start), min(strip.stop, block.stop)
            columns = encoding.encode(read, slice(start - block.start, stop - block.start))
            X[start:stop] = columns.T
            if slice(start, stop) == strip:
                parts[start] = Summary.of(columns)
        return {name: int((read[name] == -2).sum()) for name in places}

    counts = table.workspace.map(load, table.blocks)
    summaries = [parts.get(strip.start) or Summary.of(X[strip].T.copy()) for strip in strips]
    unseen = {name: sum(part[name] for part in counts) for name in places if strangers[name]}
    for name, n in unseen.items():
        table.workspace.note(
            f"unseen categories, taken as missing: {n:,} in {quote(name)} "
            f"({listing(strangers[name], 5)})"
        )
    return X, Summary.join(summaries), unseen


def learn_scaling(
    summary: Summary, encoding: Encoding, standardize: bool, fallback: Scaling | None = None
) -> Scaling:
    """The scaling of some rows. Where they have no values or no spread, `fallback` decides."""
    mean = np.where(summary.n > 0, summary.mean, fallback["fill"] if fallback else 0)
    deviation = np.sqrt(summary.squares / np.maximum(summary.n, 1))
    deviation = np.where(deviation > 0, deviation, summary.high - summary.low)  # on underflow
    deviation = np.where(
        summary.high > summary.low, deviation, fallback["scale"] if fallback else 1
    )
    is_scaled = encoding.is_number & standardize
    return {
        "fill": np.where(encoding.is_code, np.nan, mean),
        "shift": np.where(is_scaled, mean, 0),
        "scale": np.where(is_scaled, deviation, 1),
    }


def rescale(
    workspace: Workspace, X: NDArray[Any], scaling: Scaling, has_gaps: bool
) -> NDArray[Any]:
    """X filled and scaled: in place, unless it is read-only."""
    if not (has_gaps or scaling["shift"].any() or (scaling["scale"] != 1).any()):
        return X
    dtype = np.float32 if X.dtype == np.float32 else np.float64
    scaled = X if X.flags.writeable else workspace.allocate((len(X), X.shape[1]), dtype)

    def convert(block: slice) -> None:
        for rows in cut(block.stop - block.start, X.shape[1]):
            values, out = X[block][rows], scaled[block][rows]
            if has_gaps:
                values = np.where(np.isnan(values), scaling["fill"], values)
            np.divide(values - scaling["shift"], scaling["scale"], out=out)

    workspace.map(convert, cut(*X.shape, n_values=2**22))
    return scaled
