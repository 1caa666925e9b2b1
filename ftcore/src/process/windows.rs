//! The MPI calls of the `windows` engine.

use std::ffi::{c_int, c_void};
use std::mem::transmute_copy;
use std::ptr::NonNull;

use ftcore_proto::error::{Error, Result};
use ftcore_proto::ids::{ProcessId, Rank};
use ftcore_proto::rma::{Op, Verb};
use mpi::ffi;

use super::supervisor::SupervisorConnection;
use crate::engine::{NativeWindows, Transfer, WindowSlot};

pub(super) struct MpiWindows {
    supervisor: &'static SupervisorConnection,
    /// The application ranks, each with its own rank: no spare ever takes one.
    app_ranks: ffi::MPI_Comm,
    windows: Vec<ffi::MPI_Win>,
    barrier: Option<ffi::MPI_Request>,
    /// In the order of [`Op`].
    ops: [ffi::MPI_Op; 12],
    /// By an `Arithmetic`'s number.
    numbers: [ffi::MPI_Datatype; 6],
}

// SAFETY: handles may be used from any thread, one call at a time.
unsafe impl Send for MpiWindows {}

#[inline]
fn check(call: &str, code: c_int) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(failure(call, code)) }
}

#[cold]
fn failure(call: &str, code: c_int) -> Error {
    let (mut text, mut len) = ([0_u8; ffi::MPI_MAX_ERROR_STRING as usize + 1], 0);
    // SAFETY: the buffer has the length that MPI asks for.
    unsafe { ffi::MPI_Error_string(code, text.as_mut_ptr().cast(), &mut len) };
    let text = String::from_utf8_lossy(&text[..len as usize]);
    Error::lost(format!("{call} failed: {}", text.lines().next().unwrap_or_default()))
}

/// `MPI_REPLACE` and `MPI_NO_OP`. They are macros, which the `mpi` crate does not bind: addresses
/// in Open MPI, and numbers that their common ABI fixes in MPICH and its relatives.
fn replace_and_no_op() -> Result<[ffi::MPI_Op; 2]> {
    const MPICH_SUM: c_int = 0x5800_0003;
    const MPICH: [c_int; 2] = [0x5800_000d, 0x5800_000e];
    // SAFETY: each handle is made from a value of its own size, in the form that this MPI uses.
    unsafe {
        let symbols = [c"ompi_mpi_op_replace", c"ompi_mpi_op_no_op"];
        let addresses = symbols.map(|name| libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()));
        let (size, sum) = (size_of::<ffi::MPI_Op>(), ffi::RSMPI_SUM);
        if size == size_of::<*mut c_void>() && !addresses.iter().any(|address| address.is_null()) {
            Ok(addresses.map(|address| transmute_copy(&address)))
        } else if size == size_of::<c_int>() && transmute_copy::<_, c_int>(&sum) == MPICH_SUM {
            Ok(MPICH.map(|number| transmute_copy(&number)))
        } else {
            Err(Error::input("--engine windows needs Open MPI, or an MPI with MPICH's ABI"))
        }
    }
}

impl MpiWindows {
    /// Collective over all processes, and blocks.
    pub fn new(supervisor: &'static SupervisorConnection) -> Result<Self> {
        let [replace, no_op] = replace_and_no_op()?;
        let is_app_rank = supervisor.process.index() < supervisor.welcome.plan.app_ranks();
        // SAFETY: the handles are MPI's own constants, and the pointer is to a live local.
        unsafe {
            use ffi::*;
            let mut app_ranks = RSMPI_COMM_NULL;
            let code = MPI_Comm_split(RSMPI_COMM_WORLD, is_app_rank.into(), 0, &mut app_ranks);
            check("MPI_Comm_split", code)?;
            Ok(Self {
                supervisor,
                app_ranks,
                windows: Vec::new(),
                barrier: None,
                ops: [
                    RSMPI_SUM, RSMPI_PROD, RSMPI_MIN, RSMPI_MAX, RSMPI_BAND, RSMPI_BOR, RSMPI_BXOR,
                    replace, no_op, RSMPI_LAND, RSMPI_LOR, RSMPI_LXOR,
                ],
                numbers: [
                    RSMPI_INT32_T,
                    RSMPI_UINT32_T,
                    RSMPI_INT64_T,
                    RSMPI_UINT64_T,
                    RSMPI_FLOAT,
                    RSMPI_DOUBLE,
                ],
            })
        }
    }

