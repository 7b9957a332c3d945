# Exact pruning by leading components, for many centres whose spread lies in a part of the features.
#
# Sketches give a lower bound on every cost, and only the centres within a row's limit are measured
# in float32. Let B be the axes, with |B B' - I| <= eta, and x and c staged points. Then
#
#     x.c  =  Bx.Bc + x'(I - B'B)c.
#
# I - B'B + eta I is positive semidefinite, so by the Cauchy-Schwarz inequality the second term is
# at most s(x) s(c) + eta |x| |c|, where s(x)**2 = (1 + eta) |x|**2 - |Bx|**2. Let q be the sketch
# of Bx, e its error from rounding and quantization, and a = |q| + e. The first term is at most
# q(x).q(c) + e(x) a(c) + a(x) e(c). One more use of that inequality, for any w > 0, gives
#
#     x.c  <=  q(x).q(c) + r(x) r(c),    r**2 = s**2 + eta |x|**2 + e**2 / w + w a**2.
#
# In place of x.c in the filter's floor, this is the bound. The axes affect only how tight it is.
#
# Each row first probes the cells near it, which gives it a limit that is nearly final. An
# approximate search stops there, with the nearest of the centres in those cells. An exact one goes
# on to hold every other centre's bound against that limit, by one comparison in the tile.

