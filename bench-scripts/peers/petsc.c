/* PETSc's CG with Jacobi on a tenth of the 7-point Laplacian on a cube, with b = A·1, x = 0,
 * to 1e-8 on the unpreconditioned residual.
 *
 *     mpirun -n 2 petsc -edge 110 [-mat_type aij|sell|sbaij] [-ksp_cg_single_reduction]
 *
 * Prints one line of JSON. `seconds` covers KSPSolve alone, after a short solve that touches the work vectors.
 */
#include <petscksp.h>

static PetscErrorCode assemble(PetscInt edge, PetscBool symmetric, Mat *matrix) {
    const PetscInt order = edge * edge * edge, strides[3] = {1, edge, edge * edge};
    PetscInt first, end;
    Mat a;

    PetscFunctionBeginUser;
    PetscCall(MatCreate(PETSC_COMM_WORLD, &a));
    PetscCall(MatSetSizes(a, PETSC_DECIDE, PETSC_DECIDE, order, order));
    PetscCall(MatSetType(a, symmetric ? MATMPISBAIJ : MATMPIAIJ));
    /* PETSc ignores the call for the other type. */
    PetscCall(MatMPIAIJSetPreallocation(a, 7, NULL, 6, NULL));
    PetscCall(MatMPISBAIJSetPreallocation(a, 1, 4, NULL, 3, NULL));
    PetscCall(MatGetOwnershipRange(a, &first, &end));
    for (PetscInt row = first; row < end; row++) {
        PetscInt columns[7] = {row}, count = 1;
        const PetscScalar values[7] = {0.6, -0.1, -0.1, -0.1, -0.1, -0.1, -0.1};
        for (int axis = 0; axis < 3; axis++) {
            const PetscInt at = row / strides[axis] % edge;
            if (at > 0 && !symmetric) columns[count++] = row - strides[axis];
            if (at + 1 < edge) columns[count++] = row + strides[axis];
        }
        PetscCall(MatSetValues(a, 1, &row, count, columns, values, INSERT_VALUES));
    }
    PetscCall(MatAssemblyBegin(a, MAT_FINAL_ASSEMBLY));
    PetscCall(MatAssemblyEnd(a, MAT_FINAL_ASSEMBLY));
    PetscCall(MatSetOption(a, MAT_SPD, PETSC_TRUE));
    *matrix = a;
    PetscFunctionReturn(0);
}

int main(int argc, char **argv) {
    PetscInt edge = 110, iterations;
    char layout[32] = MATAIJ;
    PetscBool symmetric;
    PetscReal residual, norm;
    Mat a;
    Vec x, b, r;
    KSP solver;
    PC preconditioner;

    PetscCall(PetscInitialize(&argc, &argv, NULL, NULL));
    PetscCall(PetscOptionsGetInt(NULL, NULL, "-edge", &edge, NULL));
    PetscCall(PetscOptionsGetString(NULL, NULL, "-mat_type", layout, sizeof layout, NULL));
    PetscCall(PetscStrcmp(layout, MATSBAIJ, &symmetric));
    PetscCall(assemble(edge, symmetric, &a));
    if (!symmetric) PetscCall(MatConvert(a, layout, MAT_INPLACE_MATRIX, &a));
    PetscCall(MatCreateVecs(a, &x, &b));
    PetscCall(VecDuplicate(b, &r));
    PetscCall(VecSet(x, 1));
    PetscCall(MatMult(a, x, b));

    PetscCall(KSPCreate(PETSC_COMM_WORLD, &solver));
    PetscCall(KSPSetOperators(solver, a, a));
    PetscCall(KSPSetType(solver, KSPCG));
    PetscCall(KSPSetNormType(solver, KSP_NORM_UNPRECONDITIONED));
    PetscCall(KSPGetPC(solver, &preconditioner));
    PetscCall(PCSetType(preconditioner, PCJACOBI));
    PetscCall(KSPSetFromOptions(solver));
    PetscCall(KSPSetTolerances(solver, 1e-8, 0, PETSC_DEFAULT, 2));
    PetscCall(KSPSolve(solver, b, x));
    PetscCall(KSPSetTolerances(solver, 1e-8, 0, PETSC_DEFAULT, 100000));

    PetscCallMPI(MPI_Barrier(PETSC_COMM_WORLD));
    const double start = MPI_Wtime();
    PetscCall(KSPSolve(solver, b, x));
    const double seconds = MPI_Wtime() - start;

    PetscCall(KSPGetIterationNumber(solver, &iterations));
    PetscCall(MatResidual(a, b, x, r));
    PetscCall(VecNorm(r, NORM_2, &residual));
    PetscCall(VecNorm(b, NORM_2, &norm));
    PetscCall(PetscPrintf(PETSC_COMM_WORLD,
                          "{\"seconds\": %.6f, \"result\": {\"iterations\": %" PetscInt_FMT ", \"residual\": %e}}\n",
                          seconds, iterations, (double)(residual / norm)));

    PetscCall(KSPDestroy(&solver));
    PetscCall(VecDestroy(&r));
    PetscCall(VecDestroy(&b));
    PetscCall(VecDestroy(&x));
    PetscCall(MatDestroy(&a));
    return PetscFinalize();
}
