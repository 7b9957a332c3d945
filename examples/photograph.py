"""Reduces a photograph to eight colours and prints them."""

import time

import numpy as np
from sklearn.datasets import load_sample_image

from protoclust import KMeans, show_config

pixels = load_sample_image("china.jpg").reshape(-1, 3).astype(np.float32)

start = time.perf_counter()
model = KMeans(n_clusters=8, random_state=0).fit(pixels)
seconds = time.perf_counter() - start

show_config()
print(f"\n{len(pixels):,} pixels, {model.n_iter_} iterations, {seconds:.3f} s")
print(f"root mean squared error: {np.sqrt(model.inertia_ / pixels.size):.1f} of 255\n")
shares = np.bincount(model.labels_) / len(pixels)
for cluster in np.argsort(-shares):
    colour = bytes(model.cluster_centers_[cluster].round().astype(np.uint8)).hex()
    print(f"#{colour} {shares[cluster]:6.1%} {'*' * round(100 * shares[cluster])}")
