# Rows of a C-contiguous array.

cdef enum:
    STRANDS = 8  # interleaved partial sums of the exact distance, on every instruction set
    STRAND_VECTORS = STRANDS // DOUBLE_LANES
    ORIGIN_SAMPLE = 15


cdef inline double squared_distance(
    const real* row, const double* centre, Py_ssize_t n_features
) noexcept nogil:
    """The definition of distance: eight strands, summed as a tree, then the rest in order."""
    cdef Doubles sums[STRAND_VECTORS]
    cdef Doubles differences
    cdef double strands[STRANDS]
    cdef double difference, total = 0
    cdef Py_ssize_t chunk, part, feature, n_chunks = n_features // STRANDS
    if n_chunks:
        for part in range(STRAND_VECTORS):
            sums[part] = splat(0.0)
        for chunk in range(n_chunks):
            for part in range(STRAND_VECTORS):
                feature = chunk * STRANDS + part * DOUBLE_LANES
                differences = load_wide(row + feature) - load(centre + feature)
                sums[part] = sums[part] + differences * differences
        for part in range(STRAND_VECTORS):
            store(&strands[part * DOUBLE_LANES], sums[part])
        total = ((strands[0] + strands[1]) + (strands[2] + strands[3])) + (
            (strands[4] + strands[5]) + (strands[6] + strands[7])
        )
    for feature in range(n_chunks * STRANDS, n_features):
        difference = row[feature] - centre[feature]
        total += difference * difference
    return total


cdef inline Floats in_frame(
    Frame frame, const real* row, Py_ssize_t feature, Py_ssize_t count
) noexcept nogil:
    """`count` of a row's values from `feature` on, then zeros."""
    cdef const float* origin = frame.origin + feature
    cdef Doubles low, high, scale = splat(<double> frame.scale)
    row += feature
    if real is float:
        return (load_first(row, count) - load(origin)) * splat(frame.scale)
    else:
        low = load_first(row, min(count, DOUBLE_LANES)) - load_wide(origin)
        high = load_first(row + DOUBLE_LANES, max(count - DOUBLE_LANES, 0))
        return narrow(low * scale, (high - load_wide(origin + DOUBLE_LANES)) * scale)


cdef inline float stage_point(
    Frame frame, const real* row, Py_ssize_t n_features, float* point, const real* upcoming
) noexcept nogil:
    """Write the row as the frame sees it, fetch `upcoming`, and return the squared norm."""
    cdef Py_ssize_t chunk, feature, last = (n_features - 1) // FLOAT_LANES
    cdef Floats values, squares = splat(<float> 0)
    for chunk in range(last + 1):
        feature = chunk * FLOAT_LANES
        prefetch(upcoming + feature)
        if real is double:
            prefetch(upcoming + feature + DOUBLE_LANES)
        if chunk < last:
            values = in_frame(frame, row, feature, FLOAT_LANES)
        else:
            values = in_frame(frame, row, feature, n_features - feature)
        store(point + feature, values)
        squares = multiply_add(values, values, squares)
    return lane_sum(squares)


cdef inline void stage_rows(
    Frame frame, const real* values, Py_ssize_t n_features, Batch* batch
) noexcept nogil:
    cdef Py_ssize_t member, stride = round_up(n_features, FLOAT_LANES), count = batch.count
    cdef Py_ssize_t ahead = 1 + 256 // stride
    values += batch.first * n_features
    for member in range(count):
        batch.norms[member] = stage_point(
            frame,
            values + batch.offsets[member] * n_features,
            n_features,
            batch.points + member * stride,
            values + batch.offsets[min(member + ahead, count - 1)] * n_features,
        )


