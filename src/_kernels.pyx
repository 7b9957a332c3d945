# cython: language_level=3, cdivision=True, boundscheck=False, wraparound=False
# cython: auto_pickle=False, binding=False, always_allow_keywords=True
"""The arithmetic of protoclust. Meson compiles this module once for each instruction set."""

cimport cython
cimport numpy as cnp
from libc.float cimport FLT_MAX
from libc.math cimport INFINITY, fabs, fma, frexp, ilogb, isfinite, ldexp, log, sqrt, sqrtf
from libc.math cimport nextafter
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.stdlib cimport qsort
from libc.string cimport memcmp, memcpy, memmove, memset

from kernels.bytes cimport *
from kernels.gather cimport *
from kernels.vector cimport *

import numpy as np

cnp.import_array()

# Foundations
include "kernels/memory.pxi"
include "kernels/team.pxi"
include "kernels/jobs.pxi"
include "kernels/random.pxi"
include "kernels/total.pxi"
include "kernels/elementary.pxi"
include "kernels/tile.pxi"

# Rows, and the exact and the fast way to measure them against centres
include "kernels/metric.pxi"
include "kernels/grid.pxi"
include "kernels/rows.pxi"
include "kernels/dense.pxi"
include "kernels/sparse.pxi"
include "kernels/layout.pxi"
include "kernels/survey.pxi"
include "kernels/centres.pxi"
include "kernels/grouping.pxi"
include "kernels/filter.pxi"
include "kernels/codes.pxi"

# k-means
include "kernels/sums.pxi"
include "kernels/nearest.pxi"
include "kernels/lanes.pxi"
include "kernels/boxes.pxi"
include "kernels/hamerly.pxi"
include "kernels/tourney.pxi"
include "kernels/elkan.pxi"
include "kernels/farthest.pxi"
include "kernels/medians.pxi"
include "kernels/partition.pxi"
include "kernels/remote.pxi"
include "kernels/lloyd.pxi"
include "kernels/breathing.pxi"
include "kernels/seeding.pxi"
include "kernels/sampling.pxi"

# Distances and validity indices
include "kernels/distances.pxi"
include "kernels/indices.pxi"

# Learning vector quantization and Gaussian mixtures
include "kernels/lvq.pxi"
include "kernels/gaussian.pxi"
