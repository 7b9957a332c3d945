# The k-means loop.

@cython.final
cdef class Lloyd(Owner):
    """Moves the centres of a partition to a local optimum."""

    cdef Partition partition
    cdef Centres centres
    cdef Survey survey
    cdef Py_ssize_t max_iter
    cdef double tol
    cdef object report  # called with 1 after each iteration
    cdef double* scratch  # room for one centre
    cdef readonly Py_ssize_t n_iter, n_empty
    cdef readonly double inertia

    def __init__(
        self, Partition partition not None, Survey survey, Py_ssize_t max_iter, double tol,
        report=None,
    ):
        self.partition, self.centres, self.survey = partition, partition.centres, survey
        self.max_iter, self.tol, self.report = max_iter, tol, report
        self.scratch = <double*> self.take(self.centres.stride, sizeof(double))
        partition.keep_sums()

    def fit(self):
        with nogil:
            self.partition.prepare(&self.survey)
            self.converge()

    cdef int converge(self) except -1 nogil:
        cdef double shift, threshold = 0
        cdef bint moved = True, close = False
        self.n_iter = 0
        self.assign()
        while moved and not close and self.n_iter < self.max_iter:
            self.n_iter += 1
            close = not self.update()
            if self.n_iter == 1 and self.tol > 0:
                threshold = self.tol * self.variance()
            moved = self.measure_moves(&shift)
            close &= shift <= threshold
            if moved:
                self.assign()
            if self.report is not None:
                with gil:
                    self.report(1)
        self.inertia = self.partition.measure(<Task> self.partition.measure_to_centres)
        return 0

    cdef int assign(self) except -1 nogil:
        self.partition.search.run()
        self.n_empty = self.partition.sums.gather()
        return 0

    cdef Py_ssize_t update(self) except -1 nogil:
        """Move each centre to its mean, or to a far row if it has none. Count the latter."""
        cdef Shortlist* farthest = NULL
        cdef Py_ssize_t centre, n_restarted = 0
        if self.n_empty:
            farthest = self.partition.find_farthest(self.n_empty)
        self.partition.sums.move_centres()
        for centre in range(self.centres.count if farthest else 0):
            if self.partition.sums.masses[centre] == 0 and n_restarted < farthest.count:
                self.partition.rows.read(farthest.entries[n_restarted].index, self.scratch)
                self.centres.move(centre, self.scratch)
                n_restarted += 1
        return n_restarted

    cdef double variance(self) except -1 nogil:
        """The mean over the features of their weighted variance."""
        return self.partition.scatter() / self.survey.total_weight / self.centres.n_features

    cdef bint measure_moves(self, double* shift) noexcept nogil:
        """Write the total squared shift, and return whether any centre moved."""
        cdef Py_ssize_t centre
        cdef bint moved = False
        shift[0] = 0
        for centre in range(self.centres.count):
            shift[0] += self.centres.shifts[centre]
            moved |= self.centres.moved[centre]
        return moved
