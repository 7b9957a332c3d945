# The cheapest assignment whose sizes lie within limits, by successive shortest paths (Ahuja,
# Magnanti and Orlin, Network Flows, 1993) between the clusters and not between the rows.
#
# Every row stays with a centre of least cost plus penalty. Each cluster has a quota within the
# limits, and one more node, the hub, passes quota between clusters. A cluster whose penalty is
# above the hub's has the largest quota, and one below it the smallest. Those are the conditions
# for an optimum once the sizes equal the quotas. Rows move whole, so a size comes to differ from
# its quota by less than the largest amount of a row: by nothing, if all amounts are 1.
#
# When most penalties rise together, the floors under unopened options become loose, and a proof
# of the optimum opens much of the graph. So once that has cost about as much as a pass, a new pass
# starts from the penalties so far.
#
# Lloyd's iterations need no proof. They assume that a cluster's unopened options have risen as far
# as the least of its known neighbours. Their sizes are exact all the same, and their penalties
# leave little for the one exact solution at the end.

cdef double DISTANCES_PER_OPTION = 200  # A pass measures so many while one option is opened.
cdef double LEAST_BUDGET = 20_000  # options
cdef double TIE = 2.0**-50  # A reduced cost under this share of its terms is rounding error.


cdef struct Node:
    int64_t quota
    int64_t excess  # the size minus the quota; for the hub, the quotas minus all the sizes
    int64_t reached_in, settled_in  # the numbers of the last searches that did so
    double distance
    Py_ssize_t n_hops
    Py_ssize_t parent  # -1 for a source
    Bundle* bundle  # whose row comes from the parent; NULL if quota does
    Py_ssize_t option
    double assumed_rise  # of the penalties of its unopened options


cdef inline double reduced_cost(double change, double source, double target) noexcept nogil:
    """A move's change in cost, with the penalties at its two ends."""
    cdef double cost = change + target - source
    return cost if cost > TIE * (source + target) else 0


