# Numbers the distinct labels, orders rows by them, and counts how often two labellings meet.

from libc.stdint cimport INT64_MAX, INT64_MIN

ctypedef fused label:
    int32_t
    int64_t

ctypedef fused other_label:
    int32_t
    int64_t

cdef enum:
    LABEL_BLOCK = 1 << 16
    FIRST_TABLE_BITS = 15  # Each table that proves too small gives way to one 2**6 times its size.


cdef inline uint64_t hash_bytes(const char* record, Py_ssize_t width) noexcept nogil:
    cdef uint64_t word, digest = 0
    cdef Py_ssize_t index
    for index in range(width // 8):
        memcpy(&word, record + 8 * index, 8)
        digest = scramble(digest ^ word)
    word = 0
    for index in range(width // 8 * 8, width):
        word = word << 8 | <unsigned char> record[index]
    return scramble(digest ^ word) if width % 8 else digest


@cython.final
cdef class LabelCoder:
    """Numbers the distinct rows of a matrix of bytes, in the order in which they first appear."""

    cdef Team team
    cdef cnp.ndarray source
    cdef const char* records
    cdef Py_ssize_t width
    cdef int bits
    cdef atomic[int32_t]* table  # 1 + the first row that has each value, and later its code
    cdef atomic[Py_ssize_t] room  # how many more values the table may take
    cdef bint may_fill
    cdef int32_t* codes  # until then, each row's slot
    cdef Blocks blocks

    def __init__(self, cnp.ndarray records not None, Team team not None):
        n_rows, self.width = (<object> records).shape
        if n_rows > 1 << 30:
            raise ValueError(f"At most 2**30 labels can be told apart, not {n_rows}.")
        self.records = <char*> contents(records, cnp.NPY_UINT8, n_rows * self.width)
        self.source, self.team = records, team
        self.blocks = cut(n_rows, 1 + 8 * LABEL_BLOCK // (8 + self.width))

    def encode(self):
        """Each row's code, and each code's first row."""
        cdef cnp.ndarray table, codes = np.empty(self.blocks.n_items, np.int32)
        cdef int enough = int(2 * self.blocks.n_items - 1).bit_length()
        self.codes = <int32_t*> cnp.PyArray_DATA(codes)
        for bits in range(FIRST_TABLE_BITS, enough + FIRST_TABLE_BITS + 6, 6):
            self.bits, self.may_fill = min(bits, enough), bits < enough
            table = np.zeros(1LL << self.bits, np.int32)
            self.table = <atomic[int32_t]*> cnp.PyArray_DATA(table)
            self.room.store((1LL << self.bits) // 4)
            with nogil:
                self.team.run(<Task> self.insert_block, <void*> self, self.blocks.count)
            if self.room.load() > 0 or not self.may_fill:
                break
        firsts = np.sort(table.compress(table > 0)) - 1
        table[codes[firsts]] = np.arange(len(firsts), dtype=np.int32)
        with nogil:
            self.team.run(<Task> self.look_up_block, <void*> self, self.blocks.count)
        return codes, firsts

    cdef void insert_block(self, Py_ssize_t task, Py_ssize_t worker) noexcept nogil:
        if self.width == 8:
            self.insert_rows(task, 8)
        elif self.width == 4:
            self.insert_rows(task, 4)
        else:
            self.insert_rows(task, self.width)

    cdef inline void insert_rows(self, Py_ssize_t task, Py_ssize_t width) noexcept nogil:
        cdef Py_ssize_t row, slot, mask = (1LL << self.bits) - 1
        cdef const char* record
        cdef int32_t held
        for row in range(start_of(self.blocks, task), stop_of(self.blocks, task)):
            record = self.records + row * width
            slot = hash_bytes(record, width) & mask
            while True:
                held = self.table[slot].load()
                if held and memcmp(self.records + (held - 1) * width, record, width):
                    slot = (slot + 1) & mask
                elif 0 < held <= row + 1:
                    break
                elif not held and self.may_fill and self.room.fetch_sub(1) <= 0:
                    return
                else:  # The next turn sees who won.
                    self.table[slot].compare_exchange_strong(held, row + 1)
            self.codes[row] = slot

    cdef void look_up_block(self, Py_ssize_t task, Py_ssize_t worker) noexcept nogil:
        cdef Py_ssize_t row
        for row in range(start_of(self.blocks, task), stop_of(self.blocks, task)):
            self.codes[row] = self.table[self.codes[row]].load()


@cython.final
cdef class LabelSorter:
    """A stable counting sort of int32 codes, which must lie from 0 to `n_codes` - 1."""

    cdef const int32_t* codes
    cdef int64_t* places  # by block and code: first a count, then where the next such row goes
    cdef int64_t* order
    cdef Py_ssize_t stride
    cdef Blocks blocks

    def sort(self, cnp.ndarray codes not None, Py_ssize_t n_codes, Team team not None):
        """The rows in order of code, and how many each code has."""
        self.codes = <int32_t*> contents(codes, cnp.NPY_INT32, len(codes))
        self.blocks = cut(len(codes), max(LABEL_BLOCK, 8 * n_codes))
        self.stride = n_codes + CACHE_LINE // sizeof(int64_t)
        cdef cnp.ndarray places = np.zeros((self.blocks.count, self.stride), np.int64)
        cdef cnp.ndarray order = np.empty(len(codes), np.int64)
        self.places = <int64_t*> cnp.PyArray_DATA(places)
        self.order = <int64_t*> cnp.PyArray_DATA(order)
        with nogil:
            team.run(<Task> self.count_block, <void*> self, self.blocks.count)
        sizes = places.sum(axis=0)
        places[:] = places.cumsum(axis=0) - places + (sizes.cumsum() - sizes)
        with nogil:
            team.run(<Task> self.place_block, <void*> self, self.blocks.count)
        return order, sizes[:n_codes]

    cdef void count_block(self, Py_ssize_t task, Py_ssize_t worker) noexcept nogil:
        cdef int64_t* counts = self.places + task * self.stride
        cdef Py_ssize_t row
        for row in range(start_of(self.blocks, task), stop_of(self.blocks, task)):
            counts[self.codes[row]] += 1

    cdef void place_block(self, Py_ssize_t task, Py_ssize_t worker) noexcept nogil:
        cdef int64_t* places = self.places + task * self.stride
        cdef Py_ssize_t row, place
        for row in range(start_of(self.blocks, task), stop_of(self.blocks, task)):
            place = places[self.codes[row]]
            self.order[place], places[self.codes[row]] = row, place + 1


cdef struct Labelling:
    const void* values
    bint wide  # whether they are int64 rather than int32
    int64_t least, most


@cython.final
cdef class CrossCounter(Owner):
    """Counts the pairs of values in two arrays of int32 or int64, whose ranges it finds first."""

    cdef Team team
    cdef tuple sources
    cdef Labelling* sides  # two a worker; the first two end up with the whole ranges
    cdef int64_t* tables  # by worker
    cdef Py_ssize_t table_stride
    cdef Blocks blocks

    def __init__(self, cnp.ndarray first not None, cnp.ndarray second not None, Team team not None):
        cdef Py_ssize_t index
        cdef Labelling* side
        self.team, self.sources, self.blocks = team, (first, second), cut(len(first), LABEL_BLOCK)
        self.sides = <Labelling*> self.take(2 * team.size, sizeof(Labelling))
        for index in range(2 * team.size):
            side, source = self.sides + index, self.sources[index % 2]
            side.wide, side.least, side.most = source.itemsize == 8, INT64_MAX, INT64_MIN
            kind = cnp.NPY_INT64 if side.wide else cnp.NPY_INT32
            side.values = contents(source, kind, len(first))
        with nogil:
            team.run(<Task> self.bound_block, <void*> self, self.blocks.count)
        for index in range(2 * team.size):
            side = self.sides + index % 2
            side.least = min(side.least, self.sides[index].least)
            side.most = max(side.most, self.sides[index].most)

    @property
    def shape(self):
        """How many values lie within each range."""
        return tuple([<object> side.most - side.least + 1 for side in self.sides[:2]])

    def count(self):
        """The table, which has that shape."""
        height, width = self.shape
        self.table_stride = height * width + CACHE_LINE
        cdef cnp.ndarray tables = np.zeros((self.team.size, self.table_stride), np.int64)
        self.tables = <int64_t*> cnp.PyArray_DATA(tables)
        with nogil:
            self.team.run(<Task> self.count_block, <void*> self, self.blocks.count)
        return tables.sum(axis=0)[: height * width].reshape(height, width)

    cdef void bound_block(self, Py_ssize_t task, Py_ssize_t worker) noexcept nogil:
        cdef Py_ssize_t index, start = start_of(self.blocks, task)
        cdef Py_ssize_t count = stop_of(self.blocks, task) - start
        cdef Labelling* side
        for index in range(2):
            side = self.sides + 2 * worker + index
            if side.wide:
                widen_range(side, <const int64_t*> side.values + start, count)
            else:
                widen_range(side, <const int32_t*> side.values + start, count)

    cdef void count_block(self, Py_ssize_t task, Py_ssize_t worker) noexcept nogil:
        cdef const void* first = self.sides[0].values
        cdef const void* second = self.sides[1].values
        cdef int64_t* table = self.tables + worker * self.table_stride
        if self.sides[0].wide and self.sides[1].wide:
            count_meetings(self, task, <const int64_t*> first, <const int64_t*> second, table)
        elif self.sides[0].wide:
            count_meetings(self, task, <const int64_t*> first, <const int32_t*> second, table)
        elif self.sides[1].wide:
            count_meetings(self, task, <const int32_t*> first, <const int64_t*> second, table)
        else:
            count_meetings(self, task, <const int32_t*> first, <const int32_t*> second, table)


cdef void widen_range(Labelling* side, const label* values, Py_ssize_t count) noexcept nogil:
    cdef label least = values[0], most = values[0]
    cdef Py_ssize_t index
    for index in range(count):
        least, most = min(least, values[index]), max(most, values[index])
    side.least, side.most = min(side.least, least), max(side.most, most)


cdef void count_meetings(
    CrossCounter counter, Py_ssize_t task, const label* first, const other_label* second,
    int64_t* table,
) noexcept nogil:
    cdef Labelling down = counter.sides[0], across = counter.sides[1]
    cdef Py_ssize_t row, width = across.most - across.least + 1
    for row in range(start_of(counter.blocks, task), stop_of(counter.blocks, task)):
        table[(first[row] - down.least) * width + (second[row] - across.least)] += 1
