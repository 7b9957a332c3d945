# Rows in this process's memory, with their labels, bounds and sums.

cdef struct Account:  # What one worker has seen of one cluster
    Total error
    Ranked pick


@cython.final
cdef class Partition(Owner):
    """The passes over the rows that Lloyd's loop asks for."""

    cdef Rows rows
    cdef Centres centres
    cdef Team team
    cdef readonly Search search
    cdef Sums sums
    cdef Blocks blocks
    cdef Centres reference  # what `measure_block` measures to: the centres, or one point
    cdef double* distances  # where it leaves each row's, if not NULL
    cdef Total* totals  # by worker
    cdef Shortlist* shortlists  # by worker
    cdef Account* accounts  # by worker and cluster
    cdef double* errors  # each cluster's share of the inertia
    cdef Ranked* picks  # a row of each cluster, drawn by its share of the error
    cdef const char* stale
    cdef uint64_t seed

    def __init__(self, Search search not None):
        self.search = search
        self.rows, self.centres, self.team = search.rows, search.centres, search.team
        self.reference = Centres(self.rows, 1)
        self.blocks = share(self.team, self.rows.n_rows, 32 * (self.rows.n_terms + 8))
        self.totals = <Total*> self.take(self.team.size, sizeof(Total))

    def inertia(self, cnp.ndarray distances=None):
        """The weighted sum of squared distances; `distances` takes each row's own."""
        cdef double inertia
        if not self.search.labelled:
            raise ValueError("The rows have no labels yet.")
        if distances is not None:
            self.distances = <double*> contents(distances, cnp.NPY_FLOAT64, self.rows.n_rows)
        with nogil:
            inertia = self.measure(<Task> self.measure_to_centres)
        self.distances = NULL
        return inertia

    cdef int keep_sums(self) except -1:
        kind = Medians if self.rows.metric == MANHATTAN else Sums
        self.sums = self.search.sums = kind(self.rows, self.centres, self.team)
        return 0

    cdef int prepare(self, const Survey* survey) except -1 nogil:
        self.sums.prepare(survey, self.search.labels)
        return self.search.prepare(max(survey.values.largest, self.centres.magnitude()))

    cdef double measure(self, Task task) except -1 nogil:
        memset(self.totals, 0, self.team.size * sizeof(Total))
        self.team.run(task, <void*> self, self.blocks.count)
        return sum_totals(self.totals, self.team.size)

    cdef inline double own_cost(self, Py_ssize_t row) noexcept nogil:
        return self.rows.cost(row, self.centres.point(self.search.labels[row]))

    cdef void measure_to_centres(self, Py_ssize_t task, Py_ssize_t worker) noexcept nogil:
        cdef Py_ssize_t row
        cdef double distance
        for row in range(start_of(self.blocks, task), stop_of(self.blocks, task)):
            distance = self.own_cost(row)
            add_product(self.totals + worker, self.rows.weight(row), distance)
            if self.distances:
                self.distances[row] = distance

    cdef void measure_to_reference(self, Py_ssize_t task, Py_ssize_t worker) noexcept nogil:
        cdef Py_ssize_t row
        for row in range(start_of(self.blocks, task), stop_of(self.blocks, task)):
            add_product(
                self.totals + worker, self.rows.weight(row),
                self.rows.cost(row, self.reference.point(0)),
            )

    cdef double scatter(self) except -1 nogil:
        """The weighted sum of squared distances to the mean of all rows.

        The centres must be their clusters' means.
        """
        cdef double* mean = <double*> self.take(self.centres.stride, sizeof(double))
        cdef double total = 0
        cdef Py_ssize_t centre, feature
        for centre in range(self.centres.count):
            total += self.sums.masses[centre]
        for centre in range(self.centres.count):
            for feature in range(self.centres.n_features):
                mean[feature] += self.sums.masses[centre] / total * self.centres.at(centre)[feature]
        self.reference.move(0, mean)
        return self.measure(<Task> self.measure_to_reference)

    cdef Shortlist* find_farthest(self, Py_ssize_t count) except NULL nogil:
        """Up to `count` distinct rows of positive weight that lie off their centres."""
        cdef Py_ssize_t worker, place
        if not self.shortlists:
            self.shortlists = <Shortlist*> self.take(self.team.size, sizeof(Shortlist))
            for worker in range(self.team.size):
                self.shortlists[worker].entries = <Ranked*> self.take(
                    self.centres.count, sizeof(Ranked)
                )
        for worker in range(self.team.size):
            self.shortlists[worker].count, self.shortlists[worker].capacity = 0, count
        self.team.run(<Task> self.shortlist_block, <void*> self, self.blocks.count)
        for worker in range(1, self.team.size):
            for place in range(self.shortlists[worker].count):
                offer(self.shortlists, self.rows, self.shortlists[worker].entries[place])
        return self.shortlists

    cdef void shortlist_block(self, Py_ssize_t task, Py_ssize_t worker) noexcept nogil:
        cdef Shortlist shortlist = self.shortlists[worker]
        cdef Py_ssize_t row
        cdef double distance
        for row in range(start_of(self.blocks, task), stop_of(self.blocks, task)):
            distance = self.own_cost(row)
            if distance > 0 and self.rows.weight(row) > 0:
                offer(&shortlist, self.rows, Ranked(-distance, row))
        self.shortlists[worker] = shortlist

    cdef double appraise(self, char* stale, uint64_t seed) except -1 nogil:
        """Renew the errors and picks of the `stale` clusters, and return the inertia."""
        cdef Py_ssize_t cluster, worker, count = self.centres.count
        cdef Account* other
        cdef double inertia = 0
        if not self.accounts:
            self.accounts = <Account*> self.take(self.team.size * count, sizeof(Account))
            self.errors = <double*> self.take(count, sizeof(double))
            self.picks = <Ranked*> self.take(count, sizeof(Ranked))
        self.stale, self.seed = stale, seed
        self.team.run(<Task> self.appraise_block, <void*> self, self.blocks.count)
        for cluster in range(count):
            if stale[cluster]:
                self.picks[cluster], stale[cluster] = self.accounts[cluster].pick, False
                for worker in range(1, self.team.size):
                    other = self.accounts + worker * count + cluster
                    merge_total(&self.accounts[cluster].error, &other.error)
                    if compare_ranked(&other.pick, self.picks + cluster) < 0:
                        self.picks[cluster] = other.pick
                    memset(other, 0, sizeof(Account))
                self.errors[cluster] = sum_totals(&self.accounts[cluster].error, 1)
                memset(self.accounts + cluster, 0, sizeof(Account))
            inertia += self.errors[cluster]
        return inertia

    cdef void appraise_block(self, Py_ssize_t task, Py_ssize_t worker) noexcept nogil:
        cdef Account* accounts = self.accounts + worker * self.centres.count
        cdef Py_ssize_t row, label
        cdef double error, key
        for row in range(start_of(self.blocks, task), stop_of(self.blocks, task)):
            label = self.search.labels[row]
            if self.stale[label]:
                error = self.rows.weight(row) * self.own_cost(row)
                add_term(&accounts[label].error, error)
                key = -error / (1 - uniform(self.seed, row))  # A race: about by share of error.
                if key < accounts[label].pick.key:
                    accounts[label].pick = Ranked(key, row)