@cython.final
cdef class Transport(Job):
    """Changes the labels of `search`, and its centres' penalties, until the sizes are in limits.

    Sizes are sums of `amounts`, or counts if that is None. The limits must be possible to meet.
    Running it finds the optimum for the centres as they are.
    """

    cdef ExchangeGraph graph
    cdef Team team
    cdef cnp.ndarray amount_array
    cdef int64_t least, most, total, largest
    cdef Py_ssize_t hub  # also the number of clusters. Node hub + 1 + c opens cluster c's options.
    cdef Node* nodes
    cdef double* penalties
    cdef double* rises
    cdef double neutral  # the hub's penalty, before its rise
    cdef Queue queue
    cdef Ranked* by_penalty
    cdef Py_ssize_t* settled
    cdef Py_ssize_t* path  # from the sink back to the source
    cdef Py_ssize_t n_settled
    cdef int64_t n_searches
    cdef int64_t first_exact  # From this search on, no rise is assumed.
    cdef bint pulls  # whether small clusters are being filled, after large ones were drained
    cdef double limit  # the least distance to a sink so far

    def __init__(
        self, ShortlistSearch search not None, cnp.ndarray amounts, int64_t least, int64_t most
    ):
        cdef Py_ssize_t k = search.centres.count
        self.graph, self.team, self.hub = ExchangeGraph(search), search.team, k
        self.least, self.most, self.total, self.largest = least, most, search.rows.n_rows, 1
        if amounts is not None:
            self.graph.amounts = <int64_t*> contents(amounts, cnp.NPY_INT64, search.rows.n_rows)
            self.amount_array, self.total, self.largest = amounts, amounts.sum(), amounts.max()
        if not search.centres.penalties or search.n_nearest < min(k, 2):
            raise ValueError("The search must have penalties, and list two centres or more.")
        if not 0 <= least <= self.total // k <= (self.total + k - 1) // k <= most <= self.total:
            raise ValueError("The limits on the sizes cannot be met.")
        self.penalties, self.rises = search.centres.penalties, self.graph.rises
        self.nodes = <Node*> self.allocate(k + 1, sizeof(Node))
        self.queue.entries = <Queued*> self.allocate(2 * k + 1, sizeof(Queued))
        self.queue.places = <Py_ssize_t*> self.allocate(2 * k + 1, sizeof(Py_ssize_t))
        self.by_penalty = <Ranked*> self.allocate(k, sizeof(Ranked))
        self.settled = <Py_ssize_t*> self.allocate(2 * (k + 1), sizeof(Py_ssize_t))
        self.path = self.settled + k + 1

    def offsets(self):
        """Minus the penalties, shifted to be 0 for the clusters whose limits do not bind."""
        cdef double neutral = self.neutral
        return np.array([neutral - penalty for penalty in self.penalties[: self.hub]])

    def ties(self, double tolerance):
        """The pairs of clusters such that a row of the first is about as well off in the second."""
        cdef Py_ssize_t cluster, place
        cdef Edge* edge
        cdef Link* move
        pairs = []
        for cluster in range(self.hub):
            while self.graph.least_unopened(cluster) - self.rises[cluster] <= tolerance:
                self.team.raise_if_stopped()
                self.graph.open_next(cluster, self.graph.search.n_nearest, &edge)
            for place in range(self.graph.exits[cluster].n_edges):
                edge = self.graph.exits[cluster].edges + place
                move = self.graph.top(&edge.moves)
                if move and move.key + self.rises[edge.target] - self.rises[cluster] <= tolerance:
                    pairs.append((cluster, edge.target))
        return np.array(pairs, np.intp).reshape(-1, 2)

    cdef int run(self) except -1 nogil:
        return self.solve(True)

    cdef int solve(self, bint is_exact) except -1 nogil:
        cdef Py_ssize_t n_rows = self.graph.search.rows.n_rows
        cdef double budget = n_rows / DISTANCES_PER_OPTION * self.hub + LEAST_BUDGET
        # With unequal amounts only exact searches are sure to end, so they take over at last.
        self.first_exact = self.n_searches + (0 if is_exact else n_rows)
        while not self.solve_within(budget):
            budget *= 2
        return 0

    cdef int solve_within(self, double budget) except -1 nogil:
        """Start from a new pass, and return whether the limits were met within `budget` options."""
        cdef Py_ssize_t cluster, n_before = -1
        memset(self.graph.search.centres.moved, True, self.hub)  # The filter holds old penalties.
        self.graph.search.run()
        self.graph.reset()
        self.set_quotas()
        self.pulls = False
        while n_before != self.n_searches:
            n_before = self.n_searches
            for cluster in range(self.hub):
                if self.nodes[cluster].excess >= self.largest and self.graph.n_opened < budget:
                    self.begin_search()
                    self.reach(cluster, -1, 0, NULL, 0)
                    self.augment(self.find_sink())
        self.pulls = True
        while self.has_sink() and self.graph.n_opened < budget:
            self.begin_search()
            for cluster in range(self.hub + 1):
                if self.nodes[cluster].excess > 0:
                    self.reach(cluster, -1, 0, NULL, 0)
            self.augment(self.find_sink())
        self.write_penalties()
        return self.graph.n_opened < budget

    cdef void set_quotas(self) noexcept nogil:
        """Give the hub the penalty at which the quotas can add up to the total."""
        cdef Py_ssize_t cluster, place = 0
        cdef int64_t quota, left = self.total - self.hub * self.least
        for cluster in range(self.hub):
            self.by_penalty[cluster] = Ranked(-self.penalties[cluster], cluster)
        sort_ranked(self.by_penalty, self.hub)
        while left > self.most - self.least:
            left, place = left - (self.most - self.least), place + 1
        self.neutral, self.nodes[self.hub].excess = -self.by_penalty[place].key, -self.total
        for cluster in range(self.hub):
            quota = max(self.least, min(self.graph.sizes[cluster], self.most))
            if self.penalties[cluster] != self.neutral:
                quota = self.most if self.penalties[cluster] > self.neutral else self.least
            self.nodes[cluster].quota = quota
            self.nodes[cluster].excess = self.graph.sizes[cluster] - quota
            self.nodes[self.hub].excess += quota

    cdef void write_penalties(self) noexcept nogil:
        cdef Py_ssize_t cluster
        cdef double lowest = INFINITY
        self.neutral += self.rises[self.hub]
        for cluster in range(self.hub):
            self.penalties[cluster] += self.rises[cluster]
            if self.least < self.nodes[cluster].quota < self.most:  # Only rounding parts them.
                self.penalties[cluster] = self.neutral
            lowest = min(lowest, self.penalties[cluster])
        self.neutral -= lowest
        for cluster in range(self.hub):
            self.penalties[cluster] -= lowest

    cdef inline bint is_sink(self, Py_ssize_t node) noexcept nogil:
        if self.pulls:
            return node != self.hub and self.nodes[node].excess <= -self.largest
        return self.nodes[node].excess < 0

    cdef bint has_sink(self) noexcept nogil:
        cdef Py_ssize_t cluster
        for cluster in range(self.hub):
            if self.is_sink(cluster):
                return True
        return False

    cdef inline void begin_search(self) noexcept nogil:
        self.n_searches += 1
        self.queue.count, self.n_settled, self.limit = 0, 0, INFINITY

    cdef inline void reach(
        self, Py_ssize_t index, Py_ssize_t parent, double distance, Bundle* bundle,
        Py_ssize_t option,
    ) noexcept nogil:
        """Of equally short paths the one with fewest hops wins, so that rows cannot circle."""
        cdef Node* node = self.nodes + index
        if distance > self.limit or node.settled_in == self.n_searches:
            return
        cdef Py_ssize_t place, n_hops = self.nodes[parent].n_hops + 1 if parent >= 0 else 0
        if node.reached_in != self.n_searches:
            place, node.reached_in = self.queue.count, self.n_searches
            self.queue.count += 1
        elif distance < node.distance or (distance == node.distance and n_hops < node.n_hops):
            place = self.queue.places[index]
        else:
            return
        node.distance, node.n_hops, node.parent = distance, n_hops, parent
        node.bundle, node.option = bundle, option
        sift_up(&self.queue, place, Queued(distance, n_hops, index))
        if self.is_sink(index):
            self.limit = distance

    cdef Py_ssize_t find_sink(self) except -1 nogil:
        """Dijkstra's algorithm. Then raise the penalties so that the path found costs nothing."""
        cdef Py_ssize_t place, index
        cdef Edge* edge
        self.team.raise_if_stopped()
        while self.queue.count:
            index = pop_first(&self.queue).index
            if index > self.hub:
                index -= self.hub + 1
                self.graph.open_next(index, self.hub, &edge)
                self.follow(index, edge)
                self.queue_unopened(index)
            elif self.is_sink(index):
                for place in range(self.n_settled):
                    self.rises[self.settled[place]] += (
                        self.nodes[index].distance - self.nodes[self.settled[place]].distance
                    )
                return index
            else:
                self.settle(index)
        with gil:
            raise ValueError("X contains NaN or infinity: it was written to during the fit.")

    cdef void settle(self, Py_ssize_t index) noexcept nogil:
        cdef Py_ssize_t other
        cdef Exits* exits = self.graph.exits + index
        cdef double rise = self.rises[index] if self.n_searches < self.first_exact else 0
        self.nodes[index].settled_in = self.n_searches
        self.settled[self.n_settled], self.n_settled = index, self.n_settled + 1
        if index == self.hub:
            for other in range(self.hub):
                self.follow_quota(index, other)
            return
        self.follow_quota(index, self.hub)
        for other in range(exits.n_edges):
            self.follow(index, exits.edges + other)
            rise = min(rise, self.rises[exits.edges[other].target])
        self.nodes[index].assumed_rise = rise
        self.queue_unopened(index)

    cdef inline void follow(self, Py_ssize_t cluster, Edge* edge) noexcept nogil:
        if self.nodes[edge.target].settled_in == self.n_searches:
            return
        cdef const Link* move = self.graph.top(&edge.moves)
        cdef double distance = self.nodes[cluster].distance
        if move:
            distance += reduced_cost(move.key, self.rises[cluster], self.rises[edge.target])
            self.reach(edge.target, cluster, distance, <Bundle*> move.item, move.index)

    cdef inline void follow_quota(self, Py_ssize_t source, Py_ssize_t target) noexcept nogil:
        cdef double cost
        if self.spare_quota(source, target):
            cost = reduced_cost(0, self.penalty_of(source), self.penalty_of(target))
            self.reach(target, source, self.nodes[source].distance + cost, NULL, 0)

    cdef inline double penalty_of(self, Py_ssize_t node) noexcept nogil:
        return self.rises[node] + (self.neutral if node == self.hub else self.penalties[node])

    cdef inline int64_t spare_quota(self, Py_ssize_t source, Py_ssize_t target) noexcept nogil:
        """How much excess can pass between a cluster and the hub, by a change of its quota."""
        if target == self.hub:
            return self.most - self.nodes[source].quota
        return self.nodes[target].quota - self.least

    cdef inline void queue_unopened(self, Py_ssize_t cluster) noexcept nogil:
        cdef const Node* node = self.nodes + cluster
        cdef double key = self.graph.least_unopened(cluster)
        cdef double distance = node.distance
        distance += reduced_cost(key, self.rises[cluster], node.assumed_rise)
        if key < INFINITY and distance <= self.limit:
            self.queue.count += 1
            sift_up(
                &self.queue, self.queue.count - 1,
                Queued(distance, node.n_hops + 1, self.hub + 1 + cluster),
            )

    cdef int augment(self, Py_ssize_t sink) except -1 nogil:
        """Pass excess along the path to `sink`, again and again while the path stays open."""
        cdef Py_ssize_t hop, node = sink, n_hops = self.nodes[sink].n_hops
        for hop in range(n_hops + 1):
            self.path[hop], node = node, self.nodes[node].parent
        while self.is_sink(sink) and self.nodes[self.path[n_hops]].excess > 0:
            for hop in range(n_hops):
                if not self.is_open(self.path[hop]):
                    return 0
            for hop in range(n_hops):
                if not self.pass_on(self.path[hop if self.pulls else n_hops - 1 - hop]):
                    if hop == 0:
                        return 0
                    break
        return 0

    cdef inline bint is_open(self, Py_ssize_t target) noexcept nogil:
        cdef const Node* node = self.nodes + target
        return node.bundle.row >= 0 if node.bundle else self.spare_quota(node.parent, target) > 0

    cdef int pass_on(self, Py_ssize_t target) except -1 nogil:
        """Pass excess to a node from its parent, and return whether that was needed."""
        cdef Node* node = self.nodes + target
        cdef Py_ssize_t source = node.parent, needy = target if self.pulls else source
        cdef int64_t amount = -node.excess if self.pulls else self.nodes[source].excess
        if amount < (1 if needy == self.hub else self.largest):
            return False
        if node.bundle:
            amount = self.graph.move(node.bundle, node.option)
        else:
            amount = min(amount, self.largest, self.spare_quota(source, target))
            if target == self.hub:
                self.nodes[source].quota += amount
            else:
                node.quota -= amount
        self.nodes[source].excess -= amount
        node.excess += amount
        return True
