# Learning vector quantization. Whatever the rows' type, prototypes are trained in float64.

include "ordered.pxi"
include "scatter.pxi"
include "codebook.pxi"
include "kohonen.pxi"
include "projection.pxi"
include "margins.pxi"
