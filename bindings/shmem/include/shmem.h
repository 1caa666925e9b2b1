/* OpenSHMEM 1.4, with fault tolerance. Compile with ftshcc, and see docs/openshmem.md.
 *
 * Names that end in an underscore belong to this header. `ftshcc -E` shows every declaration. */
#ifndef FTCORE_SHMEM_H
#define FTCORE_SHMEM_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SHMEM_MAJOR_VERSION 1
#define SHMEM_MINOR_VERSION 4
#define SHMEM_MAX_NAME_LEN 256
#define SHMEM_VENDOR_STRING "ftrma"

#define SHMEM_THREAD_SINGLE 0
#define SHMEM_THREAD_FUNNELED 1
#define SHMEM_THREAD_SERIALIZED 2
#define SHMEM_THREAD_MULTIPLE 3

#define SHMEM_CMP_EQ 0
#define SHMEM_CMP_NE 1
#define SHMEM_CMP_GT 2
#define SHMEM_CMP_GE 3
#define SHMEM_CMP_LT 4
#define SHMEM_CMP_LE 5

/* Collectives leave pSync and pWrk alone. */
#define SHMEM_SYNC_VALUE 0L
#define SHMEM_SYNC_SIZE 1
#define SHMEM_BARRIER_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_BCAST_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_COLLECT_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_REDUCE_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_ALLTOALL_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_ALLTOALLS_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_REDUCE_MIN_WRKDATA_SIZE 1

typedef struct shmem_ctx_ *shmem_ctx_t;
#define SHMEM_CTX_DEFAULT ((shmem_ctx_t)1)
#define SHMEM_CTX_SERIALIZED 1L
#define SHMEM_CTX_PRIVATE 2L
#define SHMEM_CTX_NOSTORE 4L

/* Fault tolerance. All PEs make these calls, but for shmem_query_fault, which any may. */

#define SHMEM_FT_SUCCESS 0
#define SHMEM_FT_FAILURE 1
/* The status of a PE whose process was lost. */
#define SHMEM_FT_PE_LOST 1

/* A barrier that saves the symmetric heap and the program's global and static variables. After a
 * failure, and to resume from disk, every PE begins in main again. This call then saves nothing and
 * returns SHMEM_FT_FAILURE, until shmem_restore_all. */
int shmem_checkpoint_all(void);
/* The PEs that were lost, and the status of each: none on a resume from disk. The caller frees the
 * two lists. */
int shmem_query_fault(int **pes, int **status, size_t *count);
/* Returns once the PEs that shmem_query_fault has named run again. */
int shmem_restart_pes(int *pes, size_t count);
/* Puts the heap and the variables back as the last checkpoint has them. */
int shmem_restore_all(void);

/* Set-up and queries */

void shmem_init(void);
int shmem_init_thread(int requested, int *provided);
void shmem_query_thread(int *provided);
void shmem_finalize(void);
void shmem_global_exit(int status) __attribute__((__noreturn__));
int shmem_my_pe(void);
int shmem_n_pes(void);
int shmem_pe_accessible(int pe);
int shmem_addr_accessible(const void *addr, int pe);
void *shmem_ptr(const void *dest, int pe);
void shmem_info_get_version(int *major, int *minor);
void shmem_info_get_name(char *name);

/* The symmetric heap */

void *shmem_malloc(size_t size);
void *shmem_calloc(size_t count, size_t size);
void *shmem_align(size_t alignment, size_t size);
void *shmem_realloc(void *ptr, size_t size);
void shmem_free(void *ptr);

/* Contexts, ordering and locks */

int shmem_ctx_create(long options, shmem_ctx_t *ctx);
void shmem_ctx_destroy(shmem_ctx_t ctx);
void shmem_fence(void);
void shmem_ctx_fence(shmem_ctx_t ctx);
void shmem_quiet(void);
void shmem_ctx_quiet(shmem_ctx_t ctx);
void shmem_set_lock(volatile long *lock);
int shmem_test_lock(volatile long *lock);
void shmem_clear_lock(volatile long *lock);

