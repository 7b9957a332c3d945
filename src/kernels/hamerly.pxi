# The strategy for few features: rows lie across the lanes and meet centres in turn.
#
# As in Hamerly's algorithm, a row keeps an upper bound on the distance to its own centre and one
# lower bound on the distance to all others. Rows in doubt are sorted by label, so that a panel of
# them need only meet the neighbours of their centre.

cdef enum:
    LEAST_ROWS_PER_CENTRE = 8  # to repay measuring the centres against each other


cdef struct Rota:  # Rows of a batch, and the centres they meet
    const int32_t* offsets
    Py_ssize_t n_rows
    const int32_t* centres
    Py_ssize_t n_centres
    float reach  # from the rows' centre to those they do not meet


cdef struct Tray:  # A worker's scratch room
    float* panel
    int32_t* keys  # by member of the batch
    int32_t* ends  # by key
    int32_t* in_order


@cython.final
cdef class Hamerly(Search):
    cdef Neighbours neighbours
    cdef float* uppers
    cdef float* lowers

    def __init__(self, DenseRows rows, Centres centres, Team team, bint bounded):
        Search.__init__(self, rows, centres, team)
        self.bounded = bounded
        self.neighbours = Neighbours(self.filter)

    cdef int prepare(self, double magnitude) except -1 nogil:
        cdef Py_ssize_t worker, count = self.centres.count, n_rows = self.rows.n_rows
        cdef bint lists = self.bounded and n_rows >= LEAST_ROWS_PER_CENTRE * count
        cdef Tray* tray
        self.prepare_filter(magnitude, clamp(64 * count, 4096, 1 << 16), 1, True)
        self.neighbours.prepare(lists)
        for worker in range(self.team.size):
            tray = self.desks[worker].extra = <Tray*> self.take(1, sizeof(Tray))
            tray.panel = <float*> self.take(PANEL * self.rows.stride, sizeof(float))
            if lists:
                tray.keys = <int32_t*> self.take(self.batch_rows + PANEL, sizeof(int32_t))
                tray.in_order = <int32_t*> self.take(self.batch_rows + PANEL, sizeof(int32_t))
                tray.ends = <int32_t*> self.take(count + 2, sizeof(int32_t))
        if self.bounded:
            self.uppers = <float*> self.take(n_rows, sizeof(float))
            self.lowers = <float*> self.take(n_rows, sizeof(float))
        return 0

    cdef int follow_moves(self) except -1 nogil:
        return self.neighbours.follow_moves()

    cdef unsigned loosen(self, Py_ssize_t first) noexcept nogil:
        cdef const int32_t* labels = self.labels + first
        cdef Py_ssize_t count = self.rows.n_rows - first
        cdef Floats down = splat(ROUND_DOWN)
        cdef Floats upper = load(self.uppers + first) + look_up(self.neighbours.shifts, labels, count)
        cdef Floats before = load(self.lowers + first) * down
        cdef Floats lower = before - look_up(self.neighbours.drifts, labels, count)
        upper = upper * splat(ROUND_UP)
        if self.neighbours.any_listed:
            lower = minimum(lower, look_up(self.neighbours.reaches, labels, count) * down - upper)
            lower = maximum(lower, before - splat(self.neighbours.largest_shift))
            lower = maximum(lower, look_up(self.neighbours.clearances, labels, count) * down - upper)
        store(self.uppers + first, upper)
        store(self.lowers + first, lower)
        return below(upper, lower)

    cdef void search_batch(self, Desk* desk) noexcept nogil:
        cdef Tray* tray = <Tray*> desk.extra
        cdef Py_ssize_t label, start = 0, count = self.centres.count
        cdef Rota rest = Rota(desk.batch.offsets, desk.batch.count, self.neighbours.everyone, count, 0)
        if self.neighbours.any_listed:
            self.sort_by_label(&desk.batch, tray)
            for label in range(count):
                if tray.ends[label] > start:
                    self.search_rota(desk, Rota(
                        tray.in_order + start, tray.ends[label] - start,
                        self.neighbours.lists + label * self.neighbours.capacity,
                        self.neighbours.sizes[label], self.neighbours.reaches[label],
                    ))
                start = tray.ends[label]
            rest.offsets, rest.n_rows = tray.in_order + start, desk.batch.count - start
        self.search_rota(desk, rest)

    cdef void sort_by_label(self, const Batch* batch, Tray* tray) noexcept nogil:
        """A counting sort. Rows that their centre's list may not cover come last."""
        cdef const int32_t* labels = self.labels + batch.first
        cdef const int32_t* offsets = batch.offsets
        cdef const float* uppers = self.uppers + batch.first
        cdef const float* reaches = self.neighbours.reaches
        cdef Tray local = tray[0]
        cdef Py_ssize_t member, n_members = batch.count
        cdef int32_t key, count = self.centres.count
        cdef bint covered
        memset(local.ends, 0, (count + 2) * sizeof(int32_t))
        for member in range(n_members):
            key = labels[offsets[member]]
            covered = (<float> 2.001 * uppers[offsets[member]] < reaches[key]) & (reaches[key] < FLT_MAX)
            local.keys[member] = key = count + covered * (key - count)
            local.ends[key + 1] += 1
        for key in range(count):
            local.ends[key + 1] += local.ends[key]
        for member in range(n_members):
            key = local.keys[member]
            local.in_order[local.ends[key]] = offsets[member]
            local.ends[key] += 1

    cdef void search_rota(self, Desk* desk, Rota rota) noexcept nogil:
        cdef float* panel = (<Tray*> desk.extra).panel
        cdef Podium podiums[2]
        cdef Floats norms[2]
        cdef Py_ssize_t half
        desk.n_distances += rota.n_rows * rota.n_centres
        while rota.n_rows > 0:
            (<DenseRows> self.rows).stage_panel(
                self.filter.frame, desk.batch.first, rota.offsets, min(rota.n_rows, PANEL), panel,
                norms,
            )
            if rota.n_rows > FLOAT_LANES:
                self.rank_centres(panel, 2, rota, podiums)
            else:
                self.rank_centres(panel, 1, rota, podiums)
            for half in range(1 + (rota.n_rows > FLOAT_LANES)):
                self.decide(desk, rota, podiums + half, norms[half])
                rota.offsets += FLOAT_LANES
                rota.n_rows -= FLOAT_LANES

    cdef inline void rank_centres(
        self, const float* panel, int n_vectors, Rota rota, Podium* results
    ) noexcept nogil:
        cdef Podium podiums[2]
        cdef Py_ssize_t done = 0
        clear_podium(podiums)
        clear_podium(podiums + 1)
        while done + TILE_ROWS // 2 < rota.n_centres:
            self.rank_tile(panel, n_vectors, rota.centres + done, TILE_ROWS, podiums)
            done += TILE_ROWS
        if done < rota.n_centres:
            self.rank_tile(panel, n_vectors, rota.centres + done, TILE_ROWS // 2, podiums)
        results[0], results[1] = podiums[0], podiums[1]

    cdef inline void rank_tile(
        self, const float* panel, int n_vectors, const int32_t* slots, int n_slots, Podium* podiums
    ) noexcept nogil:
        cdef const float* centres[TILE_ROWS]
        cdef Floats scores[2 * TILE_ROWS]
        cdef Py_ssize_t index, half
        for index in range(n_slots):
            centres[index] = self.filter.points + slots[index] * self.filter.stride
            scores[2 * index] = splat(self.filter.biases[slots[index]])
            scores[2 * index + 1] = scores[2 * index]
        score_tile(
            self.rows.metric, &scores[0], panel, n_vectors, &centres[0], n_slots, self.rows.n_features
        )
        for index in range(n_slots):
            for half in range(n_vectors):
                enter(podiums + half, scores[2 * index + half], self.slot_numbers[slots[index]])

    cdef inline void decide(self, Desk* desk, Rota rota, Podium* podium, Floats norms) noexcept nogil:
        cdef Py_ssize_t lane, row, first = desk.batch.first, count = min(FLOAT_LANES, rota.n_rows)
        cdef Floats bases = base_of(self.filter.margin, norms)
        cdef Floats ceiling = ceiling_of(self.filter.margin, podium.first + bases, norms)
        cdef unsigned decided = below(ceiling, podium.second + bases)
        cdef Floats upper, lower
        cdef float ceilings[FLOAT_LANES]
        cdef float slots[FLOAT_LANES]
        store(&ceilings[0], ceiling)
        store(&slots[0], podium.slot)
        if self.bounded:
            lower = self.filter.lengths_below(podium.second + bases)
            if rota.reach:
                upper = look_up(self.uppers + first, rota.offsets, count)
                lower = minimum(lower, splat(rota.reach * ROUND_DOWN) - upper)
            self.renew_bounds(desk, rota, slots, self.filter.lengths_above(ceiling), lower)
        for lane in range(count):
            row = first + rota.offsets[lane]
            if decided >> lane & 1:
                self.relabel(desk, row, <int32_t> slots[lane])
            else:
                self.settle_alone(desk, rota, row, ceilings[lane])

    cdef inline void renew_bounds(
        self, Desk* desk, Rota rota, const float* slots, Floats upper, Floats lower
    ) noexcept nogil:
        cdef float* seen = self.neighbours.seen + desk.worker * self.neighbours.padded
        cdef float* uppers = self.uppers + desk.batch.first
        cdef float* lowers = self.lowers + desk.batch.first
        cdef float bounds[2 * FLOAT_LANES]
        cdef Py_ssize_t lane
        store(&bounds[0], upper)
        store(&bounds[FLOAT_LANES], lower)
        for lane in range(min(FLOAT_LANES, rota.n_rows)):
            uppers[rota.offsets[lane]] = bounds[lane]
            lowers[rota.offsets[lane]] = bounds[FLOAT_LANES + lane]
            if bounds[lane] > seen[<int32_t> slots[lane]]:
                seen[<int32_t> slots[lane]] = bounds[lane]

    cdef void settle_alone(self, Desk* desk, Rota rota, Py_ssize_t row, float ceiling) noexcept nogil:
        cdef int32_t offset = 0
        cdef Batch batch = Batch(1, row, &offset, desk.batch.points, desk.batch.norms)
        cdef Ranked best = Ranked(INFINITY, 0)
        cdef Py_ssize_t index
        if rota.n_centres <= PANEL:
            for index in range(rota.n_centres):
                self.challenge(desk, row, rota.centres[index], &best)
            self.conclude(desk, row, best)
        else:
            self.rows.stage(self.filter.frame, &batch)
            self.settle(desk, &batch, 0, ceiling)
