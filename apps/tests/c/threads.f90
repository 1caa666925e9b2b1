! OpenMP threads, and units of several kinds that stay open. It has no marks. An argument gives its steps.
program threads
  use mpi
  implicit none
  integer, parameter :: n = 200000
  integer :: rank, ranks, error, level, step, steps, i, log, scratch, last, lines
  integer(8) :: cells(n), own, total
  character(20) :: text

  call MPI_Init_thread(MPI_THREAD_FUNNELED, level, error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  call get_command_argument(1, text)
  read (text, *) steps
  write (text, '(i0)') rank
  open (newunit=log, file='log-'//trim(text), status='replace')
  open (20, file='direct-'//trim(text), access='direct', recl=4)
  open (newunit=scratch, status='scratch')
  write (20, rec=1) 0
  cells = [(i + rank, i=1, n)]
  total = 1
  do step = 1, steps
    own = 0
    !$omp parallel do reduction(+:own) num_threads(2)
    do i = 1, n
      cells(i) = mod(cells(i)*31 + total, 1000003_8)
      own = own + cells(i)
    end do
    call MPI_Allreduce(own, total, 1, MPI_INTEGER8, MPI_SUM, MPI_COMM_WORLD, error)
    read (20, rec=1) last
    write (20, rec=1) last + 1
    write (log, '(i6, i16)') step, total
    write (scratch, *) step
  end do
  rewind (scratch)
  do lines = 0, steps
    read (scratch, *, iostat=error) i
    if (error /= 0) exit
  end do
  read (20, rec=1) last
  if (rank == 0) print '(a, i0, 1x, i0, 1x, i0)', '= ', last, lines, total
  call MPI_Finalize(error)
end program