/* Each list gives X a type, its name in functions, and A. A C_ list has no type twice. */

#define SHMEM_REAL_(X, A) X(float, _float, A) X(double, _double, A)
#define SHMEM_SIGNED_(X, A) X(int, _int, A) X(long, _long, A) X(long long, _longlong, A)
#define SHMEM_UNSIGNED_(X, A) \
    X(unsigned int, _uint, A) X(unsigned long, _ulong, A) X(unsigned long long, _ulonglong, A)
#define SHMEM_SHORT_(X, A) X(short, _short, A) X(unsigned short, _ushort, A)
#define SHMEM_CHAR_(X, A) X(char, _char, A) X(signed char, _schar, A) X(unsigned char, _uchar, A)
#define SHMEM_INTN_(X, A) X(int32_t, _int32, A) X(int64_t, _int64, A)
#define SHMEM_UINTN_(X, A) X(uint32_t, _uint32, A) X(uint64_t, _uint64, A)

#define SHMEM_C_STANDARD_(X, A) SHMEM_SIGNED_(X, A) SHMEM_UNSIGNED_(X, A)
#define SHMEM_C_EXTENDED_(X, A) SHMEM_C_STANDARD_(X, A) SHMEM_REAL_(X, A)
#define SHMEM_C_WAIT_(X, A) SHMEM_C_STANDARD_(X, A) SHMEM_SHORT_(X, A)
#define SHMEM_C_RMA_(X, A) \
    SHMEM_C_WAIT_(X, A) SHMEM_CHAR_(X, A) SHMEM_REAL_(X, A) X(long double, _longdouble, A)

#define SHMEM_STANDARD_(X, A) \
    SHMEM_C_STANDARD_(X, A) SHMEM_INTN_(X, A) SHMEM_UINTN_(X, A) \
    X(size_t, _size, A) X(ptrdiff_t, _ptrdiff, A)
#define SHMEM_RMA_(X, A) \
    SHMEM_STANDARD_(X, A) SHMEM_REAL_(X, A) SHMEM_SHORT_(X, A) SHMEM_CHAR_(X, A) \
    X(int8_t, _int8, A) X(int16_t, _int16, A) X(uint8_t, _uint8, A) X(uint16_t, _uint16, A)

/* Declares a function, and its twin that takes a context first. */
#define SHMEM_PAIR_(result, name, ...) \
    result shmem##name(__VA_ARGS__); \
    result shmem_ctx##name(shmem_ctx_t ctx, __VA_ARGS__);

/* Puts and gets */

