# Rows of a CSR matrix whose column indices are in range, sorted and distinct.

NARROW_FEATURES = 16  # Rows of up to this many can go across the lanes, zeros and all.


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
        if n_features <= NARROW_FEATURES:
            self.n_terms, self.stride = n_features, round_up(n_features, FLOAT_LANES)
        else:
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
        for member in range(batch.count):
            row = batch.first + batch.offsets[member]
            start, count = self.starts[row], self.starts[row + 1] - self.starts[row]
            batch.norms[member] = self.sum_squares(start, count, self.factor(row) * frame.scale)

    cdef Floats stage_lanes(
        self, Frame frame, Py_ssize_t first, const int32_t* offsets, float* panel
    ) noexcept nogil:
        cdef Py_ssize_t lane, row, entry, feature
        cdef Floats column, norms = splat(<float> 0)
        cdef double scale
        for feature in range(self.n_features):
            store(panel + feature * PANEL, norms)
        for lane in range(FLOAT_LANES):
            row = first + offsets[lane]
            scale = self.factor(row) * frame.scale
            for entry in range(self.starts[row], self.starts[row + 1]):
                panel[self.columns[entry] * PANEL + lane] = self.value(entry) * scale
        for feature in range(self.n_features):
            column = load(panel + feature * PANEL)
            norms = multiply_add(column, column, norms)
        return norms

    cdef void score(
        self, Frame frame, const Batch* batch, const int32_t* members, Py_ssize_t count,
        const float* panel, const float* biases, Py_ssize_t n_centres, float* scores,
    ) noexcept nogil:
        cdef Py_ssize_t index, row
        for index in range(count):
            row = batch.first + batch.offsets[members[index]]
            if n_centres <= FLOAT_LANES:
                self.score_row(frame, row, panel, 1, biases, scores + index * PANEL)
            else:
                self.score_row(frame, row, panel, 2, biases, scores + index * PANEL)

    cdef inline void score_row(
        self, Frame frame, Py_ssize_t row, const float* panel, int n_vectors, const float* biases,
        float* scores,
    ) noexcept nogil:
        cdef Py_ssize_t half, entry = self.starts[row], stop = self.starts[row + 1]
        cdef double scale = self.factor(row) * frame.scale
        cdef Floats even[2]
        cdef Floats odd[2]  # Two chains of additions keep the processor busy.
        for half in range(2):
            even[half], odd[half] = load(biases + half * FLOAT_LANES), splat(<float> 0)
        while entry + 1 < stop:
            self.add_entry(&even[0], entry, scale, panel, n_vectors)
            self.add_entry(&odd[0], entry + 1, scale, panel, n_vectors)
            entry += 2
        if entry < stop:
            self.add_entry(&even[0], entry, scale, panel, n_vectors)
        for half in range(2):
            store(scores + half * FLOAT_LANES, even[half] + odd[half])

    cdef inline void add_entry(
        self, Floats* sums, Py_ssize_t entry, double scale, const float* panel, int n_vectors
    ) noexcept nogil:
        cdef float value = self.value(entry) * scale
        cdef const float* point = &value
        tile(sums, panel + <Py_ssize_t> self.columns[entry] * PANEL, n_vectors, &point, 1, 1, 1)
