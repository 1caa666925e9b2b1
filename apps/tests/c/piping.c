/* Gives a line of each step to a child, which counts them once the pipe has closed. */
#include <ftcore.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <sys/wait.h>

int main(void) {
    int ends[2], step = 0;
    if (pipe(ends) != 0) return 9;
    if (fork() == 0) {
        dup2(ends[0], 0), close(ends[1]);
        execlp("wc", "wc", "-l", (char *)NULL);
        abort();
    }
    MPI_Init(NULL, NULL);
    ftcore_protect("step", &step, sizeof step);
    for (; step < 3; step++) ftcore_mark(), dprintf(ends[1], "%d\n", step);
    close(ends[1]), wait(NULL);
    MPI_Finalize();
}
