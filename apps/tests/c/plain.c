/* MPI programs that know nothing of ftcore. The argument chooses one. */
#define _GNU_SOURCE
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "first_time.h"
#include "trap.h"

static int rank, size;

static FILE *open_file(const char *name, const char *mode) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("FILES"), name);
    return fopen(path, mode);
}

/* A real SIGKILL, once a job for each round that DEATHS lists as RANK@ROUND. */
static void pass_round(int round) {
    char word[32];
    const char *deaths = getenv("DEATHS");
    snprintf(word, sizeof word, " %d@%d ", rank, round);
    if (deaths && strstr(deaths, word) && first_time(word)) raise(SIGKILL);
}

/* Multiplies 2x2 matrices, which does not commute. */
static void multiply(void *left, void *right, int *count, MPI_Datatype *type) {
    (void)type;
    for (unsigned *a = left, *b = right, i = 0; i < (unsigned)*count; i++, a += 4, b += 4) {
        unsigned c[4] = {a[0] * b[0] + a[1] * b[2], a[0] * b[1] + a[1] * b[3],
                         a[2] * b[0] + a[3] * b[2], a[2] * b[1] + a[3] * b[3]};
        memcpy(b, c, sizeof c);
    }
}

static void tour(void) {
    MPI_Comm ring, half;
    MPI_Datatype column, matrix;
    MPI_Op product;
    MPI_Win win;
    MPI_Request halo[2], request;
    int left, right, dims = size, wraps = 1, grid[4][4] = {{0}}, *parts = calloc(2 * size, sizeof(int));
    long cells[8] = {0}, one = 1, old, sum = 0;
    MPI_Cart_create(MPI_COMM_WORLD, 1, &dims, &wraps, 0, &ring);
    MPI_Cart_shift(ring, 0, 1, &left, &right);
    MPI_Comm_split(ring, rank % 2, -rank, &half);
    MPI_Type_vector(4, 1, 4, MPI_INT, &column);
    MPI_Type_contiguous(4, MPI_UNSIGNED, &matrix);
    MPI_Type_commit(&column);
    MPI_Type_commit(&matrix);
    MPI_Op_create(multiply, 0, &product);
    MPI_Recv_init(&grid[0][0], 1, column, left, 7, ring, &halo[0]);
    MPI_Ssend_init(&grid[0][3], 1, column, right, 7, ring, &halo[1]);
    MPI_Type_free(&column);
    MPI_Win_create(cells, sizeof cells, sizeof(long), MPI_INFO_NULL, ring, &win);
    for (int round = 0; round < 30; round++) {
        pass_round(round);
        for (int row = 0; row < 4; row++) grid[row][3] = (grid[row][0] * 3 + rank + row + round) % 1009;
        MPI_Startall(2, halo);
        MPI_Waitall(2, halo, (MPI_Status[2]){0});
        unsigned own[4] = {grid[1][0], 1, 1, rank}, all[4], before[4];
        MPI_Iallreduce(own, all, 1, matrix, product, ring, &request);
        MPI_Scan(own, before, 1, matrix, product, half);
        int sides[2];
        MPI_Neighbor_alltoall(&grid[2][2], 1, MPI_INT, sides, 1, MPI_INT, ring);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int peer = 0; peer < size; peer++) parts[peer] = sides[0] + peer;
        MPI_Alltoall(parts, 1, MPI_INT, parts + size, 1, MPI_INT, ring);
        long value = all[1] % 1000 + before[2] % 1000 + parts[size + left];
        MPI_Win_fence(0, win);
        MPI_Accumulate(&value, 1, MPI_LONG, right, round % 4, 1, MPI_LONG, MPI_SUM, win);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        MPI_Fetch_and_op(&one, &old, MPI_LONG, 0, 7, MPI_SUM, win);
        MPI_Win_unlock(0, win);
        long mine = cells[round % 4] + old;
        MPI_Reduce(&mine, &sum, 1, MPI_LONG, MPI_SUM, 0, MPI_COMM_WORLD);
        if (rank == 0) printf("= round %d: %ld\n", round, sum);
    }
    MPI_Win_free(&win);
}

