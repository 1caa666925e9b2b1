/* An MPI program whose constants look like the names of another kind of program. With -DMARKED it
 * has a marked loop. It defines no dynamic symbol, so with -no-pie its hash table is empty. */
#include <mpi.h>
#include <unistd.h>
#ifdef MARKED
#include <ftcore.h>
#endif

const char names[] =
    "FTCORE_SUPERVISOR\0libftcore.so.0\0ftcore_init_mpi\0libftcore-shmem.so.0\0ftcore_mark\0";

int main(int argc, char **argv) {
    if (write(STDERR_FILENO, "first line\n", 11) != 11) return 1;
    MPI_Init(&argc, &argv);
#ifdef MARKED
    int pass = 0;
    ftcore_protect("pass", &pass, sizeof pass);
    for (; pass < 3; pass++) ftcore_mark();
#endif
    return MPI_Finalize();
}
