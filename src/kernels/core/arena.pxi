# Buffers, and checked access to the arrays that Python passes in.

ctypedef fused real:
    float
    double

cdef enum:
    CACHE_LINE = 64
    LARGE_BUFFER = 1 << 22


cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return (a + b - 1) // b


cdef inline Py_ssize_t round_up(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return ceil_div(a, b) * b


cdef inline Py_ssize_t clamp(Py_ssize_t a, Py_ssize_t least, Py_ssize_t most) noexcept nogil:
    return max(least, min(a, most))


cdef class Arena:
    """The base of every kernel object. The buffers that it allocates live as long as it does."""

    cdef void* newest  # Each small buffer starts with the address of the one before.
    cdef list arrays

    def __dealloc__(self):
        cdef void* older
        while self.newest:
            older = (<void**> self.newest)[0]
            PyMem_RawFree(self.newest)
            self.newest = older

    @cython.final
    cdef void* allocate(self, Py_ssize_t count, Py_ssize_t size) except NULL nogil:
        """Zeroed room for `count` items, on cache lines of its own, with a spare vector after."""
        return self.take_memory(count * size + 3 * CACHE_LINE, True)

    @cython.final
    cdef void* reserve(self, Py_ssize_t count, Py_ssize_t size) except NULL nogil:
        """The same, but not zeroed. Zeroing all the workers' buffers would be serial work."""
        return self.take_memory(count * size + 3 * CACHE_LINE, False)

    @cython.final
    cdef void* take_memory(self, Py_ssize_t n_bytes, bint is_zeroed) except NULL nogil:
        cdef void* block
        if n_bytes < LARGE_BUFFER:
            block = PyMem_RawCalloc(n_bytes, 1) if is_zeroed else PyMem_RawMalloc(n_bytes)
            if not block:
                with gil:
                    raise MemoryError()
            (<void**> block)[0] = self.newest
            self.newest = block
        else:
            with gil:  # NumPy asks for huge pages, which fault in far faster.
                self.arrays = self.arrays or []
                self.arrays.append((np.zeros if is_zeroed else np.empty)(n_bytes, np.uint8))
                block = cnp.PyArray_DATA(self.arrays[len(self.arrays) - 1])
        return <char*> block + CACHE_LINE - <size_t> block % CACHE_LINE


cdef void* contents(cnp.ndarray array, int kind, Py_ssize_t size) except NULL:
    """The data of a plain C-contiguous array, which must have this type and size."""
    if not (
        array is not None
        and cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(array), kind)
        and cnp.PyArray_ISCARRAY_RO(array)
        and cnp.PyArray_SIZE(array) == size
    ):
        raise ValueError(
            f"Expected a contiguous array of {size} {cnp.PyArray_DescrFromType(kind)} values."
        )
    return cnp.PyArray_DATA(array)


cdef inline bint is_single(cnp.ndarray array) noexcept:
    return cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT32


cdef void* real_contents(cnp.ndarray array, Py_ssize_t size) except NULL:
    """As `contents`, for either float type."""
    return contents(array, cnp.NPY_FLOAT32 if is_single(array) else cnp.NPY_FLOAT64, size)


cdef void missing_override(const char* method) noexcept nogil:
    """The body of an abstract method. Reaching it is a bug, so it ends the process with a name."""
    Py_FatalError(method)
