# The graph of the transport problem: the row that is cheapest to move from one cluster to another.
#
# The graph is built only as far as a search for shortest paths needs it. A row's costs include the
# penalties of the pass that listed its nearest centres, and from then on penalties only rise. So
# what an option cost when it was listed is a floor under it and under all later options.

cdef enum:
    POOL_BYTES = 1 << 18


cdef struct Option:  # A centre that a row could go to
    double cost
    double floor  # at most the cost plus the rise of the centre's penalty, when it was listed
    int32_t centre
    void* bundle  # the copies of the row that are in that cluster, or NULL


cdef struct Options:  # Those of a row and its exact copies, in the order of their floors
    Option* items
    Py_ssize_t count


cdef struct Bundle:  # Equal rows in one cluster. Once it is empty, it is never used again.
    Options* options
    Py_ssize_t row  # the first, or -1
    int32_t own  # the option that it has taken
    int32_t n_opened  # how many of the options are edges of the graph


cdef struct Edge:
    Py_ssize_t target
    Link* moves  # a heap of bundles with their options, by the change in cost


cdef struct Exits:  # The ways out of one cluster
    Edge* edges
    Py_ssize_t n_edges
    Link* unopened  # a heap of bundles, by the least that a further option can change the cost
    Queue waiting  # likewise, the rows that are in no bundle yet


cdef inline Option* option_of(const Bundle* bundle, Py_ssize_t place) noexcept nogil:
    return bundle.options.items + place


