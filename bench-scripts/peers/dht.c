/* The hashtable of `ftrma dht` on native MPI-3 windows, without fault tolerance.
 *
 *   mpicc -O3 -march=native dht.c -o dht -lm
 *   mpirun -n 2 --mca osc sm ./dht INSERTS [BATCH]
 *
 * It has the format of docs/internals/algorithms.md, the same uniform keys and the same rounds: a
 * batch is sorted by owner, and each round ends in one flush. In its favour, it reads links and
 * writes values with plain gets and puts, which MPI does not make atomic, and it prefetches its
 * own part.
 */
#include <inttypes.h>
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { LINK, KEY, VALUE, WORDS };
enum { STEPS = 16, AHEAD = 16, PAGE = 4096 };
#define WORD MPI_UINT64_T

typedef uint64_t word;

struct insert {
    word key, code;
    word link, seen; /* the slot's link as last read, and the reply of the last round */
    word fresh[2], new_link;
    uint32_t home, cell;
    int rank;
};

static int me, ranks;
static word slots, heap, *part;
static MPI_Win window;
/* Per target: cells wanted, the first one granted, and where its inserts start in a batch. */
static word *wanted, *granted, *starts;

static _Noreturn void fail(const char *why)
{
    fprintf(stderr, "dht: %s\n", why);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

static void *zeroed(size_t count, size_t size)
{
    void *memory = calloc(count, size);
    if (!memory)
        fail("out of memory");
    return memory;
}

static word mix(word x)
{
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

static word filter(word key)
{
    word hash = mix(key);
    return (word)1 << (32 + hash % 32) | (word)1 << (32 + hash / 32 % 32);
}

static MPI_Aint at(word cell, int field)
{
    return (MPI_Aint)(cell * WORDS + (word)field);
}

static struct insert numbered(word number)
{
    word key = mix(number * 0x9e3779b97f4a7c15);
    word value = (key << 23 | key >> 41) * 0x2545f4914f6cdd1d;
    word slot = (word)((unsigned __int128)mix(key) * (slots * (word)ranks) >> 64);
    struct insert insert = {.key = key};
    insert.code = value ^ (key ^ 0x6a09e667f3bcc908) * 0xd1342543de82ef95;
    if (key) {
        insert.rank = (int)((unsigned __int128)mix(key) * (word)ranks >> 64);
        insert.home = insert.cell = (uint32_t)(1 + slot - slots * (word)insert.rank);
    }
    return insert;
}

/* Follows the chain while its filter admits the key, which is rare for a new key. */
static void walk(struct insert *insert)
{
    word bits = filter(insert->key), cell[WORDS] = {insert->link};
    while ((cell[LINK] & bits) == bits) {
        uint32_t next = (uint32_t)cell[LINK];
        MPI_Get(cell, WORDS, WORD, insert->rank, at(next, 0), WORDS, WORD, window);
        MPI_Win_flush(insert->rank, window);
        if (cell[KEY] == insert->key) {
            insert->cell = next;
            return;
        }
    }
}

static void take_cells(struct insert **open, size_t count)
{
    memset(wanted, 0, (size_t)ranks * sizeof *wanted);
    for (size_t i = 0; i < count; i++)
        wanted[open[i]->rank]++;
    for (int rank = 0; rank < ranks; rank++)
        if (wanted[rank])
            MPI_Fetch_and_op(&wanted[rank], &granted[rank], WORD, rank, LINK, MPI_SUM, window);
    MPI_Win_flush_all(window);
    for (size_t i = 0; i < count; i++) {
        word used = granted[open[i]->rank]++;
        if (used >= heap)
            fail("the hashtable is full");
        open[i]->cell = (uint32_t)(1 + slots + used);
    }
}

/* Gives a heap cell to each insert whose slot was taken. */
static void overflow(struct insert **open, size_t count)
{
    for (size_t i = 0; i < count; i++)
        MPI_Get(&open[i]->link, 1, WORD, open[i]->rank, at(open[i]->home, LINK), 1, WORD, window);
    MPI_Win_flush_all(window);
    for (int first = 1; count; first = 0) {
        size_t left = 0;
        for (size_t i = 0; i < count; i++) {
            uint32_t before = open[i]->cell;
            walk(open[i]);
            if (open[i]->cell == before)
                open[left++] = open[i];
        }
        count = left;
        if (first)
            take_cells(open, count);
        for (size_t i = 0; i < count; i++) {
            struct insert *insert = open[i];
            insert->fresh[LINK] = insert->link;
            insert->fresh[KEY] = insert->key;
            MPI_Put(insert->fresh, 2, WORD, insert->rank, at(insert->cell, LINK), 2, WORD, window);
        }
        MPI_Win_flush_all(window);
        for (size_t i = 0; i < count; i++) {
            struct insert *insert = open[i];
            insert->new_link = insert->link >> 32 << 32 | filter(insert->key) | insert->cell;
            MPI_Compare_and_swap(&insert->new_link, &insert->link, &insert->seen, WORD,
                                 insert->rank, at(insert->home, LINK), window);
        }
        MPI_Win_flush_all(window);
        left = 0;
        for (size_t i = 0; i < count; i++)
            if (open[i]->seen != open[i]->link) {
                open[i]->link = open[i]->seen;
                open[left++] = open[i];
            }
        count = left;
    }
}

static void insert_batch(struct insert *batch, size_t count, struct insert **open)
{
    static const word empty = 0, tag_of_zero = 1;
    for (size_t i = 0; i < count; i++) {
        struct insert *insert = &batch[i];
        if (i + AHEAD < count && batch[i + AHEAD].rank == me)
            __builtin_prefetch(&part[at(batch[i + AHEAD].home, KEY)], 1);
        MPI_Compare_and_swap(insert->key ? &insert->key : &tag_of_zero, &empty, &insert->seen, WORD,
                             insert->rank, at(insert->home, KEY), window);
    }
    MPI_Win_flush_all(window);
    size_t collisions = 0;
    for (size_t i = 0; i < count; i++) {
        open[collisions] = &batch[i];
        collisions += batch[i].key && batch[i].seen && batch[i].seen != batch[i].key;
    }
    if (collisions)
        overflow(open, collisions);
    for (size_t i = 0; i < count; i++) {
        if (batch[i].code >> 32 == 0)
            fail("a value needs a box, which this program leaves out");
        MPI_Put(&batch[i].code, 1, WORD, batch[i].rank, at(batch[i].cell, VALUE), 1, WORD, window);
    }
    MPI_Win_flush_all(window);
}

/* Sorts by owner, starting after this rank, so that ranks do not contend for one target. */
static void sort_by_owner(const struct insert *from, struct insert *to, size_t count)
{
    memset(starts, 0, (size_t)ranks * sizeof *starts);
    for (size_t i = 0; i < count; i++)
        starts[from[i].rank]++;
    word total = 0;
    for (int turn = 1; turn <= ranks; turn++) {
        word *start = &starts[(me + turn) % ranks], size = *start;
        *start = total;
        total += size;
    }
    for (size_t i = 0; i < count; i++)
        to[starts[from[i].rank]++] = from[i];
}

/* The number of entries if this rank's part holds exactly its keys, and 0 otherwise. */
static word verify(word inserts)
{
    word expected = 0, entries = 0;
    for (word number = 0; number < inserts; number++) {
        struct insert insert = numbered(number);
        if (insert.rank != me)
            continue;
        word cell = insert.home;
        while (cell && part[at(cell, KEY)] != insert.key)
            cell = (uint32_t)part[at(cell, LINK)];
        if (part[at(cell, VALUE)] != insert.code)
            return 0;
        expected++;
    }
    for (word cell = 0; cell < 1 + slots + heap; cell++)
        entries += part[at(cell, VALUE)] != 0;
    return entries == expected ? entries : 0;
}

static void make_window(word inserts, word batch)
{
    word keys = (inserts + (word)ranks - 1) / (word)ranks;
    slots = keys + keys / 2;
    heap = keys * 28 / 100 + 8 * (word)sqrt((double)keys) + 16 + batch;
    if (1 + slots + heap > UINT32_MAX)
        fail("too many inserts for this many ranks");
    size_t bytes = (size_t)at(1 + slots + heap, 0) * sizeof(word);

    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "alloc_shared_noncontig", "true");
    MPI_Info_set(info, "same_disp_unit", "true");
    MPI_Win_allocate((MPI_Aint)bytes, sizeof(word), info, MPI_COMM_WORLD, &part, &window);
    MPI_Info_free(&info);
    madvise((void *)((uintptr_t)part / PAGE * PAGE), bytes, MADV_HUGEPAGE);
    memset(part, 0, bytes);
    MPI_Barrier(MPI_COMM_WORLD);

    /* Shared memory is mapped on first use, and that should not be timed. */
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    static const word zero = 0;
    for (int rank = 0; rank < ranks; rank++)
        for (size_t offset = 0; offset < bytes; offset += PAGE)
            MPI_Put(&zero, 1, WORD, rank, (MPI_Aint)(offset / sizeof(word)), 1, WORD, window);
    MPI_Win_flush_all(window);
    MPI_Barrier(MPI_COMM_WORLD);
}

static word positive(const char *text)
{
    char *end;
    long long number = strtoll(text, &end, 10);
    if (*end || number <= 0)
        fail("INSERTS and BATCH must be positive integers");
    return (word)number;
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (argc < 2 || argc > 3)
        fail("usage: dht INSERTS [BATCH]");
    word inserts = positive(argv[1]), batch = argc > 2 ? positive(argv[2]) : 128;

    wanted = zeroed((size_t)ranks, sizeof *wanted);
    granted = zeroed((size_t)ranks, sizeof *granted);
    starts = zeroed((size_t)ranks, sizeof *starts);
    struct insert *drawn = zeroed(batch, sizeof *drawn), *sorted = zeroed(batch, sizeof *sorted);
    struct insert **open = zeroed(batch, sizeof *open);
    make_window(inserts, batch);

    double start = MPI_Wtime();
    for (word step = 0; step < STEPS; step++) {
        word base = inserts * step / STEPS, size = inserts * (step + 1) / STEPS - base;
        word end = base + size * (word)(me + 1) / (word)ranks;
        for (word first = base + size * (word)me / (word)ranks; first < end; first += batch) {
            size_t count = end - first < batch ? end - first : batch;
            for (size_t i = 0; i < count; i++)
                drawn[i] = numbered(first + i);
            sort_by_owner(drawn, sorted, count);
            insert_batch(sorted, count, open);
        }
        MPI_Barrier(MPI_COMM_WORLD);
    }
    double seconds = MPI_Wtime() - start;

    MPI_Win_sync(window);
    word entries = verify(inserts);
    MPI_Allreduce(MPI_IN_PLACE, &entries, 1, WORD, MPI_SUM, MPI_COMM_WORLD);
    if (me == 0)
        printf("{\"verified\": %s, \"entries\": %" PRIu64 ", \"seconds\": %.4f}\n",
               entries == inserts ? "true" : "false", entries, seconds);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    MPI_Finalize();
    return entries != inserts;
}
