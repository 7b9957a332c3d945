"""Draws the `lloyd` rows of a result file: `python -m benchmarks.chart RESULTS.json OUT.svg`."""

import json
import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.harness import OURS

MARKERS = {"scikit-learn": "s", "intelex": "D", "faiss": "^", "SuperKMeans": "v"}


def main(results: str, target: str) -> None:
    rows = json.loads(Path(results).read_text())["rows"]
    rows = {name.split("/")[1]: row for name, row in rows.items() if name.startswith("lloyd/")}
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": OURS})
    figure = Figure((8, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, marker in {OURS: "o", **MARKERS}.items():
        times = [row["contestants"][name].get("seconds", float("nan")) for row in rows.values()]
        style = {"color": "black", "markersize": 9} if name == OURS else {"fillstyle": "none"}
        axes.plot(times, list(rows), marker, label=name, **style)
    for name, row in rows.items():
        place = (row["contestants"][OURS]["seconds"], name)
        axes.annotate(f"{row['ratio']:.1f}x", place, (9, -3), textcoords="offset points")
    axes.set(xscale="log", xlabel="Seconds for 25 iterations, and the lead over the fastest peer")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.grid(axis="y", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(target, metadata={"Date": None} if target.endswith(".svg") else None)


if __name__ == "__main__":
    main(*sys.argv[1:])
