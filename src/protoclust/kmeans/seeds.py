"""Offsets to a fit's seed of 32 bits, which give each random choice a stream of its own."""

RESTART = 1 << 32  # times the number of the restart, or of the mini-batch step
FRESH_START = 1 << 48  # times the number of a start within one restart
PROBES = 1 << 59
PILOT = 1 << 60
SECOND_SEARCH = 1 << 61
CORESET = 1 << 63
