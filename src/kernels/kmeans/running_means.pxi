# The step that mini-batch k-means and the online search share: a batch of labelled rows moves each
# centre to the weighted mean of all the rows that it has won.

cdef struct Visit:  # One row of a batch
    Py_ssize_t row
    double weight
    float margin  # how much more the next best centre would cost


cdef class RunningMeans(Arena):
    """The caller fills in `visits` and `labels`, and then calls `update`."""

    cdef Team team
    cdef Py_ssize_t n_clusters, batch_size
    cdef Visit* visits
    cdef int32_t* labels
    cdef double* masses  # the weight that each centre stands for
    cdef double keep, gain  # the factors of the old masses and of the batch's weights
    cdef CountingSort by_cluster
    cdef Ranges clusters

    cdef int prepare(
        self, Team team, Py_ssize_t n_clusters, Py_ssize_t batch_size, Py_ssize_t n_terms
    ) except -1:
        cdef Py_ssize_t work = 32 * (n_terms + 8) * batch_size // n_clusters + 64
        self.team, self.n_clusters, self.batch_size = team, n_clusters, batch_size
        self.visits = <Visit*> self.allocate(batch_size, sizeof(Visit))
        self.labels = <int32_t*> self.allocate(batch_size, sizeof(int32_t))
        self.masses = <double*> self.allocate(n_clusters, sizeof(double))
        self.by_cluster = CountingSort(batch_size, n_clusters, team)
        self.clusters = balance(team, n_clusters, work)
        return 0

    @cython.final
    cdef int update(self, double keep, double gain) except -1 nogil:
        self.keep, self.gain = keep, gain
        self.by_cluster.sort(self.labels)
        return self.team.run(<Task> self.update_range, <void*> self, self.clusters.count)

    @cython.final
    cdef void update_range(self, Py_ssize_t task, Py_ssize_t worker) noexcept nogil:
        cdef Py_ssize_t cluster, index, count
        cdef const int64_t* members
        cdef double old_mass, weight
        for cluster in range(start_of(self.clusters, task), stop_of(self.clusters, task)):
            members = self.by_cluster.order + self.by_cluster.starts[cluster]
            count = self.by_cluster.starts[cluster + 1] - self.by_cluster.starts[cluster]
            old_mass, weight = self.keep * self.masses[cluster], 0
            for index in range(count):
                weight += self.visits[members[index]].weight
            self.masses[cluster] = old_mass + self.gain * weight
            self.observe(cluster, members, count)
            if self.gain * weight > 0:
                self.absorb(cluster, members, count, old_mass / self.masses[cluster], worker)

    cdef void observe(
        self, Py_ssize_t cluster, const int64_t* members, Py_ssize_t count
    ) noexcept nogil:
        """Update whatever else is kept for a cluster. It may have no members in this batch."""

    cdef void absorb(
        self, Py_ssize_t cluster, const int64_t* members, Py_ssize_t count, double old_share,
        Py_ssize_t worker,
    ) noexcept nogil:
        """Move a centre to the mean of its new members and its old place, with `old_share`."""
        missing_override("RunningMeans.absorb")

    @cython.final
    cdef inline double share_of(self, Py_ssize_t member, Py_ssize_t cluster) noexcept nogil:
        """The share of a cluster's new mass that one of its new members has."""
        return self.gain * self.visits[member].weight / self.masses[cluster]
