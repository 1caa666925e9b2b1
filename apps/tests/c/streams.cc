// A marked program whose streams stay open, and are never flushed.
#define MPICH_SKIP_MPICXX
#define OMPI_SKIP_MPICXX
#include <ftcore.h>
#include <mpi.h>

#include <fstream>
#include <iostream>
#include <vector>

int main(int argc, char **argv) {
    int rank, step = 0, one = 0, other = 0;
    std::ios::sync_with_stdio(false);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    std::ifstream input("numbers");
    std::vector<std::ofstream> outputs;
    for (auto name : {"first", "second"})
        if (rank == 0) outputs.emplace_back(name), outputs.back() << "head";
    ftcore_protect("step", &step, sizeof step);
    for (; step < 30; step++) {
        ftcore_mark();
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank > 0) continue;
        input >> one, std::cin >> other;
        for (auto &output : outputs) output << ' ' << one;
        std::cin.tie(nullptr);
        std::cout << "= " << one + other << '\n';
    }
    return MPI_Finalize();
}
