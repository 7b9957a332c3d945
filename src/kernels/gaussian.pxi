# Gaussian mixtures. Whatever the rows' type, the arithmetic is float64, on differences from a mean.

include "ordered.pxi"
include "scatter.pxi"
include "densities.pxi"
include "posteriors.pxi"
include "moments.pxi"
