! Heat on a ring of images, each of which fetches its neighbours' edges. It leaves a file for each image.
program coarrays
  implicit none
  integer, parameter :: rows = 400, columns = 400
  real(8), allocatable :: u(:, :)[:], next(:, :)
  real(8) :: total
  integer :: step, steps, left, right, unit, row
  character(32) :: text

  call get_command_argument(1, text)
  read (text, *) steps
  left = modulo(this_image() - 2, num_images()) + 1
  right = modulo(this_image(), num_images()) + 1
  allocate (u(rows, 0:columns + 1)[*], next(rows, columns))
  u = spread([(sin(real(row * this_image(), 8)) + this_image(), row = 1, rows)], 2, columns + 2)
  write (text, '("heat-", i0)') this_image()
  open (newunit=unit, file=text, status='replace')
  do step = 1, steps
    sync all
    u(:, 0) = u(:, columns)[left]
    u(:, columns + 1) = u(:, 1)[right]
    sync all
    next = (u(:, 0:columns - 1) + u(:, 2:columns + 1) + cshift(u(:, 1:columns), 1) + u(:, 1:columns)) / 4
    u(:, 1:columns) = next
    if (modulo(step, 100) /= 0) cycle
    total = sum(next**2)
    write (unit, *) step, total
    call co_sum(total)
    if (this_image() == 1) print '("step ", i0, es22.14)', step, total
  end do
end program
