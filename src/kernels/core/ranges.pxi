# Splits consecutive items, such as rows, into one range for each task.

cdef struct Ranges:  # `count` ranges of `size` items; the last may be shorter
    Py_ssize_t n_items, size, count


cdef inline Ranges split(Py_ssize_t n_items, Py_ssize_t size) noexcept nogil:
    return Ranges(n_items, size, ceil_div(n_items, size))


cdef inline Ranges balance(Team team, Py_ssize_t n_items, Py_ssize_t cost) noexcept nogil:
    """Ranges that balance the team, for items of about `cost` multiply-adds each.

    The split depends on the team's size, so it suits only work whose result does not depend on it.
    """
    cdef Py_ssize_t size = n_items if team.size == 1 else ceil_div(n_items, 8 * team.size)
    cdef Py_ssize_t least = (1 << 20) // min(team.size, 8)  # A large team needs short tasks.
    return split(n_items, clamp(size, 1 + least // cost, 1 + (1 << 30) // cost))


cdef inline Py_ssize_t start_of(Ranges ranges, Py_ssize_t task) noexcept nogil:
    return task * ranges.size


cdef inline Py_ssize_t stop_of(Ranges ranges, Py_ssize_t task) noexcept nogil:
    return min((task + 1) * ranges.size, ranges.n_items)
