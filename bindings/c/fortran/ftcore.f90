! ftcore for Fortran 2018. ftcore.h describes each call.
!
! As in mpi_f08, calls are subroutines whose last argument is an optional ierror. A buffer that a later
! call writes (a protected one, or a get's) must be contiguous, and needs the TARGET attribute.
module ftcore
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env, only: output_unit
  implicit none
  private

  public :: ftcore_init, ftcore_init_mpi, ftcore_finalize, ftcore_abort, ftcore_comm_rank, &
      ftcore_comm_size, ftcore_loop, ftcore_phases, ftcore_stop, ftcore_mark, ftcore_checkpoint_all, &
      ftcore_query_fault, ftcore_restart_ranks, ftcore_restore_all, ftcore_win_allocate, &
      ftcore_win_free, ftcore_put, ftcore_get, ftcore_accumulate, ftcore_get_accumulate, &
      ftcore_fetch_and_op, ftcore_compare_and_swap, ftcore_win_fence, ftcore_win_lock, &
      ftcore_win_unlock, ftcore_win_lock_all, ftcore_win_unlock_all, ftcore_win_flush, &
      ftcore_win_flush_all, ftcore_win_sync, ftcore_win_post, ftcore_win_start, ftcore_win_complete, &
      ftcore_win_wait, ftcore_barrier, ftcore_bcast, ftcore_reduce, ftcore_allreduce, ftcore_gather, &
      ftcore_allgather, ftcore_alltoall, ftcore_print, ftcore_digest, ftcore_verify, ftcore_wtime, &
      ftcore_random, ftcore_protect, ftcore_protect_resizable, ftcore_error_message, &
      ftcore_free_loop, ftcore_free_phases, ftcore_restarted, ftcore_win_create

  integer, parameter, public :: FTCORE_ADDRESS_KIND = c_intptr_t
  integer, parameter, public :: FTCORE_SUCCESS = 0
  integer, parameter, public :: FTCORE_ERR_PROGRAM = 1
  integer, parameter, public :: FTCORE_ERR_INPUT = 2
  integer, parameter, public :: FTCORE_ERR_LOST = 3
  integer, parameter, public :: FTCORE_FAILURE = 4
  integer, parameter, public :: FTCORE_FINISHED = 5
  integer, parameter, public :: FTCORE_HOLE = 6
  integer(c_int64_t), parameter, public :: FTCORE_FOREVER = -1
  integer(c_int64_t), parameter, public :: FTCORE_SETUP = -1
  integer(c_int64_t), parameter, public :: FTCORE_FINISH = -2
  integer, parameter, public :: FTCORE_WIN_NULL = 0
  integer, parameter, public :: FTCORE_PROC_NULL = -2
  integer, parameter, public :: FTCORE_LOCK_EXCLUSIVE = 1
  integer, parameter, public :: FTCORE_LOCK_SHARED = 2
  integer, parameter, public :: FTCORE_MODE_NOCHECK = 1
  integer, parameter, public :: FTCORE_MODE_NOPRECEDE = 2
  integer, parameter, public :: FTCORE_MODE_NOPUT = 4
  integer, parameter, public :: FTCORE_MODE_NOSTORE = 8
  integer, parameter, public :: FTCORE_MODE_NOSUCCEED = 16
  integer, parameter, public :: FTCORE_BYTE = 1
  integer, parameter, public :: FTCORE_INT32_T = 2
  integer, parameter, public :: FTCORE_UINT32_T = 3
  integer, parameter, public :: FTCORE_INT64_T = 4
  integer, parameter, public :: FTCORE_UINT64_T = 5
  integer, parameter, public :: FTCORE_FLOAT = 6
  integer, parameter, public :: FTCORE_DOUBLE = 7
  integer, parameter, public :: FTCORE_INT = 2
  integer, parameter, public :: FTCORE_LONG = 4
  integer, parameter, public :: FTCORE_INT8_T = 8
  integer, parameter, public :: FTCORE_UINT8_T = 9
  integer, parameter, public :: FTCORE_INT16_T = 10
  integer, parameter, public :: FTCORE_UINT16_T = 11
  integer, parameter, public :: FTCORE_CHAR = 8
  integer, parameter, public :: FTCORE_UNSIGNED_CHAR = 9
  integer, parameter, public :: FTCORE_SHORT = 10
  integer, parameter, public :: FTCORE_UNSIGNED_SHORT = 11
  integer, parameter, public :: FTCORE_UNSIGNED = 3
  integer, parameter, public :: FTCORE_UNSIGNED_LONG = 5
  integer, parameter, public :: FTCORE_LONG_LONG = 4
  integer, parameter, public :: FTCORE_UNSIGNED_LONG_LONG = 5
  integer, parameter, public :: FTCORE_SUM = 101
  integer, parameter, public :: FTCORE_PROD = 102
  integer, parameter, public :: FTCORE_MIN = 103
  integer, parameter, public :: FTCORE_MAX = 104
  integer, parameter, public :: FTCORE_BAND = 105
  integer, parameter, public :: FTCORE_BOR = 106
  integer, parameter, public :: FTCORE_BXOR = 107
  integer, parameter, public :: FTCORE_REPLACE = 108
  integer, parameter, public :: FTCORE_NO_OP = 109
  integer, parameter, public :: FTCORE_LAND = 110
  integer, parameter, public :: FTCORE_LOR = 111
  integer, parameter, public :: FTCORE_LXOR = 112
  integer, parameter, public :: FTCORE_INTEGER = FTCORE_INT
  integer, parameter, public :: FTCORE_REAL = FTCORE_FLOAT
  integer, parameter, public :: FTCORE_DOUBLE_PRECISION = FTCORE_DOUBLE
  integer, parameter, public :: FTCORE_CHARACTER = FTCORE_CHAR
  integer, parameter, public :: FTCORE_INTEGER8 = FTCORE_INT64_T
  integer, parameter, public :: FTCORE_REAL8 = FTCORE_DOUBLE
  ! Only its address matters.
  integer(c_int), target, public :: FTCORE_IN_PLACE = 0

  ! A scalar or an array of numbers, or anything with its size in bytes.
  interface ftcore_protect
    module procedure protect_bytes, protect_int32, protect_int64, protect_float, protect_double, &
        protect_float_complex, protect_double_complex
  end interface

  interface
    integer(c_int) function c_init() bind(c, name="ftcore_init")
      import
    end function
    integer(c_int) function c_init_mpi() bind(c, name="ftcore_init_mpi")
      import
    end function
    integer(c_int) function c_finalize() bind(c, name="ftcore_finalize")
      import
    end function
    integer(c_int) function c_abort(message) bind(c, name="ftcore_abort")
      import
      character(kind=c_char), dimension(*), intent(in) :: message
    end function
    integer(c_int) function c_comm_rank(rank) bind(c, name="ftcore_comm_rank")
      import
      integer(c_int) :: rank
    end function
    integer(c_int) function c_comm_size(size) bind(c, name="ftcore_comm_size")
      import
      integer(c_int) :: size
    end function
    integer(c_int) function c_loop(count, step) bind(c, name="ftcore_loop")
      import
      integer(c_int64_t), value :: count
      integer(c_int64_t) :: step
    end function
    integer(c_int) function c_phases(count, step) bind(c, name="ftcore_phases")
      import
      integer(c_int64_t), value :: count
      integer(c_int64_t) :: step
    end function
    integer(c_int) function c_free_loop(count, step) bind(c, name="ftcore_free_loop")
      import
      integer(c_int64_t), value :: count
      integer(c_int64_t) :: step
    end function
    integer(c_int) function c_free_phases(count, step) bind(c, name="ftcore_free_phases")
      import
      integer(c_int64_t), value :: count
      integer(c_int64_t) :: step
    end function
    integer(c_int) function c_restarted() bind(c, name="ftcore_restarted")
      import
    end function
    integer(c_int) function c_stop() bind(c, name="ftcore_stop")
      import
    end function
    integer(c_int) function c_mark() bind(c, name="ftcore_mark")
      import
    end function
    integer(c_int) function c_checkpoint_all() bind(c, name="ftcore_checkpoint_all")
      import
    end function
    integer(c_int) function c_query_fault(ranks, capacity, count) &
        bind(c, name="ftcore_query_fault")
      import
      integer(c_int), dimension(*), intent(out) :: ranks
      integer(c_int), value :: capacity
      integer(c_int) :: count
    end function
    integer(c_int) function c_restart_ranks(ranks, count) bind(c, name="ftcore_restart_ranks")
      import
      integer(c_int), dimension(*), intent(in) :: ranks
      integer(c_int), value :: count
    end function
    integer(c_int) function c_restore_all() bind(c, name="ftcore_restore_all")
      import
    end function
    integer(c_int) function c_win_allocate(size, disp_unit, baseptr, win) &
        bind(c, name="ftcore_win_allocate")
      import
      integer(c_intptr_t), value :: size
      integer(c_int), value :: disp_unit
      type(c_ptr) :: baseptr
      integer(c_int) :: win
    end function
    integer(c_int) function c_win_create(base, size, disp_unit, win) &
        bind(c, name="ftcore_win_create")
      import
      type(c_ptr), value :: base
      integer(c_intptr_t), value :: size
      integer(c_int), value :: disp_unit
      integer(c_int) :: win
    end function
    integer(c_int) function c_win_free(win) bind(c, name="ftcore_win_free")
      import
      integer(c_int) :: win
    end function
    integer(c_int) function c_put(origin_addr, origin_count, origin_datatype, target_rank, &
        target_disp, target_count, target_datatype, win) bind(c, name="ftcore_put")
      import
      type(c_ptr), value :: origin_addr
      integer(c_int), value :: origin_count, origin_datatype, target_rank, target_count, &
          target_datatype, win
      integer(c_intptr_t), value :: target_disp
    end function
    integer(c_int) function c_get(origin_addr, origin_count, origin_datatype, target_rank, &
        target_disp, target_count, target_datatype, win) bind(c, name="ftcore_get")
      import
      type(c_ptr), value :: origin_addr
      integer(c_int), value :: origin_count, origin_datatype, target_rank, target_count, &
          target_datatype, win
      integer(c_intptr_t), value :: target_disp
    end function
    integer(c_int) function c_accumulate(origin_addr, origin_count, origin_datatype, &
        target_rank, target_disp, target_count, target_datatype, op, win) &
        bind(c, name="ftcore_accumulate")
      import
      type(c_ptr), value :: origin_addr
      integer(c_int), value :: origin_count, origin_datatype, target_rank, target_count, &
          target_datatype, op, win
      integer(c_intptr_t), value :: target_disp
    end function
    integer(c_int) function c_get_accumulate(origin_addr, origin_count, origin_datatype, &
        result_addr, result_count, result_datatype, target_rank, target_disp, target_count, &
        target_datatype, op, win) bind(c, name="ftcore_get_accumulate")
      import
      type(c_ptr), value :: origin_addr, result_addr
      integer(c_int), value :: origin_count, origin_datatype, result_count, result_datatype, &
          target_rank, target_count, target_datatype, op, win
      integer(c_intptr_t), value :: target_disp
    end function
    integer(c_int) function c_fetch_and_op(origin_addr, result_addr, datatype, target_rank, &
        target_disp, op, win) bind(c, name="ftcore_fetch_and_op")
      import
      type(c_ptr), value :: origin_addr, result_addr
      integer(c_int), value :: datatype, target_rank, op, win
      integer(c_intptr_t), value :: target_disp
    end function
    integer(c_int) function c_compare_and_swap(origin_addr, compare_addr, result_addr, datatype, &
        target_rank, target_disp, win) bind(c, name="ftcore_compare_and_swap")
      import
      type(c_ptr), value :: origin_addr, compare_addr, result_addr
      integer(c_int), value :: datatype, target_rank, win
      integer(c_intptr_t), value :: target_disp
    end function
    integer(c_int) function c_win_fence(assertion, win) bind(c, name="ftcore_win_fence")
      import
      integer(c_int), value :: assertion, win
    end function
    integer(c_int) function c_win_lock(lock_type, rank, assertion, win) &
        bind(c, name="ftcore_win_lock")
      import
      integer(c_int), value :: lock_type, rank, assertion, win
    end function
    integer(c_int) function c_win_unlock(rank, win) bind(c, name="ftcore_win_unlock")
      import
      integer(c_int), value :: rank, win
    end function
    integer(c_int) function c_win_lock_all(assertion, win) bind(c, name="ftcore_win_lock_all")
      import
      integer(c_int), value :: assertion, win
    end function
    integer(c_int) function c_win_unlock_all(win) bind(c, name="ftcore_win_unlock_all")
      import
      integer(c_int), value :: win
    end function
    integer(c_int) function c_win_flush(rank, win) bind(c, name="ftcore_win_flush")
      import
      integer(c_int), value :: rank, win
    end function
    integer(c_int) function c_win_flush_all(win) bind(c, name="ftcore_win_flush_all")
      import
      integer(c_int), value :: win
    end function
    integer(c_int) function c_win_sync(win) bind(c, name="ftcore_win_sync")
      import
      integer(c_int), value :: win
    end function
    integer(c_int) function c_win_post(ranks, count, assertion, win) &
        bind(c, name="ftcore_win_post")
      import
      integer(c_int), dimension(*), intent(in) :: ranks
      integer(c_int), value :: count, assertion, win
    end function
    integer(c_int) function c_win_start(ranks, count, assertion, win) &
        bind(c, name="ftcore_win_start")
      import
      integer(c_int), dimension(*), intent(in) :: ranks
      integer(c_int), value :: count, assertion, win
    end function
    integer(c_int) function c_win_complete(win) bind(c, name="ftcore_win_complete")
      import
      integer(c_int), value :: win
    end function
    integer(c_int) function c_win_wait(win) bind(c, name="ftcore_win_wait")
      import
      integer(c_int), value :: win
    end function
    integer(c_int) function c_barrier() bind(c, name="ftcore_barrier")
      import
    end function
    integer(c_int) function c_bcast(buffer, count, datatype, root) bind(c, name="ftcore_bcast")
      import
      type(c_ptr), value :: buffer
      integer(c_int), value :: count, datatype, root
    end function
    integer(c_int) function c_reduce(sendbuf, recvbuf, count, datatype, op, root) &
        bind(c, name="ftcore_reduce")
      import
      type(c_ptr), value :: sendbuf, recvbuf
      integer(c_int), value :: count, datatype, op, root
    end function
    integer(c_int) function c_allreduce(sendbuf, recvbuf, count, datatype, op) &
        bind(c, name="ftcore_allreduce")
      import
      type(c_ptr), value :: sendbuf, recvbuf
      integer(c_int), value :: count, datatype, op
    end function
    integer(c_int) function c_gather(sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, &
        root) bind(c, name="ftcore_gather")
      import
      type(c_ptr), value :: sendbuf, recvbuf
      integer(c_int), value :: sendcount, sendtype, recvcount, recvtype, root
    end function
    integer(c_int) function c_allgather(sendbuf, sendcount, sendtype, recvbuf, recvcount, &
        recvtype) bind(c, name="ftcore_allgather")
      import
      type(c_ptr), value :: sendbuf, recvbuf
      integer(c_int), value :: sendcount, sendtype, recvcount, recvtype
    end function
    integer(c_int) function c_alltoall(sendbuf, sendcount, sendtype, recvbuf, recvcount, &
        recvtype) bind(c, name="ftcore_alltoall")
      import
      type(c_ptr), value :: sendbuf, recvbuf
      integer(c_int), value :: sendcount, sendtype, recvcount, recvtype
    end function
    integer(c_int) function c_print(line) bind(c, name="ftcore_print")
      import
      character(kind=c_char), dimension(*), intent(in) :: line
    end function
    integer(c_int) function c_digest(key, data, bytes) bind(c, name="ftcore_digest")
      import
      integer(c_int64_t), value :: key
      type(c_ptr), value :: data
      integer(c_size_t), value :: bytes
    end function
    integer(c_int) function c_verify(ok, reason) bind(c, name="ftcore_verify")
      import
      integer(c_int), value :: ok
      character(kind=c_char), dimension(*), intent(in) :: reason
    end function
    integer(c_int) function c_wtime(seconds) bind(c, name="ftcore_wtime")
      import
      real(c_double) :: seconds
    end function
    integer(c_int) function c_random(number) bind(c, name="ftcore_random")
      import
      integer(c_int64_t) :: number
    end function
    integer(c_int) function c_protect(name, buffer, bytes) bind(c, name="ftcore_protect")
      import
      character(kind=c_char), dimension(*), intent(in) :: name
      type(c_ptr), value :: buffer
      integer(c_size_t), value :: bytes
    end function
    integer(c_int) function c_protect_resizable(name, pointer, bytes) &
        bind(c, name="ftcore_protect_resizable")
      import
      character(kind=c_char), dimension(*), intent(in) :: name
      type(c_ptr), value :: pointer, bytes
    end function
    type(c_ptr) function c_error_message() bind(c, name="ftcore_error_message")
      import
    end function
    integer(c_size_t) function c_strlen(text) bind(c, name="strlen")
      import
      type(c_ptr), value :: text
    end function
  end interface

contains

  subroutine give(code, ierror)
    integer(c_int), intent(in) :: code
    integer, optional, intent(out) :: ierror
    if (present(ierror)) ierror = code
  end subroutine

  ! Null, which the library refuses, unless the buffer is contiguous.
  type(c_ptr) function address(buffer)
    type(*), dimension(..), intent(in), target :: buffer
    address = c_null_ptr
    if (rank(buffer) > 0) then
      if (.not. is_contiguous(buffer)) return
    end if
    address = c_loc(buffer)
    if (c_associated(address, c_loc(FTCORE_IN_PLACE))) address = transfer(1_c_intptr_t, address)
  end function

  function ftcore_error_message() result(message)
    character(:), allocatable :: message
    character(kind=c_char), pointer :: letters(:)
    call c_f_pointer(c_error_message(), letters, [c_strlen(c_error_message())])
    allocate (character(size(letters)) :: message)
    if (size(letters) > 0) message = transfer(letters, message)
  end function

  ! The job

  subroutine ftcore_init(ierror)
    integer, optional, intent(out) :: ierror
    call give(c_init(), ierror)
  end subroutine

  subroutine ftcore_init_mpi(ierror)
    integer, optional, intent(out) :: ierror
    call give(c_init_mpi(), ierror)
  end subroutine

  subroutine ftcore_finalize(ierror)
    integer, optional, intent(out) :: ierror
    flush (output_unit)
    call give(c_finalize(), ierror)
  end subroutine

  subroutine ftcore_abort(message, ierror)
    character(*), intent(in) :: message
    integer, optional, intent(out) :: ierror
    call give(c_abort(trim(message)//c_null_char), ierror)
  end subroutine

  subroutine ftcore_comm_rank(rank, ierror)
    integer(c_int), intent(out) :: rank
    integer, optional, intent(out) :: ierror
    call give(c_comm_rank(rank), ierror)
  end subroutine

  subroutine ftcore_comm_size(size, ierror)
    integer(c_int), intent(out) :: size
    integer, optional, intent(out) :: ierror
    call give(c_comm_size(size), ierror)
  end subroutine

  ! The top of the loop

  logical function ftcore_loop(count, step)
    integer(c_int64_t), intent(in) :: count
    integer(c_int64_t), intent(out) :: step
    ftcore_loop = c_loop(count, step) /= 0
  end function

  logical function ftcore_phases(count, step)
    integer(c_int64_t), intent(in) :: count
    integer(c_int64_t), intent(out) :: step
    ftcore_phases = c_phases(count, step) /= 0
  end function

  logical function ftcore_free_loop(count, step)
    integer(c_int64_t), intent(in) :: count
    integer(c_int64_t), intent(out) :: step
    ftcore_free_loop = c_free_loop(count, step) /= 0
  end function

  logical function ftcore_free_phases(count, step)
    integer(c_int64_t), intent(in) :: count
    integer(c_int64_t), intent(out) :: step
    ftcore_free_phases = c_free_phases(count, step) /= 0
  end function

  logical function ftcore_restarted()
    ftcore_restarted = c_restarted() /= 0
  end function

  subroutine ftcore_stop(ierror)
    integer, optional, intent(out) :: ierror
    call give(c_stop(), ierror)
  end subroutine

  subroutine ftcore_mark(ierror)
    integer, optional, intent(out) :: ierror
    call give(c_mark(), ierror)
  end subroutine

  ! Owning the loop

  subroutine ftcore_checkpoint_all(ierror)
    integer, intent(out) :: ierror
    call give(c_checkpoint_all(), ierror)
  end subroutine

  subroutine ftcore_query_fault(ranks, capacity, count, ierror)
    integer(c_int), dimension(*), intent(out) :: ranks
    integer(c_int), intent(in) :: capacity
    integer(c_int), intent(out) :: count
    integer, optional, intent(out) :: ierror
    call give(c_query_fault(ranks, capacity, count), ierror)
  end subroutine

  subroutine ftcore_restart_ranks(ranks, count, ierror)
    integer(c_int), dimension(*), intent(in) :: ranks
    integer(c_int), intent(in) :: count
    integer, optional, intent(out) :: ierror
    call give(c_restart_ranks(ranks, count), ierror)
  end subroutine

  subroutine ftcore_restore_all(ierror)
    integer, optional, intent(out) :: ierror
    call give(c_restore_all(), ierror)
  end subroutine

  ! Windows

  subroutine ftcore_win_allocate(size, disp_unit, baseptr, win, ierror)
    integer(c_intptr_t), intent(in) :: size
    integer(c_int), intent(in) :: disp_unit
    type(c_ptr), intent(out) :: baseptr
    integer(c_int), intent(out) :: win
    integer, optional, intent(out) :: ierror
    call give(c_win_allocate(size, disp_unit, baseptr, win), ierror)
  end subroutine

  subroutine ftcore_win_create(base, size, disp_unit, win, ierror)
    type(*), dimension(..), target :: base
    integer(c_intptr_t), intent(in) :: size
    integer(c_int), intent(in) :: disp_unit
    integer(c_int), intent(out) :: win
    integer, optional, intent(out) :: ierror
    call give(c_win_create(address(base), size, disp_unit, win), ierror)
  end subroutine

  subroutine ftcore_win_free(win, ierror)
    integer(c_int), intent(inout) :: win
    integer, optional, intent(out) :: ierror
    call give(c_win_free(win), ierror)
  end subroutine

  ! Accesses

  subroutine ftcore_put(origin_addr, origin_count, origin_datatype, target_rank, target_disp, &
      target_count, target_datatype, win, ierror)
    type(*), dimension(..), intent(in), contiguous, target :: origin_addr
    integer(c_int), intent(in) :: origin_count, origin_datatype, target_rank, target_count, &
        target_datatype, win
    integer(c_intptr_t), intent(in) :: target_disp
    integer, optional, intent(out) :: ierror
    call give(c_put(address(origin_addr), origin_count, origin_datatype, target_rank, &
        target_disp, target_count, target_datatype, win), ierror)
  end subroutine

  subroutine ftcore_get(origin_addr, origin_count, origin_datatype, target_rank, target_disp, &
      target_count, target_datatype, win, ierror)
    type(*), dimension(..), target :: origin_addr
    integer(c_int), intent(in) :: origin_count, origin_datatype, target_rank, target_count, &
        target_datatype, win
    integer(c_intptr_t), intent(in) :: target_disp
    integer, optional, intent(out) :: ierror
    call give(c_get(address(origin_addr), origin_count, origin_datatype, target_rank, &
        target_disp, target_count, target_datatype, win), ierror)
  end subroutine

  subroutine ftcore_accumulate(origin_addr, origin_count, origin_datatype, target_rank, &
      target_disp, target_count, target_datatype, op, win, ierror)
    type(*), dimension(..), intent(in), contiguous, target :: origin_addr
    integer(c_int), intent(in) :: origin_count, origin_datatype, target_rank, target_count, &
        target_datatype, op, win
    integer(c_intptr_t), intent(in) :: target_disp
    integer, optional, intent(out) :: ierror
    call give(c_accumulate(address(origin_addr), origin_count, origin_datatype, target_rank, &
        target_disp, target_count, target_datatype, op, win), ierror)
  end subroutine

  subroutine ftcore_get_accumulate(origin_addr, origin_count, origin_datatype, result_addr, &
      result_count, result_datatype, target_rank, target_disp, target_count, target_datatype, op, &
      win, ierror)
    type(*), dimension(..), intent(in), contiguous, target :: origin_addr
    integer(c_int), intent(in) :: origin_count, origin_datatype, result_count, result_datatype, &
        target_rank, target_count, target_datatype, op, win
    type(*), dimension(..), target :: result_addr
    integer(c_intptr_t), intent(in) :: target_disp
    integer, optional, intent(out) :: ierror
    call give(c_get_accumulate(address(origin_addr), origin_count, origin_datatype, &
        address(result_addr), result_count, result_datatype, target_rank, target_disp, target_count, &
        target_datatype, op, win), ierror)
  end subroutine

  subroutine ftcore_fetch_and_op(origin_addr, result_addr, datatype, target_rank, target_disp, &
      op, win, ierror)
    type(*), dimension(..), intent(in), contiguous, target :: origin_addr
    type(*), dimension(..), target :: result_addr
    integer(c_int), intent(in) :: datatype, target_rank, op, win
    integer(c_intptr_t), intent(in) :: target_disp
    integer, optional, intent(out) :: ierror
    call give(c_fetch_and_op(address(origin_addr), address(result_addr), datatype, target_rank, &
        target_disp, op, win), ierror)
  end subroutine

  subroutine ftcore_compare_and_swap(origin_addr, compare_addr, result_addr, datatype, &
      target_rank, target_disp, win, ierror)
    type(*), dimension(..), intent(in), target :: origin_addr, compare_addr
    type(*), dimension(..), target :: result_addr
    integer(c_int), intent(in) :: datatype, target_rank, win
    integer(c_intptr_t), intent(in) :: target_disp
    integer, optional, intent(out) :: ierror
    call give(c_compare_and_swap(address(origin_addr), address(compare_addr), &
        address(result_addr), datatype, target_rank, target_disp, win), ierror)
  end subroutine

  ! Synchronisation

  subroutine ftcore_win_fence(assertion, win, ierror)
    integer(c_int), intent(in) :: assertion, win
    integer, optional, intent(out) :: ierror
    call give(c_win_fence(assertion, win), ierror)
  end subroutine

  subroutine ftcore_win_lock(lock_type, rank, assertion, win, ierror)
    integer(c_int), intent(in) :: lock_type, rank, assertion, win
    integer, optional, intent(out) :: ierror
    call give(c_win_lock(lock_type, rank, assertion, win), ierror)
  end subroutine

  subroutine ftcore_win_unlock(rank, win, ierror)
    integer(c_int), intent(in) :: rank, win
    integer, optional, intent(out) :: ierror
    call give(c_win_unlock(rank, win), ierror)
  end subroutine

  subroutine ftcore_win_lock_all(assertion, win, ierror)
    integer(c_int), intent(in) :: assertion, win
    integer, optional, intent(out) :: ierror
    call give(c_win_lock_all(assertion, win), ierror)
  end subroutine

  subroutine ftcore_win_unlock_all(win, ierror)
    integer(c_int), intent(in) :: win
    integer, optional, intent(out) :: ierror
    call give(c_win_unlock_all(win), ierror)
  end subroutine

  subroutine ftcore_win_flush(rank, win, ierror)
    integer(c_int), intent(in) :: rank, win
    integer, optional, intent(out) :: ierror
    call give(c_win_flush(rank, win), ierror)
  end subroutine

  subroutine ftcore_win_flush_all(win, ierror)
    integer(c_int), intent(in) :: win
    integer, optional, intent(out) :: ierror
    call give(c_win_flush_all(win), ierror)
  end subroutine

  subroutine ftcore_win_sync(win, ierror)
    integer(c_int), intent(in) :: win
    integer, optional, intent(out) :: ierror
    call give(c_win_sync(win), ierror)
  end subroutine

  subroutine ftcore_win_post(ranks, count, assertion, win, ierror)
    integer(c_int), dimension(*), intent(in) :: ranks
    integer(c_int), intent(in) :: count, assertion, win
    integer, optional, intent(out) :: ierror
    call give(c_win_post(ranks, count, assertion, win), ierror)
  end subroutine

  subroutine ftcore_win_start(ranks, count, assertion, win, ierror)
    integer(c_int), dimension(*), intent(in) :: ranks
    integer(c_int), intent(in) :: count, assertion, win
    integer, optional, intent(out) :: ierror
    call give(c_win_start(ranks, count, assertion, win), ierror)
  end subroutine

  subroutine ftcore_win_complete(win, ierror)
    integer(c_int), intent(in) :: win
    integer, optional, intent(out) :: ierror
    call give(c_win_complete(win), ierror)
  end subroutine

  subroutine ftcore_win_wait(win, ierror)
    integer(c_int), intent(in) :: win
    integer, optional, intent(out) :: ierror
    call give(c_win_wait(win), ierror)
  end subroutine

  ! Collectives

  subroutine ftcore_barrier(ierror)
    integer, optional, intent(out) :: ierror
    call give(c_barrier(), ierror)
  end subroutine

  subroutine ftcore_bcast(buffer, count, datatype, root, ierror)
    type(*), dimension(..), contiguous, target :: buffer
    integer(c_int), intent(in) :: count, datatype, root
    integer, optional, intent(out) :: ierror
    call give(c_bcast(address(buffer), count, datatype, root), ierror)
  end subroutine

  subroutine ftcore_reduce(sendbuf, recvbuf, count, datatype, op, root, ierror)
    type(*), dimension(..), intent(in), contiguous, target :: sendbuf
    type(*), dimension(..), contiguous, target :: recvbuf
    integer(c_int), intent(in) :: count, datatype, op, root
    integer, optional, intent(out) :: ierror
    call give(c_reduce(address(sendbuf), address(recvbuf), count, datatype, op, root), ierror)
  end subroutine

  subroutine ftcore_allreduce(sendbuf, recvbuf, count, datatype, op, ierror)
    type(*), dimension(..), intent(in), contiguous, target :: sendbuf
    type(*), dimension(..), contiguous, target :: recvbuf
    integer(c_int), intent(in) :: count, datatype, op
    integer, optional, intent(out) :: ierror
    call give(c_allreduce(address(sendbuf), address(recvbuf), count, datatype, op), ierror)
  end subroutine

  subroutine ftcore_gather(sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, root, &
      ierror)
    type(*), dimension(..), intent(in), contiguous, target :: sendbuf
    integer(c_int), intent(in) :: sendcount, sendtype, recvcount, recvtype, root
    type(*), dimension(..), contiguous, target :: recvbuf
    integer, optional, intent(out) :: ierror
    call give(c_gather(address(sendbuf), sendcount, sendtype, address(recvbuf), recvcount, &
        recvtype, root), ierror)
  end subroutine

  subroutine ftcore_allgather(sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, &
      ierror)
    type(*), dimension(..), intent(in), contiguous, target :: sendbuf
    integer(c_int), intent(in) :: sendcount, sendtype, recvcount, recvtype
    type(*), dimension(..), contiguous, target :: recvbuf
    integer, optional, intent(out) :: ierror
    call give(c_allgather(address(sendbuf), sendcount, sendtype, address(recvbuf), recvcount, &
        recvtype), ierror)
  end subroutine

  subroutine ftcore_alltoall(sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, ierror)
    type(*), dimension(..), intent(in), contiguous, target :: sendbuf
    integer(c_int), intent(in) :: sendcount, sendtype, recvcount, recvtype
    type(*), dimension(..), contiguous, target :: recvbuf
    integer, optional, intent(out) :: ierror
    call give(c_alltoall(address(sendbuf), sendcount, sendtype, address(recvbuf), recvcount, &
        recvtype), ierror)
  end subroutine

  ! Output and readings

  subroutine ftcore_print(line, ierror)
    character(*), intent(in) :: line
    integer, optional, intent(out) :: ierror
    call give(c_print(trim(line)//c_null_char), ierror)
  end subroutine

  subroutine ftcore_digest(key, data, bytes, ierror)
    integer(c_int64_t), intent(in) :: key
    type(*), dimension(..), intent(in), contiguous, target :: data
    integer(c_size_t), intent(in) :: bytes
    integer, optional, intent(out) :: ierror
    call give(c_digest(key, address(data), bytes), ierror)
  end subroutine

  subroutine ftcore_verify(ok, reason, ierror)
    logical, intent(in) :: ok
    character(*), intent(in) :: reason
    integer, optional, intent(out) :: ierror
    call give(c_verify(merge(1, 0, ok), trim(reason)//c_null_char), ierror)
  end subroutine

  subroutine ftcore_wtime(seconds, ierror)
    real(c_double), intent(out) :: seconds
    integer, optional, intent(out) :: ierror
    call give(c_wtime(seconds), ierror)
  end subroutine

  subroutine ftcore_random(number, ierror)
    integer(c_int64_t), intent(out) :: number
    integer, optional, intent(out) :: ierror
    call give(c_random(number), ierror)
  end subroutine

  ! The program's own memory

  subroutine protect_bytes(name, buffer, bytes, ierror)
    character(*), intent(in) :: name
    type(*), dimension(..), target :: buffer
    integer(c_size_t), intent(in) :: bytes
    integer, optional, intent(out) :: ierror
    call give(c_protect(trim(name)//c_null_char, address(buffer), bytes), ierror)
  end subroutine

  ! The memory comes from C's malloc, and both variables need the TARGET attribute.
  subroutine ftcore_protect_resizable(name, pointer, bytes, ierror)
    character(*), intent(in) :: name
    type(c_ptr), target :: pointer
    integer(c_size_t), target :: bytes
    integer, optional, intent(out) :: ierror
    call give(c_protect_resizable(trim(name)//c_null_char, c_loc(pointer), c_loc(bytes)), ierror)
  end subroutine

  subroutine protect_int32(name, buffer, ierror)
    character(*), intent(in) :: name
    integer(c_int32_t), dimension(..), target :: buffer
    integer, optional, intent(out) :: ierror
    call protect_bytes(name, buffer, size(buffer, kind=c_size_t)*(storage_size(buffer)/8), ierror)
  end subroutine

  subroutine protect_int64(name, buffer, ierror)
    character(*), intent(in) :: name
    integer(c_int64_t), dimension(..), target :: buffer
    integer, optional, intent(out) :: ierror
    call protect_bytes(name, buffer, size(buffer, kind=c_size_t)*(storage_size(buffer)/8), ierror)
  end subroutine

  subroutine protect_float(name, buffer, ierror)
    character(*), intent(in) :: name
    real(c_float), dimension(..), target :: buffer
    integer, optional, intent(out) :: ierror
    call protect_bytes(name, buffer, size(buffer, kind=c_size_t)*(storage_size(buffer)/8), ierror)
  end subroutine

  subroutine protect_double(name, buffer, ierror)
    character(*), intent(in) :: name
    real(c_double), dimension(..), target :: buffer
    integer, optional, intent(out) :: ierror
    call protect_bytes(name, buffer, size(buffer, kind=c_size_t)*(storage_size(buffer)/8), ierror)
  end subroutine

  subroutine protect_float_complex(name, buffer, ierror)
    character(*), intent(in) :: name
    complex(c_float_complex), dimension(..), target :: buffer
    integer, optional, intent(out) :: ierror
    call protect_bytes(name, buffer, size(buffer, kind=c_size_t)*(storage_size(buffer)/8), ierror)
  end subroutine

  subroutine protect_double_complex(name, buffer, ierror)
    character(*), intent(in) :: name
    complex(c_double_complex), dimension(..), target :: buffer
    integer, optional, intent(out) :: ierror
    call protect_bytes(name, buffer, size(buffer, kind=c_size_t)*(storage_size(buffer)/8), ierror)
  end subroutine

end module