    /// Where MPI carries accesses in messages, a flush waits for its target to call MPI.
    #[inline]
    fn wake(&self, target: Rank) {
        if self.supervisor.welcome.plan.targets_poll {
            self.supervisor.doorbells.of(ProcessId(target.0)).program.ring_if_asleep();
        }
    }

    /// A put or a get, whose blocks at the target are `count` of the datatype `shape`.
    ///
    /// # Safety
    /// As for [`NativeWindows::start`].
    #[inline]
    unsafe fn copy(&self, t: &Transfer, count: c_int, shape: ffi::MPI_Datatype) -> Result<()> {
        let (window, target, offset) = (self.windows[t.slot.0], t.target.0 as c_int, t.offset as _);
        let bytes = (t.block * t.blocks) as c_int;
        // SAFETY: the transfer's buffers have its length, and stay valid until it is flushed.
        unsafe {
            let byte = ffi::RSMPI_UINT8_T;
            if t.verb == Verb::PUT {
                let from = t.operands.cast();
                check(
                    "MPI_Put",
                    ffi::MPI_Put(from, bytes, byte, target, offset, count, shape, window),
                )
            } else {
                let to = t.results.cast();
                check(
                    "MPI_Get",
                    ffi::MPI_Get(to, bytes, byte, target, offset, count, shape, window),
                )
            }
        }
    }

    /// # Safety
    /// As for [`NativeWindows::start`].
    #[inline]
    unsafe fn atomic(&self, t: &Transfer) -> Result<()> {
        let (window, target, offset) = (self.windows[t.slot.0], t.target.0 as c_int, t.offset as _);
        let (new, old, op) = (t.operands.cast(), t.results.cast(), t.arithmetic.op());
        // What only moves bits uses one type for each size, as MPI's atomicity asks.
        let moves_bits = t.verb == Verb::COMPARE_AND_SWAP || matches!(op, Op::Replace | Op::Keep);
        let number = match t.arithmetic.number {
            _ if moves_bits && t.element == 4 => self.numbers[1],
            _ if moves_bits => self.numbers[3],
            number => self.numbers[usize::from(number)],
        };
        let (op, count) = (self.ops[op as usize], (t.block >> t.element.trailing_zeros()) as c_int);
        // SAFETY: the transfer's buffers have its length, and stay valid until it is flushed.
        let code = unsafe {
            match t.verb {
                Verb::COMPARE_AND_SWAP => {
                    let expected = t.expected.cast();
                    ffi::MPI_Compare_and_swap(new, expected, old, number, target, offset, window)
                }
                // `MPI_NO_OP` is only for calls that fetch.
                Verb::ACCUMULATE if t.arithmetic.op() == Op::Keep => 0,
                Verb::ACCUMULATE => ffi::MPI_Accumulate(
                    new, count, number, target, offset, count, number, op, window,
                ),
                _ if count == 1 => {
                    ffi::MPI_Fetch_and_op(new, old, number, target, offset, op, window)
                }
                _ => ffi::MPI_Get_accumulate(
                    new, count, number, old, count, number, target, offset, count, number, op,
                    window,
                ),
            }
        };
        check("an atomic on a window", code)
    }
}

impl NativeWindows for MpiWindows {
    /// MPICH 4.0 compares them as signed. Its relatives, too, have numbers for handles.
    fn orders_unsigned(&self) -> bool {
        size_of::<ffi::MPI_Op>() != size_of::<c_int>()
    }

