/* With LIBRARY a profiler, and without it a program for that to watch. */
#include "expect.h"

#ifdef LIBRARY
static int starts, sums, packs;

int MPI_Init(int *argc, char ***argv) { return starts++, PMPI_Init(argc, argv); }

int MPI_Allreduce(const void *own, void *sum, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    return sums++, PMPI_Allreduce(own, sum, count, type, op, comm);
}

/* Only the layer calls this. */
int MPI_Pack(const void *from, int count, MPI_Datatype type, void *to, int room, int *at, MPI_Comm comm) {
    return packs++, PMPI_Pack(from, count, type, to, room, at, comm);
}

int MPI_Finalize(void) {
    int rank;
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    PMPI_Allreduce(MPI_IN_PLACE, &sums, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) printf("%d start, %d sums, %d packs\n", starts, sums, packs);
    return PMPI_Finalize();
}
#else
int main(int argc, char **argv) {
    int ranks = 1, pair[2] = {0, 0};
    MPI_Datatype type;
    MPI_Init(&argc, &argv);
    MPI_Allreduce(MPI_IN_PLACE, &ranks, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    EXPECT(ranks == 2);
    MPI_Type_contiguous(2, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Bcast(pair, 1, type, 0, MPI_COMM_WORLD);
    MPI_Finalize();
}
#endif
