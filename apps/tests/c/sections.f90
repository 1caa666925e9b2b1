! Array sections with a stride, and FTCORE_IN_PLACE, as mpi_f08 allows them.
program sections
  use, intrinsic :: iso_c_binding
  use ftcore
  implicit none
  integer :: rank, win, grid(2, 3)
  integer, pointer :: cells(:)
  integer(c_int64_t) :: step
  type(c_ptr) :: base

  call ftcore_init()
  call ftcore_comm_rank(rank)
  call ftcore_win_allocate(12_FTCORE_ADDRESS_KIND, 4, base, win)
  call c_f_pointer(base, cells, [3])
  do while (ftcore_loop(1_c_int64_t, step))
    grid = reshape([1, 2, 3, 4, 5, 6], [2, 3]) + 10*rank
    call ftcore_put(grid(1, :), 3, FTCORE_INTEGER, 1 - rank, 0_FTCORE_ADDRESS_KIND, 3, &
        FTCORE_INTEGER, win)
    call ftcore_win_fence(FTCORE_MODE_NOSUCCEED, win)
    call ftcore_verify(all(cells == [1, 3, 5] + 10*(1 - rank)), "a row was put wrongly")
    call ftcore_allreduce(FTCORE_IN_PLACE, grid(2, :), 3, FTCORE_INTEGER, FTCORE_SUM)
    call ftcore_bcast(grid(1, :), 3, FTCORE_INTEGER, 1)
    call ftcore_verify(all(pack(grid, .true.) == [11, 14, 13, 18, 15, 22]), "a row is wrong")
  end do
  call ftcore_finalize()
end program
