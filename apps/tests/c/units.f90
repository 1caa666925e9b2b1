! A marked program whose units stay open, but for a long file that it opens to add to.
program units
  use ftcore
  use mpi_f08
  implicit none
  integer, target :: step
  integer :: rank, input, one, other
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  open (newunit=input, file='numbers', status='old')
  read (input, *) one
  if (rank == 0) then
    open (10, file='lines', status='replace')
    open (11, file='record', access='direct', recl=4)
    write (11, rec=1) 0
    open (12, file='history', status='replace')
    write (12, '(a)') (repeat('.', 999), step=1, 1100)
    close (12)
  end if
  step = 0
  call ftcore_protect("step", step)
  do while (step < 30)
    call ftcore_mark()
    call MPI_Barrier(MPI_COMM_WORLD)
    read (input, *) one
    if (rank == 0) then
      read (*, *) other
      write (10, *) one, other
      read (11, rec=1) other
      write (11, rec=1) one + other
      flush (11)
      open (12, file='history', action='write', position='append')
      write (12, *) step
      close (12)
      print '(a, i0)', '= ', other
    end if
    step = step + 1
  end do
  call MPI_Finalize()
end program
