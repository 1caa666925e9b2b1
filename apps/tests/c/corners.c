/* Corners of MPI, for 2 ranks. The argument names one, and a wrong value ends the job. */
#include <fenv.h>
#include <mpi.h>
#include <string.h>

#include "file_checks.h"

#define WORLD MPI_COMM_WORLD

static int rank;

static int class_of(int code) {
    MPI_Error_class(code, &code);
    return code;
}

/* One element that no `int` can measure. Its halves change places on the way. */
static void long_element(void) {
    int half = (1 << 27) + 4;
    double *values = calloc(2 * (size_t)half, sizeof *values);
    MPI_Datatype type;
    MPI_Type_create_indexed_block(2, half, (int[]){rank ? half : 0, rank ? 0 : half}, MPI_DOUBLE, &type);
    MPI_Type_commit(&type);
    if (rank == 0) {
        values[0] = 1, values[2 * half - 1] = 2;
        CHECK(MPI_Send(values, 1, type, 1, 0, WORLD) == 0);
    } else {
        CHECK(MPI_Recv(values, 1, type, 0, 0, WORLD, MPI_STATUS_IGNORE) == 0);
        CHECK(values[half] == 1 && values[half - 1] == 2);
    }
}

static void errors(void) {
    double own[2] = {rank, 0}, result[2] = {0};
    MPI_Datatype uncommitted;
    MPI_Win window;
    CHECK(class_of(MPI_Allreduce(own, result, 1, MPI_C_DOUBLE_COMPLEX, MPI_MAX, WORLD)) == MPI_ERR_OP);
    MPI_Type_contiguous(2, MPI_DOUBLE, &uncommitted);
    CHECK(class_of(MPI_Send(own, 1, uncommitted, !rank, 0, WORLD)) == MPI_ERR_TYPE);
    MPI_Win_create(result, sizeof result, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    MPI_Win_fence(0, window);
    CHECK(class_of(MPI_Accumulate(own, 1, MPI_DOUBLE, !rank, 0, 1, MPI_DOUBLE, MPI_BXOR, window)) == MPI_ERR_OP);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
}

/* The target has never made the type. */
static void fortran_kind(void) {
    double sum = 1, more = 2;
    MPI_Datatype kind;
    MPI_Win window;
    MPI_Win_create(&sum, sizeof sum, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);
    if (rank == 1) MPI_Type_create_f90_real(15, 300, &kind);
    if (rank == 1) CHECK(MPI_Accumulate(&more, 1, kind, 0, 0, 1, kind, MPI_SUM, window) == 0);
    MPI_Win_fence(0, window);
    CHECK(sum == (rank ? 1 : 3));
    MPI_Win_free(&window);
}

/* Enough for the logs to take fresh memory. */
static void floating_point_flags(void) {
    static long own[8192], sum[8192];
    feclearexcept(FE_ALL_EXCEPT);
    for (int i = 0; i < 300; i++) MPI_Allreduce(own, sum, 8192, MPI_LONG, MPI_SUM, WORLD);
#ifdef MPICH
    /* It raises this one under its own launcher too. */
    feclearexcept(FE_INEXACT);
#endif
    CHECK(fetestexcept(FE_ALL_EXCEPT) == 0);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    if (!strcmp(argv[1], "long_element")) long_element();
    else if (!strcmp(argv[1], "errors")) errors();
    else if (!strcmp(argv[1], "fortran_kind")) fortran_kind();
    else CHECK(!strcmp(argv[1], "floating_point_flags")), floating_point_flags();
    return MPI_Finalize();
}
