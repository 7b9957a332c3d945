# The passes behind the validity indices.

# External: two labellings
include "labels.pxi"
include "chance.pxi"
include "matching.pxi"

# Internal: rows and their labels
include "spread.pxi"
include "extremes.pxi"
include "sweep.pxi"
