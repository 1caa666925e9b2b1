/* Times FFTW-MPI's three-dimensional complex transform at its best: measured plans, the spectrum
 * left transposed, and the faster of in place and out of place.
 *
 *     mpicc -O2 fftw.c -o fftw -lfftw3_mpi -lfftw3 -lm
 *     mpirun -n 2 ./fftw NX NY NZ [WISDOM_FILE]
 *
 * Prints the seconds that one transform takes, as the mean of a forward and a backward one in the
 * median round trip. The wisdom file spares later runs the planning. */
#include <fftw3-mpi.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROUND_TRIPS = 5 };

static void fail(const char *why) {
    fprintf(stderr, "fftw: %s\n", why);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double sample(ptrdiff_t index) { return (double)(index * 7919 % 1009) / 1009; }

static double time_transform(ptrdiff_t nx, ptrdiff_t ny, ptrdiff_t nz, int in_place) {
    ptrdiff_t planes, first_plane, rows, first_row;
    ptrdiff_t room = fftw_mpi_local_size_3d_transposed(nz, ny, nx, MPI_COMM_WORLD, &planes,
                                                       &first_plane, &rows, &first_row);
    fftw_complex *field = fftw_alloc_complex(room);
    fftw_complex *spectrum = in_place ? field : fftw_alloc_complex(room);
    if (!field || !spectrum) fail("out of memory");
    unsigned flags = FFTW_MEASURE | FFTW_DESTROY_INPUT;
    fftw_plan forward = fftw_mpi_plan_dft_3d(nz, ny, nx, field, spectrum, MPI_COMM_WORLD,
                                             FFTW_FORWARD, flags | FFTW_MPI_TRANSPOSED_OUT);
    fftw_plan backward = fftw_mpi_plan_dft_3d(nz, ny, nx, spectrum, field, MPI_COMM_WORLD,
                                              FFTW_BACKWARD, flags | FFTW_MPI_TRANSPOSED_IN);
    if (!forward || !backward) fail("no plan for this size");

    double *values = (double *)field, seconds[ROUND_TRIPS];
    ptrdiff_t count = 2 * planes * ny * nx;
    for (int trip = 0; trip < ROUND_TRIPS; trip++) {
        for (ptrdiff_t i = 0; i < count; i++) values[i] = sample(i);
        MPI_Barrier(MPI_COMM_WORLD);
        double start = MPI_Wtime();
        fftw_execute(forward);
        fftw_execute(backward);
        MPI_Barrier(MPI_COMM_WORLD);
        seconds[trip] = (MPI_Wtime() - start) / 2;
    }
    for (ptrdiff_t i = 0; i < count; i++)
        if (!(fabs(values[i] / nx / ny / nz - sample(i)) < 1e-9))
            fail("the round trip did not return the input");

    fftw_destroy_plan(forward);
    fftw_destroy_plan(backward);
    if (!in_place) fftw_free(spectrum);
    fftw_free(field);
    qsort(seconds, ROUND_TRIPS, sizeof *seconds, ascending);
    return seconds[ROUND_TRIPS / 2];
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    fftw_mpi_init();
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (argc != 4 && argc != 5) fail("usage: fftw NX NY NZ [WISDOM_FILE]");
    ptrdiff_t nx = atol(argv[1]), ny = atol(argv[2]), nz = atol(argv[3]);
    if (nx < 1 || ny < 1 || nz < 1) fail("every dimension must be at least 1");
    const char *wisdom = argc == 5 ? argv[4] : NULL;

    if (wisdom && rank == 0) fftw_import_wisdom_from_filename(wisdom);
    fftw_mpi_broadcast_wisdom(MPI_COMM_WORLD);
    double in_place = time_transform(nx, ny, nz, 1);
    double out_of_place = time_transform(nx, ny, nz, 0);
    fftw_mpi_gather_wisdom(MPI_COMM_WORLD);
    if (rank == 0) {
        if (wisdom) fftw_export_wisdom_to_filename(wisdom);
        printf("%.6f\n", fmin(in_place, out_of_place));
    }
    MPI_Finalize();
    return 0;
}
