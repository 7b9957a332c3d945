# Nearest-centre assignment: what every strategy shares.
#
# A strategy lists the rows whose bounds no longer prove their label, scores them in batches, and
# takes the best centre wherever its ceiling lies under every other centre's floor. The rows left
# in doubt go to the exact definition, so all strategies give the same labels.

cdef enum:
    MOST_BATCH_ROWS = 1024
    BATCH_BYTES = 1 << 19


cdef struct Podium:  # For each lane's row: its two lowest scores, and the slot of the lowest
    Floats first, second, slot


cdef inline void clear_podium(Podium* podium) noexcept nogil:
    podium.first = splat(<float> INFINITY)
    podium.second = podium.first
    podium.slot = splat(<float> 0)


cdef inline void enter(Podium* podium, Floats scores, float slot) noexcept nogil:
    podium.slot = where_below(scores, podium.first, splat(slot), podium.slot)
    podium.second = minimum(podium.second, maximum(podium.first, scores))
    podium.first = minimum(podium.first, scores)


cdef struct Desk:  # What one worker has in hand
    Batch batch
    float* scores  # of FLOAT_LANES rows against a panel
    void* extra  # the strategy's own
    Py_ssize_t worker
    int64_t n_distances
    bint overflowed
    char padding[CACHE_LINE]


