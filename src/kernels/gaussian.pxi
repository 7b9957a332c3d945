# Gaussian mixtures. Whatever the rows' type, the arithmetic is float64, on differences from a mean.

include "densities.pxi"
include "posteriors.pxi"
include "moments.pxi"
