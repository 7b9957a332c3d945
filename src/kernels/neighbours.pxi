# Each centre's near neighbours. With few features only they can take its rows, so only their moves
# loosen its rows' bounds, and the cost of a pass stops growing with the number of centres.

cdef enum:
    MOST_NEIGHBOURS = 128
    SHRINK_ROUNDS = 8

# Beyond twice a row's distance, a centre cannot win it. The rest covers rows farther than average.
cdef float REACH_PER_RADIUS = 3
def reach_knob(value):
    global REACH_PER_RADIUS
    REACH_PER_RADIUS = value


cdef struct Outlook:  # What a centre's rows need to loosen their bounds
    float shift
    float drift  # the largest shift of the others on the list
    float reach  # distance to the nearest centre not on the list
    float clearance  # distance to the nearest other centre


cdef struct Sighting:  # Distances of some rows just given to a centre
    float total, count


@cython.final
cdef class Neighbours(Owner):
    """The distances are bounds, in the filter's frame. The radii only steer the lists' length."""

    cdef Filter filter
    cdef Team team
    cdef Py_ssize_t count, capacity, padded
    cdef int32_t* everyone  # the list of all centres
    cdef int32_t* lists  # by centre, itself included; padded to whole tiles with a spare slot
    cdef int32_t* sizes  # 0 where the list is `everyone`
    cdef bint any_listed
    cdef float largest_shift
    cdef Outlook* outlooks
    cdef float* radii
    cdef Sighting* sightings  # by worker and centre
    cdef float* floors  # by worker: from one centre to all
    cdef Blocks blocks

    def __init__(self, Filter filter not None):
        self.filter, self.team, self.count = filter, filter.team, filter.centres.count

    cdef int prepare(self, bint lists) except -1 nogil:
        cdef Py_ssize_t centre, count = self.count
        self.padded = round_up(count, PANEL)
        self.everyone = <int32_t*> self.take(count + TILE_ROWS, sizeof(int32_t))
        for centre in range(count + TILE_ROWS):
            self.everyone[centre] = min(centre, count)
        self.sizes = <int32_t*> self.take(count, sizeof(int32_t))
        self.outlooks = <Outlook*> self.take(count, sizeof(Outlook))
        self.radii = <float*> self.take(count, sizeof(float))
        self.sightings = <Sighting*> self.take(self.team.size * self.padded, sizeof(Sighting))
        self.blocks = share(self.team, count, 8 * count * (self.filter.rows.n_features + 8))
        if lists:
            self.capacity = min(count, MOST_NEIGHBOURS) + 2 * FLOAT_LANES
            self.lists = <int32_t*> self.take(count * self.capacity, sizeof(int32_t))
            self.floors = <float*> self.take(self.team.size * self.padded, sizeof(float))
        return 0

    cdef int follow_moves(self) except -1 nogil:
        cdef float shift, largest = 0, second = 0
        cdef Py_ssize_t centre
        for centre in range(self.count):
            shift = self.outlooks[centre].shift = self.filter.shift_of(centre)
            second, largest = max(second, min(largest, shift)), max(largest, shift)
        self.largest_shift, self.any_listed = largest, False
        for centre in range(self.count):
            shift, self.sizes[centre] = self.outlooks[centre].shift, 0
            self.outlooks[centre] = Outlook(shift, second if shift == largest else largest, FLT_MAX, 0)
        if self.lists:
            self.team.run(<Task> self.list_some, <void*> self, self.blocks.count)
            for centre in range(self.count):
                self.any_listed |= self.sizes[centre] > 0
        return 0

    cdef void list_some(self, Py_ssize_t task, Py_ssize_t worker) noexcept nogil:
        cdef float* floors = self.floors + worker * self.padded
        cdef Py_ssize_t centre, _
        cdef float reach
        for centre in range(start_of(self.blocks, task), stop_of(self.blocks, task)):
            self.outlooks[centre].clearance = self.measure(centre, floors)
            reach = REACH_PER_RADIUS * self.renew_radius(centre)
            for _ in range(SHRINK_ROUNDS):
                if self.list_within(centre, floors, self.filter.cost_of(reach)):
                    break
                reach *= 0.75

    cdef float renew_radius(self, Py_ssize_t centre) noexcept nogil:
        cdef Sighting* seen
        cdef float total = self.radii[centre], count = total > 0
        cdef Py_ssize_t worker
        for worker in range(self.team.size):
            seen = self.sightings + worker * self.padded + centre
            total, count = total + seen.total, count + seen.count
            seen[0] = Sighting(0, 0)
        self.radii[centre] = total / max(count, 1)
        return self.radii[centre]

    cdef float measure(self, Py_ssize_t centre, float* floors) noexcept nogil:
        """Write the floors from a centre to the others, and return its distance to the nearest."""
        cdef Floats least = splat(<float> INFINITY)
        cdef Py_ssize_t chunk
        self.filter.score_centre(centre, floors)
        floors[centre] = INFINITY
        for chunk in range(self.padded // FLOAT_LANES):
            least = minimum(least, load(floors + chunk * FLOAT_LANES))
        return self.filter.length_below(lane_minimum(least))

    cdef bint list_within(self, Py_ssize_t centre, const float* floors, float limit) noexcept nogil:
        """List the centres whose floors are below `limit`, and return False if they do not fit."""
        cdef int32_t* near = self.lists + centre * self.capacity
        cdef Py_ssize_t chunk, index, size = 1
        cdef Floats floor, limits = splat(limit), beyond = splat(<float> FLT_MAX)
        cdef float drift = 0
        near[0] = centre
        for chunk in range(self.padded // FLOAT_LANES):
            floor = load(floors + chunk * FLOAT_LANES)
            size += list_bits(near + size, below(floor, limits), chunk * FLOAT_LANES)
            beyond = where_below(floor, limits, beyond, minimum(beyond, floor))
            if size > MOST_NEIGHBOURS:
                return False
        if 4 * size <= 3 * self.count:  # A longer list is not worth sorting rows for.
            for index in range(1, size):
                drift = max(drift, self.outlooks[near[index]].shift)
            for index in range(size, size + TILE_ROWS):
                near[index] = self.count
            self.sizes[centre], self.outlooks[centre].drift = size, drift
            self.outlooks[centre].reach = self.filter.length_below(lane_minimum(beyond))
        return True
