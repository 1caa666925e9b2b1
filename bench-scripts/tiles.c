// Writes a square array of doubles to one file with a collective call. Each rank has a tile in each row of tiles.
//
//   tiles FILE EDGE WIDTH
#include <mpi.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    if (argc < 4) return 2;
    int rank, ranks, edge = atoi(argv[2]), bytes;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int kinds[] = {MPI_DISTRIBUTE_NONE, MPI_DISTRIBUTE_CYCLIC}, widths[] = {MPI_DISTRIBUTE_DFLT_DARG, atoi(argv[3])};
    MPI_Datatype tiles;
    MPI_Type_create_darray(ranks, rank, 2, (int[]){edge, edge}, kinds, widths, (int[]){1, ranks}, MPI_ORDER_C, MPI_DOUBLE, &tiles);
    MPI_Type_commit(&tiles);
    MPI_Type_size(tiles, &bytes);
    double *own = malloc(bytes);
    for (int cell = 0; cell < bytes / 8; cell++) own[cell] = cell + 0.5 * rank;
    MPI_File file;
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(MPI_COMM_WORLD, argv[1], MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    MPI_File_set_view(file, 0, MPI_DOUBLE, tiles, "native", MPI_INFO_NULL);
    MPI_File_write_all(file, own, bytes / 8, MPI_DOUBLE, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
    return MPI_Finalize();
}
