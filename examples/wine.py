"""Writes scikit-learn's wine table as a CSV, clusters it with the command, and draws the result."""

import csv
import shlex
import subprocess
import sys
from pathlib import Path

from sklearn.datasets import load_wine

folder = Path("build/demo")
folder.mkdir(parents=True, exist_ok=True)
wine = load_wine()
with open(folder / "wine.csv", "w", encoding="utf-8", newline="") as file:
    writer = csv.writer(file)
    writer.writerow(["bottle", *wine.feature_names, "cultivar"])
    for number, (row, cultivar) in enumerate(zip(wine.data, wine.target, strict=True), 1):
        writer.writerow([f"{number:03}", *row, wine.target_names[cultivar]])

for command in (
    f"fit {folder}/wine.csv --id bottle --exclude cultivar --keep cultivar -k 2..8 "
    f"--criterion silhouette --model {folder}/wine.npz -o {folder}/labels.csv "
    f"--plot {folder}/wine.png",
    f"score {folder}/labels.csv --id bottle --truth cultivar",
):
    print(f"\n$ protoclust {command}", flush=True)
    subprocess.run([sys.executable, "-m", "protoclust", *shlex.split(command)], check=True)
print(f"\nThe picture is {folder / 'wine.png'}.")
