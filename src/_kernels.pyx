# cython: language_level=3, cdivision=True
# cython: auto_pickle=False, binding=False, embedsignature=True, embedsignature.format=clinic
"""The arithmetic of protoclust. Meson compiles this module once for each instruction set."""

cimport cython
cimport numpy as cnp
from libc.float cimport FLT_MAX, FLT_MIN
from libc.math cimport (
    INFINITY, fabs, fma, frexp, ilogb, isfinite, ldexp, log, nextafter, sqrt, sqrtf,
)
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
include "kernels/ordered.pxi"
include "kernels/elementary.pxi"
include "kernels/tile.pxi"

# Rows and centres
include "kernels/metric.pxi"
include "kernels/grid.pxi"
include "kernels/rows.pxi"
include "kernels/dense.pxi"
include "kernels/sparse.pxi"
include "kernels/layout.pxi"
include "kernels/survey.pxi"
include "kernels/centres.pxi"

# Nearest centres: two filters, the sums that follow the labels, and the strategies
include "kernels/grouping.pxi"
include "kernels/filter.pxi"
include "kernels/codes.pxi"
include "kernels/sums.pxi"
include "kernels/medians.pxi"
include "kernels/nearest.pxi"
include "kernels/few.pxi"
include "kernels/lanes.pxi"
include "kernels/boxes.pxi"
include "kernels/hamerly.pxi"
include "kernels/wide.pxi"
include "kernels/tourney.pxi"
include "kernels/elkan.pxi"

# k-means
include "kernels/farthest.pxi"
include "kernels/partition.pxi"
include "kernels/remote.pxi"
include "kernels/lloyd.pxi"
include "kernels/breathing.pxi"
include "kernels/seeding.pxi"
include "kernels/sampling.pxi"

# Distance matrices
include "kernels/formula.pxi"
include "kernels/pairs.pxi"
include "kernels/dense_pairs.pxi"
include "kernels/sparse_pairs.pxi"
include "kernels/distances.pxi"

# External indices, of two labellings
include "kernels/labels.pxi"
include "kernels/crossing.pxi"
include "kernels/chance.pxi"
include "kernels/matching.pxi"

# Internal indices, of rows and their labels
include "kernels/spread.pxi"
include "kernels/extremes.pxi"
include "kernels/sweep.pxi"

# Learning vector quantization: whatever the rows' type, prototypes are trained in float64
include "kernels/scatter.pxi"
include "kernels/codebook.pxi"
include "kernels/kohonen.pxi"
include "kernels/projection.pxi"
include "kernels/margins.pxi"
include "kernels/decisions.pxi"

# Gaussian mixtures: float64 arithmetic, on differences from a mean
include "kernels/densities.pxi"
include "kernels/posteriors.pxi"
include "kernels/moments.pxi"
