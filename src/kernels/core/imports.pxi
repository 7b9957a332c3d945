# Every declaration that the kernels take from C, C++, Python and NumPy.

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree
from libc.float cimport FLT_MAX, FLT_MIN
from libc.math cimport (
    INFINITY, M_LN2, M_PI, M_SQRT2, NAN, cos, exp, fabs, fma, frexp, ilogb, isfinite, isnan, ldexp,
    log, log1p, nextafter, pow, sqrt, sqrtf,
)
from libc.stdint cimport INT64_MAX, INT64_MIN, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memchr, memcmp, memcpy, memmove, memset
from libcpp.algorithm cimport sort
from libcpp.atomic cimport atomic
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

import numpy as np


cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef extern from "pythread.h" nogil:
    unsigned long PyThread_get_thread_ident()

cdef extern from "Python.h" nogil:
    void Py_FatalError(const char* message)

cnp.import_array()