cdef enum:
    STORED_SCORES = (TAGGED_CENTRES + TAGGED_CENTRES // TILE_ROWS) * PANEL
    ROWS_PER_CELL = 32  # in a batch

# A row whose nearest cell serves it badly mostly finds a better centre within this share of the
# reach, which then spares it many probes.
cdef float FIRST_REACH = 0.35
cdef float LOOSEST_FLOOR = 0.02  # A floor that may be off by a larger share is measured exactly.
cdef float TAG_MARGIN = 1 + 2.0 ** (TAG_BITS - 22)  # Tagging raises no score by this factor.


# Far fewer centres pass a limit that is nearly final. So a row first measures only the centre of
# lowest bound in each cell, and then returns to the cells in which another may still pass.
cdef enum Share:  # of a cell's centres
    ALL_CENTRES
    BEST_CENTRE
    OTHER_CENTRES


cdef struct Lanes:  # One thread's panel of rows, as it measures centres for them
    Workspace* space
    const float* panel
    const int32_t* members  # of the batch, by lane
    Shortlist* shortlists  # by member
    float* points  # by lane
    uint32_t staged  # the lanes whose points are there
    float limits[PANEL]  # -inf in a lane that measures nothing


cdef struct PrunedScratch:  # One thread's
    void* probes
    float* points
    float* panel
    float* scores  # as `Sketcher.rank` writes them
    int32_t* members
    uint32_t* unfinished  # a table of the probes to return to


@cython.final
cdef class PrunedSearch(ShortlistSearch):
    """`basis` and `quantized` are as for `Sketcher`, and `reach` is as for `Probes`.

    The cells follow the centres, unless `fix_cells` is called.
    """

    cdef Sketcher sketcher
    cdef readonly Cells cells
    cdef public float reach
    cdef public bint is_exact
    cdef cnp.ndarray origin_array  # of the frame of fixed cells
    cdef float fixed_scale
    cdef double skew, rounding  # eta, and the most that rounding moves Bx, over |x|
    cdef double typical_error  # w: the bound is tightest if e / a is about this
    cdef list probes  # by worker
    cdef PrunedScratch* scratches

    def __init__(
        self, DenseRows rows, Centres centres, Team team, cnp.ndarray basis, bint quantized,
        Py_ssize_t n_nearest=0, Py_ssize_t n_cells=1, float reach=0, bint is_exact=True,
    ):
        cdef Py_ssize_t size = min(ROWS_PER_CELL * n_cells, ceil_div(rows.n_rows, 2 * team.size))
        ShortlistSearch.__init__(self, rows, centres, team, n_nearest)
        self.sketcher = Sketcher(rows.n_features, centres.count, basis, quantized)
        self.cells, self.reach, self.is_exact = Cells(self.sketcher, team, n_cells), reach, is_exact
        self.batch_rows = round_up(size, PANEL)
        self.probes = [Probes(self.cells, self.batch_rows) for _ in range(team.size)]
        self.typical_error = sketch_error(self.sketcher.n_leading)
        self.rounding = ldexp(self.sketcher.n_leading + 16, -23)  # of a float32 tile's products
        if basis is not None:
            wide = basis.astype(np.float32).astype(np.float64)
            excess = np.einsum("ij,kj->ik", wide, wide) - np.eye(len(wide))
            self.skew = np.sqrt(np.square(excess).sum())  # This wakes no BLAS threads.
            self.rounding += ldexp(rows.n_features * sqrt(len(wide) * (1 + self.skew)), -23)

    def describe_cells(self):
        """After a pass, the arguments of `fix_cells` that give the same cells."""
        origin = [self.filter.frame.origin[feature] for feature in range(self.rows.n_features)]
        return np.array(origin, np.float32), self.filter.frame.scale, self.cells.middle_array.copy()

    def fix_cells(self, cnp.ndarray origin not None, float scale, cnp.ndarray middles not None):
        """Use this frame, and these middles in it. Then no label depends on the other rows."""
        contents(origin, cnp.NPY_FLOAT32, self.rows.n_features)
        self.origin_array, self.fixed_scale, self.cells.middle_array[:] = origin, scale, middles

    @property
    def n_scored(self):
        """How many pairs of a row and a centre the probes have scored."""
        return sum([space.n_scored for space in self.spaces[: self.team.size]])

    def label_again(self):
        """After `label`, make another pass with the present `reach` and `is_exact`."""
        with nogil:
            self.run()
        return self.label_array

    cdef int prepare(self, double magnitude) except -1 nogil:
        cdef Py_ssize_t worker, size = self.batch_rows
        self.filter.needs_panels = False
        self.prepare_filter(magnitude, 0, 0, True)
        if self.origin_array is not None:
            self.filter.frame.scale = self.fixed_scale
            memcpy(
                self.filter.frame.origin, cnp.PyArray_DATA(self.origin_array),
                self.rows.n_features * sizeof(float),
            )
        self.batch_rows = size
        self.ranges = split(self.rows.n_rows, max(size, min(self.ranges.size, 8 * size)))
        self.make_shortlists(size)
        self.scratches = <PrunedScratch*> self.allocate(self.team.size, sizeof(PrunedScratch))
        for worker in range(self.team.size):
            self.scratches[worker] = PrunedScratch(
                NULL,
                <float*> self.allocate(PANEL * self.sketcher.size, sizeof(float)),
                <float*> self.allocate(self.sketcher.panel_size, sizeof(float)),
                <float*> self.allocate(STORED_SCORES, sizeof(float)),
                <int32_t*> self.allocate(size + PANEL, sizeof(int32_t)),
                NULL,
            )
            with gil:
                self.scratches[worker].probes = <void*> self.probes[worker]
                self.scratches[worker].unfinished = (<Probes> self.probes[worker]).make_table()
        return 0

    cdef float rest_of(self, const float* point, double norm, Sketch sketch) noexcept nogil:
        """r, for a projected point whose squared length is about `norm`."""
        cdef const float* leading = point + self.sketcher.leading_at
        norm = norm * (2 - self.filter.margin.keep) + TINY
        cdef double rounding = self.rounding * sqrt(norm), error = sketch.error + rounding
        cdef double least = sqrt(dot_product(leading, leading, self.sketcher.leading_stride))
        cdef double longest = sqrt(sketch.norm) + error
        cdef double w = self.typical_error if self.sketcher.quantized else self.rounding
        cdef double rest = (1 + 2 * self.skew) * norm - max(least - 2 * rounding, 0) ** 2
        return sqrt(max(rest, 0) + error * error / w + w * longest * longest) * ROUND_UP

    cdef int follow_moves(self) except -1 nogil:
        if not memchr(self.centres.moved, True, self.centres.count):
            return 0
        self.team.run(<Task> self.sketch_centres, <void*> self, self.filter.ranges.count)
        return self.cells.follow() if self.origin_array is None else self.cells.group()

    cdef void sketch_centres(self, Py_ssize_t task, Py_ssize_t worker) noexcept nogil:
        cdef Py_ssize_t panel
        for panel in range(start_of(self.filter.ranges, task), stop_of(self.filter.ranges, task)):
            if self.filter.has_moved(panel):
                self.sketch_panel(panel, self.scratches[worker].points)

    cdef void sketch_panel(self, Py_ssize_t panel, float* points) noexcept nogil:
        cdef Py_ssize_t index, feature, centre, stride = self.filter.stride
        cdef Py_ssize_t count = self.filter.panel_size(panel), size = self.sketcher.size
        cdef const float* doubled = self.filter.points + panel * PANEL * stride
        cdef CentreTerms* terms
        cdef const float* point
        cdef Sketch sketch
        for index in range(count):
            for feature in range(stride):
                points[index * size + feature] = <float> -0.5 * doubled[index * stride + feature]
        self.sketcher.project(points, count, size)
        for index in range(count):
            centre, point = panel * PANEL + index, points + index * size
            sketch, terms = self.sketcher.sketch_centre(centre, point), self.sketcher.terms + centre
            terms.product, terms.bias = -2 * sketch.step, self.filter.biases[centre] - TINY
            terms.per_norm = self.filter.margin.keep
            terms.per_rest = -2 * self.rest_of(point, dot_product(point, point, stride), sketch)
            if not sketch.norm < HUGE:  # It is too far out to be sketched, so it is always measured.
                terms.product = terms.bias = terms.per_norm = terms.per_rest = 0

    cdef void filter_block(self, Workspace* space, Py_ssize_t task) noexcept nogil:
        cdef Py_ssize_t stop = stop_of(self.ranges, task)
        while space.batch.first < stop and not self.team.should_stop(space.worker):
            space.batch.count = min(self.batch_rows, stop - space.batch.first)
            self.search_probed(space, <Probes> self.scratches[space.worker].probes)
            space.batch.first += space.batch.count

    cdef void search_probed(self, Workspace* space, Probes probes) noexcept nogil:
        """Label a batch of consecutive rows."""
        cdef Shortlist* shortlists = self.shortlists + space.worker * self.batch_rows
        cdef uint32_t* unfinished = self.scratches[space.worker].unfinished
        cdef Py_ssize_t index
        probes.count = space.batch.count
        for index in range(probes.n_panels()):
            if self.team.should_stop(space.worker):
                return
            self.sketch_rows(space, probes, index)
            probes.probe_nearest(index)
        memset(unfinished, 0, probes.n_panels() * probes.table_stride * sizeof(uint32_t))
        self.search_cells(
            space, probes, ALL_CENTRES if self.cells.count == 1 or self.n_nearest > 1 else BEST_CENTRE
        )
        if self.cells.count > 1:
            self.probe_further(space, probes, FIRST_REACH * self.reach)
            self.probe_further(space, probes, self.reach)
            self.search_cells(space, probes, OTHER_CENTRES)
            if self.is_exact:
                self.search_the_rest(space, probes)
        for index in range(probes.count):
            if index % PANEL == 0 and self.team.should_stop(space.worker):
                return
            self.decide(space, shortlists + index)

    cdef void probe_further(self, Workspace* space, Probes probes, float reach) noexcept nogil:
        cdef const Shortlist* shortlists = self.shortlists + space.worker * self.batch_rows
        cdef float best[PANEL]
        cdef Py_ssize_t index, lane
        for index in range(probes.n_panels()):
            for lane in range(probes.count_in(index)):
                best[lane] = limit_of(shortlists + index * PANEL + lane)
            probes.probe_further(index, best, reach)
        self.search_cells(space, probes, BEST_CENTRE)

    cdef void sketch_rows(self, Workspace* space, Probes probes, Py_ssize_t index) noexcept nogil:
        """Sketch the rows of a panel, and open their shortlists."""
        cdef float* points = self.scratches[space.worker].points
        cdef Py_ssize_t lane, member, row, size = self.sketcher.size, count = probes.count_in(index)
        cdef float* target
        for lane in range(count):
            member, row = index * PANEL + lane, space.batch.first + index * PANEL + lane
            probes.sketch(member)[ROW_NORM] = self.filter.dense_scorer.stage_one(
                self.filter.frame, row, points + lane * size,
                min(row + 1 + 256 // size, self.rows.n_rows - 1),
            )
            open_shortlist(self.shortlists + space.worker * self.batch_rows + member, row)
        self.sketcher.project(points, count, size)
        for lane in range(count):
            target = probes.sketch(index * PANEL + lane)
            target[ROW_REST] = self.rest_of(
                points + lane * size, target[ROW_NORM],
                self.sketcher.sketch_row(points + lane * size, target),
            )

    cdef inline void open_lanes(
        self, Lanes* lanes, Workspace* space, const float* panel, const int32_t* members,
        Py_ssize_t count,
    ) noexcept nogil:
        cdef Py_ssize_t lane
        lanes.space, lanes.panel, lanes.members, lanes.staged = space, panel, members, 0
        lanes.shortlists = self.shortlists + space.worker * self.batch_rows
        lanes.points = self.scratches[space.worker].points
        for lane in range(PANEL):
            lanes.limits[lane] = -INFINITY
            if lane < count and panel[ROW_NORM * PANEL + lane] < HUGE:
                renew_limit(lanes, lane)

    cdef void search_cells(self, Workspace* space, Probes probes, Share share) noexcept nogil:
        """Search each cell for the rows that probe it."""
        cdef PrunedScratch scratch = self.scratches[space.worker]
        cdef const uint32_t* table = scratch.unfinished if share == OTHER_CENTRES else probes.table
        cdef Py_ssize_t cell, index, count
        cdef const int32_t* members
        cdef Lanes lanes
        for cell in range(self.cells.count):
            count = probes.list_rows(table, cell, scratch.members)
            space.n_scored += count * self.cells.centres_in(cell).count * (share != OTHER_CENTRES)
            for index in range(ceil_div(count, PANEL)):
                members = scratch.members + index * PANEL
                self.sketcher.pack(probes.sketches, members, scratch.panel)
                self.open_lanes(&lanes, space, scratch.panel, members, count - index * PANEL)
                if self.cells.count == 1:  # The batch is one panel, which has just been staged.
                    lanes.staged = panel_lanes(count)
                self.search_cell(&lanes, probes, cell, share)
            if count and self.team.should_stop(space.worker):
                return

    cdef inline void search_cell(
        self, Lanes* lanes, Probes probes, Py_ssize_t cell, Share share
    ) noexcept nogil:
        cdef PrunedScratch* scratch = self.scratches + lanes.space.worker
        cdef Selection listed = self.cells.centres_in(cell)
        cdef Py_ssize_t block
        cdef size_t member
        cdef uint32_t unfinished = 0
        for block in range(count_blocks(listed)):
            if block and self.team.should_stop(lanes.space.worker):
                return
            if share == BEST_CENTRE:
                unfinished |= self.measure_best(lanes, tagged_block(listed, block))
            else:
                self.measure_passing(lanes, tagged_block(listed, block), scratch.scores, share)
        while unfinished:
            member, unfinished = lanes.members[lowest_bit(unfinished)], unfinished & (unfinished - 1)
            scratch.unfinished[member // PANEL * probes.table_stride + cell] |= 1u << member % PANEL

    cdef uint32_t measure_best(self, Lanes* lanes, Selection block) noexcept nogil:
        """Measure each row's centre of lowest bound, and return the lanes where the next passes."""
        cdef float lowest[SHORT_LIST][PANEL]
        cdef Py_ssize_t lane
        self.sketcher.rank(lanes.panel, block, 1, &lowest[0][0], NULL)
        cdef uint32_t waiting = passing_lanes(lanes, lowest[0])
        self.fetch_rows(lanes, waiting)
        while waiting:
            lane, waiting = lowest_bit(waiting), waiting & (waiting - 1)
            if waiting:
                self.fetch_point(block.centres[place_of(block, lowest[0][lowest_bit(waiting)])])
            self.stage_lane(lanes, lane, waiting)
            self.measure(lanes, lane, block.centres[place_of(block, lowest[0][lane])])
        return passing_lanes(lanes, lowest[1]) if block.count > 1 else 0

    cdef void measure_passing(
        self, Lanes* lanes, Selection block, float* scores, Share share
    ) noexcept nogil:
        """Measure the centres that pass each row's limit, those of lowest bound first."""
        cdef float lowest[SHORT_LIST][PANEL]
        cdef Py_ssize_t lane, rank, run, place, run_size = max(run_size_of(block), TILE_ROWS)
        cdef uint32_t some, passing, waiting
        self.sketcher.rank(lanes.panel, block, run_size, &lowest[0][0], scores)
        some = waiting = passing_lanes(lanes, lowest[0])
        self.fetch_rows(lanes, waiting & ~lanes.staged)
        while waiting:
            lane, waiting = lowest_bit(waiting), waiting & (waiting - 1)
            self.stage_lane(lanes, lane, waiting)
            for rank in range(min(2 * self.n_nearest + 4, SHORT_LIST)):
                place = place_of(block, lowest[rank][lane])
                if lowest[rank][lane] > lanes.limits[lane]:
                    break
                if scores[place * PANEL + lane] == lowest[rank][lane]:
                    scores[place * PANEL + lane] = INFINITY
                    if rank or share == ALL_CENTRES:
                        self.measure(lanes, lane, block.centres[place])
        for run in range(ceil_div(block.count, run_size) if some else 0):
            waiting = some & stored_within(scores + (TAGGED_CENTRES + run) * PANEL, lanes.limits)
            if not waiting:
                continue
            for place in range(run * run_size, min((run + 1) * run_size, block.count)):
                passing = waiting & stored_within(scores + place * PANEL, lanes.limits)
                while passing:
                    lane, passing = lowest_bit(passing), passing & (passing - 1)
                    self.measure(lanes, lane, block.centres[place])

    cdef void search_the_rest(self, Workspace* space, Probes probes) noexcept nogil:
        """Search the centres in the cells that the rows have not probed."""
        cdef int32_t* members = self.scratches[space.worker].members
        cdef Selection centres = self.sketcher.all_centres
        cdef Py_ssize_t index, member, block
        cdef Lanes lanes
        for member in range(probes.count):
            members[member] = member
        for block in range(count_blocks(centres)):
            for index in range(probes.n_panels()):
                if index % 16 == 0 and self.team.should_stop(space.worker):
                    return
                self.open_lanes(
                    &lanes, space, probes.panel(index), members + index * PANEL,
                    probes.count_in(index),
                )
                self.screen_block(&lanes, tagged_block(centres, block), probes.probed(index))

    cdef void screen_block(
        self, Lanes* lanes, Selection block, const uint32_t* probed
    ) noexcept nogil:
        cdef uint32_t passing[TAGGED_CENTRES]
        cdef Py_ssize_t place, lane, centre
        cdef uint32_t waiting, usable = usable_lanes(lanes)
        self.sketcher.screen(lanes.panel, block, lanes.limits, passing)
        for place in range(block.count):
            if passing[place] & usable:
                centre = block.centres[place]
                waiting = passing[place] & usable & ~probed[self.cells.cell_of[centre]]
                while waiting:
                    lane, waiting = lowest_bit(waiting), waiting & (waiting - 1)
                    self.stage_lane(lanes, lane, 0)
                    self.measure(lanes, lane, centre)

    cdef void find_floors(self, Py_ssize_t row, double* floors) noexcept nogil:
        cdef float* point = self.scratches.points
        cdef Py_ssize_t centre
        cdef double to_cost = 1 / self.filter.cost_of(self.filter.frame.scale)
        cdef float norm, least = INFINITY
        if self.filtering:
            norm = self.filter.dense_scorer.stage_one(self.filter.frame, row, point, row)
            for centre in range(self.centres.count):
                floors[centre] = self.filter.floor_of(point, norm, centre)
                least, floors[centre] = min(least, floors[centre]), floors[centre] * to_cost
            if norm < HUGE and self.filter.margin.spread * norm < LOOSEST_FLOOR * least:
                return
        ShortlistSearch.find_floors(self, row, floors)

    cdef inline void fetch_point(self, Py_ssize_t centre) noexcept nogil:
        prefetch_all(
            self.filter.points + centre * self.filter.stride, 4 * min(self.filter.stride, 512)
        )

    cdef inline void fetch_rows(self, const Lanes* lanes, uint32_t waiting) noexcept nogil:
        while waiting:
            self.rows.fetch(lanes.space.batch.first + lanes.members[lowest_bit(waiting)])
            waiting &= waiting - 1

    cdef inline void stage_lane(self, Lanes* lanes, Py_ssize_t lane, uint32_t later) noexcept nogil:
        """Stage a lane's row unless it is staged, and start to load that of the first `later`."""
        cdef Py_ssize_t first = lanes.space.batch.first
        if not lanes.staged >> lane & 1:
            lanes.staged |= 1u << lane
            self.filter.dense_scorer.stage_one(
                self.filter.frame, first + lanes.members[lane],
                lanes.points + lane * self.sketcher.size,
                first + lanes.members[lowest_bit(later) if later else lane],
            )

    cdef inline void measure(self, Lanes* lanes, Py_ssize_t lane, Py_ssize_t centre) noexcept nogil:
        """Offer a centre to a staged lane's shortlist, with the float32 filter's bounds."""
        cdef Shortlist* shortlist = lanes.shortlists + lanes.members[lane]
        cdef float ceiling, norm = lanes.panel[ROW_NORM * PANEL + lane]
        cdef float floor = self.filter.floor_of(
            lanes.points + lane * self.sketcher.size, norm, centre
        )
        lanes.space.n_distances += 1
        if not floor > limit_of(shortlist):
            ceiling = first_lane(ceiling_of(self.filter.margin, splat(floor), splat(norm)))
            offer_centre(shortlist, lanes.space, self.filter, Bounded(floor, centre), ceiling)
            renew_limit(lanes, lane)


cdef inline void renew_limit(Lanes* lanes, Py_ssize_t lane) noexcept nogil:
    """The limit stays finite, so that a score of infinity never passes."""
    lanes.limits[lane] = min(limit_of(lanes.shortlists + lanes.members[lane]) * TAG_MARGIN, FLT_MAX)


cdef inline uint32_t usable_lanes(const Lanes* lanes) noexcept nogil:
    cdef Floats lowest[2]
    lowest[0] = lowest[1] = splat(<float> -FLT_MAX)
    return within(lowest, lanes.limits) & panel_lanes(PANEL)


cdef inline uint32_t passing_lanes(const Lanes* lanes, const float* scores) noexcept nogil:
    return stored_within(scores, lanes.limits) & usable_lanes(lanes)
