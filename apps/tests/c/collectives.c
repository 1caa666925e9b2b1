/* Collectives and predefined operators, against plain loops. The argument chooses a part. */
#include <complex.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "expect.h"
#include "first_time.h"

#define WORLD MPI_COMM_WORLD

static int rank, size;

/* Odd, so that a vector loop has a remainder. */
enum { N = 67 };

/* `value` is rank r's element i, and `step` gives `a` combined with the next rank's `b`. */
#define CHECK(T, type, op, value, step)                        \
    do {                                                       \
        T own[N], all[N];                                      \
        for (int i = 0, r = rank; i < N; i++) own[i] = value;  \
        MPI_Allreduce(own, all, N, type, op, WORLD);           \
        for (int i = 0; i < N; i++) {                          \
            int r = 0;                                         \
            T a = value;                                       \
            for (r = 1; r < size; r++) {                       \
                T b = value;                                   \
                a = step;                                      \
            }                                                  \
            EXPECT(all[i] == a);                               \
        }                                                      \
    } while (0)

#define NOISE ((r + 1) * 0x9e3779b97f4a7c15ull * (i + r) >> (r + i) % 5)
#define SMALL ((r * 5 + i) % 7 - 3)

#define ORDERED(T, type, value)                      \
    CHECK(T, type, MPI_MIN, value, a < b ? a : b);   \
    CHECK(T, type, MPI_MAX, value, a > b ? a : b)

#define INTEGERS(T, type)                                            \
    ORDERED(T, type, (T)NOISE);                                      \
    CHECK(T, type, MPI_SUM, (T)NOISE, (T)((uint64_t)a + b));         \
    CHECK(T, type, MPI_PROD, (T)NOISE, (T)((uint64_t)a * b));        \
    CHECK(T, type, MPI_BAND, (T)NOISE, a & b);                       \
    CHECK(T, type, MPI_BOR, (T)NOISE, a | b);                        \
    CHECK(T, type, MPI_BXOR, (T)NOISE, a ^ b);                       \
    LOGICALS(T, type)

#define LOGICALS(T, type)                                    \
    CHECK(T, type, MPI_LAND, (i >> r & 1 ? 2 : 0), a && b);  \
    CHECK(T, type, MPI_LOR, (i >> r & 1 ? 2 : 0), a || b);   \
    CHECK(T, type, MPI_LXOR, (i >> r & 1 ? 2 : 0), !a != !b)

/* Their sums and products are exact, and so the same in any order. */
#define FIELD(T, type, value)                \
    CHECK(T, type, MPI_SUM, value, a + b);   \
    CHECK(T, type, MPI_PROD, value, a * b)

#define PAIRS(T, Index, type)                                                       \
    for (int sign = -1; sign <= 1; sign += 2) {                                     \
        struct { T value; Index index; } own[N], all[N];                            \
        for (int i = 0; i < N; i++) own[i].value = (i >> rank) % 3 - 1, own[i].index = 9 - rank; \
        MPI_Allreduce(own, all, N, type, sign < 0 ? MPI_MINLOC : MPI_MAXLOC, WORLD); \
        for (int i = 0; i < N; i++) {                                               \
            int best = 0;                                                           \
            for (int r = 1; r < size; r++)                                          \
                if (sign * ((i >> r) % 3) >= sign * ((i >> best) % 3)) best = r;    \
            EXPECT(all[i].value == (i >> best) % 3 - 1 && all[i].index == 9 - best); \
        }                                                                           \
    }

/* On 4 ranks. Open MPI 4.1's own operators get the first three wrong. */
static void operators(void) {
    unsigned long own = rank == 1 ? 5 : ULONG_MAX, least, five = 5, most = ULONG_MAX;
    MPI_Allreduce(&own, &least, 1, MPI_UNSIGNED_LONG, MPI_MIN, WORLD);
    EXPECT(least == 5);
    MPI_Reduce_local(&five, &most, 1, MPI_UNSIGNED_LONG, MPI_MIN);
    EXPECT(most == 5);
    uint8_t bytes[N];
    memset(bytes, 200, N);
    MPI_Allreduce(MPI_IN_PLACE, bytes, N, MPI_UINT8_T, MPI_SUM, WORLD);
    for (int i = 0; i < N; i++) EXPECT(bytes[i] == 32);

    INTEGERS(signed char, MPI_SIGNED_CHAR);
    INTEGERS(unsigned char, MPI_UNSIGNED_CHAR);
    INTEGERS(short, MPI_SHORT);
    INTEGERS(uint16_t, MPI_UINT16_T);
    INTEGERS(int, MPI_INT);
    INTEGERS(unsigned, MPI_UNSIGNED);
    INTEGERS(long long, MPI_LONG_LONG);
    INTEGERS(unsigned long, MPI_UNSIGNED_LONG);
    CHECK(uint8_t, MPI_BYTE, MPI_BXOR, (uint8_t)NOISE, a ^ b);
    CHECK(bool, MPI_C_BOOL, MPI_LXOR, i >> r & 1, a != b);
    ORDERED(float, MPI_FLOAT, SMALL);
    ORDERED(double, MPI_DOUBLE, SMALL);
    ORDERED(long double, MPI_LONG_DOUBLE, SMALL * (1 + 0x1p-60L * r));
    FIELD(float, MPI_FLOAT, SMALL / 2.f);
    FIELD(double, MPI_DOUBLE, SMALL / 2.);
    FIELD(long double, MPI_LONG_DOUBLE, r ? (i >> r & 1 ? 1 : -1) : 1 + 0x1p-55L * i);
    FIELD(float complex, MPI_C_FLOAT_COMPLEX, SMALL + I * r);
    FIELD(double complex, MPI_C_DOUBLE_COMPLEX, SMALL + I * r);
    FIELD(long double complex, MPI_C_LONG_DOUBLE_COMPLEX, SMALL + I * r);
    PAIRS(short, int, MPI_SHORT_INT)
    PAIRS(int, int, MPI_2INT)
    PAIRS(long, int, MPI_LONG_INT)
    PAIRS(float, int, MPI_FLOAT_INT)
    PAIRS(double, int, MPI_DOUBLE_INT)
    PAIRS(long double, int, MPI_LONG_DOUBLE_INT)
    PAIRS(float, float, MPI_2REAL)
    PAIRS(double, double, MPI_2DOUBLE_PRECISION)
}

