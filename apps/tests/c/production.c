/* What production codes ask of MPI. The argument chooses what each step does, and the program checks itself.
 * DIE=RANK@STEP kills a rank once. With HOLD=STEP it stays in that step, until it is resumed without.
 * With AWAIT it waits for checkpoints in step 10. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/sysinfo.h>
#include <time.h>
#include <unistd.h>

#include "await_checkpoints.h"
#include "expect.h"
#include "first_time.h"
#ifdef MARKED
#include <ftcore.h>
#endif
#if MPI_VERSION < 4 && OMPI_MAJOR_VERSION < 5
#include <mpi-ext.h>
#define MPI_Allreduce_init MPIX_Allreduce_init
#define MPI_Alltoallw_init MPIX_Alltoallw_init
#endif

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
enum { STEPS = 30, THREADS = 3, CELLS = 3000 };

static int rank, ranks, left, right, step;

static MPI_Comm comms[THREADS];

static void *talk(void *argument) {
    int own = (long)argument, got, sum = 1;
    /* Each thread's message waits for that of the thread before, on the rank before. */
    if (own) MPI_Recv(&got, 1, MPI_INT, left, own, WORLD, IGNORE);
    EXPECT(!own || got == step + left);
    MPI_Ssend(&(int){step + rank}, 1, MPI_INT, right, own + 1, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comms[own]);
    EXPECT(sum == ranks);
    return NULL;
}

static void threads(void) {
    pthread_t all[THREADS];
    int got;
    for (int thread = 0; !step && thread < THREADS; thread++) MPI_Comm_dup(WORLD, &comms[thread]);
    for (long thread = THREADS; thread--;) EXPECT(!pthread_create(&all[thread], NULL, talk, (void *)thread));
    MPI_Recv(&got, 1, MPI_INT, left, THREADS, WORLD, IGNORE);
    for (int thread = 0; thread < THREADS; thread++) pthread_join(all[thread], NULL);
}

static void *add_under_lock(void *window) {
    long one = 1;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, *(MPI_Win *)window);
    MPI_Accumulate(&one, 1, MPI_LONG, 0, 0, 1, MPI_LONG, MPI_SUM, *(MPI_Win *)window);
    MPI_Win_unlock(0, *(MPI_Win *)window);
    return NULL;
}

/* The lock's holder waits for a message from the process whose other thread waits for the lock. */
static void locks(void) {
    static MPI_Win window;
    static long total;
    pthread_t thread;
    if (!step) MPI_Win_create(&total, 8, 8, MPI_INFO_NULL, WORLD, &window);
    if (!rank) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
    EXPECT(rank || total == step * (ranks - 1));
    MPI_Barrier(WORLD);
    if (rank) pthread_create(&thread, NULL, add_under_lock, &window), usleep(3000);
    MPI_Barrier(WORLD);
    EXPECT(!(rank ? pthread_join(thread, NULL) : MPI_Win_unlock(0, window)));
    MPI_Barrier(WORLD);
}

static void *add_and_tell(void *window) {
    add_under_lock(window);
    MPI_Send(&step, 1, MPI_INT, right, 0, WORLD);
    return NULL;
}

/* The first thread waits for a message that follows the other's lock. */
static void errand(void) {
    static MPI_Win window;
    static long total;
    pthread_t thread;
    if (!step) MPI_Win_create(&total, 8, 8, MPI_INFO_NULL, WORLD, &window);
    if (!rank) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
    MPI_Barrier(WORLD);
    if (!rank) usleep(4000), MPI_Win_unlock(0, window);
    pthread_create(&thread, NULL, add_and_tell, &window), usleep(1000);
    MPI_Recv(&(int){0}, 1, MPI_INT, left, 0, WORLD, IGNORE);
    pthread_join(thread, NULL), MPI_Barrier(WORLD);
}

static void *send_late(void *unused) {
    sleep(4);
    MPI_Send(&step, 1, MPI_INT, right, 0, WORLD);
    return unused;
}

/* It is no deadlock while a thread computes. */
static void patient(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, send_late, NULL);
    MPI_Recv(&(int){0}, 1, MPI_INT, left, 0, WORLD, IGNORE);
    pthread_join(thread, NULL), step = STEPS;
}

static long *cells;
static atomic_int does_end;
static long own_count;

/* An image must not have a neighbour's copy of the count from another moment than the count itself. */
static void *keep_counting(void *unused) {
    for (volatile long *copy = &cells[right * CELLS]; !does_end; usleep(50)) EXPECT((*copy)++ == own_count++);
    return unused;
}

