cimport cython
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from kvopt.litehit.recency cimport Recency

cdef extern from *:
    void prefetch "__builtin_prefetch"(const void *address) noexcept

cdef uint64_t _MULTIPLIER
cdef Py_ssize_t _LOOKAHEAD


@cython.final
cdef class KeyedRecency:
    cdef readonly Recency recency
    cdef int64_t[::1] _keys  # by slot; open addressing, and a slot with stamp 0 is empty
    cdef Py_ssize_t _used_slots
    cdef int32_t[::1] _slots  # of the latest request

    @cython.locals(count=Py_ssize_t, position=Py_ssize_t, forgotten=uint32_t)
    cpdef visit(self, const int64_t[::1] keys, int64_t time_ns)

    @cython.locals(mixed=uint64_t)
    cdef inline uint64_t _home(self, int64_t key) noexcept

    @cython.locals(slot=uint64_t)
    cdef inline void _prefetch(self, int64_t key) noexcept

    @cython.locals(mask=uint64_t, slot=uint64_t)
    cdef inline int32_t _claim(self, int64_t key, uint32_t stamp) noexcept

    @cython.locals(keys=int64_t[::1], stamps=uint32_t[::1], size=Py_ssize_t, slot=Py_ssize_t)
    cdef _rebuild(self, Py_ssize_t more)
