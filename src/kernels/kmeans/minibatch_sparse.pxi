# Mini-batch k-means for very wide sparse rows. A centre is a scale times its values, so that a step
# takes time in proportion to what its rows store.

cdef double LEAST_SCALE = 1e-4  # A centre's scale is multiplied into its values below this.

cdef enum:
    MERGED_COLUMNS = 1 << 15  # Sparse rows are summed this many columns at a time.


@cython.final
cdef class InPlaceStep(MiniBatchStep):
    """A step on borrowed centres. It shrinks their scales, and writes only the stored columns.

    Unless it `keeps_scales`, each centre is whole again as soon as it has moved.
    """

    cdef BorrowedCentres borrowed
    cdef SparseRows rows
    cdef bint keeps_scales
    cdef double least_scale
    cdef Py_ssize_t* entries  # by row: the first one that has not been summed

    def __init__(self, Search search not None, Statistics stats, bint keeps_scales):
        self.borrowed, self.rows, self.keeps_scales = search.centres, search.rows, keeps_scales
        self.room = MERGED_COLUMNS
        MiniBatchStep.__init__(self, search, stats)
        if not cnp.PyArray_ISWRITEABLE(self.borrowed.array):
            raise ValueError("The centres are read-only.")
        cdef double largest = max(stats.values.largest, self.centres.magnitude())
        self.least_scale = LEAST_SCALE if largest < LEAST_SCALE * FLT_MAX else 1
        self.entries = <Py_ssize_t*> self.allocate(self.batch_size, sizeof(Py_ssize_t))
        self.clusters = split(self.n_clusters, ceil_div(self.n_clusters, 16 * self.team.size))

    cdef void place(self, Py_ssize_t cluster, Py_ssize_t row, Py_ssize_t worker) noexcept nogil:
        cdef Py_ssize_t entry
        self.borrowed.terms[cluster].scale = 0
        self.borrowed.apply_scale(cluster)
        for entry in range(self.rows.start(row), self.rows.start(row + 1)):
            self.borrowed.write(
                cluster, self.rows.columns[entry], self.rows.value(entry) * self.rows.factor(row)
            )

    cdef void absorb(
        self, Py_ssize_t cluster, const int64_t* members, Py_ssize_t count, double old_share,
        Py_ssize_t worker,
    ) noexcept nogil:
        cdef SparseTerms* terms = self.borrowed.terms + cluster
        cdef double length, cost = self.cost_of(cluster, members, count)
        terms.scale *= old_share
        if terms.scale < self.least_scale:
            self.borrowed.apply_scale(cluster)
            self.borrowed.measure(cluster, 1)
        self.add_rows(cluster, members, count, self.means + worker * self.room)
        # The centre has moved towards the members' mean, so their gain tells how far.
        cdef double shift = (cost - self.cost_of(cluster, members, count)) / (1 + old_share)
        if self.centres.metric == COSINE:
            length = sqrt(self.borrowed.squared_length(cluster))
            if length > LEAST_SCALE:
                terms.scale, shift = terms.scale / length, (shift - (1 - length) ** 2) / length
            else:  # Rows that cancel out have no direction.
                self.place(cluster, self.heaviest_of(members, count), worker)
        self.centres.shifts[cluster] = max(shift, 0)
        if not self.keeps_scales:
            self.borrowed.apply_scale(cluster)

    cdef double cost_of(
        self, Py_ssize_t cluster, const int64_t* members, Py_ssize_t count
    ) noexcept nogil:
        """The sum of the members' costs, each times its share of the cluster."""
        cdef Py_ssize_t row
        cdef double total = 0
        for row in members[:count]:
            total += self.share_of(row, cluster) * self.rows.cost(row, self.centres.point(cluster))
        return total

    cdef Py_ssize_t heaviest_of(self, const int64_t* members, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t row
        cdef Ranked heaviest = Ranked(0, members[0])
        for row in members[:count]:
            heaviest = least_ranked(heaviest, Ranked(-self.rows.weight(row), row))
        return heaviest.index

    cdef void add_rows(
        self, Py_ssize_t cluster, const int64_t* members, Py_ssize_t count, double* sums
    ) noexcept nogil:
        """Sum the members first, so that a float32 centre rounds once. `sums` stays all zeros."""
        cdef Point centre = self.centres.point(cluster)
        cdef const int32_t* columns = self.rows.columns
        cdef Py_ssize_t block, row, entry, first, stop, at
        cdef double share, gain
        for row in members[:count]:
            self.entries[row] = self.rows.start(row)
        for block in range(ceil_div(self.rows.n_features, MERGED_COLUMNS)):
            first, stop = block * MERGED_COLUMNS, (block + 1) * MERGED_COLUMNS
            for row in members[:count]:
                share = self.share_of(row, cluster) * self.rows.factor(row) / centre.terms.scale
                entry = self.entries[row]
                while entry < self.rows.start(row + 1) and columns[entry] < stop:
                    sums[columns[entry] - first] += share * self.rows.value(entry)
                    entry += 1
            for row in members[:count]:
                entry = self.entries[row]
                while entry < self.rows.start(row + 1) and columns[entry] < stop:
                    at, entry = columns[entry], entry + 1
                    gain, sums[at - first] = sums[at - first], 0
                    if gain:
                        self.borrowed.write(cluster, at, coordinate_of(centre, at) + gain)
                self.entries[row] = entry
