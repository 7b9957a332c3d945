# The rows farthest from their centres, where empty clusters start again.

cdef enum:
    WAVE_ROWS = 1 << 13  # for each worker: the most rows that are listed before the list is cut


cdef struct FarthestRows:  # Distinct rows, keyed by minus their distance, in order
    Ranked* entries
    Py_ssize_t count


cdef int keep_distinct(FarthestRows* farthest, Py_ssize_t most, Search search) except -1 nogil:
    """Cut a sorted list down to its first `most` rows that equal no row before them."""
    cdef Ranked* entries = farthest.entries
    cdef Py_ssize_t index, count, first = 0, stop = 0, n_kept = 0
    cdef double key
    while first < farthest.count and n_kept < most:
        key = entries[first].key
        while stop < farthest.count and entries[stop].key == key:
            stop += 1
        count = drop_copies(entries + first, stop - first, most - n_kept, search)
        for index in range(count):
            entries[n_kept + index] = Ranked(key, entries[first + index].index)
        first, n_kept = stop, n_kept + count
    farthest.count = n_kept
    return 0


cdef Py_ssize_t drop_copies(
    Ranked* ties, Py_ssize_t count, Py_ssize_t most, Search search
) except -1 nogil:
    """Put up to `most` distinct rows first, in order, and count them. Their keys are lost.

    Rows of whole numbers tie very often, but only those of one cluster can be equal.
    """
    cdef Py_ssize_t index, kept, first = 0, n_kept = 0
    if count == 1:
        return 1
    for index in range(count):
        ties[index].key = search.labels[ties[index].index]
    sort_ranked(ties, count)
    for index in range(count):
        if index % 256 == 0:
            search.team.raise_if_stopped()
        if ties[index].key != ties[first].key:
            first = n_kept
        if n_kept - first < most:
            for kept in range(first, n_kept):
                if search.rows.same(ties[kept].index, ties[index].index):
                    break
            else:
                ties[n_kept], n_kept = ties[index], n_kept + 1
    for index in range(n_kept):
        ties[index].key = 0
    sort_ranked(ties, n_kept)
    return min(n_kept, most)
