! Each rank counts on its neighbour, in a loop of its own length and a window in its own memory.
program free
  use, intrinsic :: iso_c_binding
  use ftcore
  implicit none
  integer(FTCORE_ADDRESS_KIND), parameter :: first = 0, bytes = 8
  real(c_double), target :: counter(1) = 0, one(1) = 1
  integer(c_int64_t) :: step
  integer :: rank, win

  call ftcore_init()
  call ftcore_comm_rank(rank)
  call ftcore_win_create(counter, bytes, 8, win)
  do while (ftcore_free_phases(100_c_int64_t*(rank + 1), step))
    if (step == FTCORE_FINISH) then
      call ftcore_verify(nint(counter(1)) == 100*(2 - rank), "a count was lost or doubled")
    else if (step /= FTCORE_SETUP) then
      call ftcore_win_lock(FTCORE_LOCK_EXCLUSIVE, 1 - rank, 0, win)
      call ftcore_accumulate(one, 1, FTCORE_DOUBLE, 1 - rank, first, 1, FTCORE_DOUBLE, FTCORE_SUM, win)
      call ftcore_win_unlock(1 - rank, win)
    end if
  end do
  call ftcore_finalize()
end program
