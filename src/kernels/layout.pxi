# Brings matrices into the layouts that the other kernels read, and checks sparse ones.

cdef enum:
    STRIP_ROWS = 256  # so that what is read of a column, and written of a row, stays in the cache


cdef inline void transpose_block(
    const real* columns, Py_ssize_t column_step, real* rows, Py_ssize_t width, Py_ssize_t n_rows
) noexcept nogil:
    cdef Py_ssize_t band, square_row, lane, feature, row, n_columns, count, lanes = lanes_of(rows)
    cdef Vec[real] square[FLOAT_LANES]
    for band in range(ceil_div(width, lanes)):
        feature, n_columns = band * lanes, min(lanes, width - band * lanes)
        for square_row in range(ceil_div(n_rows, lanes)):
            row, count = square_row * lanes, min(lanes, n_rows - square_row * lanes)
            for lane in range(lanes):
                square[lane] = load_first(
                    columns + (feature + min(lane, n_columns - 1)) * column_step + row, count
                )
            transpose(&square[0])
            for lane in range(lanes):
                if lane < count:
                    store_first(rows + (row + lane) * width + feature, square[lane], n_columns)


@cython.final
cdef class Transposer(Job):
    """Copies a matrix of contiguous columns, given as its transpose, into `rows`."""

    cdef DenseRows columns
    cdef Team team
    cdef readonly cnp.ndarray rows
    cdef void* target
    cdef Blocks blocks

    def __init__(self, DenseRows columns not None, Team team not None):
        self.columns, self.team = columns, team
        self.rows = np.empty((columns.n_features, columns.n_rows), columns.sources[0].dtype)
        self.target = cnp.PyArray_DATA(self.rows)
        # Long tasks keep two threads from faulting in the same huge page.
        self.blocks = cut(columns.n_features, round_up(1 + (1 << 19) // columns.n_rows, STRIP_ROWS))

    cdef int run(self) except -1 nogil:
        return self.team.run(<Task> self.copy_block, <void*> self, self.blocks.count)

    cdef void copy_block(self, Py_ssize_t task, Py_ssize_t worker) noexcept nogil:
        cdef Py_ssize_t row = start_of(self.blocks, task), stop = stop_of(self.blocks, task)
        cdef Py_ssize_t width = self.columns.n_rows, step = self.columns.n_features
        while row < stop:
            if self.columns.single:
                transpose_block(
                    <const float*> self.columns.values + row, step,
                    <float*> self.target + row * width, width, min(STRIP_ROWS, stop - row),
                )
            else:
                transpose_block(
                    <const double*> self.columns.values + row, step,
                    <double*> self.target + row * width, width, min(STRIP_ROWS, stop - row),
                )
            row += STRIP_ROWS


def is_canonical(cnp.ndarray columns not None, cnp.ndarray starts not None, Py_ssize_t n_columns):
    """Whether int32 CSR indices are well formed, in range, sorted and distinct."""
    cdef Py_ssize_t row, entry, n_rows = len(starts) - 1, n_values = len(columns)
    cdef const int32_t* column = <int32_t*> contents(columns, cnp.NPY_INT32, n_values)
    cdef const int32_t* start = <int32_t*> contents(starts, cnp.NPY_INT32, n_rows + 1)
    cdef uint32_t largest = 0
    cdef int32_t n_descents = 0
    if n_rows < 0 or start[0] != 0 or start[n_rows] != n_values:
        return False
    with nogil:  # Every step that does not ascend must be the start of a row.
        largest = column[0] if n_values else 0
        for entry in range(1, n_values):
            largest = max(largest, <uint32_t> column[entry])
            n_descents += column[entry] <= column[entry - 1]
        for row in range(n_rows):
            entry = start[row]
            if not entry <= start[row + 1] <= n_values:
                largest = <uint32_t> -1
                break
            if 0 < entry < start[row + 1]:
                n_descents -= column[entry] <= column[entry - 1]
    return n_descents == 0 and largest < n_columns