/* Rank 0 polls for whichever worker is free, and says who did what and when. */
static void farm(void) {
    enum { TASKS = 60 };
    double note[2] = {-1, 0};
    MPI_Status status;
    for (int next = 0, done = 0, task; rank == 0 && done < size - 1;) {
        for (int found = 0; !found;) MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &found, &status);
        MPI_Recv(note, 2, MPI_DOUBLE, status.MPI_SOURCE, 0, MPI_COMM_WORLD, &status);
        if (note[0] >= 0) printf("= task %.0f by %d at %.9f\n", note[0], status.MPI_SOURCE, note[1]);
        task = next < TASKS ? next++ : (done++, -1);
        pass_round(task);
        MPI_Send(&task, 1, MPI_INT, status.MPI_SOURCE, 0, MPI_COMM_WORLD);
    }
    for (int task = 0, round = 0; rank > 0 && task >= 0; round++) {
        struct timespec now;
        for (double start = MPI_Wtime(); MPI_Wtime() - start < 1e-3;) continue;
        clock_gettime(CLOCK_REALTIME, &now);
        note[1] = now.tv_nsec * 1e-9;
        MPI_Send(note, 2, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
        pass_round(round);
        MPI_Recv(&task, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        note[0] = task;
    }
}

static void depends_on_pid(void) {
    long pid = syscall(SYS_getpid), first = 0, sum = 0;
    for (int round = 0; round < 10; round++) {
        pass_round(round);
        MPI_Allreduce(&pid, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
        if (round == 0) first = sum;
    }
    if (rank == 0) printf("= %s\n", sum == first ? "the same processes" : "mixed");
}

/* Sends more than it has filled, from memory that has held an address. */
static void sloppy(void) {
    for (int round = 0; round < 8; round++) {
        int len = 8 << 2 * round;
        pass_round(round);
        void *volatile *old = malloc(len * sizeof *old);
        for (int i = 0; i < len; i++) old[i] = (void *)old;
        free((void *)old);
        long *cells = round % 2 ? malloc(len * sizeof *cells) : round % 4 ? aligned_alloc(64, len * sizeof *cells)
                                                                          : realloc(malloc(8), len * sizeof *cells);
        cells[0] = round;
        MPI_Bcast(cells, len, MPI_LONG, 0, MPI_COMM_WORLD);
        if (rank == 1) printf("= %ld\n", cells[0]);
        free(cells);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Status empty = {.MPI_ERROR = 1};
    MPI_Request_get_status(MPI_REQUEST_NULL, &(int){0}, &empty);
    if (empty.MPI_ERROR != MPI_SUCCESS) puts("= an empty status has an error");
}

/* Rank 0 loads from its window while rank 1 adds to it, with nothing to order the two. */
static void races(void) {
    static volatile long cell;
    long one = 1, loads = 0, sum = 0;
    MPI_Win win;
    MPI_Win_create((void *)&cell, sizeof cell, sizeof cell, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    for (int round = 0; round < 6; round++) {
        pass_round(round);
        if (rank == 1) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
            MPI_Accumulate(&one, 1, MPI_LONG, 0, 0, 1, MPI_LONG, MPI_SUM, win);
            MPI_Win_unlock(0, win);
        }
        while (rank == 0 && cell <= round) loads++;
        long seen = loads;
        MPI_Bcast(&seen, 1, MPI_LONG, 0, MPI_COMM_WORLD);
        sum += seen;
    }
    long own = sum;
    MPI_Bcast(&sum, 1, MPI_LONG, 1, MPI_COMM_WORLD);
    if (rank == 0) printf("= %s\n", sum == own ? "the same counts" : "mixed");
    MPI_Win_free(&win);
}

/* Appends to a file of its own or of all, and counts its runs in one that it reads first. */
static void files(int is_shared) {
    char name[32];
    int runs = 0;
    FILE *file = rank == 0 ? open_file("runs", "r") : NULL;
    if (file && (fscanf(file, "%d", &runs) != 1 || fclose(file) != 0)) MPI_Abort(MPI_COMM_WORLD, 9);
    snprintf(name, sizeof name, "log-%d", is_shared ? 0 : rank);
    for (int round = 0; round < 6; round++) {
        pass_round(round);
        for (int turn = 0; turn < size; turn++) {
            if (turn == rank && (file = open_file(name, "a"))) fprintf(file, "%d%d ", round, rank), fclose(file);
            MPI_Barrier(MPI_COMM_WORLD);
        }
        if (rank == 0 && round == 1 && (file = open_file("runs", "w"))) fprintf(file, "%d", runs + 1), fclose(file);
    }
}

static void trapped(void) {
    char path[4096];
    MPI_File file;
    snprintf(path, sizeof path, "%s/parallel", getenv("FILES"));
    if (rank == 0) puts("= before");
    MPI_Barrier(MPI_COMM_WORLD);
    spring_trap();
    MPI_File_open(MPI_COMM_WORLD, path, MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    MPI_File_write_at_all(file, rank, &"abcdefgh"[rank], 1, MPI_CHAR, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
    pass_round(0);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) printf("= after, on %d ranks\n", size);
}

int main(int argc, char **argv) {
    puts("= starting");
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (!strcmp(argv[1], "tour")) tour();
    if (!strcmp(argv[1], "farm")) farm();
    if (!strcmp(argv[1], "pid")) depends_on_pid();
    if (!strcmp(argv[1], "race")) races();
    if (!strcmp(argv[1], "sloppy")) sloppy();
    if (!strcmp(argv[1], "files") || !strcmp(argv[1], "shared")) files(argv[1][0] == 's');
    if (!strcmp(argv[1], "trap")) trapped();
    if (!strcmp(argv[1], "crash")) printf("= last words of %d\n", rank), raise(rank == 1 ? SIGSEGV : 0);
    if (!strcmp(argv[1], "deadlock")) MPI_Recv(NULL, 0, MPI_INT, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Finalize();
    if (rank == 0) printf("= ended");
    return 0;
}