@cython.final
cdef class ExchangeGraph(Arena):
    """It starts from the last pass of `search`, and changes that search's labels.

    Rows whose `amounts` are 0 never move. NULL stands for amounts of 1.
    """

    cdef ShortlistSearch search
    cdef Py_ssize_t n_clusters
    cdef const int64_t* amounts
    cdef CountingSort by_cluster
    cdef Exits* exits
    cdef int64_t* sizes
    cdef double* rises  # of the penalties, since the pass
    cdef Queued* waiting
    cdef int64_t* next_rows  # by row: the next one of its bundle, or -1
    cdef double* floors  # by centre, for one row
    cdef Queued* ranking  # room for every centre
    cdef Arena pool
    cdef char* room
    cdef Py_ssize_t n_free  # bytes of `room`
    cdef Link* spare_links
    cdef int64_t n_opened  # options, since the pass

    def __init__(self, ShortlistSearch search not None):
        cdef Py_ssize_t n_rows = search.rows.n_rows, k = search.centres.count
        self.search, self.n_clusters = search, k
        self.by_cluster = CountingSort(n_rows, k, search.team)
        self.next_rows = self.by_cluster.order  # It is free once the rows are queued.
        self.exits = <Exits*> self.allocate(k, sizeof(Exits))
        self.sizes = <int64_t*> self.allocate(k, sizeof(int64_t))
        self.rises = <double*> self.allocate(k + 1, sizeof(double))
        self.waiting = <Queued*> self.allocate(n_rows, sizeof(Queued))
        self.floors = <double*> self.allocate(k, sizeof(double))
        self.ranking = <Queued*> self.allocate(k, sizeof(Queued))

    cdef int reset(self) except -1 nogil:
        with gil:
            self.pool = Arena()
        self.n_free = self.n_opened = 0
        self.spare_links = NULL
        memset(self.rises, 0, (self.n_clusters + 1) * sizeof(double))
        self.by_cluster.sort(self.search.labels)
        return self.search.team.run(<Task> self.queue_rows, <void*> self, self.n_clusters)

    cdef void queue_rows(self, Py_ssize_t cluster, Py_ssize_t worker) noexcept nogil:
        cdef Py_ssize_t place, row, m = self.search.n_nearest
        cdef Queue queue = Queue(self.waiting + self.by_cluster.starts[cluster], 0, NULL)
        cdef const double* costs
        cdef int64_t size = 0
        for place in range(self.by_cluster.starts[cluster], self.by_cluster.starts[cluster + 1]):
            row = self.by_cluster.order[place]
            costs, size = self.search.costs + row * m, size + self.amount(row)
            queue.entries[queue.count] = Queued(costs[m > 1] - costs[0], costs[0], row)
            queue.count += self.amount(row) > 0
        order_queue(&queue)
        self.exits[cluster], self.sizes[cluster] = Exits(NULL, 0, NULL, queue), size

    cdef inline int64_t amount(self, Py_ssize_t row) noexcept nogil:
        return self.amounts[row] if self.amounts else 1

    cdef inline void* take(self, Py_ssize_t n_bytes) except NULL nogil:
        """Room that lasts until the next `reset`."""
        if n_bytes > self.n_free:
            self.n_free = max(n_bytes, POOL_BYTES)
            self.room = <char*> self.pool.allocate(self.n_free, 1)
        self.n_free -= n_bytes
        return self.room + self.n_free

    cdef int push(self, Link** heap, double key, Bundle* bundle, Py_ssize_t place) except -1 nogil:
        cdef Link* link = self.spare_links
        if link:
            self.spare_links = link.left
        else:
            link = <Link*> self.take(sizeof(Link))
        link[0] = Link(key, bundle, place, NULL, NULL)
        heap[0] = merge_heaps(heap[0], link)
        return 0

    cdef inline void pop(self, Link** heap) noexcept nogil:
        cdef Link* top = heap[0]
        heap[0] = merge_heaps(top.left, top.right)
        top.left, self.spare_links = self.spare_links, top

    cdef inline Link* top(self, Link** heap) noexcept nogil:
        """The first link whose bundle still has rows, or NULL."""
        while heap[0] and (<Bundle*> heap[0].item).row < 0:
            self.pop(heap)
        return heap[0]

    cdef inline double least_unopened(self, Py_ssize_t cluster) noexcept nogil:
        """A floor under the change in cost of every move that is not yet an edge."""
        cdef Exits* exits = self.exits + cluster
        cdef double key = exits.waiting.entries.key if exits.waiting.count else INFINITY
        return min(key, exits.unopened.key) if self.top(&exits.unopened) else key

    cdef int open_next(self, Py_ssize_t cluster, Py_ssize_t most, Edge** edge) except -1 nogil:
        """Open the option that `least_unopened` stands for, if it is among a row's first `most`.

        Write the edge that gained a move, or NULL.
        """
        cdef Exits* exits = self.exits + cluster
        cdef Bundle* bundle
        edge[0] = NULL
        if self.top(&exits.unopened) and exits.unopened.key == self.least_unopened(cluster):
            bundle = <Bundle*> exits.unopened.item
            self.pop(&exits.unopened)
        else:
            bundle = self.bundle_next(&exits.waiting)
        cdef Py_ssize_t place = bundle.n_opened
        if place >= most:
            return 0
        if place == bundle.options.count:
            self.list_more(bundle.options, bundle.row)
        edge[0] = self.edge_to(exits, option_of(bundle, place).centre)
        self.push(
            &edge[0].moves, option_of(bundle, place).cost - option_of(bundle, bundle.own).cost,
            bundle, place,
        )
        bundle.n_opened += 1
        self.n_opened += 1
        return self.queue_bundle(bundle)

    cdef int queue_bundle(self, Bundle* bundle) except -1 nogil:
        cdef const Option* own = option_of(bundle, bundle.own)
        bundle.n_opened += bundle.n_opened == bundle.own
        cdef double floor = option_of(bundle, min(bundle.n_opened, bundle.options.count - 1)).floor
        if bundle.n_opened < self.n_clusters:
            self.push(&self.exits[own.centre].unopened, floor - own.cost, bundle, 0)
        return 0

    cdef Bundle* bundle_next(self, Queue* waiting) except NULL nogil:
        """Bundle the first waiting row with its copies, so that they are searched only once."""
        cdef Queued first = pop_first(waiting)
        cdef Py_ssize_t place, row = first.index, m = self.search.n_nearest
        cdef Options* options = <Options*> self.take(sizeof(Options))
        cdef Bundle* bundle = <Bundle*> self.take(sizeof(Bundle))
        cdef const double* costs = self.search.costs + row * m
        options[0] = Options(<Option*> self.take(m * sizeof(Option)), m)
        for place in range(m):
            options.items[place] = Option(
                costs[place], costs[place], self.search.nearest[row * m + place], NULL
            )
        bundle[0] = Bundle(options, row, 0, 1)
        options.items.bundle, self.next_rows[row] = bundle, -1
        while (
            waiting.count and waiting.entries.second_key == first.second_key
            and self.search.rows.same(waiting.entries.index, first.index)
        ):
            row = pop_first(waiting).index
            self.next_rows[row], bundle.row = bundle.row, row
        return bundle

    cdef int list_more(self, Options* options, Py_ssize_t row) except -1 nogil:
        """Bound a row's cost from every centre, and make its list three times as long."""
        cdef Py_ssize_t place, centre, count = min(3 * options.count, self.n_clusters)
        cdef Option* items = <Option*> self.take(count * sizeof(Option))
        cdef Queue best = Queue(self.ranking, count - options.count, NULL)  # the worst on top
        cdef Queued entry
        self.search.team.raise_if_stopped()
        self.search.find_floors(row, self.floors)
        for place in range(options.count):
            items[place], self.floors[options.items[place].centre] = options.items[place], INFINITY
        for place in range(best.count):
            best.entries[place] = Queued(-INFINITY, 0, 0)
        for centre in range(self.n_clusters):
            entry = Queued(-(self.floors[centre] + self.rises[centre]), -centre, centre)
            if entry.key > best.entries.key:
                sift_down(&best, 0, entry)
        for place in range(count - 1, options.count - 1, -1):
            entry = pop_first(&best)
            items[place] = Option(
                exact_cost_of(self.search.filter, row, entry.index), -entry.key, entry.index, NULL
            )
        options[0] = Options(items, count)
        return 0

    cdef Edge* edge_to(self, Exits* exits, Py_ssize_t target) except NULL nogil:
        cdef Py_ssize_t place, count = exits.n_edges
        cdef Edge* edges = exits.edges
        for place in range(count):
            if edges[place].target == target:
                return edges + place
        if not count & (count - 1):  # The room is full at each power of two.
            exits.edges = <Edge*> self.take(max(2 * count, 1) * sizeof(Edge))
            for place in range(count):
                exits.edges[place] = edges[place]
        exits.edges[count], exits.n_edges = Edge(target, NULL), count + 1
        return exits.edges + count

    cdef int64_t move(self, Bundle* source, Py_ssize_t place) except -1 nogil:
        """Move a bundle's first row to one of its options, and return the row's amount."""
        cdef Option* option = option_of(source, place)
        cdef Bundle* target = <Bundle*> option.bundle
        cdef Py_ssize_t row = source.row
        if not target or target.row < 0:
            option.bundle = target = <Bundle*> self.take(sizeof(Bundle))
            target[0] = Bundle(source.options, -1, place, 0)
            self.queue_bundle(target)
        source.row = self.next_rows[row]
        self.next_rows[row], target.row = target.row, row
        self.search.labels[row] = option.centre
        return self.amount(row)