cdef class Search(Owner):
    """Keeps each row's label, and the sums if there are any, in step with the centres.

    By itself it measures every distance exactly, which is quickest for a handful of rows.
    """

    cdef Rows rows
    cdef readonly Centres centres
    cdef Team team
    cdef Filter filter
    cdef Sums sums
    cdef readonly cnp.ndarray label_array
    cdef int32_t* labels
    cdef bint labelled  # whether there has been a pass
    cdef bint bounded  # whether bounds are kept from pass to pass
    cdef Desk* desks
    cdef Blocks blocks
    cdef Py_ssize_t batch_rows
    cdef float* slot_numbers

    def __init__(self, Rows rows not None, Centres centres not None, Team team not None):
        self.rows, self.centres, self.team = rows, centres, team
        self.filter = Filter(rows, centres, team)
        self.label_array = np.empty(rows.n_rows, np.int32)
        self.labels = <int32_t*> cnp.PyArray_DATA(self.label_array)

    @property
    def n_distances(self):
        """How many distances between a row and a centre have been computed."""
        return sum([self.desks[worker].n_distances for worker in range(self.team.size)])

    def label(self):
        """Return each row's nearest centre, or None if some distance is not finite."""
        cdef double magnitude = self.centres.magnitude()
        if magnitude == INFINITY:
            return None
        with nogil:
            self.prepare(magnitude)
            self.run()
        for worker in range(self.team.size):
            if self.desks[worker].overflowed:
                return None
        return self.label_array

    cdef int prepare(self, double magnitude) except -1 nogil:
        cdef Py_ssize_t worker, cost = self.centres.count * (self.rows.n_terms + 8)
        self.blocks = share(self.team, self.rows.n_rows, cost)
        self.blocks = cut(self.rows.n_rows, round_up(self.blocks.size, 4 * PANEL))
        self.desks = <Desk*> self.take(self.team.size, sizeof(Desk))
        for worker in range(self.team.size):
            self.desks[worker].worker = worker
        return 0

    cdef int prepare_filter(
        self, double magnitude, Py_ssize_t batch_rows, Py_ssize_t n_staged, bint keeps_points
    ) except -1 nogil:
        cdef Py_ssize_t worker, slot
        Search.prepare(self, magnitude)
        self.filter.prepare(magnitude, keeps_points)
        self.batch_rows = min(batch_rows, self.blocks.size)
        for worker in range(self.team.size):
            self.filter.make_batch(&self.desks[worker].batch, self.batch_rows, min(n_staged, self.batch_rows))
            self.desks[worker].scores = <float*> self.take(2 * FLOAT_LANES * PANEL, sizeof(float))
        self.slot_numbers = <float*> self.take(self.filter.n_panels * PANEL + 1, sizeof(float))
        for slot in range(self.filter.n_panels * PANEL + 1):
            self.slot_numbers[slot] = slot
        return 0

    @cython.final
    cdef int run(self) except -1 nogil:
        """Follow the centres' latest moves."""
        if self.batch_rows:
            self.filter.pack()
            self.bounded &= self.filter.usable
            if self.bounded and self.labelled:
                self.follow_moves()
        self.team.run(<Task> self.search_block, <void*> self, self.blocks.count)
        self.centres.forget_moves()
        self.labelled = True
        return 0

    cdef int follow_moves(self) except -1 nogil:
        """Work out how far the bounds must loosen."""
        return 0

    cdef unsigned loosen(self, Py_ssize_t first) noexcept nogil:
        """Loosen the bounds of FLOAT_LANES rows, and set a bit for each whose label still holds."""

    cdef void search_batch(self, Desk* desk) noexcept nogil:
        """Label the rows of the desk's batch, and renew their bounds."""

    @cython.final
    cdef void search_block(self, Py_ssize_t task, Py_ssize_t worker) noexcept nogil:
        cdef Desk* desk = self.desks + worker
        cdef Batch* batch = &desk.batch
        cdef Py_ssize_t row = start_of(self.blocks, task), stop = stop_of(self.blocks, task)
        cdef Py_ssize_t count = 0, capacity = self.batch_rows
        cdef bint has_bounds = self.bounded and self.labelled
        cdef unsigned in_doubt
        if not self.labelled:
            memset(self.labels + row, -1, (stop - row) * sizeof(int32_t))
        if not (self.batch_rows and self.filter.usable):
            self.search_exactly(desk, row, stop)
            return
        batch.first = row
        while row < stop:
            in_doubt = (1u << min(stop - row, FLOAT_LANES)) - 1
            if has_bounds:
                in_doubt &= ~self.loosen(row)
            count += list_bits(batch.offsets + count, in_doubt, row - batch.first)
            row += FLOAT_LANES
            if count >= capacity or (count and row >= stop):
                batch.count = capacity if row < stop else count
                self.search_batch(desk)
                count -= batch.count
                memmove(batch.offsets, batch.offsets + batch.count, count * sizeof(int32_t))

    @cython.final
    cdef void search_exactly(self, Desk* desk, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t row, centre
        cdef Ranked best
        for row in range(start, stop):
            best = Ranked(INFINITY, 0)
            for centre in range(self.centres.count):
                self.challenge(desk, row, centre, &best)
            self.conclude(desk, row, best)

    @cython.final
    cdef void settle(self, Desk* desk, Batch* batch, int32_t member, float ceiling) noexcept nogil:
        """Label a staged row exactly, given a ceiling on the cost of its nearest centre."""
        cdef Py_ssize_t panel, lane, row = batch.first + batch.offsets[member]
        cdef float base = batch.norms[member] * self.filter.margin.keep - TINY
        cdef Ranked best = Ranked(INFINITY, 0)
        for panel in range(self.filter.n_panels):
            if self.may_hold_nearest(row, panel):
                self.filter.score(batch, &member, 1, panel, desk.scores)
                for lane in range(self.filter.panel_size(panel)):
                    if not desk.scores[lane] + base > ceiling:
                        self.challenge(desk, row, self.filter.centre_in[panel * PANEL + lane], &best)
        self.conclude(desk, row, best)

    cdef bint may_hold_nearest(self, Py_ssize_t row, Py_ssize_t panel) noexcept nogil:
        return True

    @cython.final
    cdef inline void challenge(
        self, Desk* desk, Py_ssize_t row, Py_ssize_t centre, Ranked* best
    ) noexcept nogil:
        cdef double distance
        desk.n_distances += 1
        if desk.n_distances % 1024 == 0 and self.team.should_stop(desk.worker):
            desk.n_distances -= 1  # so that every later challenge returns here too
            return
        distance = self.rows.cost(row, self.centres.point(centre))
        if distance < best.key or (distance == best.key and centre < best.index):
            best[0] = Ranked(distance, centre)

    @cython.final
    cdef inline void conclude(self, Desk* desk, Py_ssize_t row, Ranked best) noexcept nogil:
        desk.overflowed |= best.key == INFINITY
        self.relabel(desk, row, best.index)

    @cython.final
    cdef inline void relabel(self, Desk* desk, Py_ssize_t row, int32_t label) noexcept nogil:
        if label != self.labels[row]:
            if self.sums is not None:
                self.sums.move(row, self.labels[row], label, desk.worker)
            self.labels[row] = label
