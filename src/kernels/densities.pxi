# The E step, for a chunk of rows at a time. Rows lie across the lanes, so none affects another.

from libc.math cimport M_LN2

cdef enum:
    WHITENED = 4  # features at a time: a taller tile would multiply more of a triangle's zeros
    MANY_FEATURES = 64  # from which one chunk can take long enough to delay an interrupt


cdef struct Chunk:  # One worker's rows, and what the E step finds for them
    Py_ssize_t count, n_panels
    double* points  # padded to whole panels
    double* panels
    double* centred  # one panel
    double* scores  # CHUNK for each component: log2 of weight * density, and then 2**(that - peak)
    double* peaks  # each row's greatest score
    double* labels  # the first component that has it
    double* totals  # of 2**(score - peak)
    double* log_densities


cdef inline void centre_panel(
    double* centred, const double* panel, const double* mean, Py_ssize_t width
) noexcept nogil:
    cdef Py_ssize_t feature, half, index
    for feature in range(width):
        for half in range(2):
            index = feature * WIDE + half * DOUBLE_LANES
            store(centred + index, load(panel + index) - splat(<double> mean[feature]))


cdef inline void whiten_panel(
    Doubles* squares, double* whitened, const double* centred,
    const double* factor, Py_ssize_t width, bint triangular,
) noexcept nogil:
    """Multiply by `factor`. Add the squared norms to `squares`, or store into `whitened`."""
    cdef const double* factor_rows[WHITENED]
    cdef Doubles sums[2 * WHITENED]
    cdef Py_ssize_t group, top, index, depth
    for group in range(ceil_div(width, WHITENED)):
        top = group * WHITENED
        for index in range(WHITENED):
            factor_rows[index] = factor + min(top + index, width - 1) * width
            sums[2 * index] = sums[2 * index + 1] = splat(0.0)
        depth = min(top + WHITENED, width) if triangular else width
        tile(&sums[0], centred, 2, &factor_rows[0], WHITENED, 1, depth)
        for index in range(2 * WHITENED):
            if top + index // 2 >= width:
                break
            if squares:
                squares[index % 2] = multiply_add(sums[index], sums[index], squares[index % 2])
            else:
                store(whitened + top * WIDE + index * DOUBLE_LANES, sums[index])


cdef inline void add_scaled_squares(
    Doubles* squares, const double* panel, const double* mean, const double* scales,
    Py_ssize_t width,
) noexcept nogil:
    """Add the squared distances from `mean`, each feature times its scale if there are any."""
    cdef Py_ssize_t feature, half
    cdef Doubles offset
    for feature in range(width):
        for half in range(2):
            offset = load(panel + feature * WIDE + half * DOUBLE_LANES)
            offset = offset - splat(<double> mean[feature])
            if scales:
                offset = offset * splat(<double> scales[feature])
            squares[half] = multiply_add(offset, offset, squares[half])


