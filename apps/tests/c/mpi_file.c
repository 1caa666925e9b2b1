/* A marked program that keeps an MPI file open, and writes to it by its `pointer` or at `offsets`. */
#include <ftcore.h>
#include <mpi.h>
#include <string.h>

int main(int argc, char **argv) {
    int rank, step = 0;
    MPI_File file;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_File_open(MPI_COMM_WORLD, "parallel", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    MPI_File_set_view(file, 30 * rank, MPI_CHAR, MPI_CHAR, "native", MPI_INFO_NULL);
    ftcore_protect("step", &step, sizeof step);
    for (; step < 30; step++) {
        ftcore_mark();
        char letter = 'A' + step;
        if (!strcmp(argv[1], "pointer")) MPI_File_write_all(file, &letter, 1, MPI_CHAR, MPI_STATUS_IGNORE);
        else MPI_File_write_at_all(file, step, &letter, 1, MPI_CHAR, MPI_STATUS_IGNORE);
    }
    MPI_File_close(&file);
    return MPI_Finalize();
}
