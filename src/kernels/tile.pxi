# The register tile behind every fast distance.
#
# A panel holds two vectors' worth of points, feature by feature. The tile pairs them all with a
# few other points, which it reads through pointers, so any subset of them costs the same.

cdef enum:
    PANEL = 2 * FLOAT_LANES  # points in a panel of floats


cdef inline Py_ssize_t lanes_of(const real* values) noexcept nogil:
    return FLOAT_LANES if sizeof(real) == sizeof(float) else DOUBLE_LANES


cdef inline void tile(
    Vec[real]* sums, const real* panel, int n_vectors,
    const real** points, int n_points, Py_ssize_t step, Py_ssize_t n_features,
) noexcept nogil:
    """Add to `sums[2 * point + half]` the dot products of a point with half of the panel.

    A point's features lie `step` apart. Pass constants for `n_vectors` and `n_points`.
    """
    cdef Py_ssize_t feature, point, half, lanes = lanes_of(panel)
    cdef Vec[real] value
    for feature in range(n_features):
        for point in range(n_points):
            value = splat(<real> points[point][feature * step])
            for half in range(n_vectors):
                sums[2 * point + half] = multiply_add(
                    load(panel + half * lanes), value, sums[2 * point + half]
                )
        panel += 2 * lanes


cdef inline void pack_panel(
    real* panel, const real* points, Py_ssize_t stride, Py_ssize_t n_features
) noexcept nogil:
    """Transpose a panel's worth of points, each padded to whole vectors, into `panel`."""
    cdef Py_ssize_t half, chunk, lane, feature, lanes = lanes_of(panel)
    cdef Vec[real] square[FLOAT_LANES]
    for half in range(2):
        for chunk in range(ceil_div(n_features, lanes)):
            for lane in range(lanes):
                square[lane] = load(points + (half * lanes + lane) * stride + chunk * lanes)
            transpose(&square[0])
            for lane in range(lanes):
                feature = chunk * lanes + lane
                if feature < n_features:
                    store(panel + (2 * feature + half) * lanes, square[lane])
