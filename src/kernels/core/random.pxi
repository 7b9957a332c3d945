# Random numbers addressed by seed and counter, so that no draw depends on who makes it, or when.

cdef inline uint64_t scramble(uint64_t bits) noexcept nogil:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL
    return bits ^ (bits >> 31)


cdef inline double uniform(uint64_t seed, uint64_t counter) noexcept nogil:
    """A number in [0, 1)."""
    return scrambled_uniform(scramble(seed), counter)


cdef inline double scrambled_uniform(uint64_t scrambled_seed, uint64_t counter) noexcept nogil:
    """The same, for a loop that has scrambled its seed beforehand."""
    cdef uint64_t bits = scramble(scrambled_seed + (counter + 1) * 0x9E3779B97F4A7C15ULL)
    return <int64_t> (bits >> 11) * (1.0 / 9007199254740992.0)


cdef inline uint64_t permuted(
    uint64_t seed, uint64_t index, uint64_t count, int n_bits
) noexcept nogil:
    """Where a random permutation of `count` items takes one of them.

    Each round maps the numbers below 2**n_bits, which include the items, onto themselves. The
    rounds repeat until the result is in range, which keeps the map one to one.
    """
    cdef int _
    cdef uint64_t key, mask = (1ULL << n_bits) - 1
    while True:
        key = seed
        for _ in range(4):
            index = (index * 0x9E3779B97F4A7C15ULL + key) & mask
            index, key = index ^ index >> (n_bits + 1) // 2, key >> 13 | key << 51
        if index < count:
            return index
