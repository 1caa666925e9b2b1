! Heat on a ring, in an MPI program that keeps its own calls. After a death it is relaunched.
!
!   mpifort $(pkg-config --variable=fortran ftcore) heat_mpi.f90 $(pkg-config --libs ftcore) -o heat_mpi
!   ftrma run -n 3 --interval 10 --kill 1@25 -- ./heat_mpi
program heat_mpi
  use, intrinsic :: iso_c_binding
  use ftcore
  use mpi_f08
  implicit none
  integer, parameter :: cells = 1000, steps = 40
  integer :: rank, ranks, left, right, i
  integer, target :: step
  real(c_double), target :: u(0:cells + 1)

  call ftcore_init_mpi()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  left = modulo(rank - 1, ranks)
  right = modulo(rank + 1, ranks)

  u = [(modulo(rank*cells + i, 17), i=0, cells + 1)]
  step = 0
  call ftcore_protect("u", u)
  call ftcore_protect("step", step)

  ! A mark may change the counter, which a counted DO would not allow.
  do while (step < steps)
    call ftcore_mark()
    call MPI_Sendrecv(u(1), 1, MPI_DOUBLE_PRECISION, left, 0, u(cells + 1), 1, &
                      MPI_DOUBLE_PRECISION, right, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
    call MPI_Sendrecv(u(cells), 1, MPI_DOUBLE_PRECISION, right, 1, u(0), 1, &
                      MPI_DOUBLE_PRECISION, left, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
    u(1:cells) = 0.5d0*u(1:cells) + 0.25d0*(u(0:cells - 1) + u(2:cells + 1))
    step = step + 1
  end do
  call ftcore_digest(int(rank, c_int64_t), u(1:cells), 8_c_size_t*cells)
  call ftcore_finalize()
end program