    fn all_here(&mut self) -> Result<bool> {
        let mut complete = 0;
        // SAFETY: the pointers are to live locals, and the request is active when it is tested.
        unsafe {
            let mut request = self.barrier.unwrap_or(ffi::RSMPI_REQUEST_NULL);
            if self.barrier.is_none() {
                check("MPI_Ibarrier", ffi::MPI_Ibarrier(self.app_ranks, &mut request))?;
            }
            check(
                "MPI_Test",
                ffi::MPI_Test(&mut request, &mut complete, ffi::RSMPI_STATUS_IGNORE),
            )?;
            self.barrier = (complete == 0).then_some(request);
        }
        Ok(complete != 0)
    }

    fn all_gather(&mut self, own: [u64; 2]) -> Result<Vec<[u64; 2]>> {
        let (mut all, word) =
            (vec![[0; 2]; self.supervisor.welcome.plan.app_ranks()], self.numbers[3]);
        let (from, to) = (own.as_ptr().cast(), all.as_mut_ptr().cast());
        // SAFETY: `all` has room for every member's words.
        let code = unsafe { ffi::MPI_Allgather(from, 2, word, to, 2, word, self.app_ranks) };
        check("MPI_Allgather", code).map(|()| all)
    }

    unsafe fn allocate(&mut self, slot: WindowSlot, bytes: usize) -> Result<NonNull<u8>> {
        let mut base: *mut u8 = std::ptr::null_mut();
        // SAFETY: the pointers are live, and the old memory is the caller's concern.
        unsafe {
            let none = ffi::RSMPI_WIN_NULL;
            self.windows.resize(self.windows.len().max(slot.0 + 1), none);
            let window = &mut self.windows[slot.0];
            if *window != none {
                check("MPI_Win_unlock_all", ffi::MPI_Win_unlock_all(*window))?;
                check("MPI_Win_free", ffi::MPI_Win_free(window))?;
            }
            let (info, address) = (ffi::RSMPI_INFO_NULL, (&raw mut base).cast());
            let code = ffi::MPI_Win_allocate(bytes as _, 1, info, self.app_ranks, address, window);
            check("MPI_Win_allocate", code)?;
            ffi::MPI_Win_set_errhandler(*window, ffi::RSMPI_ERRORS_RETURN);
            let code = ffi::MPI_Win_lock_all(ffi::MPI_MODE_NOCHECK as c_int, *window);
            check("MPI_Win_lock_all", code)?;
        }
        NonNull::new(base).ok_or_else(|| Error::lost("MPI_Win_allocate gave no memory"))
    }

    unsafe fn start(&mut self, t: &Transfer) -> Result<()> {
        // SAFETY: the transfer's buffers outlive it, as `NativeWindows::start` requires. A datatype
        // may be freed while a transfer uses it.
        unsafe {
            let byte = ffi::RSMPI_UINT8_T;
            if !matches!(t.verb, Verb::PUT | Verb::GET) {
                return self.atomic(t);
            } else if t.blocks == 1 {
                return self.copy(t, t.block as c_int, byte);
            }
            let (mut shape, blocks, block) = (byte, t.blocks as c_int, t.block as c_int);
            let code = ffi::MPI_Type_create_hvector(blocks, block, t.stride as _, byte, &mut shape);
            check("MPI_Type_create_hvector", code)?;
            let outcome = check("MPI_Type_commit", ffi::MPI_Type_commit(&mut shape))
                .and_then(|()| self.copy(t, 1, shape));
            ffi::MPI_Type_free(&mut shape);
            outcome
        }
    }

    fn flush_local(&mut self, slot: WindowSlot, target: Rank) -> Result<()> {
        self.wake(target);
        // SAFETY: the window is in a passive epoch.
        let code = unsafe { ffi::MPI_Win_flush_local(target.0 as c_int, self.windows[slot.0]) };
        check("MPI_Win_flush_local", code)
    }

    fn flush(&mut self, slot: WindowSlot, target: Rank) -> Result<()> {
        self.wake(target);
        // SAFETY: the window is in a passive epoch.
        let code = unsafe { ffi::MPI_Win_flush(target.0 as c_int, self.windows[slot.0]) };
        check("MPI_Win_flush", code)
    }
}