/* The map x -> a x + b, and a word that the type leaves out. */
typedef struct { unsigned a, gap, b; } Map;

static Map map_of(int r, int i) { return (Map){2 * (r + i) + 3, 77, r * 1000 + i}; }

static Map compose(Map f, Map g) { return (Map){f.a * g.a, g.gap, f.a * g.b + f.b}; }

static void compose_all(void *left, void *right, int *count, MPI_Datatype *type) {
    (void)type;
    for (Map *f = left, *g = right; f < (Map *)left + *count; f++, g++) {
        Map both = compose((Map){f->a, 0, f->b}, (Map){g->a, 0, g->b});
        g->a = both.a, g->b = both.b;
    }
}

static Map *maps(int r, int first, int count) {
    Map *all = malloc(count * sizeof *all + 1);
    for (int i = 0; i < count; i++) all[i] = map_of(r, first + i);
    return all;
}

/* Whether these are the elements from `first` on, composed over the ranks `from..to`. */
static bool are(const Map *got, int from, int to, int first, int count) {
    for (int i = 0; i < count; i++) {
        Map all = map_of(from, first + i);
        for (int r = from + 1; r < to; r++) all = compose(all, map_of(r, first + i));
        if (memcmp(&all, got + i, sizeof all)) return false;
    }
    return true;
}