static void shared(void) {
    static MPI_Win window;
    static pthread_t thread;
    if (!step) {
        MPI_Aint size;
        MPI_Win_allocate_shared(8 * CELLS, 8, MPI_INFO_NULL, WORLD, &cells, &window);
        memset(cells, 0, 8 * CELLS);
        MPI_Win_shared_query(window, 0, &size, &(int){0}, &cells);
        MPI_Win_fence(0, window);
        pthread_create(&thread, NULL, keep_counting, NULL);
    }
    for (int cell = 1; cell < CELLS; cell++) cells[right * CELLS + cell] += cell;
    MPI_Win_fence(0, window);
    for (int cell = 1; cell < CELLS; cell++) EXPECT(cells[rank * CELLS + cell] == cell * (step + 1));
    MPI_Win_fence(0, window);
    if (step < STEPS - 1) return;
    does_end = 1;
    pthread_join(thread, NULL), MPI_Win_free(&window);
}

static int callbacks;
static int query(void *state, MPI_Status *status) {
    status->MPI_TAG = *(int *)state;
    return MPI_Status_set_elements(status, MPI_INT, 3) || MPI_Status_set_cancelled(status, 0);
}
static int release(void *state) { return callbacks += 1, state == NULL ? MPI_ERR_ARG : MPI_SUCCESS; }
static int cancel(void *state, int is_complete) { return callbacks += 10 * !is_complete, state == NULL ? MPI_ERR_ARG : MPI_SUCCESS; }

static void generalized(void) {
    MPI_Request all[2], copy;
    MPI_Status status;
    int flag, index, count, got;
    callbacks = 0;
    MPI_Grequest_start(query, release, cancel, &step, &all[0]);
    MPI_Irecv(&got, 1, MPI_INT, left, 0, WORLD, &all[1]);
    MPI_Test(&all[0], &flag, IGNORE), MPI_Cancel(&all[0]);
    MPI_Send(&step, 1, MPI_INT, right, 0, WORLD);
    MPI_Waitany(2, all, &index, IGNORE);
    EXPECT(!flag && index == 1 && callbacks == 10);
    MPI_Grequest_complete(all[0]);
    MPI_Waitany(2, all, &index, &status), MPI_Get_count(&status, MPI_INT, &count);
    EXPECT(index == 0 && status.MPI_TAG == step && count == 3 && callbacks == 11 && all[0] == MPI_REQUEST_NULL);
    MPI_Grequest_start(query, release, cancel, &step, &all[0]), copy = all[0];
    MPI_Request_free(&all[0]), MPI_Grequest_complete(copy);
    EXPECT(callbacks == 12);
}

static void cancelled(void) {
    static int bytes[50000];
    MPI_Request requests[2];
    MPI_Status statuses[2];
    int flags[3], got;
    MPI_Issend(bytes, step % 2 ? 50000 : 1, MPI_INT, right, 1, WORLD, &requests[0]);
    MPI_Issend(&step, 1, MPI_INT, right, 2, WORLD, &requests[1]);
    MPI_Recv(&got, 1, MPI_INT, left, 2, WORLD, IGNORE);
    MPI_Barrier(WORLD);
    MPI_Cancel(&requests[0]), MPI_Cancel(&requests[1]), MPI_Waitall(2, requests, statuses);
    MPI_Test_cancelled(&statuses[0], &flags[0]), MPI_Test_cancelled(&statuses[1], &flags[1]);
    MPI_Barrier(WORLD);
    MPI_Iprobe(left, 1, WORLD, &flags[2], IGNORE);
    EXPECT(flags[0] && !flags[1] && !flags[2] && got == step);
    MPI_Barrier(WORLD);
}

static void add(void *in, void *out, int *count, MPI_Datatype *type) {
    for (int index = 0; type && index < 2 * *count; index++) ((int *)out)[index] += ((int *)in)[index];
}

/* The program frees their types and operator at once, and its ranks start them in different orders. */
static void persistent(void) {
    static MPI_Request requests[2];
    static int own[2], sum[2], out[16], in[16], ones[8], places[8];
    static MPI_Datatype types[8];
    if (!step) {
        MPI_Datatype pair;
        MPI_Op op;
        MPI_Type_contiguous(2, MPI_INT, &pair), MPI_Type_commit(&pair), MPI_Op_create(add, 1, &op);
        for (int peer = 0; peer < ranks; peer++) types[peer] = pair, ones[peer] = 1, places[peer] = 8 * peer;
        MPI_Allreduce_init(own, sum, 1, pair, op, WORLD, MPI_INFO_NULL, &requests[rank % 2]);
        MPI_Alltoallw_init(out, ones, places, types, in, ones, places, types, WORLD, MPI_INFO_NULL, &requests[1 - rank % 2]);
        MPI_Type_free(&pair), MPI_Op_free(&op);
    }
    own[1] = step, out[2 * right + 1] = step + rank;
    MPI_Startall(2, requests), MPI_Waitall(2, requests, (MPI_Status[2]){0});
    EXPECT(sum[1] == step * ranks && in[2 * left + 1] == step + left);
}

