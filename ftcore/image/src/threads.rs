//! Stops a process's other threads where they are, and starts them again in a restored process.
//!
//! The signal is one that the C library keeps for itself, and so lets no program block or wait for.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{fs, mem, ptr, thread};

use ftcore_os::{locked, pid};
use rustix::thread::{CpuSet, futex, sched_getaffinity, sched_setaffinity};

use crate::Obstacle;
use crate::attributes::{SignalAction, set_mask};
use crate::heap::Heap;
use crate::processor::{self, RSEQ_SIGNATURE};
use crate::thread_ids::{self, id_address, own_id};

const SIGNAL: c_int = 33;
/// Tells ours from the C library's.
const MARK: c_int = 0x6674;
/// A thread that is ending may wait for one that has stopped. So after this long all go on, and try again.
const ATTEMPT: Duration = Duration::from_millis(50);
const ATTEMPTS: u32 = 20;
const LOOK: Duration = Duration::from_micros(50);
const RSEQ_UNREGISTER: usize = 1;
const SMALLEST_RSEQ: usize = 32;

/// The offset and the length of each thread's area for restartable sequences, if it has one.
static RSEQ: OnceLock<Option<(isize, usize)>> = OnceLock::new();
/// With whether threads are being stopped. It never grows in a handler.
static PARKED: Mutex<(Vec<Parked>, bool)> = Mutex::new((Vec::new(), false));
/// It changes when they are to go on, and is `LEAVE` if they are to end.
static ROUND: AtomicU32 = AtomicU32::new(0);
const LEAVE: u32 = u32::MAX;
/// The restored threads that have taken up their state.
static REVIVED: AtomicU32 = AtomicU32::new(0);

/// A thread that can go on from a context.
#[derive(Clone, Copy)]
pub(crate) struct Parked {
    pub id: u32,
    pub context: usize,
    pub pointer: usize,
}

/// What the kernel has of a thread.
pub(crate) struct KernelState {
    id_address: usize,
    robust_list: [usize; 2],
    alternate_stack: libc::stack_t,
    name: [u8; 16],
    cores: Option<CpuSet>,
}

/// The signal's description, as `sigqueue` fills it in.
#[repr(C)]
struct Request {
    head: [c_int; 4],
    mark: c_int,
    /// One more than the number of the call that the thread waits in, and the address after it.
    call: u32,
    place: usize,
    rest: [usize; 12],
}

/// It needs the C library's heap, so it comes before any thread is stopped.
pub(crate) fn prepare() {
    // SAFETY: the C library has these two with these types, if it has them.
    RSEQ.get_or_init(|| unsafe {
        let [offset, len] = [c"__rseq_offset", c"__rseq_size"]
            .map(|it| libc::dlsym(libc::RTLD_DEFAULT, it.as_ptr()));
        // The program must not find a failure in its own `dlerror`.
        libc::dlerror();
        let len = *len.cast::<u32>().as_ref()? as usize;
        (len > 0).then_some((*offset.cast::<isize>().as_ref()?, len.max(SMALLEST_RSEQ)))
    });
}

fn rseq(flags: usize) -> bool {
    let Some(Some((offset, len))) = RSEQ.get() else { return true };
    let area = processor::thread_pointer().wrapping_add_signed(*offset);
    // SAFETY: it is this thread's own area.
    unsafe { libc::syscall(libc::SYS_rseq, area, *len, flags, RSEQ_SIGNATURE) == 0 }
}

/// The kernel would go on writing to this thread's memory, whatever is mapped there by then.
pub(crate) fn disown_memory() -> bool {
    // SAFETY: the thread never ends with this state.
    unsafe {
        libc::syscall(libc::SYS_set_robust_list, 0, 3 * size_of::<usize>());
        libc::syscall(libc::SYS_set_tid_address, 0);
    }
    rseq(RSEQ_UNREGISTER)
}

impl KernelState {
    pub fn of_this_thread() -> Self {
        // SAFETY: each call writes one live local of its type, and `stack_t` is plain data.
        unsafe {
            let (mut robust_list, mut alternate_stack, mut name) = ([0; 2], mem::zeroed(), [0; 16]);
            let [head, len] = &mut robust_list;
            libc::syscall(libc::SYS_get_robust_list, 0, head, len);
            libc::sigaltstack(ptr::null(), &mut alternate_stack);
            libc::prctl(libc::PR_GET_NAME, &mut name);
            let (id_address, cores) = (id_address().unwrap_or(0), sched_getaffinity(None).ok());
            Self { id_address, robust_list, alternate_stack, name, cores }
        }
    }

