"""What `protoclust fit TABLE --id id -k K --seed SEED -o LABELS` replaces."""

import sys

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.preprocessing import StandardScaler

source, k, seed, output = sys.argv[1:]
table = pd.read_csv(source)
X = StandardScaler().fit_transform(table.drop(columns="id"))
model = KMeans(int(k), random_state=int(seed)).fit(X)
distances = np.linalg.norm(X - model.cluster_centers_[model.labels_], axis=1)
labels = pd.DataFrame({"id": table["id"], "cluster": model.labels_, "distance": distances})
labels.to_csv(output, index=False)