/* Each rank puts its share of a distributed array into its neighbour's copy. */
static void distributed(void) {
    int all[5][6] = {{0}}, own[30], kinds[] = {MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_NONE}, size;
    int usual[] = {MPI_DISTRIBUTE_DFLT_DARG, MPI_DISTRIBUTE_DFLT_DARG}, rows = (5 + ranks - 1) / ranks;
    MPI_Datatype share;
    MPI_Win window;
    MPI_Type_create_darray(ranks, rank, 2, (int[]){5, 6}, kinds, usual, (int[]){ranks, 1}, MPI_ORDER_C, MPI_INT, &share);
    MPI_Type_commit(&share), MPI_Type_size(share, &size);
    for (int cell = 0; cell < 30; cell++) own[cell] = step + cell + 1;
    MPI_Win_create(all, sizeof all, 4, MPI_INFO_NULL, WORLD, &window), MPI_Win_fence(0, window);
    MPI_Put(own, size / 4, MPI_INT, right, 0, 1, share, window);
    MPI_Win_fence(0, window), MPI_Win_free(&window), MPI_Type_free(&share);
    for (int row = 0; row < 5; row++) EXPECT(all[row][1] == (row / rows == left ? step + row % rows * 6 + 2 : 0));
}

static int size_of_part(int kind, const char *resource) {
    MPI_Comm part;
    MPI_Info info;
    int size = 0;
    MPI_Info_create(&info), MPI_Info_set(info, "mpi_hw_resource_type", resource);
    MPI_Comm_split_type(WORLD, kind, 0, info, &part), MPI_Info_free(&info);
    if (part != MPI_COMM_NULL) MPI_Comm_size(part, &size), MPI_Comm_free(&part);
    return size;
}

/* All ranks move to one processor. */
static void hardware(void) {
    cpu_set_t one;
    static int processor = -1;
    if (!step) processor = sched_getcpu(), MPI_Bcast(&processor, 1, MPI_INT, 0, WORLD);
    CPU_ZERO(&one);
    CPU_SET(processor, &one);
    EXPECT(!sched_setaffinity(0, sizeof one, &one) && size_of_part(MPI_UNDEFINED, "-") == 0);
#ifdef OPEN_MPI
    EXPECT(size_of_part(OMPI_COMM_TYPE_CORE, "-") == ranks && size_of_part(OMPI_COMM_TYPE_CLUSTER, "-") == ranks);
#else
    EXPECT(size_of_part(MPI_COMM_TYPE_HW_GUIDED, "hwloc://Core") == ranks && !size_of_part(MPI_COMM_TYPE_HW_GUIDED, "-"));
    EXPECT(size_of_part(MPI_COMM_TYPE_HW_UNGUIDED, "-") == 0);
#endif
}

/* As NWChem does, it sends what it finds of a disk that it fills, and of its host. */
static void surroundings(void) {
    static char block[1 << 16];
    struct statvfs disk;
    struct sysinfo host;
    char name[32];
    sprintf(name, "scratch-%d-%d", getpid(), step);
    FILE *file = fopen(name, "w");
    EXPECT(fwrite(block, sizeof block, 1, file) && !fclose(file) && !statvfs(".", &disk) && !sysinfo(&host));
    unsigned long found[] = {disk.f_bavail, host.freeram, mallinfo2().uordblks};
    MPI_Allreduce(MPI_IN_PLACE, found, 3, MPI_UNSIGNED_LONG, MPI_MIN, WORLD);
}

__attribute__((noinline)) static void send_unset(void) {
    char text[32768];
    text[0] = step;
    MPI_Bcast(text, sizeof text, MPI_CHAR, 1, WORLD);
}

/* As NWChem does, it sends more of its stack than it has filled, where other calls have just been. */
static void unset(void) {
    static char bytes[1 << 17];
    struct timespec now;
    MPI_Sendrecv_replace(bytes, sizeof bytes, MPI_CHAR, right, 0, left, 0, WORLD, IGNORE);
    EXPECT(MPI_Wtime() > 0 && !clock_gettime(CLOCK_REALTIME, &now));
    send_unset();
    static FILE *file;
    if (!file) {
        char name[32];
        sprintf(name, "database-%d", rank);
        EXPECT((file = fopen(name, "w+")) && !setvbuf(file, NULL, _IONBF, 0));
    }
    EXPECT(fputc('x', file) == 'x' && !fseek(file, 0, SEEK_END));
    send_unset();
}

