! Both of MPI's Fortran modules, with requests that Open MPI's bindings look into.
subroutine pass_on(value, from, to)
  use mpi
  integer :: value, from, to, sent, requests(2), index, ierror
  sent = value
  call MPI_Irecv(value, 1, MPI_INTEGER, from, 0, MPI_COMM_WORLD, requests(1), ierror)
  call MPI_Isend(sent, 1, MPI_INTEGER, to, 0, MPI_COMM_WORLD, requests(2), ierror)
  call MPI_Waitany(2, requests, index, MPI_STATUS_IGNORE, ierror)
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, ierror)
end subroutine

program ring
  use mpi_f08
  implicit none
  integer :: rank, ranks, round, value
  double precision :: start
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  value = rank
  do round = 1, 100
    start = MPI_Wtime()
    do while (MPI_Wtime() - start < 3d-3)
    end do
    call pass_on(value, mod(rank + ranks - 1, ranks), mod(rank + 1, ranks))
    value = mod(value * (rank + 2) + round, 1000)
    call MPI_Allreduce(MPI_IN_PLACE, value, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
    if (rank == 0) print '(a, i4, i6)', '= round', round, value
  end do
  call MPI_Finalize()
end program
