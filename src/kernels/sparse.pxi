# Rows of a CSR matrix whose column indices are in range, sorted and distinct.

cdef void squared_norm(const double* values, Py_ssize_t count, double* norm) noexcept nogil:
    """Write the high and the low part, summed in the order that `SparseRows.cost` uses."""
    cdef double high = 0, low = 0
    cdef Py_ssize_t index
    for index in range(count):
        add_compensated(&high, &low, values[index] * values[index])
    norm[0], norm[1] = high, low


@cython.final
cdef class SparseRows(Rows):
    cdef const int32_t* columns
    cdef const int64_t* starts

    def __init__(
        self, cnp.ndarray values not None, cnp.ndarray columns not None,
        cnp.ndarray starts not None, Py_ssize_t n_features, cnp.ndarray weights=None,
    ):
        self.n_rows, self.n_features, self.sparse = len(starts) - 1, n_features, True
        self.starts = <int64_t*> contents(starts, cnp.NPY_INT64, self.n_rows + 1)
        self.n_values = self.starts[self.n_rows]
        self.columns = <int32_t*> contents(columns, cnp.NPY_INT32, self.n_values)
        self.n_terms = np.diff(starts).max(initial=1)
        self.hold(values, weights)
        self.sources = (values, columns, starts, weights)

    cdef Py_ssize_t start(self, Py_ssize_t row) noexcept nogil:
        return self.starts[row]

    cdef void read(self, Py_ssize_t row, double* values) noexcept nogil:
        cdef Py_ssize_t entry
        memset(values, 0, self.n_features * sizeof(double))
        for entry in range(self.starts[row], self.starts[row + 1]):
            values[self.columns[entry]] = self.value(entry) * self.factor(row)

    cdef bint same(self, Py_ssize_t row, Py_ssize_t other) noexcept nogil:
        cdef Py_ssize_t left = self.starts[row], left_stop = self.starts[row + 1]
        cdef Py_ssize_t right = self.starts[other], right_stop = self.starts[other + 1]
        while True:
            while left < left_stop and self.value(left) == 0:
                left += 1
            while right < right_stop and self.value(right) == 0:
                right += 1
            if left == left_stop or right == right_stop:
                return left == left_stop and right == right_stop
            if self.columns[left] != self.columns[right] or self.value(left) != self.value(right):
                return False
            left += 1
            right += 1

    cdef double cost(self, Py_ssize_t row, Point centre) noexcept nogil:
        # The columns not stored add the centre's norm less its stored columns' share. That
        # difference cancels, so both sides are summed in twice the precision.
        cdef double coordinate, difference, stored = 0, high = 0, low = 0
        cdef Py_ssize_t entry
        for entry in range(self.starts[row], self.starts[row + 1]):
            coordinate = centre.values[self.columns[entry]]
            difference = self.value(entry) * self.factor(row) - coordinate
            stored += difference * difference
            add_compensated(&high, &low, coordinate * coordinate)
        return stored + max(0.0, (centre.norm[0] - high) + (centre.norm[1] - low))

    cdef void move(self, Py_ssize_t row, const Move* move) noexcept nogil:
        cdef Py_ssize_t entry
        for entry in range(self.starts[row], self.starts[row + 1]):
            move_value(move, self.value(entry) * self.factor(row), self.columns[entry])

    cdef void stage(self, Frame frame, Batch* batch) noexcept nogil:
        cdef Py_ssize_t member, row, start, count
        cdef double norm, scale
        for member in range(batch.count):
            row = batch.first + batch.offsets[member]
            start, count = self.starts[row], self.starts[row + 1] - self.starts[row]
            scale = self.factor(row) * frame.scale
            if self.single:
                norm = scaled_norm(<const float*> self.values + start, count, scale)
            else:
                norm = scaled_norm(<const double*> self.values + start, count, scale)
            batch.norms[member] = norm

    cdef void score(
        self, Frame frame, const Batch* batch, const int32_t* members, Py_ssize_t count,
        const float* panel, const float* biases, Py_ssize_t n_centres, float* scores,
    ) noexcept nogil:
        cdef Py_ssize_t index, row, entry
        cdef const float* point
        cdef float value
        cdef double scale
        cdef Floats sums[2]
        for index in range(count):
            row = batch.first + batch.offsets[members[index]]
            scale = self.factor(row) * frame.scale
            sums[0], sums[1] = load(biases), load(biases + FLOAT_LANES)
            for entry in range(self.starts[row], self.starts[row + 1]):
                value = self.value(entry) * scale
                point = &value
                tile(&sums[0], panel + <Py_ssize_t> self.columns[entry] * PANEL, 2, &point, 1, 1, 1)
            store(scores + index * PANEL, sums[0])
            store(scores + index * PANEL + FLOAT_LANES, sums[1])


cdef inline double scaled_norm(const real* values, Py_ssize_t count, double scale) noexcept nogil:
    cdef Doubles scaled, squares = splat(0.0)
    cdef Py_ssize_t chunk, at
    for chunk in range(ceil_div(count, DOUBLE_LANES)):
        at = chunk * DOUBLE_LANES
        scaled = load_first_wide(values + at, min(DOUBLE_LANES, count - at)) * splat(scale)
        squares = multiply_add(scaled, scaled, squares)
    return lane_sum(squares)
