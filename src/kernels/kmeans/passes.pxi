# The passes over the rows that k-means asks for, wherever those rows are.

cdef struct ClusterError:
    ExactSum error
    Py_ssize_t n_rows  # of positive weight
    Ranked pick  # a random row of the cluster; the larger its error, the likelier it is


@cython.final
cdef class ClusterSample:
    """Some of `rows`, in the order of all the rows, with new weights and with their labels."""

    cdef Rows rows
    cdef cnp.ndarray indices, weights, labels

    def __init__(self, Rows rows, cnp.ndarray indices, cnp.ndarray weights, cnp.ndarray labels):
        self.rows, self.indices, self.weights, self.labels = rows, indices, weights, labels


cdef class Passes(Arena):
    """Rows, wherever they are, with their labels and their clusters' sums."""

    cdef Rows rows
    cdef readonly Centres centres
    cdef readonly Team team
    cdef Sums sums
    cdef Centres reference  # one point
    cdef ExactSum* totals  # by worker
    cdef ClusterError* partials  # by worker and cluster
    cdef double* errors  # each cluster's share of the inertia
    cdef Ranked* picks  # each cluster's `ClusterError.pick`

    def __init__(self, Rows rows not None, Centres centres not None, Team team not None):
        self.rows, self.centres, self.team = rows, centres, team
        self.totals = <ExactSum*> self.allocate(team.size, sizeof(ExactSum))

    def free_sums(self):
        """Give back the memory of the sums. No pass may follow."""
        self.sums = None

    cdef int keep_sums(self) except -1:
        kind = Medians if self.rows.metric == MANHATTAN else Sums
        self.sums = kind(self.rows, self.centres, self.team)
        self.reference = Centres(self.rows, 1)
        return 0

    cdef int keep_costs(self) except -1:
        """Say that `draw_rows` will follow `measure_clusters`."""
        return 0

    cdef int prepare(self, const Statistics* stats) except -1 nogil:
        """Make room for the other passes."""
        missing_override("Passes.prepare")

    cdef int assign(self) except -1 nogil:
        """Bring the labels and the sums up to date with the centres."""
        missing_override("Passes.assign")

    cdef int add_costs(self, bint to_reference) except -1 nogil:
        """Add to `totals` each row's weighted cost, from its centre or from the reference."""
        missing_override("Passes.add_costs")

    cdef int add_errors(self, const char* stale, uint64_t seed) except -1 nogil:
        """Add the rows of the `stale` clusters to `partials`. A seed of 0 picks no rows."""
        missing_override("Passes.add_errors")

    cdef ClusterSample draw_rows(self, const Rates* rates, uint64_t seed):
        """A coreset of each cluster, drawn at that cluster's rates."""
        missing_override("Passes.draw_rows")

    cdef FarthestRows* find_farthest(self, Py_ssize_t count) except NULL nogil:
        """Up to `count` distinct rows of positive weight that lie off their centres."""
        missing_override("Passes.find_farthest")

    cdef int read(self, Py_ssize_t row, double* values) except -1 nogil:
        """Write the values of a row that `find_farthest` or a pick names."""
        missing_override("Passes.read")

    @cython.final
    cdef double measure(self, bint to_reference) except -1 nogil:
        memset(self.totals, 0, self.team.size * sizeof(ExactSum))
        self.add_costs(to_reference)
        return sum_totals(self.totals, self.team.size)

    @cython.final
    cdef double scatter(self) except -1 nogil:
        """The weighted sum of squared distances to the middle of all the clusters' centres."""
        cdef double* mean = self.reference.at(0)
        cdef double total = 0
        cdef Py_ssize_t centre, feature
        for centre in range(self.centres.count):
            total += self.sums.masses[centre]
        for centre in range(self.centres.count):
            for feature in range(self.centres.n_features):
                mean[feature] += self.sums.masses[centre] / total * self.centres.at(centre)[feature]
        self.reference.mark(0, 0)
        return self.measure(True)

    @cython.final
    cdef int gather_errors(self, const char* stale, uint64_t seed) except -1 nogil:
        """Sum the errors of the `stale` clusters into the first worker's `partials`."""
        cdef Py_ssize_t cluster, worker, count = self.centres.count
        if not self.partials:
            self.partials = <ClusterError*> self.allocate(
                self.team.size * count, sizeof(ClusterError)
            )
            self.errors = <double*> self.allocate(count, sizeof(double))
            self.picks = <Ranked*> self.allocate(count, sizeof(Ranked))
        for worker in range(self.team.size):
            for cluster in range(count):
                if stale[cluster]:
                    memset(self.partials + worker * count + cluster, 0, sizeof(ClusterError))
        self.add_errors(stale, seed)
        for worker in range(1, self.team.size):
            for cluster in range(count):
                if stale[cluster]:
                    merge_error(self.partials + cluster, self.partials + worker * count + cluster)
        return 0

    @cython.final
    cdef double measure_clusters(self, char* stale, uint64_t seed) except -1 nogil:
        """Renew the errors and picks of the `stale` clusters, and return the inertia."""
        cdef Py_ssize_t cluster
        cdef ExactSum inertia
        memset(&inertia, 0, sizeof(ExactSum))
        self.gather_errors(stale, seed)
        for cluster in range(self.centres.count):
            if stale[cluster]:
                self.errors[cluster] = sum_totals(&self.partials[cluster].error, 1)
                self.picks[cluster], stale[cluster] = self.partials[cluster].pick, False
            merge_total(&inertia, &self.partials[cluster].error)
        return sum_totals(&inertia, 1)


cdef inline void merge_error(ClusterError* partial, const ClusterError* other) noexcept nogil:
    merge_total(&partial.error, &other.error)
    partial.n_rows += other.n_rows
    partial.pick = least_ranked(partial.pick, other.pick)
