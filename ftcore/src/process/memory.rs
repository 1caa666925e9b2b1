//! What a process does when an allocation fails.
//!
//! Only the thread that has the driver can free the logs. So a thread that wants memory says so, and
//! waits for the answer. If it is the driver's own work that wants it, a reserve tides that over.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use ftcore_os::apart::Holder;
use ftcore_os::headroom::Headroom;
use ftcore_os::huge_pages::HugeMapping;
use ftcore_os::locked;
use ftcore_proto::control::ToSupervisor;
use ftcore_proto::error::Status;
use ftcore_proto::ids::Generation;

use super::supervisor::SupervisorConnection;
use crate::messaging::{Endpoint, is_inside};
use crate::meters::Wanted;

/// Addresses that are never touched, for an arena and its padding and as much again.
const RESERVE: usize = 8 << 20;
/// How long to wait for the answer. Inside the library, the thread may be waiting for itself.
const PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE_INSIDE: Duration = Duration::from_secs(1);
const NAP: Duration = Duration::from_micros(200);

#[unsafe(link_section = "ftcore_apart")]
static PROCESS: OnceLock<Process> = OnceLock::new();
#[unsafe(link_section = "ftcore_apart")]
static WANTED: Wanted = Wanted::new();

struct Process {
    /// A forked child has all this too, but no thread that would answer.
    pid: u32,
    supervisor: &'static SupervisorConnection,
    reserve: Mutex<Option<HugeMapping>>,
    /// Freed to have room for the last words.
    paper: Mutex<Vec<u8>>,
}

fn process() -> Option<&'static Process> {
    PROCESS.get().filter(|process| process.pid == ftcore_os::pid::own())
}

/// Returns where this process's threads say what they want.
pub(super) fn watch(supervisor: &'static SupervisorConnection) -> &'static Wanted {
    Headroom::own();
    PROCESS.get_or_init(|| Process {
        pid: ftcore_os::pid::own(),
        supervisor,
        reserve: Mutex::new(HugeMapping::new(RESERVE, Holder::Library).ok()),
        paper: Mutex::new(Vec::with_capacity(64 << 10)),
    });
    &WANTED
}

/// The logs have answered, so there may be room for a reserve again.
pub(super) fn renew_reserve() {
    if let Some(mut reserve) = process().map(|it| locked(&it.reserve)).filter(|it| it.is_none()) {
        *reserve = HugeMapping::new(RESERVE, Holder::Library).ok();
    }
}

impl Process {
    fn spend_reserve(&self, len: usize) -> bool {
        let reserve = self.reserve.try_lock().ok().filter(|_| len <= RESERVE);
        let is_spent = reserve.and_then(|mut reserve| reserve.take()).is_some();
        is_spent.then(|| WANTED.post(RESERVE)).is_some()
    }

    /// Ends the job, where an abort would pass for the program's crash.
    fn give_up(&self, len: usize) -> ! {
        static HAS_GIVEN_UP: AtomicBool = AtomicBool::new(false);
        if !HAS_GIVEN_UP.swap(true, SeqCst) {
            *locked(&self.paper) = Vec::new();
            let rooms = Headroom::own().rooms().filter(|room| room.limit.refuses());
            let limit = rooms.min_by_key(|room| room.left).map(|room| format!(" {}", room.limit));
            let message = format!(
                "ftcore cannot get {} of memory for its own buffers{}; give the job more",
                bytesize::ByteSize(len as u64),
                limit.unwrap_or_default()
            );
            let failure = ToSupervisor::Failed { status: Status::Lost, message };
            self.supervisor.notify(Generation::default(), failure);
            loop {
                thread::sleep(PATIENCE);
            }
        }
        // Unless another thread's words end the job first, there was no room even for those.
        thread::sleep(PATIENCE);
        std::process::abort()
    }
}

/// An allocation of this length has failed. True if it is worth one more try. `endpoint` is this
/// thread's, if no other can be using it.
pub fn make_room(len: usize, endpoint: Option<&Endpoint>) -> bool {
    let Some(process) = process() else { return false };
    if is_inside() && len <= RESERVE / 2 && process.spend_reserve(len) {
        return true;
    }
    WANTED.post(len);
    endpoint.inspect(|endpoint| endpoint.review_memory());
    process.supervisor.own_doorbells().program.ring();
    process.supervisor.own_doorbells().progress_thread.ring();
    let patience = if is_inside() { PATIENCE_INSIDE } else { PATIENCE };
    // A layer must not log these readings of the clock.
    crate::messaging::inside(|| {
        let start = Instant::now();
        while WANTED.get().is_some() && start.elapsed() < patience {
            thread::sleep(NAP);
        }
    });
    true
}

/// The pool cannot grow by this much. Returns only if it is worth another try.
pub(super) fn relieve_pool(len: usize) {
    if let Some(process) = process().filter(|process| !process.spend_reserve(len)) {
        process.give_up(len);
    }
}

/// A layer cannot go on without this much. Returns only where there is no job to end.
pub fn out_of_memory(len: usize) {
    if let Some(process) = process().filter(|it| it.supervisor.welcome.plan.program.is_carried()) {
        process.give_up(len);
    }
}
