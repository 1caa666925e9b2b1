! The calls whose Fortran wrappers look past MPI's C interface. It runs on three ranks.
module checks
  implicit none
  integer :: deleted = 0
contains
  subroutine expect(holds, what)
    use mpi_f08
    logical, intent(in) :: holds
    character(*), intent(in) :: what
    if (holds) return
    write (0, *) "wrong: ", what
    call MPI_Abort(MPI_COMM_WORLD, 9)
  end subroutine

  subroutine add_state(comm, key, state, old, new, is_copied, error)
    use mpi
    integer :: comm, key, error
    integer(MPI_ADDRESS_KIND) :: state, old, new
    logical :: is_copied
    new = old + state
    is_copied = comm == MPI_COMM_WORLD .and. key /= MPI_KEYVAL_INVALID
    error = MPI_SUCCESS
  end subroutine

  ! It may still communicate.
  subroutine sum_at_end(comm, key, own, state, error)
    use mpi
    integer :: comm, key, error
    integer(MPI_ADDRESS_KIND) :: own, state
    ! Open MPI passes any number here.
    if (comm /= MPI_COMM_SELF) continue
    call expect(key /= MPI_KEYVAL_INVALID .and. state == 5, "deletion")
    deleted = int(own)
    call MPI_Allreduce(MPI_IN_PLACE, deleted, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
  end subroutine

  subroutine with_f08()
    use mpi_f08
    type(MPI_Comm) :: ring
    type(MPI_Datatype) :: types(4)
    type(MPI_Request) :: request
    type(MPI_Group) :: group, others
    type(MPI_Win) :: win
    integer, target, asynchronous :: sent(4), got(4)
    integer :: rank, i, key, ones(4), peers(4), starts(3)
    integer(MPI_ADDRESS_KIND) :: places(4), answer, zero
    logical :: is_set
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    ! Four neighbours, which is more than there are ranks.
    peers = [modulo(rank - 1, 3), modulo(rank + 1, 3), rank, rank]
    types = MPI_INTEGER; ones = 1; starts = [0, 4, 8]; places = [0, 4, 8, 12]; zero = 0
    call MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 4, peers, ones, 4, peers, ones, MPI_INFO_NULL, .false., ring)
    sent = [(10 * rank + i, i = 0, 3)]
    call MPI_Alltoallw(sent, ones, starts, types, got, ones, starts, types, ring)
    call expect(all(got(:3) == [0, 10, 20] + rank), "MPI_Alltoallw")
    call MPI_Ialltoallw(MPI_IN_PLACE, ones, starts, types, got, ones, starts, types, ring, request)
    call MPI_Wait(request, MPI_STATUS_IGNORE)
    call expect(all(got(:3) == sent(:3)), "MPI_Ialltoallw")
    got = -1
    call MPI_Neighbor_alltoallw(sent, ones, places, types, got, ones, places, types, ring)
    call expect(all(got == 10 * peers + [1, 0, 2, 3]), "MPI_Neighbor_alltoallw")
    got = -1
    call MPI_Ineighbor_alltoallw(sent, ones, places, types, got, ones, places, types, ring, request)
    call MPI_Wait(request, MPI_STATUS_IGNORE)
    call expect(all(got == 10 * peers + [1, 0, 2, 3]), "MPI_Ineighbor_alltoallw")

    call MPI_Comm_group(ring, group)
    call MPI_Group_excl(group, 1, [0], others)
    call MPI_Group_rank(others, i)
    call expect(i == merge(MPI_UNDEFINED, rank - 1, rank == 0), "MPI_Group_rank")
    call MPI_Group_free(others)

    call MPI_Comm_get_attr(ring, MPI_TAG_UB, answer, is_set)
    call expect(is_set .and. answer >= 32767, "MPI_TAG_UB")
    call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, zero)
    call MPI_Comm_set_attr(MPI_COMM_WORLD, key, places(4))
    call MPI_Comm_dup(MPI_COMM_WORLD, ring)
    call MPI_Comm_get_attr(ring, key, answer, is_set)
    call expect(is_set .and. answer == 12, "MPI_COMM_DUP_FN")

    call MPI_Win_create(got, places(4), 4, MPI_INFO_NULL, ring, win)
    call MPI_Win_get_attr(win, MPI_WIN_SIZE, answer, is_set)
    call expect(is_set .and. answer == 12, "MPI_WIN_SIZE")
    call MPI_Win_get_attr(win, MPI_WIN_BASE, answer, is_set)
    answer = answer - loc(got)
    call expect(is_set .and. answer == 0, "MPI_WIN_BASE")
    call MPI_Win_get_attr(win, MPI_WIN_CREATE_FLAVOR, answer, is_set)
    call expect(is_set .and. answer == MPI_WIN_FLAVOR_CREATE, "MPI_WIN_CREATE_FLAVOR")
    call MPI_Win_get_attr(win, MPI_WIN_DISP_UNIT, answer, is_set)
    call expect(is_set .and. answer == 4, "MPI_WIN_DISP_UNIT")
    call MPI_Win_free(win)
  end subroutine
end module

program wrappers
  use checks
  use mpi
  implicit none
  integer :: rank, error, key, old_key, copy, short, sent(3), got(3), ones(3), starts(3), types(3)
  integer(MPI_ADDRESS_KIND) :: answer, state
  logical :: is_set
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call with_f08()

  sent = rank; ones = 1; starts = [0, 4, 8]; types = MPI_INTEGER
  call MPI_Alltoallw(sent, ones, starts, types, got, ones, starts, types, MPI_COMM_WORLD, error)
  call expect(all(got == [0, 1, 2]), "MPI_Alltoallw of the world")
  call MPI_Allgatherv(sent, 1, MPI_INTEGER, got, ones, [2, 1, 0], MPI_INTEGER, MPI_COMM_WORLD, error)
  call expect(all(got == [2, 1, 0]), "MPI_Allgatherv")

  state = 5; answer = 2_MPI_ADDRESS_KIND**40
  call MPI_Comm_create_keyval(add_state, MPI_COMM_NULL_DELETE_FN, key, state, error)
  call MPI_Comm_set_attr(MPI_COMM_WORLD, key, answer, error)
  call MPI_Keyval_create(MPI_DUP_FN, MPI_NULL_DELETE_FN, old_key, 0, error)
  call MPI_Attr_put(MPI_COMM_WORLD, old_key, -7, error)
  call MPI_Comm_dup(MPI_COMM_WORLD, copy, error)
  call MPI_Comm_get_attr(copy, key, answer, is_set, error)
  call expect(is_set .and. answer == 2_MPI_ADDRESS_KIND**40 + 5, "a copy")
  call MPI_Attr_get(copy, old_key, short, is_set, error)
  call expect(is_set .and. short == -7, "a copy of MPI-1's")
  call MPI_Attr_get(copy, MPI_APPNUM, short, is_set, error)
  call expect(is_set .and. short == 0, "MPI_APPNUM")

  call MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, sum_at_end, key, state, error)
  answer = rank + 1
  call MPI_Comm_set_attr(MPI_COMM_SELF, key, answer, error)
  call MPI_Finalize(error)
  if (deleted /= 6) error stop "no deletion at the end"
end program