cdef inline void move_row(const Move* move, const real* row, Py_ssize_t n_features) noexcept nogil:
    cdef Py_ssize_t chunk, whole = n_features // DOUBLE_LANES * DOUBLE_LANES
    cdef Move local = move[0]  # in registers, whatever the stores might alias
    for chunk in range(whole // DOUBLE_LANES):
        move_values(&local, load_wide(row + chunk * DOUBLE_LANES), chunk * DOUBLE_LANES)
    if whole < n_features:
        move_values(&local, load_first_wide(row + whole, n_features - whole), whole)


@cython.final
cdef class DenseRows(Rows):
    def __init__(self, cnp.ndarray values not None, cnp.ndarray weights=None):
        self.n_rows, self.n_features = (<object> values).shape
        self.n_values = self.n_rows * self.n_features
        self.n_terms = self.n_features
        self.stride = round_up(self.n_features, FLOAT_LANES)
        self.hold(values, weights)
        self.sources = (values, weights)

    cdef void read(self, Py_ssize_t row, double* values) noexcept nogil:
        cdef Py_ssize_t feature
        for feature in range(self.n_features):
            values[feature] = self.value(row * self.n_features + feature)

    cdef bint same(self, Py_ssize_t row, Py_ssize_t other) noexcept nogil:
        cdef Py_ssize_t feature, width = self.n_features
        for feature in range(width):
            if self.value(row * width + feature) != self.value(other * width + feature):
                return False
        return True

    cdef double distance(self, Py_ssize_t row, Point centre) noexcept nogil:
        cdef Py_ssize_t width = self.n_features
        if self.single:
            return squared_distance(<const float*> self.values + row * width, centre.values, width)
        return squared_distance(<const double*> self.values + row * width, centre.values, width)

    cdef void move(self, Py_ssize_t row, const Move* move) noexcept nogil:
        if self.single:
            move_row(move, <const float*> self.values + row * self.n_features, self.n_features)
        else:
            move_row(move, <const double*> self.values + row * self.n_features, self.n_features)

    cdef void find_origin(self, float* origin) noexcept nogil:
        """The median of a few rows, which an outlier cannot drag away."""
        cdef Floats sample[ORIGIN_SAMPLE]
        cdef Floats smaller, limit = splat(<float> FLT_MAX)
        cdef float values[FLOAT_LANES]
        cdef Py_ssize_t chunk, index, lane, first, size = min(self.n_rows, ORIGIN_SAMPLE)
        for chunk in range(self.stride // FLOAT_LANES):
            memset(values, 0, sizeof(values))
            for index in range(size):
                first = index * (self.n_rows // size) * self.n_features + chunk * FLOAT_LANES
                for lane in range(min(FLOAT_LANES, self.n_features - chunk * FLOAT_LANES)):
                    values[lane] = self.value(first + lane)
                sample[index] = maximum(minimum(load(&values[0]), limit), splat(<float> -FLT_MAX))
                for lane in range(index, 0, -1):
                    smaller = minimum(sample[lane - 1], sample[lane])
                    sample[lane] = maximum(sample[lane - 1], sample[lane])
                    sample[lane - 1] = smaller
            store(origin + chunk * FLOAT_LANES, sample[size // 2])

    cdef void stage(self, Frame frame, Batch* batch) noexcept nogil:
        if self.single:
            stage_rows(frame, <const float*> self.values, self.n_features, batch)
        else:
            stage_rows(frame, <const double*> self.values, self.n_features, batch)

    cdef void score(
        self, Frame frame, const Batch* batch, const int32_t* members, Py_ssize_t count,
        const float* panel, const float* biases, Py_ssize_t n_centres, float* scores,
    ) noexcept nogil:
        while count > 0:
            if count <= TILE_ROWS // 2:
                self.score_tile(batch, members, count, TILE_ROWS // 2, panel, 2, biases, scores)
            elif n_centres <= FLOAT_LANES:
                self.score_tile(batch, members, count, TILE_ROWS, panel, 1, biases, scores)
            else:
                self.score_tile(batch, members, count, TILE_ROWS, panel, 2, biases, scores)
            members += TILE_ROWS
            scores += TILE_ROWS * PANEL
            count -= TILE_ROWS

    cdef inline void score_tile(
        self, const Batch* batch, const int32_t* members, Py_ssize_t count, int n_points,
        const float* panel, int n_vectors, const float* biases, float* scores,
    ) noexcept nogil:
        cdef const float* points[TILE_ROWS]
        cdef Floats sums[2 * TILE_ROWS]
        cdef Py_ssize_t index
        for index in range(n_points):
            points[index] = batch.points + members[min(index, count - 1)] * self.stride
            sums[2 * index], sums[2 * index + 1] = load(biases), load(biases + FLOAT_LANES)
        tile(&sums[0], panel, n_vectors, &points[0], n_points, 1, self.n_features)
        for index in range(2 * n_points):
            store(scores + index * FLOAT_LANES, sums[index])
