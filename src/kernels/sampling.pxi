# A weighted sample that stands for all the rows.
#
# A row's chance grows with its weight and with its distance from a rough clustering, so that
# small far clusters are in the sample. It is a power of two, which keeps the new weights exact.

@cython.final
cdef class Sampler(Owner):
    """`distances` are squared, to the rough centres, and `inertia` is their weighted sum."""

    cdef Rows rows
    cdef Team team
    cdef cnp.ndarray distance_array
    cdef double per_row, per_weight, per_cost
    cdef uint64_t seed, first_row
    cdef Blocks blocks
    cdef double* weights  # written over the distances

    def __init__(
        self, Rows rows not None, Team team not None, Survey survey,
        cnp.ndarray distances not None, double inertia, double size, uint64_t seed,
        uint64_t first_row=0,
    ):
        self.rows, self.team, self.seed, self.first_row = rows, team, seed, first_row
        self.distance_array = distances
        self.weights = <double*> contents(distances, cnp.NPY_FLOAT64, rows.n_rows)
        self.per_row = size / 3 / survey.n_weighted
        self.per_weight = size / 3 / survey.total_weight
        self.per_cost = size / 3 / inertia if inertia > 0 else 0
        self.blocks = cut(rows.n_rows, 1 << 15)

    def draw(self):
        """Return the rows drawn and their new weights. The distances are overwritten."""
        with nogil:
            self.team.run(<Task> self.draw_block, <void*> self, self.blocks.count)
        drawn = np.flatnonzero(self.distance_array != 0)
        return drawn, self.distance_array[drawn]

    cdef void draw_block(self, Py_ssize_t task, Py_ssize_t worker) noexcept nogil:
        cdef Py_ssize_t row
        cdef double weight, chance, draw
        for row in range(start_of(self.blocks, task), stop_of(self.blocks, task)):
            weight, draw = self.rows.weight(row), uniform(self.seed, self.first_row + row)
            chance = self.per_row + weight * (self.per_weight + self.per_cost * self.weights[row])
            self.weights[row] = 0
            if draw < 1.5 * chance:  # The next line never raises it by more.
                chance = ldexp(1, ilogb(min(1.5 * chance, 1.0)))
                if draw < chance:
                    self.weights[row] = weight / chance