    /// Gives it to this thread, which keeps the cores that it was started on unless they include its old ones.
    pub fn apply(&self) {
        let flags = self.alternate_stack.ss_flags & !libc::SS_ONSTACK;
        // SAFETY: the addresses are this thread's own, as they were.
        unsafe {
            libc::syscall(libc::SYS_set_tid_address, self.id_address);
            libc::syscall(libc::SYS_set_robust_list, self.robust_list[0], self.robust_list[1]);
            libc::sigaltstack(
                &libc::stack_t { ss_flags: flags, ..self.alternate_stack },
                ptr::null_mut(),
            );
            libc::prctl(libc::PR_SET_NAME, &self.name);
        }
        rseq(0);
        if let Some((old, given)) = self.cores.zip(sched_getaffinity(None).ok())
            && (0..CpuSet::MAX_CPU).all(|core| given.is_set(core) || !old.is_set(core))
        {
            // If it fails, the thread only has more cores than it had.
            let _ = sched_setaffinity(None, &old);
        }
    }
}

/// Whether a thread holds a robust mutex, whose owner the kernel knows by its id.
fn holds_robust_mutex(id: u32) -> bool {
    let (mut head, mut len) = (ptr::null::<usize>(), 0_usize);
    // SAFETY: the call writes two live locals. An empty list's first word is its own address.
    unsafe {
        libc::syscall(libc::SYS_get_robust_list, id, &mut head, &mut len) == 0
            && head.as_ref().is_some_and(|&first| first != head.addr())
    }
}

/// Follows the return from a context in a restored process. Its first thread starts the others.
pub(crate) fn revive(state: &KernelState, old_id: u32) {
    if own_id() == pid::own() {
        for other in locked(&PARKED).0.iter().filter(|other| other.id != old_id) {
            // SAFETY: the image has the thread's stack and block, and nothing has used them since.
            let id = unsafe { processor::start_thread(other.context, other.pointer) };
            if id < 0 {
                // With part of its threads the process is of no use, so it counts as lost.
                // SAFETY: no memory is involved.
                unsafe { libc::raise(libc::SIGKILL) };
            }
        }
    }
    state.apply();
    thread_ids::note_revived(old_id, state.id_address);
    REVIVED.fetch_add(1, SeqCst);
}

unsafe extern "C" fn park(_: c_int, request: *mut libc::siginfo_t, interrupted: *mut c_void) {
    // SAFETY: the kernel gives a description, which has the size of a request. The pointer is to this
    // thread's `errno`.
    let (request, errno) = unsafe { (&*request.cast::<Request>(), *libc::__errno_location()) };
    if request.head[2] != libc::SI_QUEUE || request.mark != MARK {
        return;
    }
    let (state, id, round) = (KernelState::of_this_thread(), own_id(), Cell::new(0));
    let wait = || {
        while ROUND.load(SeqCst) == round.get() {
            // It ends early if the round has changed since.
            let _ = futex::wait(&ROUND, futex::Flags::PRIVATE, round.get(), None);
        }
    };
    let is_restored = processor::with_context(&mut |context| {
        let mut parked = locked(&PARKED);
        let (all, is_open) = &mut *parked;
        if *is_open && all.len() < all.capacity() {
            round.set(ROUND.load(SeqCst));
            all.push(Parked { id, context, pointer: processor::thread_pointer() });
            drop(parked);
            wait();
        }
    });
    if is_restored {
        revive(&state, id);
        wait();
    }
    // SAFETY: the kernel has given the context. The rest is this thread's own.
    unsafe {
        if ROUND.load(SeqCst) == LEAVE {
            libc::syscall(libc::SYS_exit, 0);
        }
        let (interrupted, mut pending) = (&mut *interrupted.cast::<libc::ucontext_t>(), 0_u64);
        libc::syscall(libc::SYS_rt_sigpending, &mut pending, size_of::<u64>());
        let blocked = (&raw const interrupted.uc_sigmask).cast::<u64>().read() | 1 << (SIGNAL - 1);
        // A signal of the program's that has come meanwhile would have ended the call too.
        if pending & !blocked == 0 {
            let waited = request.call.checked_sub(1).map(|call| (call.into(), request.place));
            processor::restart_call(interrupted, waited);
        }
        *libc::__errno_location() = errno;
    }
}

fn request_for(thread: u32) -> Request {
    let text = fs::read_to_string(format!("/proc/self/task/{thread}/syscall")).unwrap_or_default();
    let call = text.split(' ').next().and_then(|it| it.parse::<u32>().ok()).map_or(0, |it| it + 1);
    let place = text.trim_end().rsplit_once(" 0x").map(|(_, it)| usize::from_str_radix(it, 16));
    let place = place.and_then(Result::ok).unwrap_or(0);
    Request { head: [SIGNAL, 0, libc::SI_QUEUE, 0], mark: MARK, call, place, rest: [0; 12] }
}

