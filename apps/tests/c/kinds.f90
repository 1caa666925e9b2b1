! Predefined operators on Fortran's types, on 2 ranks.
program kinds
  use mpi
  implicit none
  integer, parameter :: quad = selected_real_kind(33)
  integer :: rank, ierror, tiny_type
  real(quad) :: third(2)
  complex(quad) :: z(1)
  logical :: flags(2)
  integer(1) :: bytes(70)

  call MPI_Init(ierror)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierror)

  third = (rank + 1) / 3.0_quad
  call MPI_Allreduce(MPI_IN_PLACE, third, 2, MPI_REAL16, MPI_SUM, MPI_COMM_WORLD, ierror)
  if (any(abs(third - (1 / 3.0_quad + 2 / 3.0_quad)) > 0)) error stop 'the sum of REAL*16'
  third = [1 + rank * epsilon(third), -1 - rank * epsilon(third)]
  call MPI_Allreduce(MPI_IN_PLACE, third, 2, MPI_REAL16, MPI_MAX, MPI_COMM_WORLD, ierror)
  if (any(abs(third - [1 + epsilon(third), -1.0_quad]) > 0)) error stop 'the maximum of REAL*16'
  z = cmplx(1 + rank, 2, quad)
  call MPI_Allreduce(MPI_IN_PLACE, z, 1, MPI_COMPLEX32, MPI_PROD, MPI_COMM_WORLD, ierror)
  if (abs(z(1) - cmplx(-2, 6, quad)) > 0) error stop 'the product of COMPLEX*32'

  flags = [.true., rank == 0]
  call MPI_Allreduce(MPI_IN_PLACE, flags, 2, MPI_LOGICAL, MPI_LAND, MPI_COMM_WORLD, ierror)
  if (.not. flags(1) .or. flags(2)) error stop 'LOGICAL'
  bytes = 100
  call MPI_Type_create_f90_integer(2, tiny_type, ierror)
  call MPI_Allreduce(MPI_IN_PLACE, bytes, 70, tiny_type, MPI_SUM, MPI_COMM_WORLD, ierror)
  if (any(bytes /= -56)) error stop 'a kind of INTEGER'
  call MPI_Finalize(ierror)
end program