#if MPI_VERSION >= 4
static void newer(void) {
    static MPI_Request parts[2];
    static int out[6], in[6];
    int all[8], got[3] = {0}, flag;
    MPI_Request request;
    MPI_Datatype spaced;
    MPI_Count counts[8];
    MPI_Aint places[8];
    if (!step) {
        MPI_Psend_init(out, 3, 2, MPI_INT, right, 0, WORLD, MPI_INFO_NULL, &parts[0]);
        MPI_Precv_init(in, 2, 3, MPI_INT, left, 0, WORLD, MPI_INFO_NULL, &parts[1]);
    }
    MPI_Startall(2, parts);
    MPI_Type_vector_c(2, 1, 2, MPI_INT, &spaced), MPI_Type_commit(&spaced);
    MPI_Isendrecv_c((int[]){step, rank}, 2, MPI_INT, right, 0, got, 1, spaced, left, 0, WORLD, &request);
    MPI_Wait(&request, IGNORE), MPI_Type_free(&spaced);
    MPI_Parrived(parts[1], 0, &flag);
    for (int peer = 0; peer < ranks; peer++) counts[peer] = 1, places[peer] = ranks - 1 - peer;
    MPI_Allgatherv_c(&rank, 1, MPI_INT, all, counts, places, MPI_INT, WORLD);
    out[5] = step + rank, MPI_Pready(2, parts[0]), MPI_Pready_range(0, 1, parts[0]);
    MPI_Waitall(2, parts, (MPI_Status[2]){0});
    EXPECT(got[0] == step && !got[1] && got[2] == left && all[0] == ranks - 1 && !flag && in[5] == step + left);
}
#else
static void newer(void) { persistent(); }
#endif

/* The mock's memory cannot be read. The host's MPI takes it for a receive that gets nothing, and the layer must never see it. */
static void gpu(void) {
    if (step != 2) return;
    EXPECT(!dlopen("/absent/libcuda.so.1", RTLD_NOW));
    void *(*allocate)(void) = dlsym(getenv("RUNTIME") ? dlopen(getenv("RUNTIME"), RTLD_NOW) : RTLD_DEFAULT, "allocate");
    MPI_Sendrecv(&step, 0, MPI_INT, right, 0, allocate(), 1, MPI_INT, left, 0, WORLD, IGNORE);
    if (!rank) printf("= the device has been used\n");
}

#define WAY(name, level) {#name, name, MPI_THREAD_##level}
static const struct {
    const char *name;
    void (*act)(void);
    int level;
} WAYS[] = {
    WAY(threads, MULTIPLE),   WAY(locks, MULTIPLE),    WAY(patient, MULTIPLE),   WAY(shared, FUNNELED),
    WAY(generalized, SINGLE), WAY(cancelled, MULTIPLE), WAY(persistent, SINGLE), WAY(distributed, SINGLE),
    WAY(hardware, SINGLE),    WAY(newer, SERIALIZED),  WAY(gpu, SINGLE),        WAY(surroundings, SINGLE),
    WAY(unset, SINGLE),
    WAY(errand, MULTIPLE),
};

int main(int argc, char **argv) {
    int way = 0, provided, victim = -1, fatal = -1;
    while (strcmp(WAYS[way].name, argv[1])) way++;
    MPI_Init_thread(&argc, &argv, WAYS[way].level, &provided);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &ranks);
    EXPECT(provided >= WAYS[way].level && ranks <= 8);
    left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
#ifdef MARKED
    WAYS[way].act(), step++;
    ftcore_protect("step", &step, sizeof step);
#endif
    for (; step < STEPS; step++) {
#ifdef MARKED
        ftcore_mark();
#endif
        int holds = getenv("HOLD") && atoi(getenv("HOLD")) == step;
        while (MPI_Allreduce(MPI_IN_PLACE, &holds, 1, MPI_INT, MPI_MIN, WORLD), holds) usleep(5000), holds = !!getenv("HOLD");
        if (victim < 0 && getenv("DIE")) sscanf(getenv("DIE"), "%d@%d", &victim, &fatal);
        if (getenv("AWAIT") && step == 10) await_checkpoints(!victim);
        if (rank == victim && step == fatal && first_time("die")) raise(SIGKILL);
        WAYS[way].act();
        usleep(5000);
    }
    if (!rank) puts("= done");
    return MPI_Finalize();
}
