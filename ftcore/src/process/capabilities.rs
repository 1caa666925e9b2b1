//! What a process says of itself when it joins. The rest of its start follows from that.

use ftcore_proto::plan::ProgramKind;

/// What a process can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// Whether its program takes checkpoints, and can go back to one without a new process.
    pub program: ProgramKind,
    /// How its program reaches the other ranks.
    pub communication: Communication,
}

/// The calls that a program communicates with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Communication {
    /// Those of [`Step`](crate::Step), or of `ftcore.h`.
    Ftcore,
    /// MPI calls that go to the host's MPI.
    HostMpi,
    /// MPI calls that a layer intercepts.
    InterceptedMpi {
        /// What the program needs of the host's MPI, if the plan sends its calls there after all.
        thread_level: i32,
    },
    /// OpenSHMEM calls, which never go to the host's MPI.
    OpenShmem,
    /// The process runs no program. It holds parity or logs events.
    Nothing,
}

impl Capabilities {
    /// For a program that calls ftcore to run its loop.
    pub(super) fn native(communication: Communication) -> Self {
        Self { program: ProgramKind::Native, communication }
    }

    /// A program on a layer knows nothing of ftcore, so its signals must stay as it has set them.
    pub(super) fn has_own_signals(self) -> bool {
        self.program.is_carried()
    }

    /// Whether the program calls MPI, and so has `MPI_COMM_WORLD` and its error handler to itself.
    pub(super) fn calls_mpi(self) -> bool {
        matches!(self.communication, Communication::HostMpi | Communication::InterceptedMpi { .. })
    }

    /// Whether the process needs an MPI even where its agent carries its packets.
    pub(super) fn needs_local_mpi(self) -> bool {
        !matches!(self.communication, Communication::OpenShmem | Communication::Nothing)
    }

    pub(super) fn thread_level(self) -> Option<i32> {
        match self.communication {
            Communication::InterceptedMpi { thread_level } => Some(thread_level),
            _ => None,
        }
    }

    /// A progress thread must not call MPI while the program does. `is_on_host_mpi` if the plan sends
    /// intercepted calls to the host's MPI.
    pub(super) fn allows_progress_thread(self, is_on_host_mpi: bool) -> bool {
        match self.communication {
            Communication::Ftcore => true,
            Communication::HostMpi => false,
            _ => !is_on_host_mpi,
        }
    }
}
