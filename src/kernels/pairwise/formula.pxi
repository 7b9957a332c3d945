# What each metric means, for one pair of points at a time, in float64 and at any magnitude.

cdef enum:
    MOST_WHOLE_EXPONENT = 1 << 20
    SAFE_BITS = 500  # A sum of terms within 2**±500 is far from both ends of a float64.


cdef struct Formula:  # (sum of |difference * factor| ** exponent / divisor) ** (1 / root)
    # 0 counts mismatches, and infinity takes the largest difference. -1 stands for minus the inner
    # product, which only `OverlapPairs` computes.
    double exponent
    double root, divisor
    bint angular  # whether the points are first scaled to length 1


cdef struct PointPair:  # Two points, feature by feature. Computing a distance overwrites them.
    double* left
    double* right
    double* factors
    Py_ssize_t count


cdef inline Term term_of(double exponent) noexcept nogil:
    if exponent == -1:
        return PRODUCT_TERM
    if exponent == 0:
        return MISMATCH_TERM
    if exponent == 1:
        return ABSOLUTE_TERM
    if exponent == 2:
        return SQUARE_TERM
    if exponent == INFINITY:
        return LARGEST_TERM
    if exponent <= MOST_WHOLE_EXPONENT and exponent == <int> exponent:
        return WHOLE_POWER_TERM
    return REAL_POWER_TERM


cdef double sum_of_terms(PointPair pair, double exponent) noexcept nogil:
    cdef Term term = term_of(exponent)
    cdef Doubles total = splat(0.0)
    cdef Py_ssize_t part, count = pair.count
    for part in range(ceil_div(count, DOUBLE_LANES)):
        total = with_term(
            term, exponent, total, load_part(pair.left, part, count),
            load_part(pair.right, part, count), load_part(pair.factors, part, count),
        )
    return lane_maximum(total) if term == LARGEST_TERM else lane_sum(total)


cdef inline double root_of(double total, double root) noexcept nogil:
    return total if root == 1 else sqrt(total) if root == 2 else pow(total, 1 / root)


cdef double pair_distance(PointPair pair, Formula formula) noexcept nogil:
    """The distance, which is not finite only if a float64 cannot hold it."""
    if formula.angular:
        return cosine_distance(pair)
    cdef double largest, total = sum_of_terms(pair, formula.exponent)
    cdef Py_ssize_t feature
    if formula.exponent in (0, 1, INFINITY) or 2.0**-SAFE_BITS < total < 2.0**SAFE_BITS:
        return root_of(total / formula.divisor, formula.root)
    largest = sum_of_terms(pair, INFINITY)
    if largest == 0:
        return 0
    for feature in range(pair.count):  # The largest term becomes 1, so the sum is in range.
        pair.left[feature] -= pair.right[feature]
        pair.left[feature] = pair.left[feature] * pair.factors[feature] / largest
        pair.right[feature], pair.factors[feature] = 0, 1
    total = largest * root_of(sum_of_terms(pair, formula.exponent), formula.exponent)
    return total if formula.root == formula.exponent else total * total


cdef double cosine_distance(PointPair pair) noexcept nogil:
    """1 - cos, as sin**2 / (1 + cos) where that would cancel. It is 1 from a point of length 0."""
    cdef double left = rescale(pair.left, pair), right = rescale(pair.right, pair)
    if left == 0 or right == 0:
        return 1
    cdef double cosine = inner(pair.left, pair.right, pair) / sqrt(left * right)
    if cosine < 0.5:
        return min(1 - cosine, 2.0)
    cdef double rough = remove_projection(pair, right)
    cdef double across = remove_projection(pair, right)  # Again, for the first's rounding error.
    return across / left / (1 + cosine) if across > rough * 2.0**-96 else 0


cdef double remove_projection(PointPair pair, double right_square) noexcept nogil:
    """Subtract from the left point its projection on the right, and return its squared norm."""
    cdef Doubles rest, along = splat(-inner(pair.left, pair.right, pair) / right_square)
    cdef Py_ssize_t part, at
    for part in range(ceil_div(pair.count, DOUBLE_LANES)):
        at = part * DOUBLE_LANES
        rest = fused_multiply_add(along, load(pair.right + at), load(pair.left + at))
        store(pair.left + at, rest)
    return inner(pair.left, pair.left, pair)


cdef double inner(const double* a, const double* b, PointPair pair) noexcept nogil:
    cdef Doubles factors, total = splat(0.0)
    cdef Py_ssize_t part, count = pair.count
    for part in range(ceil_div(count, DOUBLE_LANES)):
        factors = load_part(pair.factors, part, count)
        total = multiply_add(
            load_part(a, part, count) * factors, load_part(b, part, count) * factors, total
        )
    return lane_sum(total)


cdef double rescale(double* point, PointPair pair) noexcept nogil:
    """Return the squared length, once a power of two has brought it into a safe range."""
    cdef double largest = 0, square = inner(point, point, pair)
    cdef Py_ssize_t feature
    if 2.0**-SAFE_BITS < square < 2.0**SAFE_BITS:
        return square
    for feature in range(pair.count):
        largest = max(largest, fabs(point[feature]) * pair.factors[feature])
    if largest == 0:
        return 0
    for feature in range(pair.count):
        point[feature] = ldexp(point[feature], -ilogb(largest)) if pair.factors[feature] else 0
    return inner(point, point, pair)