/// While it lasts, this thread runs alone and takes no signal. It must not use the C library's heap, whose
/// lock another may hold.
pub struct StoppedThreads {
    others: Vec<Parked>,
    mask: u64,
    action: SignalAction,
}

impl StoppedThreads {
    pub fn stop() -> Result<Self, Obstacle> {
        let (mask, action) = (set_mask(u64::MAX), SignalAction::of(SIGNAL));
        let mut stopped = Self { others: Vec::new(), mask, action };
        // The C library has given it a handler, and so a way back from one, with its first thread.
        action.with_handler(park as *const () as usize).install(SIGNAL);
        let mut missing = Vec::new();
        for _ in 0..ATTEMPTS {
            missing = stopped.try_to_stop();
            if missing.is_empty() {
                let mut ids = stopped.others.iter().map(|it| it.id).chain([own_id()]);
                if ids.any(holds_robust_mutex) {
                    return Err("the program holds a robust mutex".into());
                } else if thread_ids::reserve(stopped.others.len() + 1) {
                    return Ok(stopped);
                }
                missing.extend(stopped.others.first().map(|it| it.id));
                release(|round| round + 1);
            }
        }
        let name = fs::read_to_string(format!("/proc/self/task/{}/comm", missing[0]));
        Err(format!("the thread `{}` does not stop", name.unwrap_or_default().trim_end()))
    }

    /// Returns the threads that have not stopped.
    fn try_to_stop(&mut self) -> Vec<u32> {
        let (process, start) = (pid::own(), Instant::now());
        let is_parked = |thread: &u32| locked(&PARKED).0.iter().any(|it| it.id == *thread);
        // SAFETY: no signal is sent.
        let lives =
            |thread: &u32| unsafe { libc::syscall(libc::SYS_tgkill, process, *thread, 0) == 0 };
        loop {
            let mut running = pid::threads_of(process);
            running.retain(|thread| *thread != own_id() && !is_parked(thread));
            let mut parked = locked(&PARKED);
            parked.0.reserve(running.len() + 1);
            parked.1 = !running.is_empty();
            if running.is_empty() {
                self.others = parked.0.clone();
                return running;
            }
            drop(parked);
            let requests = Vec::from_iter(running.iter().map(|&thread| request_for(thread)));
            // No thread may stop inside the heap that this one goes on using.
            let _heap = Heap::lock();
            for (thread, request) in running.iter().zip(&requests) {
                // SAFETY: the request has a description's size. A thread that has ended gives an error.
                unsafe {
                    libc::syscall(libc::SYS_rt_tgsigqueueinfo, process, *thread, SIGNAL, request)
                };
            }
            while !running.is_empty() {
                if start.elapsed() > ATTEMPT {
                    release(|round| round + 1);
                    return running;
                }
                thread::sleep(LOOK);
                running.retain(|thread| lives(thread) && !is_parked(thread));
            }
        }
    }

    /// Counts this thread among those that a restored process starts.
    pub(crate) fn join_them(&self, context: usize) {
        let own = Parked { id: own_id(), context, pointer: processor::thread_pointer() };
        locked(&PARKED).0.push(own);
    }

    /// The context and the pointer of the process's first thread, once this one has joined the others.
    pub(crate) fn first(&self) -> Option<Parked> {
        locked(&PARKED).0.iter().find(|it| it.id == pid::own()).copied()
    }

    /// Has the other threads end, for good. False if one does not.
    pub(crate) fn end_others(&self) -> bool {
        release(|_| LEAVE);
        let (start, is_alone) = (Instant::now(), || pid::threads_of(pid::own()).len() == 1);
        while !is_alone() && start.elapsed() < ATTEMPT * ATTEMPTS * 10 {
            thread::sleep(LOOK);
        }
        is_alone()
    }

    /// Waits in a restored process until all threads have their state.
    pub(crate) fn await_revival(&self) {
        while REVIVED.load(SeqCst) as usize <= self.others.len() {
            thread::yield_now();
        }
        REVIVED.store(0, SeqCst);
        thread_ids::forget_ended(|pointer| {
            locked(&PARKED).0.iter().any(|it| it.pointer == pointer)
        });
    }
}

fn release(next: impl FnOnce(u32) -> u32) {
    let (all, is_open) = &mut *locked(&PARKED);
    all.clear();
    *is_open = false;
    ROUND.store(next(ROUND.load(SeqCst)), SeqCst);
    // It fails only for a bad address.
    let _ = futex::wake(&ROUND, futex::Flags::PRIVATE, i32::MAX as u32);
}

impl Drop for StoppedThreads {
    fn drop(&mut self) {
        release(|round| round + 1);
        self.action.install(SIGNAL);
        set_mask(self.mask);
    }
}