/* Every collective, on `n` elements for each rank. `type` has gaps or not. */
static void tour(int n, MPI_Datatype type, MPI_Op op) {
    int root = size - 1, all = n * size, counts[size], starts[size];
    Map *own = maps(rank, 0, all), *got = maps(-1, 0, all);
    MPI_Request request;
    for (int r = 0; r < size; r++) counts[r] = r % 2 * n, starts[r] = r * n;

    MPI_Allreduce(own, got, n, type, op, WORLD);
    EXPECT(are(got, 0, size, 0, n));
    memcpy(got, own, n * sizeof *own);
    MPI_Iallreduce(MPI_IN_PLACE, got, n, type, op, WORLD, &request);
    MPI_Barrier(WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT(are(got, 0, size, 0, n));
    MPI_Scan(own, got, n, type, op, WORLD);
    EXPECT(are(got, 0, rank + 1, 0, n));
    MPI_Exscan(own, rank ? got : NULL, n, type, op, WORLD);
    EXPECT(rank == 0 || are(got, 0, rank, 0, n));
    MPI_Reduce(own, rank == root ? got : NULL, n, type, op, root, WORLD);
    EXPECT(rank != root || are(got, 0, size, 0, n));
    MPI_Reduce_scatter(own, got, counts, type, op, WORLD);
    EXPECT(are(got, 0, size, rank / 2 * n, counts[rank]));
    memcpy(got, own, all * sizeof *own);
    MPI_Reduce_scatter_block(MPI_IN_PLACE, got, n, type, op, WORLD);
    EXPECT(are(got, 0, size, rank * n, n));

    MPI_Bcast(rank == root ? own : got, n, type, root, WORLD);
    EXPECT(rank == root || are(got, root, size, 0, n));
    MPI_Scatter(own, n, type, got, n, type, root, WORLD);
    EXPECT(are(got, root, size, rank * n, n));
    MPI_Gather(own, n, type, got, n, type, root, WORLD);
    for (int r = 0; r < size; r++) EXPECT(rank != root || are(got + r * n, r, r + 1, 0, n));
    MPI_Allgatherv(own + 1 % (all + !all), counts[rank], type, got, counts, starts, type, WORLD);
    for (int r = 0; r < size; r++) EXPECT(are(got + r * n, r, r + 1, 1, counts[r]));
    MPI_Alltoall(own, n, type, got, n, type, WORLD);
    for (int r = 0; r < size; r++) EXPECT(are(got + r * n, r, r + 1, rank * n, n));
    MPI_Ialltoall(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, got, n, type, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT(are(got, rank, rank + 1, 0, all));
    free(own), free(got);
}

/* Between the first rank and the others. */
static void two_sides(MPI_Datatype type, MPI_Op op) {
    enum { FEW = 3 };
    MPI_Comm side, both;
    int is_first = rank == 0, from = is_first, to = is_first ? size : 1;
    MPI_Comm_split(WORLD, is_first, rank, &side);
    MPI_Intercomm_create(side, 0, WORLD, is_first, 0, &both);
    Map *own = maps(rank, 0, FEW * size), *got = maps(-1, 0, FEW * size);
    MPI_Allreduce(own, got, FEW, type, op, both);
    EXPECT(are(got, from, to, 0, FEW));
    MPI_Allgather(own, FEW, type, got, FEW, type, both);
    for (int r = from; r < to; r++) EXPECT(are(got + (r - from) * FEW, r, r + 1, 0, FEW));
    MPI_Alltoall(own, 1, type, got, 1, type, both);
    for (int r = from; r < to; r++) EXPECT(are(got + r - from, r, r + 1, rank - !is_first, 1));
    MPI_Bcast(is_first ? own : got, FEW, type, is_first ? MPI_ROOT : 0, both);
    EXPECT(is_first || are(got, 0, 1, 0, FEW));
    MPI_Reduce(own, got, FEW, type, op, is_first ? MPI_ROOT : 0, both);
    EXPECT(!is_first || are(got, 1, size, 0, FEW));
    MPI_Reduce_scatter_block(own, got, is_first ? size - 1 : 1, type, op, both);
    EXPECT(is_first ? are(got, 1, size, 0, size - 1) : are(got, 0, 1, rank - 1, 1));
    MPI_Barrier(both);
    free(own), free(got);
}

/* Rank 1 dies between two sizes, while the others go on to their next collective. */
static void algorithms(void) {
    MPI_Datatype gapped;
    MPI_Op op;
    MPI_Type_vector(2, 1, 2, MPI_UNSIGNED, &gapped);
    MPI_Type_commit(&gapped);
    MPI_Op_create(compose_all, 0, &op);
    int counts[] = {0, 1, 300, 3000, 70000};
    for (int index = 0; index < 5; index++) {
        if (rank == 1 && index == 4 && first_time("death")) raise(SIGKILL);
        int n = counts[index];
        tour(n, gapped, op);

        /* A predefined type is reduced where it lies, at any alignment. */
        char *room = malloc(2 * n * sizeof(long) + 1);
        char *own = room + 1, *sums = own + n * sizeof(long);
        for (long i = 0, value; i < n; i++) value = i * rank, memcpy(own + 8 * i, &value, 8);
        MPI_Allreduce(own, sums, n, MPI_LONG, MPI_SUM, WORLD);
        MPI_Scan(MPI_IN_PLACE, own, n, MPI_LONG, MPI_SUM, WORLD);
        for (long i = 0, sum, part; i < n; i++) {
            memcpy(&sum, sums + 8 * i, 8), memcpy(&part, own + 8 * i, 8);
            EXPECT(sum == i * size * (size - 1) / 2 && part == i * rank * (rank + 1) / 2);
        }
        free(room);
    }
    two_sides(gapped, op);

    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    int two[] = {1, 2};
    MPI_Request request;
    EXPECT(class_of(MPI_Ibcast(two, 2, MPI_INT, size, WORLD, &request)) == MPI_ERR_ROOT);
    int code = MPI_Bcast(two, rank ? 1 : 2, MPI_INT, 0, WORLD);
    EXPECT(class_of(code) == (rank ? MPI_ERR_TRUNCATE : MPI_SUCCESS));
}

/* Each rank gives 1 MiB to all others. */
static void to_all(const char *call) {
    enum { MIB = 1 << 20 };
    char *all = calloc(size, MIB);
    memset(all + rank * MIB, 1 << rank, MIB);
    if (!strcmp(call, "allgather")) {
        MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, all, MIB, MPI_BYTE, WORLD);
    } else if (!strcmp(call, "bcast")) {
        for (int r = 0; r < size; r++) MPI_Bcast(all + r * MIB, MIB, MPI_BYTE, r, WORLD);
    } else {
        MPI_Allreduce(MPI_IN_PLACE, all + rank * MIB, MIB, MPI_BYTE, MPI_BOR, WORLD);
        for (int i = 0; i < MIB; i++) EXPECT(all[rank * MIB + i] == (char)((1 << size) - 1));
        return;
    }
    for (int i = 0; i < size * MIB; i++) EXPECT(all[i] == (char)(1 << i / MIB));
}

/* Two ranks send each other 200,000 messages of 8 bytes. */
static void short_messages(void) {
    for (long sent = 0, got; sent < 200000; sent++)
        MPI_Sendrecv(&sent, 1, MPI_LONG, !rank, 0, &got, 1, MPI_LONG, !rank, 0, WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    if (!strcmp(argv[1], "operators")) operators();
    else if (!strcmp(argv[1], "algorithms")) algorithms();
    else if (!strcmp(argv[1], "short")) short_messages();
    else to_all(argv[1]);
    return MPI_Finalize();
}
