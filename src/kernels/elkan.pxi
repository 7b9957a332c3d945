# Elkan's bounds, a tile at a time: centres lie across the lanes and meet the rows that need them.
#
# A row keeps an upper bound on the distance to its own centre and, for each group of centres, a
# lower bound on the distance to every member but its own. A group is one centre, as Elkan had it,
# or whole panels of nearby centres. With one group and no bounds this is Lloyd's plain pass.

cdef struct Standings:  # By member of a batch, unless said otherwise
    float* bases
    float* first  # the lowest floor so far
    float* second
    float* runner_up  # the second lowest in the group of the lowest
    float* uppers
    int32_t* slots  # of the lowest
    int32_t* own_groups
    int32_t* listed  # the members to score against one group
    float* podiums  # for each FLOAT_LANES of the listed: first, second and slot, as in a Podium


@cython.final
cdef class Elkan(Search):
    """`width` is 1 or a whole number of panels; 0 keeps no bounds."""

    cdef Py_ssize_t width, n_groups
    cdef float* uppers
    cdef float* lowers  # for each FLOAT_LANES rows, a vector for each group
    cdef float* shifts  # by centre
    cdef float* group_shifts
    cdef int32_t* group_of  # by centre; entry -1 serves rows with no label yet

    def __init__(self, Rows rows, Centres centres, Team team, Py_ssize_t width):
        Search.__init__(self, rows, centres, team)
        self.bounded = width > 0
        if width != 1 or rows.sparse or rows.metric == MANHATTAN:
            width = round_up(width or centres.count, PANEL)
        self.width = width
        self.n_groups = ceil_div(centres.count, self.width)

    cdef int prepare(self, double magnitude) except -1 nogil:
        cdef Py_ssize_t worker, centre, count = self.centres.count
        cdef Py_ssize_t batch_rows = BATCH_BYTES // (4 * max(self.rows.stride, 1)) // PANEL * PANEL
        batch_rows = clamp(batch_rows, 4 * PANEL, MOST_BATCH_ROWS)
        self.prepare_filter(magnitude, batch_rows, batch_rows, self.width == 1)
        for worker in range(self.team.size):
            self.desks[worker].extra = self.make_standings(self.batch_rows + 2 * PANEL)
        if self.width > 1 and self.n_groups > 1:
            self.filter.group(self.width)
        self.group_of = <int32_t*> self.take(count + 1, sizeof(int32_t)) + 1
        for centre in range(count):
            self.group_of[centre] = self.filter.slot_of[centre] // self.width
        if self.bounded:
            self.uppers = <float*> self.take(self.rows.n_rows, sizeof(float))
            self.lowers = <float*> self.take(
                round_up(self.rows.n_rows, FLOAT_LANES) * self.n_groups, sizeof(float)
            )
            self.shifts = <float*> self.take(count, sizeof(float))
            self.group_shifts = <float*> self.take(self.n_groups, sizeof(float))
        return 0

    cdef Standings* make_standings(self, Py_ssize_t size) except NULL nogil:
        cdef Standings* standings = <Standings*> self.take(1, sizeof(Standings))
        cdef float* floats = <float*> self.take(8 * size, sizeof(float))
        cdef int32_t* integers = <int32_t*> self.take(3 * size, sizeof(int32_t))
        standings[0] = Standings(
            floats, floats + size, floats + 2 * size, floats + 3 * size, floats + 4 * size,
            integers, integers + size, integers + 2 * size, floats + 5 * size,
        )
        return standings

    cdef inline float* lowers_of(self, size_t row) noexcept nogil:
        """A row's lower bounds, which lie FLOAT_LANES apart."""
        return self.lowers + (row - row % FLOAT_LANES) * self.n_groups + row % FLOAT_LANES

    cdef int follow_moves(self) except -1 nogil:
        cdef Py_ssize_t centre, group
        memset(self.group_shifts, 0, self.n_groups * sizeof(float))
        for centre in range(self.centres.count):
            group = self.group_of[centre]
            self.shifts[centre] = self.filter.shift_of(centre)
            self.group_shifts[group] = max(self.group_shifts[group], self.shifts[centre])
        return 0

    cdef unsigned loosen(self, Py_ssize_t first) noexcept nogil:
        cdef Floats shifts = look_up(self.shifts, self.labels + first, self.rows.n_rows - first)
        cdef Floats upper = (load(self.uppers + first) + shifts) * splat(ROUND_UP)
        cdef Floats lower, least = splat(<float> INFINITY), keep = splat(ROUND_DOWN)
        cdef float* lowers = self.lowers_of(first)
        cdef Py_ssize_t group
        store(self.uppers + first, upper)
        for group in range(self.n_groups):
            lower = load(lowers + group * FLOAT_LANES) * keep - splat(self.group_shifts[group])
            store(lowers + group * FLOAT_LANES, lower)
            least = minimum(least, lower)
        return below(upper, least)

    cdef void search_batch(self, Desk* desk) noexcept nogil:
        cdef Standings* standings = <Standings*> desk.extra
        cdef Py_ssize_t group
        self.rows.stage(self.filter.frame, &desk.batch)
        self.open_standings(desk, standings)
        for group in range(self.n_groups):  # A row's own group tightens its upper bound most.
            self.score_group(desk, standings, group, self.list_own(desk, standings, group))
        self.tighten(desk, standings)
        for group in range(self.n_groups if self.n_groups > 1 else 0):
            self.score_group(desk, standings, group, self.list_others(desk, standings, group))
        self.decide(desk, standings)

    cdef void open_standings(self, Desk* desk, Standings* standings) noexcept nogil:
        cdef const int32_t* labels = self.labels + desk.batch.first
        cdef Py_ssize_t member, chunk
        for member in range(desk.batch.count):
            standings.own_groups[member] = self.group_of[labels[desk.batch.offsets[member]]]
        for chunk in range(ceil_div(desk.batch.count, FLOAT_LANES)):
            member = chunk * FLOAT_LANES
            store(
                standings.bases + member,
                base_of(self.filter.margin, load(desk.batch.norms + member)),
            )
            store(standings.first + member, splat(<float> INFINITY))
            store(standings.second + member, splat(<float> INFINITY))

    cdef Py_ssize_t list_own(self, Desk* desk, Standings* standings, int32_t group) noexcept nogil:
        cdef const int32_t* own_groups = standings.own_groups
        cdef int32_t* listed = standings.listed
        cdef Py_ssize_t member, count = 0
        for member in range(desk.batch.count):
            listed[count] = member
            count += own_groups[member] == group
        return count

    cdef Py_ssize_t list_others(
        self, Desk* desk, Standings* standings, int32_t group
    ) noexcept nogil:
        cdef Py_ssize_t member, count = 0
        cdef float lower
        for member in range(desk.batch.count):
            lower = self.lowers_of(desk.batch.first + desk.batch.offsets[member])[group * FLOAT_LANES]
            standings.listed[count] = member
            count += (lower <= standings.uppers[member]) & (standings.own_groups[member] != group)
        return count

    cdef inline Floats ceilings(
        self, Desk* desk, Standings* standings, Py_ssize_t first
    ) noexcept nogil:
        return ceiling_of(
            self.filter.margin, load(standings.first + first), load(desk.batch.norms + first)
        )

    cdef void tighten(self, Desk* desk, Standings* standings) noexcept nogil:
        cdef Py_ssize_t chunk, first
        for chunk in range(ceil_div(desk.batch.count, FLOAT_LANES)):
            first = chunk * FLOAT_LANES
            store(standings.uppers + first, self.filter.lengths_above(self.ceilings(desk, standings, first)))

    cdef void score_group(
        self, Desk* desk, Standings* standings, Py_ssize_t group, Py_ssize_t count
    ) noexcept nogil:
        cdef Py_ssize_t panel, start = group * self.width
        cdef Py_ssize_t stop = min(start + self.width, self.centres.count)
        if count == 0 or self.team.should_stop(desk.worker):
            return
        if self.width == 1:
            self.rank_centre(desk, standings, group, count)
        else:
            for panel in range(start // PANEL, ceil_div(stop, PANEL)):
                self.rank_panel(desk, standings, panel, count, panel * PANEL == start)
        self.record(desk, standings, group, count)
        desk.n_distances += count * (stop - start)

    cdef void rank_panel(
        self, Desk* desk, Standings* standings, Py_ssize_t panel, Py_ssize_t count, bint is_first
    ) noexcept nogil:
        cdef Py_ssize_t chunk, half, lane, first
        cdef Floats square[FLOAT_LANES]
        cdef Podium podium
        for chunk in range(ceil_div(count, FLOAT_LANES)):
            first = chunk * FLOAT_LANES
            self.filter.score(
                &desk.batch, standings.listed + first, min(FLOAT_LANES, count - first), panel,
                desk.scores,
            )
            if is_first:
                clear_podium(&podium)
            else:
                memcpy(&podium, standings.podiums + 3 * first, sizeof(Podium))
            for half in range(ceil_div(self.filter.panel_size(panel), FLOAT_LANES)):
                across_rows(square, desk.scores, half)
                for lane in range(FLOAT_LANES):
                    enter(
                        &podium, square[lane],
                        self.slot_numbers[panel * PANEL + half * FLOAT_LANES + lane],
                    )
            memcpy(standings.podiums + 3 * first, &podium, sizeof(Podium))

    cdef void rank_centre(
        self, Desk* desk, Standings* standings, Py_ssize_t slot, Py_ssize_t count
    ) noexcept nogil:
        cdef Py_ssize_t chunk, first, stride = self.rows.stride
        cdef Podium podium
        for chunk in range(ceil_div(count, FLOAT_LANES)):
            first = chunk * FLOAT_LANES
            dot_products(
                desk.scores, self.filter.points + slot * stride, desk.batch.points,
                standings.listed + first, min(FLOAT_LANES, count - first), stride,
            )
            clear_podium(&podium)
            enter(&podium, load(desk.scores) + splat(self.filter.biases[slot]), slot)
            memcpy(standings.podiums + 3 * first, &podium, sizeof(Podium))

    cdef void record(
        self, Desk* desk, Standings* standings, Py_ssize_t group, Py_ssize_t count
    ) noexcept nogil:
        """Merge the listed members' podiums into their standings, and renew the group's bound."""
        cdef Standings local = standings[0]
        cdef size_t index
        cdef Py_ssize_t member
        cdef const float* podium
        cdef float first, second
        for index in range(<size_t> count):
            member = local.listed[index]
            podium = local.podiums + 3 * index - 2 * (index % FLOAT_LANES)
            first = podium[0] + local.bases[member]
            second = podium[FLOAT_LANES] + local.bases[member]
            if self.bounded:
                self.set_lower(desk.batch.first + desk.batch.offsets[member], group, first)
            if first < local.first[member]:
                local.second[member] = min(local.first[member], second)
                local.first[member], local.runner_up[member] = first, second
                local.slots[member] = <int32_t> podium[2 * FLOAT_LANES]
            else:
                local.second[member] = min(local.second[member], first)

    cdef inline void set_lower(self, Py_ssize_t row, Py_ssize_t group, float floor) noexcept nogil:
        self.lowers_of(row)[group * FLOAT_LANES] = self.filter.length_below(floor)

    cdef void decide(self, Desk* desk, Standings* standings) noexcept nogil:
        cdef Py_ssize_t chunk, first, member, row, label
        cdef float ceilings[FLOAT_LANES]
        for chunk in range(ceil_div(desk.batch.count, FLOAT_LANES)):
            first = chunk * FLOAT_LANES
            store(&ceilings[0], self.ceilings(desk, standings, first))
            store(standings.uppers + first, self.filter.lengths_above(load(&ceilings[0])))
            for member in range(first, min(first + FLOAT_LANES, desk.batch.count)):
                row = desk.batch.first + desk.batch.offsets[member]
                if self.bounded:
                    self.uppers[row] = standings.uppers[member]
                if ceilings[member - first] < standings.second[member]:
                    label = self.filter.centre_in[standings.slots[member]]
                    self.relabel(desk, row, label)
                    if self.bounded:
                        self.set_lower(row, self.group_of[label], standings.runner_up[member])
                else:
                    self.settle(desk, &desk.batch, member, ceilings[member - first])

    cdef bint may_hold_nearest(self, Py_ssize_t row, Py_ssize_t panel) noexcept nogil:
        cdef Py_ssize_t group, first = panel * PANEL
        if not self.bounded:
            return True
        for group in range(
            first // self.width, ceil_div(first + self.filter.panel_size(panel), self.width)
        ):
            if not self.lowers_of(row)[group * FLOAT_LANES] > self.uppers[row]:
                return True
        return False


cdef void dot_products(
    float* products, const float* centre, const float* points, const int32_t* members,
    Py_ssize_t count, Py_ssize_t stride,
) noexcept nogil:
    """One centre against the listed points, four at a time, with features across the lanes."""
    cdef const float* rows[4]
    cdef Floats sums[4]
    cdef Py_ssize_t quad, index, chunk, at
    for quad in range(ceil_div(count, 4)):
        for index in range(4):
            rows[index] = points + members[min(4 * quad + index, count - 1)] * stride
            sums[index] = splat(<float> 0)
        for chunk in range(stride // FLOAT_LANES):
            at = chunk * FLOAT_LANES
            for index in range(4):
                sums[index] = multiply_add(load(rows[index] + at), load(centre + at), sums[index])
        for index in range(4):
            products[4 * quad + index] = lane_sum(sums[index])
