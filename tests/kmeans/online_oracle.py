"""The online search in plain NumPy: Hartigan's labels from short lists, moving averages, splits."""

import numpy as np

SPLIT_GAIN = 2 / np.pi


def joining_cost(row, mean, noise, metric):
    """The rise in error when a row joins 1 / noise others."""
    if metric == "cosine":
        return 2 - 2 * (np.linalg.norm(mean / noise + row) - np.linalg.norm(mean / noise))
    return np.square(row - mean).sum() / (1 + noise)


class PlainSearch:
    """Sparse rows measure every centre, and add themselves to an axis in place of their offsets."""

    def __init__(self, X, weights, start, n_batches, metric, is_sparse):
        self.X, self.weights, self.metric, self.is_sparse = X, weights, metric, is_sparse
        self.centres, self.axes, self.n_batches = start.copy(), np.zeros_like(start), n_batches
        self.masses, self.squares, self.removal_costs, self.largest = np.zeros((4, len(start)))
        self.noises = np.ones(len(start))
        self.labels, self.left = np.full(len(X), -1), np.zeros(len(X))  # the weight still there
        self.n_splits = self.n_missed = 0

    def run(self, batches, rates, interval):
        for step, (batch, rate) in enumerate(zip(batches, rates, strict=True)):
            self.absorb(batch, rate, *np.array([self.choose(row) for row in batch]).T)
            if (step + 1) % interval == 0 and step < 0.9 * len(rates):
                self.relocate()
        return self.centres

    def short_list(self, row):
        """Each centre's estimate, and the best of each run of centres, in order."""
        scales = 1 / np.linalg.norm(self.centres, axis=1) if self.metric == "cosine" else 1
        distances = np.square(self.X[row] - (self.centres.T * scales).T).sum(1)
        estimates, k = distances / (1 + self.noises * scales), len(self.centres)
        bits = estimates.astype(np.float32).view(np.int32)  # The lowest ten carry the centre.
        estimates = (bits & ~1023 | np.arange(k, dtype=np.int32) % 1024).view(np.float32)
        size = min(max(2 ** int(np.log2(k)) // 32, 1), 32)
        best = np.array([at + estimates[at : at + size].argmin() for at in range(0, k, size)])
        return estimates, best[estimates[best].argsort(kind="stable")][: 3 if size == 1 else 8]

    def cost(self, row, cluster):
        centre, noise = self.centres[cluster], self.noises[cluster]
        if cluster == self.labels[row]:
            share = min(self.left[row] / self.masses[cluster], 0.9)
            centre = (centre - share * self.X[row]) / (1 - share)
            noise = np.clip((noise - share**2) / (1 - share) ** 2, 1e-9, 1)
        return joining_cost(self.X[row], centre, noise, self.metric)

    def choose(self, row):
        """The row's cluster, its cost there, and how much more the next best would cost."""
        own, (estimates, listed) = self.labels[row], self.short_list(row)
        costs = {own: self.cost(row, own)} if own >= 0 else {}
        for place, cluster in enumerate(range(len(estimates)) if self.is_sparse else listed):
            if (
                not self.is_sparse
                and place >= 2
                and estimates[cluster] > 1.02 * min(costs.values())
            ):
                break
            costs[cluster] = self.cost(row, cluster)
        self.n_missed += estimates.argsort()[1] not in costs
        first, second = sorted(costs, key=costs.get)[:2]
        return first, costs[first], costs[second] - costs[first]

    def absorb(self, batch, rate, labels, costs, margins):
        self.labels[batch], rows = labels, self.X[batch]
        members = self.weights[batch] * (labels == np.arange(len(self.centres))[:, None])
        self.masses = (1 - rate) * self.masses + rate * members.sum(1)
        self.squares = (1 - rate) ** 2 * self.squares + np.square(rate * members).sum(1)
        self.removal_costs = (1 - rate) * self.removal_costs + rate * members @ margins
        self.largest = np.maximum(
            0.5 ** (1 / self.n_batches) * self.largest, (members * margins).max(1)
        )
        for cluster in np.flatnonzero(members.any(1)):
            shares, offsets = (
                rate * members[cluster] / self.masses[cluster],
                rows - self.centres[cluster],
            )
            if variance := np.linalg.norm(self.axes[cluster]):
                along = offsets @ self.axes[cluster] / variance
            else:
                along = 1e-3 * np.sqrt(
                    costs.clip(0) if self.is_sparse else np.square(offsets).sum(1)
                )
            self.axes[cluster] *= 1 - shares.sum()
            self.axes[cluster] += (shares * along) @ (rows if self.is_sparse else offsets)
            self.centres[cluster] += shares @ offsets
            self.noises[cluster] = min(self.squares[cluster] / self.masses[cluster] ** 2, 1)
        self.left *= 1 - rate
        self.left[batch] = rate * self.weights[batch]

    def relocate(self):
        """The centres that are cheapest to remove go to split the longest clusters."""
        costs = np.maximum(self.removal_costs, self.largest / self.n_batches)
        gains = SPLIT_GAIN * self.masses * np.linalg.norm(self.axes, axis=1)
        spares, moved = list(costs.argsort(kind="stable")), set()
        median = costs[spares[len(spares) // 2]]
        for cluster in (-gains).argsort(kind="stable"):
            while spares and (spares[0] == cluster or spares[0] in moved):
                spares.pop(0)
            if not spares or not gains[cluster] > costs[spares[0]]:
                return
            is_worth = costs[spares[0]] < 0.3 * median or gains[cluster] > 4 * median
            if cluster not in moved and is_worth:
                self.split(cluster, spares[0], max(median, gains[cluster]))
                moved |= {cluster, spares[0]}

    def split(self, cluster, spare, removal_cost):
        pair, axis = [cluster, spare], self.axes[cluster]
        half = axis * np.sqrt(SPLIT_GAIN / np.linalg.norm(axis))
        self.centres[pair], self.axes[pair] = self.centres[cluster] + [half, -half], 0.36 * axis
        self.masses[pair], self.squares[pair] = self.masses[cluster] / 2, self.squares[cluster] / 2
        self.noises[pair] = min(2 * self.noises[cluster], 1)
        self.removal_costs[pair], self.largest[pair] = removal_cost, 0
        self.labels[np.isin(self.labels, pair)] = -1
        self.n_splits += 1
