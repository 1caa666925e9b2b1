! Heat on a ring, with one-sided calls. When a rank dies, only that rank goes back.
!
!   gfortran $(pkg-config --variable=fortran ftcore) heat_rma.f90 $(pkg-config --libs ftcore) -o heat_rma
!   ftrma run -n 3 --interval 10 --kill 1@25 -- ./heat_rma
program heat_rma
  use, intrinsic :: iso_c_binding
  use ftcore
  implicit none
  integer(FTCORE_ADDRESS_KIND), parameter :: cells = 1000, first = 0
  integer(c_int64_t), parameter :: steps = 40
  integer(c_int64_t) :: step, i
  integer :: rank, ranks, left, right, win
  type(c_ptr) :: base
  real(c_double), pointer :: memory(:), u(:)

  call ftcore_init()
  call ftcore_comm_rank(rank)
  call ftcore_comm_size(ranks)
  left = modulo(rank - 1, ranks)
  right = modulo(rank + 1, ranks)

  call ftcore_win_allocate(8*(cells + 2), 8, base, win)
  call c_f_pointer(base, memory, [cells + 2])
  u(0:) => memory
  u(1:cells) = [(modulo(rank*cells + i, 17_c_int64_t), i=1, cells)]

  do while (ftcore_loop(steps, step))
    call ftcore_put(u(1), 1, FTCORE_DOUBLE, left, cells + 1, 1, FTCORE_DOUBLE, win)
    call ftcore_put(u(cells), 1, FTCORE_DOUBLE, right, first, 1, FTCORE_DOUBLE, win)
    call ftcore_win_fence(0, win)
    u(1:cells) = 0.5d0*u(1:cells) + 0.25d0*(u(0:cells - 1) + u(2:cells + 1))
    if (step == steps - 1) call ftcore_digest(int(rank, c_int64_t), u(1:cells), 8*cells)
  end do
  call ftcore_win_free(win)
  call ftcore_finalize()
end program