@cython.final
cdef class Densities(Owner):
    """A mixture's components, held against some rows.

    A component's log density is its `log_peaks` entry less half the squared norm of
    (row - mean) @ factor. `factors` has a diagonal for each component, a matrix for each, or one
    matrix for all.
    """

    cdef Rows rows
    cdef Team team
    cdef Py_ssize_t n_components, width, stride
    cdef bint diagonal, shared, triangular
    cdef const double* means  # whitened, if the factor is shared
    cdef const double* origin  # of that whitening
    cdef const double* factors  # transposed
    cdef const double* log_peaks
    cdef Chunk* chunks  # by worker
    cdef tuple sources

    def __init__(self, DenseRows rows not None, Team team not None, means, factors, log_peaks):
        cdef Py_ssize_t count = len(means), width = rows.n_features, worker
        self.rows, self.team = rows, team
        self.n_components, self.width, self.stride = count, width, round_up(width, WIDE)
        self.diagonal = factors.ndim == 2
        self.shared = not self.diagonal and len(factors) == 1
        origin = None
        if self.shared:
            origin = means[log_peaks.argmax()]
            means = (means - origin) @ factors[0]
            self.origin = <double*> contents(origin, cnp.NPY_FLOAT64, width)
        if not self.diagonal:
            factors = np.ascontiguousarray(factors.transpose(0, 2, 1))
        self.sources = (means, origin, factors, log_peaks)
        self.means = <double*> contents(means, cnp.NPY_FLOAT64, count * width)
        self.log_peaks = <double*> contents(log_peaks, cnp.NPY_FLOAT64, count)
        count = 1 if self.shared else count
        self.factors = <double*> contents(
            factors, cnp.NPY_FLOAT64, count * width * (1 if self.diagonal else width)
        )
        self.triangular = not self.diagonal and self.is_lower(count)
        self.chunks = <Chunk*> self.take(team.size, sizeof(Chunk))
        for worker in range(team.size):
            self.furnish(self.chunks + worker)

    cdef bint is_lower(self, Py_ssize_t n_matrices) noexcept:
        cdef Py_ssize_t row, column
        for row in range(n_matrices * self.width):
            for column in range(row % self.width + 1, self.width):
                if self.factors[row * self.width + column] != 0:
                    return False
        return True

    cdef int furnish(self, Chunk* chunk) except -1:
        cdef Py_ssize_t n_rows = min(CHUNK, round_up(self.rows.n_rows, WIDE))
        chunk.points = <double*> self.take(n_rows * self.stride, sizeof(double))
        chunk.panels = <double*> self.take(n_rows * self.width, sizeof(double))
        chunk.centred = <double*> self.take(WIDE * self.width, sizeof(double))
        chunk.scores = <double*> self.take(CHUNK * (self.n_components + 4), sizeof(double))
        chunk.peaks = chunk.scores + CHUNK * self.n_components
        chunk.labels = chunk.peaks + CHUNK
        chunk.totals = chunk.labels + CHUNK
        chunk.log_densities = chunk.totals + CHUNK
        return 0

    cdef inline bint is_interrupted(self, Py_ssize_t worker) noexcept nogil:
        return self.width >= MANY_FEATURES and self.team.should_stop(worker)

    cdef Chunk score(self, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t worker) noexcept nogil:
        """The chunk from `start` on, with its scores, peaks and labels. Empty if interrupted."""
        cdef Chunk chunk = self.chunks[worker]
        cdef Py_ssize_t component
        if self.team.should_stop(worker):
            return chunk
        chunk.count = min(CHUNK, stop - start)
        chunk.n_panels = ceil_div(chunk.count, WIDE)
        self.stage(chunk, start)
        for component in range(self.n_components):
            if self.is_interrupted(worker):
                return self.chunks[worker]
            self.score_component(chunk, component)
        self.find_peaks(chunk)
        return chunk

    cdef inline void stage(self, Chunk chunk, Py_ssize_t start) noexcept nogil:
        cdef Py_ssize_t row, index, width = self.width, stride = self.stride
        cdef double* panel
        for row in range(chunk.count):
            widen(chunk.points + row * stride, self.rows, start + row)
        for index in range(chunk.n_panels):
            panel = chunk.panels + index * WIDE * width
            pack_panel(panel, chunk.points + index * WIDE * stride, stride, width)
            if self.shared:
                centre_panel(chunk.centred, panel, self.origin, width)
                whiten_panel(NULL, panel, chunk.centred, self.factors, width, self.triangular)

    cdef inline void score_component(self, Chunk chunk, Py_ssize_t component) noexcept nogil:
        cdef Py_ssize_t index, half, width = self.width
        cdef const double* mean = self.means + component * width
        cdef const double* panel
        cdef const double* factor
        cdef Doubles squares[2]
        cdef Doubles score, peak = splat(self.log_peaks[component] / M_LN2)
        for index in range(chunk.n_panels):
            panel = chunk.panels + index * WIDE * width
            squares[0] = squares[1] = splat(0.0)
            if self.shared:
                add_scaled_squares(squares, panel, mean, NULL, width)
            elif self.diagonal:
                add_scaled_squares(squares, panel, mean, self.factors + component * width, width)
            else:
                factor = self.factors + component * width * width
                centre_panel(chunk.centred, panel, mean, width)
                whiten_panel(squares, NULL, chunk.centred, factor, width, self.triangular)
            for half in range(2):
                score = multiply_add(squares[half], splat(-0.5 / M_LN2), peak)
                store(
                    chunk.scores + component * CHUNK + index * WIDE + half * DOUBLE_LANES,
                    maximum(score, splat(<double> -INFINITY)),  # in place of NaN
                )

    cdef inline void find_peaks(self, Chunk chunk) noexcept nogil:
        cdef Py_ssize_t part, first, component
        cdef Doubles score, peak, label
        for part in range(2 * chunk.n_panels):
            first = part * DOUBLE_LANES
            peak, label = load(chunk.scores + first), splat(0.0)
            for component in range(1, self.n_components):
                score = load(chunk.scores + component * CHUNK + first)
                label = where_below(peak, score, splat(<double> component), label)
                peak = maximum(peak, score)
            store(chunk.peaks + first, peak)
            store(chunk.labels + first, label)

    cdef void exponentiate(self, Chunk chunk, double floor) noexcept nogil:
        """Replace the scores by their powers, from 2**floor to 1, and find the rows' densities."""
        cdef Py_ssize_t part, first, component, n_components = self.n_components
        cdef Doubles power, peak, total
        cdef double* scores
        for part in range(2 * chunk.n_panels):
            first = part * DOUBLE_LANES
            peak, total = load(chunk.peaks + first), splat(0.0)
            for component in range(n_components):
                scores = chunk.scores + component * CHUNK + first
                power = exp2_of(maximum(load(scores) - peak, splat(floor)))
                store(scores, power)
                total = total + power
            store(chunk.totals + first, total)
            store(chunk.log_densities + first, (peak + log2_of(total)) * splat(<double> M_LN2))

    cdef void harden(self, Chunk chunk) noexcept nogil:
        """As `exponentiate`, but each row belongs wholly to its likeliest component."""
        cdef Py_ssize_t row
        memset(chunk.scores, 0, self.n_components * CHUNK * sizeof(double))
        for row in range(chunk.count):
            chunk.scores[<Py_ssize_t> chunk.labels[row] * CHUNK + row] = chunk.totals[row] = 1
            chunk.log_densities[row] = chunk.peaks[row] * M_LN2
