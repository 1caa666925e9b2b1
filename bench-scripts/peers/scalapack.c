/* The peers of `ftrma pdgemm`: ScaLAPACK's pdgemm, and dgemm with no communication.
 *
 *     mpirun -n P*Q scalapack N P Q BLOCK
 *
 * prints the GFLOP/s of all ranks together for one N x N x N product. With BLOCK 0, every rank
 * instead makes one dgemm call of its share's size, (N/P) x (N/Q) x N, all at the same time.
 */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

void Cblacs_get(int context, int what, int *value);
void Cblacs_gridinit(int *context, const char *order, int rows, int columns);
void Cblacs_gridinfo(int context, int *rows, int *columns, int *row, int *column);
int numroc_(const int *n, const int *block, const int *owner, const int *first, const int *owners);
void descinit_(int *descriptor, const int *m, const int *n, const int *mb, const int *nb,
               const int *first_row, const int *first_column, const int *context, const int *ld,
               int *info);
void pdgemm_(const char *ta, const char *tb, const int *m, const int *n, const int *k,
             const double *alpha, const double *a, const int *ia, const int *ja, const int *da,
             const double *b, const int *ib, const int *jb, const int *db, const double *beta,
             double *c, const int *ic, const int *jc, const int *dc);
void dgemm_(const char *ta, const char *tb, const int *m, const int *n, const int *k,
            const double *alpha, const double *a, const int *lda, const double *b, const int *ldb,
            const double *beta, double *c, const int *ldc);

static void require(int holds, const char *otherwise) {
    if (!holds) {
        fprintf(stderr, "scalapack: %s\n", otherwise);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

/* Elements in [1, 2) / 3, which also maps every page before the clock starts. */
static double *matrix(int rows, int columns) {
    size_t count = (size_t)rows * (size_t)columns;
    double *elements = malloc((count + 1) * sizeof *elements);
    require(elements != NULL, "out of memory");
    for (size_t i = 0; i < count; i++)
        elements[i] = (1 + drand48()) / 3;
    return elements;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    require(argc == 5, "usage: scalapack N P Q BLOCK");
    int n = atoi(argv[1]), p = atoi(argv[2]), q = atoi(argv[3]), block = atoi(argv[4]);
    int rank, ranks;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    require(p > 0 && q > 0 && p * q == ranks, "P x Q must be the number of ranks");
    require(block >= 0 && n >= ranks * (block ? block : 1), "every rank must hold a block");

    const int zero = 0, one = 1;
    const double alpha = 1, beta = 0;
    int rows = n / p, columns = n / q, descriptor[9];
    if (block) {
        int context, row, column, info;
        Cblacs_get(-1, 0, &context);
        Cblacs_gridinit(&context, "Row", p, q);
        Cblacs_gridinfo(context, &p, &q, &row, &column);
        rows = numroc_(&n, &block, &row, &zero, &p);
        columns = numroc_(&n, &block, &column, &zero, &q);
        descinit_(descriptor, &n, &n, &block, &block, &zero, &zero, &context, &rows, &info);
        require(info == 0, "descinit failed");
    }
    double *a = matrix(rows, block ? columns : n), *b = matrix(block ? rows : n, columns);
    double *c = matrix(rows, columns);

    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    if (block)
        pdgemm_("N", "N", &n, &n, &n, &alpha, a, &one, &one, descriptor, b, &one, &one, descriptor,
                &beta, c, &one, &one, descriptor);
    else
        dgemm_("N", "N", &rows, &columns, &n, &alpha, a, &rows, b, &n, &beta, c, &rows);
    MPI_Barrier(MPI_COMM_WORLD);
    double seconds = MPI_Wtime() - start;

    /* The mean product of two elements is 1/4. */
    require(fabs(c[0] / n - 0.25) < 1 / sqrt(n), "the product is wrong");
    if (rank == 0)
        printf("%.1f\n", 2e-9 * n * n * n / seconds);
    MPI_Finalize();
    return 0;
}
