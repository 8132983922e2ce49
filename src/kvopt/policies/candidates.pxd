cimport cython
from libc.stdint cimport int32_t, int64_t


@cython.final
cdef class Candidates:
    cdef int32_t[::1] blocks
    cdef int64_t[::1] times_ns
    cdef Py_ssize_t size

    cdef resize(self, Py_ssize_t size)

    @cython.locals(position=Py_ssize_t, blocks=int32_t[::1], times=int64_t[::1])
    cdef select_oldest(self, Py_ssize_t count)


@cython.locals(block=int32_t, time=int64_t)
cdef void _swap_with_root(int32_t[::1] blocks, int64_t[::1] times, Py_ssize_t position,
                          Py_ssize_t size) noexcept

@cython.locals(gap=Py_ssize_t, child=Py_ssize_t, parent=Py_ssize_t)
cdef void _sift(int32_t[::1] blocks, int64_t[::1] times, Py_ssize_t start, Py_ssize_t size,
                int32_t block, int64_t time) noexcept
