/* Work on files, shared among the ranks. It prints the seconds that the work took.
 *
 *   files stream MIB     writes that much in pieces of 1 MiB
 *   files small COUNT    makes that many short files
 *   files block COUNT    changes the first block of the file `long`, that many times
 *   files bounce COUNT   passes a word to and fro, with no file at all
 *
 * -DMARKED marks each piece. */
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef MARKED
#include <ftcore.h>
#else
#define ftcore_protect(...)
#define ftcore_mark()
#endif

#define CHECK(holds) ((holds) ? (void)0 : (perror(#holds), exit(1)))

static char piece[1 << 20], name[64];
static int rank, file;

static void stream(long step) {
    piece[0] = step;
    CHECK(write(file, piece, sizeof piece) == sizeof piece);
}

static void small(long step) {
    sprintf(name, "small-%d-%ld", rank, step);
    FILE *text = fopen(name, "w");
    CHECK(text && fprintf(text, "%ld\n", step) > 0 && fclose(text) == 0);
}

static void block(long step) {
    piece[0] = step;
    CHECK(rank || pwrite(file, piece, 4096, 0) == 4096);
}

static void bounce(long step) {
    if (rank == 0) MPI_Send(&step, 1, MPI_LONG, 1, 0, MPI_COMM_WORLD);
    MPI_Recv(&step, 1, MPI_LONG, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(&step, 1, MPI_LONG, 0, 0, MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
    int ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    CHECK(argc == 3);
    void (*work)(long) = !strcmp(argv[1], "stream") ? stream
                         : !strcmp(argv[1], "small") ? small
                         : !strcmp(argv[1], "block") ? block
                                                     : bounce;
    long step = 0, steps = atol(argv[2]) / (work == stream || work == small ? ranks : 1);
    memset(piece, 'x', sizeof piece);
    sprintf(name, "stream-%d", rank);
    if (work == stream) CHECK((file = open(name, O_WRONLY | O_CREAT | O_TRUNC, 0644)) >= 0);
    if (work == block && rank == 0) CHECK((file = open("long", O_RDWR)) >= 0);
    ftcore_protect("step", &step, sizeof step);

    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (; step < steps; step++) {
        ftcore_mark();
        work(step);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) printf("%f\n", MPI_Wtime() - start);
    return MPI_Finalize();
}
