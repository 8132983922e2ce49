cimport cython
from libc.stdint cimport int64_t, uint64_t

cdef uint64_t _GOLDEN_RATIO


@cython.locals(keys=int64_t[::1], position=Py_ssize_t)
cpdef chain_keys(const int64_t[::1] ids, uint64_t state=*)
