"""Trains two faiss indexes with protoclust: one by Euclidean distance, and one by inner product."""

import faiss
import numpy as np
from sklearn.datasets import load_digits

from protoclust import KMeans, distances, fit_many

N_LISTS, N_PARTS, N_BITS = 16, 16, 6

digits = load_digits().data.astype(np.float32)  # These stand in for embeddings.
X, queries = digits[:-200], digits[-200:]
n_rows, width = X.shape

coarse = KMeans(N_LISTS, random_state=0).fit(X)
# The product quantizer encodes what the coarse centres leave, a few features at a time.
residuals = X - coarse.cluster_centers_[coarse.labels_]
parts = residuals.reshape(n_rows, N_PARTS, -1).transpose(1, 0, 2)
codebooks = fit_many(KMeans(2**N_BITS, random_state=0), parts)

quantizer = faiss.IndexFlatL2(width)
quantizer.add(coarse.cluster_centers_)
index = faiss.IndexIVFPQ(quantizer, width, N_LISTS, N_PARTS, N_BITS)
centres = np.stack([codebook.cluster_centers_ for codebook in codebooks])
faiss.copy_array_to_vector(centres.ravel(), index.pq.centroids)
index.is_trained = True
index.precompute_table()
index.add(X)

index.nprobe = 4
_, found = index.search(queries, 10)
true_nearest, _ = distances.nearest(queries, X)
recall = (found == true_nearest[:, None]).any(axis=1).mean()
print(f"The true nearest row is among the first 10 for {recall:.0%} of the queries.")

# An inner-product index puts each row in the list whose centre gives it the largest product. If the
# rows differ in length, so do their Euclidean centres, and the longest ones take most of the rows.
# Cosine centres all have length 1, and keep the lists even. faiss's own training does the same.
lengths = np.random.default_rng(0).lognormal(sigma=0.3, size=(len(digits), 1))
unequal = (lengths * digits).astype(np.float32)
X, queries = unequal[:-200], unequal[-200:]

directions = faiss.IndexFlatIP(width)
directions.add(KMeans(N_LISTS, metric="cosine", random_state=0).fit(X).cluster_centers_)
product_index = faiss.IndexIVFFlat(directions, width, N_LISTS, faiss.METRIC_INNER_PRODUCT)
product_index.add(X)  # Rows keep their lengths. The index has its centres, so it needs no training.

product_index.nprobe = 4
_, found = product_index.search(queries, 1)
true_best, _ = distances.nearest(queries, X, "inner_product")
product_recall = (found[:, 0] == true_best).mean()
largest_share = max(map(product_index.invlists.list_size, range(N_LISTS))) / n_rows
print(f"The row with the largest product comes first for {product_recall:.0%} of the queries.")
print(f"The longest of the {N_LISTS} lists holds {largest_share:.0%} of the rows.")
