/* Rank 0 sends and takes memory in the order of the arguments, and then prints the sum that rank 1
 * has received. Sizes are in MiB. With -DMARKED it protects 48 MiB, and `mark` is a mark.
 *
 *   send=N     N messages of 1 MiB
 *   WAY=N      allocates N more than its ulimit leaves, or with N < 0 less, and touches none of it
 *   refused    asks for more than any log could give
 *   self=N     a message to itself, which waits for its receive
 *   fill=N     rank 1 writes to N of fresh memory, while rank 0 waits for it
 *   image      makes calls until the job has had two more checkpoints, or has said why it cannot
 *   die        rank 1 is killed, once
 *   measure    later allocations count from what is left now
 *   finalize   what follows comes after MPI_Finalize */
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "await_checkpoints.h"
#include "first_time.h"
#ifdef MARKED
#include <ftcore.h>
static char state[48 << 20];
#endif

enum { MIB = 1 << 20 };
static char message[MIB];
static void *volatile kept;

static long left(void) {
    struct rlimit space, data;
    long size, writable;
    FILE *statm = fopen("/proc/self/statm", "r");
    if (!statm || fscanf(statm, "%ld %*d %*d %*d %*d %ld", &size, &writable) != 2) abort();
    fclose(statm);
    getrlimit(RLIMIT_AS, &space), getrlimit(RLIMIT_DATA, &data);
    if (space.rlim_cur != RLIM_INFINITY) return space.rlim_cur - size * getpagesize();
    return data.rlim_cur - writable * getpagesize();
}

static void *allocate(void *len) { return malloc((size_t)len); }

static void *take(const char *way, size_t len) {
    void *block = NULL;
    pthread_t thread;
    if (!strcmp(way, "malloc")) return malloc(len);
    if (!strcmp(way, "calloc")) return calloc(len / 8, 8);
    if (!strcmp(way, "realloc")) return realloc(kept = malloc(1), len);
    if (!strcmp(way, "aligned")) return posix_memalign(&block, 4096, len) ? NULL : block;
    if (!strcmp(way, "mpi")) return MPI_Alloc_mem(len, MPI_INFO_NULL, &block) ? NULL : block;
    if (!strcmp(way, "thread") && !pthread_create(&thread, NULL, allocate, (void *)len)) pthread_join(thread, &block);
    if (!strcmp(way, "mmap")) block = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return block == MAP_FAILED ? NULL : block;
}

int main(int argc, char **argv) {
    int rank, is_finalized = 0, provided;
    long sum = 0, sent = 0, measured = 0;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
#ifdef MARKED
    memset(state, 1 + rank, sizeof state);
    ftcore_protect("state", state, sizeof state);
#endif
    for (int index = 1; index < argc; index++) {
        char word[16];
        long count = 0;
        sscanf(argv[index], "%15[a-z]=%ld", word, &count);
        if (!strcmp(word, "send")) {
            for (long end = sent + count; sent < end; sent++) {
                message[0] = !rank;
                MPI_Bcast(message, MIB, MPI_CHAR, 0, MPI_COMM_WORLD);
                MPI_Allreduce(MPI_IN_PLACE, message, 1, MPI_SIGNED_CHAR, MPI_MIN, MPI_COMM_WORLD);
                sum += message[0];
            }
        } else if (!strcmp(word, "self")) {
            for (long i = 0; i < count && !rank; i++) {
                MPI_Request request;
                MPI_Isend(message, MIB, MPI_CHAR, 0, 0, MPI_COMM_WORLD, &request);
            }
        } else if (!strcmp(word, "fill")) {
            for (long i = 0; i < count && rank; i++) memset(kept = malloc(MIB), 1, MIB), usleep(2000);
        } else if (!strcmp(word, "image")) {
            await_checkpoints(0);
        } else if (!strcmp(word, "die")) {
            if (rank && first_time("die")) raise(SIGKILL);
        } else if (!strcmp(word, "refused")) {
            if (!rank && (kept = malloc(4 * left()))) return 9;
        } else if (!strcmp(word, "measure")) {
            measured = left();
        } else if (!strcmp(word, "finalize")) {
            is_finalized = !MPI_Finalize();
#ifdef MARKED
        } else if (!strcmp(word, "mark")) {
            ftcore_mark();
#endif
        } else if (!rank) {
            if (!(kept = take(word, (measured ? measured : left()) + count * MIB))) return perror(word), 8;
        }
        if (!is_finalized) MPI_Barrier(MPI_COMM_WORLD);
    }
    if (!rank) printf("= %ld\n", sum);
    return is_finalized ? 0 : MPI_Finalize();
}
