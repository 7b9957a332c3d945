# Brings in the pages of a large buffer on all threads.
#
# The system clears a page when it is first written. If the tasks write all over a buffer, they
# would otherwise wait for each other's page faults.

cdef enum:
    PAGE = 1 << 12
    HUGE_PAGE = 1 << 21


cdef struct Buffer:
    char* start
    Ranges ranges


cdef void touch_range(void* buffer, Py_ssize_t task, Py_ssize_t worker) noexcept nogil:
    cdef Ranges ranges = (<Buffer*> buffer).ranges
    cdef Py_ssize_t page
    for page in range(start_of(ranges, task), stop_of(ranges, task)):
        (<Buffer*> buffer).start[page * PAGE] = 0


cdef int touch_pages(Team team, void* zeros, Py_ssize_t n_bytes) except -1 nogil:
    cdef Buffer buffer = Buffer(<char*> zeros, split(n_bytes // PAGE, HUGE_PAGE // PAGE))
    return team.run(touch_range, &buffer, buffer.ranges.count * (n_bytes >= LARGE_BUFFER))
