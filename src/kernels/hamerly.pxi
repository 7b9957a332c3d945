# The strategy for few features: rows lie across the lanes and meet every centre in turn.
#
# Hamerly's two bounds fold into one number a row: the gap, by which every other centre is at
# least farther than its own.

cdef enum:
    HAMERLY_BATCH_ROWS = 4 * PANEL


@cython.final
cdef class Hamerly(Search):
    cdef float* gaps
    cdef float* drifts  # by label: how much the gap may have closed

    def __init__(self, DenseRows rows, Centres centres, Team team, bint bounded):
        Search.__init__(self, rows, centres, team)
        self.bounded = bounded

    cdef int prepare(self, double magnitude) except -1 nogil:
        cdef Py_ssize_t worker
        self.prepare_filter(magnitude, HAMERLY_BATCH_ROWS, False)
        for worker in range(self.team.size):
            self.desks[worker].extra = self.take(PANEL * self.rows.n_features, sizeof(float))
        if self.bounded:
            self.gaps = <float*> self.take(self.rows.n_rows, sizeof(float))
            self.drifts = <float*> self.take(self.centres.count, sizeof(float))
        return 0

    cdef void note_moves(self) noexcept nogil:
        cdef float shift, largest = 0, second = 0
        cdef Py_ssize_t centre
        for centre in range(self.centres.count):
            shift = self.drifts[centre] = self.filter.shift_of(centre)
            second, largest = max(second, min(largest, shift)), max(largest, shift)
        for centre in range(self.centres.count):
            shift = self.drifts[centre]
            self.drifts[centre] = (shift + (second if shift == largest else largest)) * ROUND_UP

    cdef unsigned loosen(self, Py_ssize_t first) noexcept nogil:
        cdef Floats drifts = look_up(self.drifts, self.labels + first, self.rows.n_rows - first)
        cdef Floats gaps = load(self.gaps + first) * splat(ROUND_DOWN) - drifts
        store(self.gaps + first, gaps)
        return below(splat(<float> 0), gaps)

    cdef void search_batch(self, Desk* desk) noexcept nogil:
        cdef Py_ssize_t panel, half, first, stride = self.rows.stride
        cdef Podium podiums[2]
        for panel in range(ceil_div(desk.batch.count, PANEL)):
            first = panel * PANEL
            pack_panel(
                <float*> desk.extra, desk.batch.points + first * stride, stride,
                self.rows.n_features,
            )
            self.rank_centres(<float*> desk.extra, podiums)
            for half in range(2):
                self.decide(desk, first + half * FLOAT_LANES, podiums + half)
        desk.n_distances += desk.batch.count * self.centres.count

    cdef inline void rank_centres(self, const float* panel, Podium* podiums) noexcept nogil:
        cdef Py_ssize_t slot = 0
        clear_podium(podiums)
        clear_podium(podiums + 1)
        while slot + TILE_ROWS // 2 < self.centres.count:
            self.rank_tile(panel, slot, TILE_ROWS, podiums)
            slot += TILE_ROWS
        if slot < self.centres.count:
            self.rank_tile(panel, slot, TILE_ROWS // 2, podiums)

    cdef inline void rank_tile(
        self, const float* panel, Py_ssize_t slot, int n_slots, Podium* podiums
    ) noexcept nogil:
        cdef const float* centres[TILE_ROWS]
        cdef Floats scores[2 * TILE_ROWS]
        cdef Py_ssize_t index
        for index in range(n_slots):
            centres[index] = self.filter.panel(<size_t> slot // PANEL) + slot % PANEL + index
            scores[2 * index] = splat(self.filter.biases[slot + index])
            scores[2 * index + 1] = scores[2 * index]
        tile(&scores[0], panel, 2, &centres[0], n_slots, PANEL, self.rows.n_features)
        for index in range(2 * n_slots):
            enter(podiums + index % 2, scores[index], self.slot_numbers[slot + index // 2])

    cdef inline void decide(self, Desk* desk, Py_ssize_t first, Podium* podium) noexcept nogil:
        cdef Floats norms = load(desk.batch.norms + first)
        cdef Floats bases = base_of(self.filter.margin, norms)
        cdef Floats ceiling = ceiling_of(self.filter.margin, podium.first + bases, norms)
        cdef unsigned decided = below(ceiling, podium.second + bases)
        cdef float ceilings[FLOAT_LANES]
        cdef float slots[FLOAT_LANES]
        cdef float gaps[FLOAT_LANES]
        cdef Py_ssize_t lane, row
        store(&ceilings[0], ceiling)
        store(&slots[0], podium.slot)
        if self.bounded:
            store(&gaps[0], root_below(podium.second + bases) - root_above(ceiling))
        for lane in range(min(FLOAT_LANES, desk.batch.count - first)):
            row = desk.batch.first + desk.batch.offsets[first + lane]
            if self.bounded:
                self.gaps[row] = gaps[lane]
            if decided >> lane & 1:
                self.relabel(desk, row, <int32_t> slots[lane])
            else:
                self.settle(desk, first + lane, ceilings[lane])