#define SHMEM_CONTIGUOUS_(T, name) \
    SHMEM_PAIR_(void, name, T *dest, const T *source, size_t nelems, int pe) \
    SHMEM_PAIR_(void, name##_nbi, T *dest, const T *source, size_t nelems, int pe)
#define SHMEM_STRIDED_(T, name) \
    SHMEM_PAIR_(void, name, T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe)
#define SHMEM_ARRAYS_(T, N, bits) \
    SHMEM_CONTIGUOUS_(T, N##_put##bits) SHMEM_STRIDED_(T, N##_iput##bits) \
    SHMEM_CONTIGUOUS_(T, N##_get##bits) SHMEM_STRIDED_(T, N##_iget##bits)
#define SHMEM_ELEMENTS_(T, N, A) \
    SHMEM_PAIR_(void, N##_p, T *dest, T value, int pe) \
    SHMEM_PAIR_(T, N##_g, const T *source, int pe)

SHMEM_RMA_(SHMEM_ARRAYS_, )
SHMEM_RMA_(SHMEM_ELEMENTS_, )
SHMEM_ARRAYS_(long double, _longdouble, )
SHMEM_ARRAYS_(void, , 8)
SHMEM_ARRAYS_(void, , 16)
SHMEM_ARRAYS_(void, , 32)
SHMEM_ARRAYS_(void, , 64)
SHMEM_ARRAYS_(void, , 128)
SHMEM_CONTIGUOUS_(void, _putmem)
SHMEM_CONTIGUOUS_(void, _getmem)

/* Atomics */

#define SHMEM_EXTENDED_ATOMICS_(T, N, A) \
    SHMEM_PAIR_(T, N##_atomic_fetch, const T *source, int pe) \
    SHMEM_PAIR_(void, N##_atomic_set, T *dest, T value, int pe) \
    SHMEM_PAIR_(T, N##_atomic_swap, T *dest, T value, int pe)
#define SHMEM_OPERATION_(T, N, op) \
    SHMEM_PAIR_(void, N##_atomic##op, T *dest, T value, int pe) \
    SHMEM_PAIR_(T, N##_atomic_fetch##op, T *dest, T value, int pe)
#define SHMEM_STANDARD_ATOMICS_(T, N, A) \
    SHMEM_EXTENDED_ATOMICS_(T, N, A) SHMEM_OPERATION_(T, N, _add) \
    SHMEM_PAIR_(void, N##_atomic_inc, T *dest, int pe) \
    SHMEM_PAIR_(T, N##_atomic_fetch_inc, T *dest, int pe) \
    SHMEM_PAIR_(T, N##_atomic_compare_swap, T *dest, T cond, T value, int pe)
#define SHMEM_BITWISE_ATOMICS_(T, N, A) \
    SHMEM_OPERATION_(T, N, _and) SHMEM_OPERATION_(T, N, _or) SHMEM_OPERATION_(T, N, _xor)

SHMEM_STANDARD_(SHMEM_STANDARD_ATOMICS_, )
SHMEM_REAL_(SHMEM_EXTENDED_ATOMICS_, )
SHMEM_STANDARD_(SHMEM_BITWISE_ATOMICS_, )

/* Waits and tests. shmem_TYPE_wait is deprecated. */

#define SHMEM_WAITS_(T, N, A) \
    void shmem##N##_wait_until(volatile T *ivar, int cmp, T value); \
    int shmem##N##_test(volatile T *ivar, int cmp, T value); \
    void shmem##N##_wait(volatile T *ivar, T value);

SHMEM_STANDARD_(SHMEM_WAITS_, )
SHMEM_SHORT_(SHMEM_WAITS_, )

/* Collectives */

#define SHMEM_SET_ int PE_start, int logPE_stride, int PE_size

void shmem_barrier_all(void);
void shmem_sync_all(void);
void shmem_barrier(SHMEM_SET_, long *pSync);
void shmem_sync(SHMEM_SET_, long *pSync);

#define SHMEM_EXCHANGES_(bits) \
    void shmem_broadcast##bits(void *dest, const void *source, size_t nelems, int PE_root, SHMEM_SET_, long *pSync); \
    void shmem_collect##bits(void *dest, const void *source, size_t nelems, SHMEM_SET_, long *pSync); \
    void shmem_fcollect##bits(void *dest, const void *source, size_t nelems, SHMEM_SET_, long *pSync); \
    void shmem_alltoall##bits(void *dest, const void *source, size_t nelems, SHMEM_SET_, long *pSync); \
    void shmem_alltoalls##bits(void *dest, const void *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, \
                               SHMEM_SET_, long *pSync);

SHMEM_EXCHANGES_(32)
SHMEM_EXCHANGES_(64)

#define SHMEM_REDUCTION_(T, N, op) \
    __extension__ void shmem##N##op##_to_all(T *dest, const T *source, int nreduce, SHMEM_SET_, T *pWrk, long *pSync);
#define SHMEM_COMPLEX_REDUCTIONS_(T, N, A) SHMEM_REDUCTION_(T, N, _sum) SHMEM_REDUCTION_(T, N, _prod)
#define SHMEM_REAL_REDUCTIONS_(T, N, A) \
    SHMEM_COMPLEX_REDUCTIONS_(T, N, A) SHMEM_REDUCTION_(T, N, _min) SHMEM_REDUCTION_(T, N, _max)
#define SHMEM_INTEGER_REDUCTIONS_(T, N, A) \
    SHMEM_REAL_REDUCTIONS_(T, N, A) \
    SHMEM_REDUCTION_(T, N, _and) SHMEM_REDUCTION_(T, N, _or) SHMEM_REDUCTION_(T, N, _xor)

SHMEM_INTEGER_REDUCTIONS_(short, _short, )
SHMEM_SIGNED_(SHMEM_INTEGER_REDUCTIONS_, )
SHMEM_REAL_(SHMEM_REAL_REDUCTIONS_, )
SHMEM_COMPLEX_REDUCTIONS_(float _Complex, _complexf, )
SHMEM_COMPLEX_REDUCTIONS_(double _Complex, _complexd, )

/* Only the C compiler knows how a long double is passed and added. */

static __inline__ void shmem_ctx_longdouble_p(shmem_ctx_t ctx, long double *dest, long double value, int pe) {
    /* Its padding would differ in a replay. */
    static const union { unsigned char bytes[sizeof(long double)]; long double value; } zero = {{0}};
    volatile long double padded;
    __builtin_memcpy((void *)(uintptr_t)&padded, &zero, sizeof padded);
    padded = value;
    shmem_ctx_longdouble_put(ctx, dest, (const long double *)(uintptr_t)&padded, 1, pe);
}

static __inline__ long double shmem_ctx_longdouble_g(shmem_ctx_t ctx, const long double *source, int pe) {
    long double value;
    shmem_ctx_longdouble_get(ctx, &value, source, 1, pe);
    return value;
}

static __inline__ void shmem_longdouble_p(long double *dest, long double value, int pe) {
    shmem_ctx_longdouble_p(SHMEM_CTX_DEFAULT, dest, value, pe);
}

static __inline__ long double shmem_longdouble_g(const long double *source, int pe) {
    return shmem_ctx_longdouble_g(SHMEM_CTX_DEFAULT, source, pe);
}

void shmem_longdouble_reduce_(long double *dest, const long double *source, int nreduce, SHMEM_SET_,
                              long *pSync, void (*combine)(const long double *left, long double *right));

#define SHMEM_LONG_DOUBLE_REDUCTION_(op, result) \
    static __inline__ void shmem_longdouble##op##_(const long double *a, long double *b) { *b = result; } \
    static __inline__ void shmem_longdouble##op##_to_all(long double *dest, const long double *source, \
                                                         int nreduce, SHMEM_SET_, long double *pWrk, long *pSync) { \
        (void)pWrk; \
        shmem_longdouble_reduce_(dest, source, nreduce, PE_start, logPE_stride, PE_size, pSync, \
                                 shmem_longdouble##op##_); \
    }

SHMEM_LONG_DOUBLE_REDUCTION_(_sum, *a + *b)
SHMEM_LONG_DOUBLE_REDUCTION_(_prod, *a * *b)
SHMEM_LONG_DOUBLE_REDUCTION_(_min, *a < *b ? *a : *b)
SHMEM_LONG_DOUBLE_REDUCTION_(_max, *a > *b ? *a : *b)

/* Deprecated names */

#define _SHMEM_MAJOR_VERSION SHMEM_MAJOR_VERSION
#define _SHMEM_MINOR_VERSION SHMEM_MINOR_VERSION
#define _SHMEM_MAX_NAME_LEN SHMEM_MAX_NAME_LEN
#define _SHMEM_VENDOR_STRING SHMEM_VENDOR_STRING
#define _SHMEM_CMP_EQ SHMEM_CMP_EQ
#define _SHMEM_CMP_NE SHMEM_CMP_NE
#define _SHMEM_CMP_GT SHMEM_CMP_GT
#define _SHMEM_CMP_GE SHMEM_CMP_GE
#define _SHMEM_CMP_LT SHMEM_CMP_LT
#define _SHMEM_CMP_LE SHMEM_CMP_LE
#define _SHMEM_SYNC_VALUE SHMEM_SYNC_VALUE
#define _SHMEM_BARRIER_SYNC_SIZE SHMEM_BARRIER_SYNC_SIZE
#define _SHMEM_BCAST_SYNC_SIZE SHMEM_BCAST_SYNC_SIZE
#define _SHMEM_COLLECT_SYNC_SIZE SHMEM_COLLECT_SYNC_SIZE
#define _SHMEM_REDUCE_SYNC_SIZE SHMEM_REDUCE_SYNC_SIZE
#define _SHMEM_REDUCE_MIN_WRKDATA_SIZE SHMEM_REDUCE_MIN_WRKDATA_SIZE

void start_pes(int npes);
int _my_pe(void);
int _num_pes(void);
void *shmalloc(size_t size);
void *shmemalign(size_t alignment, size_t size);
void *shrealloc(void *ptr, size_t size);
void shfree(void *ptr);
void shmem_wait(volatile long *ivar, long value);
void shmem_wait_until(volatile long *ivar, int cmp, long value);
long shmem_swap(long *dest, long value, int pe);
void shmem_clear_cache_inv(void);
void shmem_set_cache_inv(void);
void shmem_udcflush(void);
void shmem_clear_cache_line_inv(void *dest);
void shmem_set_cache_line_inv(void *dest);
void shmem_udcflush_line(void *dest);

#define SHMEM_OLD_EXTENDED_(X, A) SHMEM_SIGNED_(X, A) SHMEM_REAL_(X, A)
#define SHMEM_OLD_EXTENDED_ATOMICS_(T, N, A) \
    T shmem##N##_fetch(const T *source, int pe); \
    void shmem##N##_set(T *dest, T value, int pe); \
    T shmem##N##_swap(T *dest, T value, int pe);
#define SHMEM_OLD_ATOMICS_(T, N, A) \
    void shmem##N##_add(T *dest, T value, int pe); \
    T shmem##N##_fadd(T *dest, T value, int pe); \
    void shmem##N##_inc(T *dest, int pe); \
    T shmem##N##_finc(T *dest, int pe); \
    T shmem##N##_cswap(T *dest, T cond, T value, int pe);

SHMEM_OLD_EXTENDED_(SHMEM_OLD_EXTENDED_ATOMICS_, )
SHMEM_SIGNED_(SHMEM_OLD_ATOMICS_, )

#ifdef __cplusplus
}
#elif defined __STDC_VERSION__ && __STDC_VERSION__ >= 201112L

/* The generic calls of C11. A type that has no function selects this one, which takes no arguments. */

void shmem_has_no_function_for_this_type_(void);

#define SHMEM_FIRST_(first, ...) (first)
#define SHMEM_SECOND_(first, second, ...) (second)
#define SHMEM_CASE_(T, N, op) T *: shmem##N##op, const T *: shmem##N##op, volatile T *: shmem##N##op,
#define SHMEM_CTX_CASE_(T, N, op) T *: shmem_ctx##N##op, const T *: shmem_ctx##N##op,
#define SHMEM_SELECT_(types, op, ...) \
    _Generic(SHMEM_FIRST_(__VA_ARGS__, 0), types(SHMEM_CASE_, op) \
             default: shmem_has_no_function_for_this_type_)(__VA_ARGS__)
#define SHMEM_CTX_SELECT_(types, op, ...) \
    _Generic(SHMEM_FIRST_(__VA_ARGS__, 0), types(SHMEM_CASE_, op) \
             shmem_ctx_t: _Generic(SHMEM_SECOND_(__VA_ARGS__, 0), types(SHMEM_CTX_CASE_, op) \
                                   default: shmem_has_no_function_for_this_type_))(__VA_ARGS__)

#define shmem_put(...) SHMEM_CTX_SELECT_(SHMEM_C_RMA_, _put, __VA_ARGS__)
#define shmem_get(...) SHMEM_CTX_SELECT_(SHMEM_C_RMA_, _get, __VA_ARGS__)
#define shmem_p(...) SHMEM_CTX_SELECT_(SHMEM_C_RMA_, _p, __VA_ARGS__)
#define shmem_g(...) SHMEM_CTX_SELECT_(SHMEM_C_RMA_, _g, __VA_ARGS__)
#define shmem_iput(...) SHMEM_CTX_SELECT_(SHMEM_C_RMA_, _iput, __VA_ARGS__)
#define shmem_iget(...) SHMEM_CTX_SELECT_(SHMEM_C_RMA_, _iget, __VA_ARGS__)
#define shmem_put_nbi(...) SHMEM_CTX_SELECT_(SHMEM_C_RMA_, _put_nbi, __VA_ARGS__)
#define shmem_get_nbi(...) SHMEM_CTX_SELECT_(SHMEM_C_RMA_, _get_nbi, __VA_ARGS__)
#define shmem_atomic_fetch(...) SHMEM_CTX_SELECT_(SHMEM_C_EXTENDED_, _atomic_fetch, __VA_ARGS__)
#define shmem_atomic_set(...) SHMEM_CTX_SELECT_(SHMEM_C_EXTENDED_, _atomic_set, __VA_ARGS__)
#define shmem_atomic_swap(...) SHMEM_CTX_SELECT_(SHMEM_C_EXTENDED_, _atomic_swap, __VA_ARGS__)
#define shmem_atomic_add(...) SHMEM_CTX_SELECT_(SHMEM_C_STANDARD_, _atomic_add, __VA_ARGS__)
#define shmem_atomic_fetch_add(...) SHMEM_CTX_SELECT_(SHMEM_C_STANDARD_, _atomic_fetch_add, __VA_ARGS__)
#define shmem_atomic_inc(...) SHMEM_CTX_SELECT_(SHMEM_C_STANDARD_, _atomic_inc, __VA_ARGS__)
#define shmem_atomic_fetch_inc(...) SHMEM_CTX_SELECT_(SHMEM_C_STANDARD_, _atomic_fetch_inc, __VA_ARGS__)
#define shmem_atomic_compare_swap(...) SHMEM_CTX_SELECT_(SHMEM_C_STANDARD_, _atomic_compare_swap, __VA_ARGS__)
#define shmem_atomic_and(...) SHMEM_CTX_SELECT_(SHMEM_C_STANDARD_, _atomic_and, __VA_ARGS__)
#define shmem_atomic_fetch_and(...) SHMEM_CTX_SELECT_(SHMEM_C_STANDARD_, _atomic_fetch_and, __VA_ARGS__)
#define shmem_atomic_or(...) SHMEM_CTX_SELECT_(SHMEM_C_STANDARD_, _atomic_or, __VA_ARGS__)
#define shmem_atomic_fetch_or(...) SHMEM_CTX_SELECT_(SHMEM_C_STANDARD_, _atomic_fetch_or, __VA_ARGS__)
#define shmem_atomic_xor(...) SHMEM_CTX_SELECT_(SHMEM_C_STANDARD_, _atomic_xor, __VA_ARGS__)
#define shmem_atomic_fetch_xor(...) SHMEM_CTX_SELECT_(SHMEM_C_STANDARD_, _atomic_fetch_xor, __VA_ARGS__)
#define shmem_wait_until(...) SHMEM_SELECT_(SHMEM_C_WAIT_, _wait_until, __VA_ARGS__)
#define shmem_test(...) SHMEM_SELECT_(SHMEM_C_WAIT_, _test, __VA_ARGS__)
#define shmem_fetch(...) SHMEM_SELECT_(SHMEM_OLD_EXTENDED_, _fetch, __VA_ARGS__)
#define shmem_set(...) SHMEM_SELECT_(SHMEM_OLD_EXTENDED_, _set, __VA_ARGS__)
#define shmem_swap(...) SHMEM_SELECT_(SHMEM_OLD_EXTENDED_, _swap, __VA_ARGS__)
#define shmem_add(...) SHMEM_SELECT_(SHMEM_SIGNED_, _add, __VA_ARGS__)
#define shmem_fadd(...) SHMEM_SELECT_(SHMEM_SIGNED_, _fadd, __VA_ARGS__)
#define shmem_inc(...) SHMEM_SELECT_(SHMEM_SIGNED_, _inc, __VA_ARGS__)
#define shmem_finc(...) SHMEM_SELECT_(SHMEM_SIGNED_, _finc, __VA_ARGS__)
#define shmem_cswap(...) SHMEM_SELECT_(SHMEM_SIGNED_, _cswap, __VA_ARGS__)

#endif
#endif
