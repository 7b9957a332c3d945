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

cdef enum:
    MOST_DEFERRED = 256
    MOST_STORED_BLOCKS = 64  # A panel's scores are stored for this many times TAGGED_CENTRES.
    BLOCK_SCORES = (TAGGED_CENTRES + TAGGED_CENTRES // TILE_ROWS) * PANEL

cdef float LOOSEST_FLOOR = 0.02  # A floor that may be off by a larger share is measured exactly.
cdef float TAG_MARGIN = 1 + 2.0 ** (TAG_BITS - 22)  # Tagging raises no score by this factor.


cdef struct PrunedScratch:  # One thread's, for a panel of rows
    float* points
    float* sketches
    float* scores  # BLOCK_SCORES for each block, as `Sketcher.rank` writes them
    RowPanel* panel
    Shortlist* shortlists  # by lane
    Bounded* deferred  # MOST_DEFERRED for each: centres that passed the bound but can wait
    int32_t* n_deferred


@cython.final
cdef class PrunedSearch(ShortlistSearch):
    """`basis` and `quantized` are as for `Sketcher`."""

    cdef Sketcher sketcher
    cdef double skew, rounding  # eta, and the most that rounding moves Bx, over |x|
    cdef double typical_error  # w: the bound is tightest if e / a is about this
    cdef PrunedScratch* scratches
    cdef Py_ssize_t n_blocks

    def __init__(
        self, DenseRows rows, Centres centres, Team team, cnp.ndarray basis, bint quantized,
        Py_ssize_t n_nearest=0,
    ):
        ShortlistSearch.__init__(self, rows, centres, team, n_nearest)
        self.sketcher = Sketcher(rows.n_features, centres.count, basis, quantized)
        self.sketcher.run_size = max(self.sketcher.run_size, TILE_ROWS)
        self.typical_error = sketch_error(self.sketcher.n_leading)
        self.rounding = ldexp(self.sketcher.n_leading + 16, -23)  # of a float32 tile's products
        if basis is not None:
            wide = basis.astype(np.float32).astype(np.float64)
            excess = np.einsum("ij,kj->ik", wide, wide) - np.eye(len(wide))
            self.skew = np.sqrt(np.square(excess).sum())  # This wakes no BLAS threads.
            self.rounding += ldexp(rows.n_features * sqrt(len(wide) * (1 + self.skew)), -23)

    cdef int prepare(self, double magnitude) except -1 nogil:
        cdef Py_ssize_t worker
        self.filter.needs_panels = False
        self.prepare_filter(magnitude, 8 * PANEL, 0, True)
        self.make_shortlists()
        self.n_blocks = ceil_div(self.centres.count, TAGGED_CENTRES)
        self.scratches = <PrunedScratch*> self.allocate(self.team.size, sizeof(PrunedScratch))
        for worker in range(self.team.size):
            self.scratches[worker] = PrunedScratch(
                <float*> self.allocate(PANEL * self.sketcher.size, sizeof(float)),
                <float*> self.allocate((PANEL + 4) * self.sketcher.centre_stride, sizeof(float)),
                <float*> self.allocate(min(self.n_blocks, MOST_STORED_BLOCKS), 4 * BLOCK_SCORES),
                self.sketcher.make_panels(1),
                self.shortlists + worker * PANEL,
                <Bounded*> self.allocate(PANEL * MOST_DEFERRED, sizeof(Bounded)),
                <int32_t*> self.allocate(PANEL, sizeof(int32_t)),
            )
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
        return self.team.run(<Task> self.sketch_centres, <void*> self, self.filter.ranges.count)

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
        self.sketcher.project(points, count)
        for index in range(count):
            centre, point = panel * PANEL + index, points + index * size
            sketch, terms = self.sketcher.sketch_centre(centre, point), self.sketcher.terms + centre
            terms.product, terms.bias = -2 * sketch.step, self.filter.biases[centre] - TINY
            terms.per_norm = self.filter.margin.keep
            terms.per_rest = -2 * self.rest_of(point, dot_product(point, point, stride), sketch)

    cdef void search_batch(self, Workspace* space) noexcept nogil:
        cdef Py_ssize_t panel, first, count, lane, block, stop
        for panel in range(ceil_div(space.batch.count, PANEL)):
            first, count = 0, min(PANEL, space.batch.count - panel * PANEL)
            self.stage(space, space.batch.offsets + panel * PANEL, count)
            while first < self.n_blocks:
                # Far fewer centres pass once the limits are nearly final, so scoring comes first.
                stop = min(first + MOST_STORED_BLOCKS, self.n_blocks)
                self.score_blocks(space, first, stop, count)
                for block in range(first, stop):
                    self.scan_block(space, block, count)
                first = stop
                if self.n_blocks > MOST_STORED_BLOCKS and self.team.should_stop(space.worker):
                    return
            for lane in range(count):
                self.measure_deferred(space, lane)
                self.decide(space, self.scratches[space.worker].shortlists + lane)

    cdef void stage(
        self, Workspace* space, const int32_t* offsets, Py_ssize_t count
    ) noexcept nogil:
        cdef PrunedScratch scratch = self.scratches[space.worker]
        cdef Py_ssize_t lane, row, size = self.sketcher.size
        cdef Sketch sketches[PANEL]
        for lane in range(count):
            row = space.batch.first + offsets[lane]
            scratch.panel.norms[lane] = self.filter.dense_scorer.stage_one(
                self.filter.frame, row, scratch.points + lane * size,
                min(row + 1 + 256 // size, self.rows.n_rows - 1),
            )
            open_shortlist(scratch.shortlists + lane, row)
        self.sketcher.project(scratch.points, count)
        self.sketcher.sketch_rows(scratch.points, count, scratch.panel, sketches, scratch.sketches)
        for lane in range(count):
            scratch.panel.rests[lane] = self.rest_of(
                scratch.points + lane * size, scratch.panel.norms[lane], sketches[lane]
            )

    cdef void score_blocks(
        self, Workspace* space, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t count
    ) noexcept nogil:
        """Store the bounds for some blocks of centres, and measure each row's best few."""
        cdef PrunedScratch scratch = self.scratches[space.worker]
        cdef float lowest[MOST_STORED_BLOCKS][SHORT_LIST][PANEL]
        cdef Py_ssize_t taken[MOST_STORED_BLOCKS]  # from each block's list
        cdef Py_ssize_t _, lane, block, centre, at
        cdef Ranked best
        for block in range(stop - first):
            self.sketcher.rank(
                scratch.panel, (first + block) * TAGGED_CENTRES, &lowest[block][0][0],
                scratch.scores + block * BLOCK_SCORES,
            )
        for lane in range(count):
            memset(taken, 0, sizeof(taken))
            for _ in range(min(2 * self.n_nearest + 4, SHORT_LIST * (stop - first))):
                best = Ranked(INFINITY, 0)
                for block in range(stop - first):
                    if taken[block] < SHORT_LIST and lowest[block][taken[block]][lane] < best.key:
                        best = Ranked(lowest[block][taken[block]][lane], block)
                if not best.key < min(limit_of(scratch.shortlists + lane), HUGE / 2):
                    break
                taken[best.index] += 1
                centre = self.sketcher.centre_of(best.key, (first + best.index) * TAGGED_CENTRES)
                at = best.index * BLOCK_SCORES + centre % TAGGED_CENTRES * PANEL + lane
                if scratch.scores[at] == best.key:
                    scratch.scores[at] = INFINITY
                    self.measure(space, lane, centre)

    cdef void scan_block(self, Workspace* space, Py_ssize_t block, Py_ssize_t count) noexcept nogil:
        """Defer the centres whose stored bounds are within their rows' limits."""
        cdef PrunedScratch scratch = self.scratches[space.worker]
        cdef const float* scores = scratch.scores + block % MOST_STORED_BLOCKS * BLOCK_SCORES
        cdef Py_ssize_t lane, place, run, run_size = self.sketcher.run_size
        cdef Py_ssize_t first = block * TAGGED_CENTRES
        cdef Py_ssize_t n_centres = min(TAGGED_CENTRES, self.centres.count - first)
        cdef float limits[PANEL]
        cdef float floor
        cdef uint64_t lanes, passing, all_lanes = 0
        for lane in range(PANEL):
            limits[lane] = min(limit_of(scratch.shortlists + lane) * TAG_MARGIN, FLT_MAX)
            all_lanes |= <uint64_t> (lane < count and scratch.panel.norms[lane] < HUGE) << lane
        for run in range(ceil_div(n_centres, run_size)):
            lanes = within(scores + (TAGGED_CENTRES + run) * PANEL, limits) & all_lanes
            if not lanes:
                continue
            for place in range(run * run_size, min((run + 1) * run_size, n_centres)):
                passing = within(scores + place * PANEL, limits) & lanes
                while passing:
                    lane, passing = lowest_bit(passing), passing & (passing - 1)
                    floor = scores[place * PANEL + lane] / TAG_MARGIN
                    self.defer(space, lane, Bounded(floor, first + place))

    cdef inline void defer(self, Workspace* space, Py_ssize_t lane, Bounded bound) noexcept nogil:
        cdef PrunedScratch* scratch = self.scratches + space.worker
        scratch.deferred[lane * MOST_DEFERRED + scratch.n_deferred[lane]] = bound
        scratch.n_deferred[lane] += 1
        if scratch.n_deferred[lane] == MOST_DEFERRED:
            self.measure_deferred(space, lane)

    cdef void measure_deferred(self, Workspace* space, Py_ssize_t lane) noexcept nogil:
        cdef PrunedScratch* scratch = self.scratches + space.worker
        cdef Bounded* deferred = scratch.deferred + lane * MOST_DEFERRED
        cdef Py_ssize_t index, upcoming, count = 0, stride = self.filter.stride
        for index in range(scratch.n_deferred[lane]):
            deferred[count] = deferred[index]
            count += not deferred[index].floor > limit_of(scratch.shortlists + lane)
        for index in range(count):
            upcoming = deferred[min(index + 2, count - 1)].centre
            prefetch_all(self.filter.points + upcoming * stride, 4 * min(stride, 128))
            if not deferred[index].floor > limit_of(scratch.shortlists + lane):
                self.measure(space, lane, deferred[index].centre)
        scratch.n_deferred[lane] = 0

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

    cdef inline void measure(
        self, Workspace* space, Py_ssize_t lane, Py_ssize_t centre
    ) noexcept nogil:
        """Offer a centre to a lane's shortlist, with the float32 filter's bounds."""
        cdef PrunedScratch* scratch = self.scratches + space.worker
        cdef float ceiling, norm = scratch.panel.norms[lane]
        cdef float floor = self.filter.floor_of(
            scratch.points + lane * self.sketcher.size, norm, centre
        )
        space.n_distances += 1
        if norm < HUGE and not floor > limit_of(scratch.shortlists + lane):
            ceiling = first_lane(ceiling_of(self.filter.margin, splat(floor), splat(norm)))
            offer_centre(
                scratch.shortlists + lane, space, self.filter, Bounded(floor, centre), ceiling
            )


cdef inline uint64_t within(const float* scores, const float* limits) noexcept nogil:
    """A bit for each of PANEL scores that does not exceed its limit."""
    cdef uint64_t high = below(load(limits + FLOAT_LANES), load(scores + FLOAT_LANES))
    return ~(high << FLOAT_LANES | below(load(limits), load(scores)))
