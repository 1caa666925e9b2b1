! The calls of calls.c from Fortran, with the same arguments and output.
program calls
    use mpi
    use iso_c_binding, only: c_ptr
    implicit none
    integer, parameter :: batches = 5, bytes_a_batch = 48 * 2**20, most_calls = 20000
    integer, parameter :: world = MPI_COMM_WORLD
    integer(MPI_ADDRESS_KIND), parameter :: start_of_window = 0
    character(16) :: group, word
    integer :: rank, peer, bytes, window, error
    double precision, allocatable, asynchronous :: sent(:), got(:)
    type(c_ptr) :: base
    save

    call MPI_Init(error)
    call MPI_Comm_rank(world, rank, error)
    peer = 1 - rank
    call get_command_argument(1, group)
    call get_command_argument(2, word)
    read (word, *) bytes
    allocate (sent(bytes / 4), got(bytes / 4), source=0.5d0)
    if (group == 'messages') then
        if (bytes == 8) call measure('Barrier', barrier, 0)
        call measure('Ping-pong', ping_pong, bytes)
        call measure('Exchange', exchange, bytes)
        call measure('Allreduce', allreduce, bytes)
        call measure('Alltoall', alltoall, bytes)
    else
        call MPI_Win_allocate(int(bytes, MPI_ADDRESS_KIND), 1, MPI_INFO_NULL, world, base, window, error)
        call MPI_Win_lock_all(0, window, error)
        call measure('Put and flush', put, bytes)
        call measure('Get and flush', get, bytes)
        if (bytes == 8) call measure('Fetch-and-add and flush', fetch_and_add, bytes)
        call MPI_Win_unlock_all(window, error)
        call MPI_Win_free(window, error)
    end if
    call MPI_Finalize(error)

contains

    subroutine ping_pong()
        if (rank == 0) call MPI_Send(sent, bytes, MPI_BYTE, peer, 0, world, error)
        call MPI_Recv(got, bytes, MPI_BYTE, peer, 0, world, MPI_STATUS_IGNORE, error)
        if (rank == 1) call MPI_Send(sent, bytes, MPI_BYTE, peer, 0, world, error)
    end subroutine

    subroutine exchange()
        integer :: requests(2)
        call MPI_Irecv(got, bytes, MPI_BYTE, peer, 0, world, requests(1), error)
        call MPI_Isend(sent, bytes, MPI_BYTE, peer, 0, world, requests(2), error)
        call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, error)
    end subroutine

    subroutine allreduce()
        call MPI_Allreduce(sent, got, bytes / 8, MPI_DOUBLE_PRECISION, MPI_SUM, world, error)
    end subroutine

    subroutine alltoall()
        call MPI_Alltoall(sent, bytes, MPI_BYTE, got, bytes, MPI_BYTE, world, error)
    end subroutine

    subroutine barrier()
        call MPI_Barrier(world, error)
    end subroutine

    subroutine put()
        call MPI_Put(sent, bytes, MPI_BYTE, peer, start_of_window, bytes, MPI_BYTE, window, error)
        call MPI_Win_flush(peer, window, error)
    end subroutine

    subroutine get()
        call MPI_Get(got, bytes, MPI_BYTE, peer, start_of_window, bytes, MPI_BYTE, window, error)
        call MPI_Win_flush(peer, window, error)
    end subroutine

    subroutine fetch_and_add()
        call MPI_Fetch_and_op(sent, got, MPI_INTEGER8, peer, start_of_window, MPI_SUM, window, error)
        call MPI_Win_flush(peer, window, error)
    end subroutine

    subroutine measure(name, one_call, length)
        character(*), intent(in) :: name
        external :: one_call
        integer, intent(in) :: length
        integer :: count, batch, made
        double precision :: start, best
        count = min(most_calls, bytes_a_batch / bytes + 1)
        best = huge(best)
        do batch = 1, batches
            call barrier()
            start = MPI_Wtime()
            do made = 1, count
                call one_call()
            end do
            call barrier()
            best = min(best, (MPI_Wtime() - start) / count * 1d6)
        end do
        if (rank == 0) print '(3a, i0, a, es12.5, a)', '["', name, '", ', length, ', ', best, ']'
    end subroutine
end program
