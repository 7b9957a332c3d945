# The strategy for few features: rows lie across the lanes and meet centres in turn.
#
# As in Hamerly's algorithm, a row keeps an upper bound on the distance to its own centre and one
# lower bound on the distance to all others. Rows in doubt are sorted by label, so that a panel of
# them need only meet the neighbours of their centre.

cdef enum:
    LEAST_ROWS_PER_CENTRE = 8  # to repay measuring the centres against each other


cdef struct Podium:  # For each lane's row: its two lowest scores, and the slot of the lowest
    Floats first, second, slot


cdef inline void enter(Podium* podium, Floats scores, float slot) noexcept nogil:
    podium.slot = where_below(scores, podium.first, splat(slot), podium.slot)
    podium.second = minimum(podium.second, maximum(podium.first, scores))
    podium.first = minimum(podium.first, scores)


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
    cdef Tray* trays  # by worker
    cdef float* slot_numbers
    cdef float* uppers
    cdef float* lowers

    def __init__(self, DenseRows rows, Centres centres, Team team, bint bounded):
        Search.__init__(self, rows, centres, team)
        self.bounded = bounded
        self.neighbours = Neighbours(self.filter)

    cdef int prepare(self, double magnitude) except -1 nogil:
        cdef Py_ssize_t worker, slot, count = self.centres.count, n_rows = self.rows.n_rows
        cdef bint lists = self.bounded and n_rows >= LEAST_ROWS_PER_CENTRE * count
        cdef Tray* tray
        self.prepare_filter(magnitude, clamp(32 * count, 2048, 1 << 16), 1, True)
        self.neighbours.prepare(lists)
        self.slot_numbers = <float*> self.take(count + 1, sizeof(float))
        for slot in range(count):
            self.slot_numbers[slot] = slot
        self.trays = <Tray*> self.take(self.team.size, sizeof(Tray))
        for worker in range(self.team.size):
            tray = self.trays + worker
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
        return self.neighbours.follow_moves() if self.bounded and self.labelled else 0

    cdef unsigned loosen(self, Py_ssize_t first) noexcept nogil:
        cdef int32_t room[FLOAT_LANES]
        cdef Floats outlook[4]
        gather_columns(
            &outlook[0], <const float*> self.neighbours.outlooks,
            whole_vector(self.labels + first, self.rows.n_rows - first, room), 4, 4,
        )
        cdef Floats shift = outlook[0], drift = outlook[1], reach = outlook[2], clearance = outlook[3]
        cdef Floats down = splat(ROUND_DOWN), before = load(self.lowers + first) * down
        cdef Floats upper = (load(self.uppers + first) + shift) * splat(ROUND_UP)
        cdef Floats lower = minimum(before - drift, reach * down - upper)
        lower = maximum(lower, before - splat(self.neighbours.largest_shift))
        lower = maximum(lower, clearance * down - upper)
        store(self.uppers + first, upper)
        store(self.lowers + first, lower)
        return below(upper, lower)

    cdef void search_batch(self, Desk* desk) noexcept nogil:
        cdef Tray* tray = self.trays + desk.worker
        cdef Py_ssize_t label, start = 0, count = self.centres.count
        cdef Rota rest = Rota(desk.batch.offsets, desk.batch.count, self.neighbours.everyone, count, 0)
        if self.neighbours.any_listed:
            self.sort_by_label(&desk.batch, tray)
            for label in range(count):
                if tray.ends[label] > start:
                    self.search_rota(desk, Rota(
                        tray.in_order + start, tray.ends[label] - start,
                        self.neighbours.lists + label * self.neighbours.capacity,
                        self.neighbours.sizes[label], self.neighbours.outlooks[label].reach,
                    ))
                start = tray.ends[label]
            rest.offsets, rest.n_rows = tray.in_order + start, desk.batch.count - start
        self.search_rota(desk, rest)

    cdef void sort_by_label(self, const Batch* batch, Tray* tray) noexcept nogil:
        """A counting sort. Rows that their centre's list may not cover come last."""
        cdef const int32_t* labels = self.labels + batch.first
        cdef const int32_t* offsets = batch.offsets
        cdef const float* uppers = self.uppers + batch.first
        cdef const Outlook* outlooks = self.neighbours.outlooks
        cdef Tray local = tray[0]
        cdef Py_ssize_t member, n_members = batch.count
        cdef int32_t key, count = self.centres.count
        cdef float reach
        cdef bint covered
        memset(local.ends, 0, (count + 2) * sizeof(int32_t))
        for member in range(n_members):
            key = labels[offsets[member]]
            reach = outlooks[key].reach
            covered = (<float> 2.001 * uppers[offsets[member]] < reach) & (reach < FLT_MAX)
            local.keys[member] = key = count + covered * (key - count)
            local.ends[key + 1] += 1
        for key in range(count):
            local.ends[key + 1] += local.ends[key]
        for member in range(n_members):
            key = local.keys[member]
            local.in_order[local.ends[key]] = offsets[member]
            local.ends[key] += 1
            (<DenseRows> self.rows).fetch(batch.first + offsets[member])

    cdef void search_rota(self, Desk* desk, Rota rota) noexcept nogil:
        cdef float* panel = self.trays[desk.worker].panel
        cdef int32_t room[FLOAT_LANES]
        cdef Podium podiums[2]
        cdef Floats norms[2]
        cdef Py_ssize_t half, n_halves, done
        desk.n_distances += rota.n_rows * rota.n_centres
        while rota.n_rows > 0:
            n_halves = 1 + (rota.n_rows > FLOAT_LANES)
            for half in range(n_halves):
                done = half * FLOAT_LANES
                norms[half] = (<DenseRows> self.rows).stage_lanes(
                    self.filter.frame, desk.batch.first,
                    whole_vector(rota.offsets + done, rota.n_rows - done, room), panel + done,
                )
            for done in range(PANEL, min(rota.n_rows, 2 * PANEL) if not rota.reach else 0):
                (<DenseRows> self.rows).fetch(desk.batch.first + rota.offsets[done])
            self.rank(panel, &rota, podiums)
            for half in range(n_halves):
                self.decide(desk, rota, podiums + half, norms[half])
                rota.offsets += FLOAT_LANES
                rota.n_rows -= FLOAT_LANES

    cdef void rank(self, const float* panel, const Rota* rota, Podium* podiums) noexcept nogil:
        if self.rows.metric == MANHATTAN:
            self.rank_centres(MANHATTAN, panel, 2, rota[0], podiums)
        elif rota.n_rows > FLOAT_LANES:
            self.rank_centres(EUCLIDEAN, panel, 2, rota[0], podiums)
        else:
            self.rank_centres(EUCLIDEAN, panel, 1, rota[0], podiums)

    cdef inline void rank_centres(
        self, Metric metric, const float* panel, int n_vectors, Rota rota, Podium* results
    ) noexcept nogil:
        cdef Podium podiums[2]
        cdef Py_ssize_t done = 0
        podiums[0].first = podiums[0].second = splat(<float> INFINITY)
        podiums[0].slot = splat(<float> 0)
        podiums[1] = podiums[0]
        while done + TILE_ROWS // 2 < rota.n_centres:
            self.rank_tile(metric, panel, n_vectors, rota.centres + done, TILE_ROWS, podiums)
            done += TILE_ROWS
        if done < rota.n_centres:
            self.rank_tile(metric, panel, n_vectors, rota.centres + done, TILE_ROWS // 2, podiums)
        results[0], results[1] = podiums[0], podiums[1]

    cdef inline void rank_tile(
        self, Metric metric, const float* panel, int n_vectors, const int32_t* slots, int n_slots,
        Podium* podiums,
    ) noexcept nogil:
        cdef const float* centres[TILE_ROWS]
        cdef Floats scores[2 * TILE_ROWS]
        cdef Py_ssize_t index, half
        for index in range(n_slots):
            centres[index] = self.filter.points + slots[index] * self.filter.stride
            scores[2 * index] = splat(self.filter.biases[slots[index]])
            scores[2 * index + 1] = scores[2 * index]
        score_tile(metric, &scores[0], panel, n_vectors, &centres[0], n_slots, self.rows.n_features)
        for index in range(n_slots):
            for half in range(n_vectors):
                enter(podiums + half, scores[2 * index + half], self.slot_numbers[slots[index]])

    cdef inline void decide(self, Desk* desk, Rota rota, Podium* podium, Floats norms) noexcept nogil:
        cdef Py_ssize_t lane, first = desk.batch.first, count = min(FLOAT_LANES, rota.n_rows)
        cdef Floats bases = base_of(self.filter.margin, norms)
        cdef Floats ceiling = ceiling_of(self.filter.margin, podium.first + bases, norms)
        cdef unsigned decided = below(ceiling, podium.second + bases)
        cdef unsigned pending, settled = 0
        cdef const int32_t* labels = self.labels + first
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
            settled |= (labels[rota.offsets[lane]] == <int32_t> slots[lane]) << lane
        pending = ~(settled & decided) & ((1u << count) - 1)
        while pending:
            lane, pending = lowest_bit(pending), pending & (pending - 1)
            if decided >> lane & 1:
                self.relabel(desk, first + rota.offsets[lane], <int32_t> slots[lane])
            else:
                self.settle(desk, rota, first + rota.offsets[lane], ceilings[lane])

    cdef inline void renew_bounds(
        self, Desk* desk, Rota rota, const float* slots, Floats upper, Floats lower
    ) noexcept nogil:
        cdef Sighting* seen = self.neighbours.sightings + desk.worker * self.neighbours.padded
        cdef float* uppers = self.uppers + desk.batch.first
        cdef float* lowers = self.lowers + desk.batch.first
        cdef float bounds[2 * FLOAT_LANES]
        cdef Py_ssize_t lane, at
        store(&bounds[0], upper)
        store(&bounds[FLOAT_LANES], lower)
        for lane in range(min(FLOAT_LANES, rota.n_rows)):
            uppers[rota.offsets[lane]] = bounds[lane]
            lowers[rota.offsets[lane]] = bounds[FLOAT_LANES + lane]
        for lane in range(2):  # A few rows are enough to tell a radius.
            at = lane * (min(FLOAT_LANES, rota.n_rows) - 1)
            seen[<int32_t> slots[at]].total += bounds[at]
            seen[<int32_t> slots[at]].count += 1

    cdef void settle(self, Desk* desk, Rota rota, Py_ssize_t row, float ceiling) noexcept nogil:
        """Label a row exactly, given a ceiling on the cost of its nearest centre."""
        cdef int32_t member = 0
        cdef Batch batch = Batch(1, row, &member, desk.batch.points, desk.batch.norms)
        cdef Ranked best = Ranked(INFINITY, 0)
        cdef Py_ssize_t index, panel
        cdef float base
        if rota.n_centres <= PANEL:
            for index in range(rota.n_centres):
                challenge(desk, self.filter, row, rota.centres[index], &best)
        else:
            self.rows.stage(self.filter.frame, &batch)
            base = batch.norms[0] * self.filter.margin.keep - TINY
            for panel in range(self.filter.n_panels):
                self.filter.score(&batch, &member, 1, panel, desk.scores)
                for index in range(self.filter.panel_size(panel)):
                    if not desk.scores[index] + base > ceiling:
                        challenge(desk, self.filter, row, panel * PANEL + index, &best)
        self.conclude(desk, row, best)


cdef inline const int32_t* whole_vector(
    const int32_t* values, Py_ssize_t count, int32_t* room
) noexcept nogil:
    """FLOAT_LANES values: if there are fewer, a copy in `room` that repeats the last."""
    cdef Py_ssize_t lane
    if count >= FLOAT_LANES:
        return values
    for lane in range(FLOAT_LANES):
        room[lane] = values[min(lane, count - 1)]
    return room
