//! A program's stay in its job.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use ftcore::messaging::files::FileRepair;
use ftcore::messaging::printed::Place;
use ftcore::messaging::{
    Endpoint, Layer, Marks, Outlet, ProgramKind, Refusal, StepId, Surroundings, inside,
};
use ftcore::{Buffer, Error, Result, Session, Step};
use ftcore_os::connection::{DIRECTORY_VARIABLE, QUIET_VARIABLE, RANK_VARIABLES, RESUME_VARIABLE};

use crate::console::{self, Position};
use crate::files::{SavedFiles, Watch, with_watch};
use crate::{buffers, clocks, current, files, loaded};

/// For a library's constructor. A spare runs the program's first lines too, and so does a relaunch.
pub fn before_main() {
    let number = |name: &str| std::env::var(name).ok()?.parse::<usize>().ok();
    let is_quiet = RANK_VARIABLES.into_iter().find_map(number).zip(number(QUIET_VARIABLE));
    let is_python = || loaded::mentions(b"\0Py_BytesMain\0");
    let is_quiet = is_quiet.is_some_and(|(own, first)| own >= first);
    let has_mpi = loaded::mentions(b"\0libmpi") || loaded::mentions(b"\0libftcore-shmem");
    if is_quiet && (has_mpi || is_python()) {
        // The lines would only be printed once too often.
        let _ = console::mute();
    }
    if let Some(directory) = std::env::var_os(DIRECTORY_VARIABLE)
        && (has_mpi || is_python() && runs_mpi4py())
    {
        let is_resumed = std::env::var_os(RESUME_VARIABLE).is_some();
        files::begin_early(directory.as_ref(), is_quiet || is_resumed);
    }
}

/// A wrapper may run other scripts first, which never join.
fn runs_mpi4py() -> bool {
    let names = |text: &[u8]| memchr::memmem::find(text, b"mpi4py").is_some();
    let words = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    let words = String::from_utf8_lossy(&words);
    let script = words.split('\0').find(|word| word.ends_with(".py"));
    names(words.as_bytes()) || script.is_some_and(|it| std::fs::read(it).is_ok_and(|it| names(&it)))
}

/// Whether the program, or a library of its own, uses this function.
pub fn imports(name: &str) -> bool {
    loaded::mentions(format!("\0{name}\0").as_bytes())
}

/// The process joins its job in another way.
pub fn stand_aside() {
    let _ = console::unmute();
    files::end_without_joining();
}

extern "C" fn after_main() {
    console::close();
    files::end_without_joining();
}

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = after_main;

extern "C" fn in_forked_child() {
    current::set(None);
}

struct Process {
    outlet: Outlet,
    endpoint: OnceCell<Rc<Endpoint>>,
    /// Where standard output was at the checkpoint that the first mark restores.
    restored: Option<Place>,
}

impl Surroundings for Process {
    fn begin(
        &mut self,
        step: StepId,
        saved: Option<&[u8]>,
        is_alone: bool,
        repairs: Vec<FileRepair>,
    ) -> Result<(), Refusal> {
        let saved = saved.map(postcard::from_bytes::<(Place, SavedFiles)>).transpose();
        let (place, files) = saved.map_err(|error| Refusal::StartOver(error.to_string()))?.unzip();
        let is_marked = self.outlet.plan().program != ProgramKind::Unmarked;
        let position = match place {
            None => Position::At(Place::default(), is_marked),
            Some(_) if is_alone => Position::Hidden,
            Some(_) => Position::Repeating,
        };
        self.restored = place;
        console::capture(self.outlet.clone(), position)
            .map_err(|error| Refusal::Lost(error.to_string()))?;
        with_watch(|watch| {
            watch.join(&self.outlet, is_marked);
            watch.begin(step, (files, is_alone), repairs)
        })
    }

    fn stale_input(&mut self) -> Option<String> {
        // A peer's call for another launch must not overtake this rank's word that it is back.
        self.outlet.sync();
        with_watch(|watch| watch.stale_input())
    }

    fn start(&mut self, endpoint: &Endpoint) -> Result<()> {
        with_watch(|watch| watch.start(endpoint)).map_err(Error::lost)
    }

    fn check_inputs(&mut self) -> Result<(), Refusal> {
        with_watch(|watch| watch.check_inputs())
    }

    fn flush(&mut self) {
        buffers::flush();
    }

    fn save(&mut self) -> Vec<u8> {
        postcard::to_allocvec(&(console::place(), with_watch(Watch::save))).unwrap_or_default()
    }

    fn restore(&mut self) -> Result<()> {
        with_watch(Watch::restore)
            .map_err(|error| Error::lost(format!("cannot put a file back: {error}")))
    }

    fn enter(&mut self, step: StepId) {
        if with_watch(|watch| watch.is_setup) {
            console::move_to(Position::At(self.restored.unwrap_or_else(console::place), false));
        }
        self.endpoint.get().inspect(|endpoint| with_watch(|watch| watch.enter(endpoint, step)));
    }
}

/// Its methods are for the thread that joined.
pub struct Program {
    pub endpoint: Rc<Endpoint>,
    pub outlet: Outlet,
    marks: RefCell<Marks<'static>>,
    process: RefCell<Process>,
    session: RefCell<Option<Session>>,
}

impl Program {
    /// Returns once this process has a rank that runs the program, and all ranks have begun. It is
    /// marked if it imports `mark`. `thread_level` is what it needs if its calls go to the host's MPI.
    pub fn join(mark: &str, thread_level: i32) -> &'static Self {
        let program = if imports(mark) { ProgramKind::Marked } else { ProgramKind::Unmarked };
        Self::join_as(program, Some(thread_level))
    }

    /// The same for a program of this kind. One in OpenSHMEM has no `thread_level`.
    pub fn join_as(program: ProgramKind, thread_level: Option<i32>) -> &'static Self {
        with_watch(Watch::note_joining);
        let program = inside(|| {
            let (mut session, job, outlet) =
                Layer { program, thread_level, before_abort: console::close }.join();
            let mut process =
                Process { outlet: outlet.clone(), endpoint: OnceCell::new(), restored: None };
            let marks = Marks::begin(job, &mut process).unwrap_or_else(|error| {
                // The supervisor says why.
                let _ = session.leave(Err(error));
                std::process::exit(0)
            });
            let endpoint = process.endpoint.get_or_init(|| marks.endpoint().clone()).clone();
            let (marks, process, session) = (marks.into(), process.into(), Some(session).into());
            &*Box::leak(Box::new(Self { endpoint, outlet, marks, process, session }))
        });
        clocks::IS_LOGGING.store(program.outlet.plan().protocol().logs(), Relaxed);
        // SAFETY: the handler is a function that stays loaded.
        unsafe { libc::pthread_atfork(None, None, Some(in_forked_child)) };
        current::set(Some(&program.endpoint));
        program
    }

    pub fn mark(&self, buffers: &mut [Buffer]) {
        inside(|| self.marks.borrow_mut().mark(buffers, &mut *self.process.borrow_mut()));
    }

    /// As [`Marks::revert`].
    pub fn revert(&self, buffers: &mut [Buffer]) -> Result<bool> {
        self.marks.borrow().revert(buffers)
    }

    pub fn is_restarted(&self) -> bool {
        self.marks.borrow().is_restarted()
    }

    /// Shows `tell` the present step, unless the program has finished.
    pub fn output(&self, tell: impl FnOnce(&Step)) {
        inside(|| self.marks.borrow().step().map(tell));
    }

    pub fn has_finished(&self) -> bool {
        self.session.borrow().is_none()
    }

    /// Returns once every rank has called it. A loss after that is a relaunch, so files are still noted.
    pub fn finish(&self, call: &'static str) {
        let Some(mut session) = self.session.take() else { return };
        inside(|| {
            clocks::IS_LOGGING.store(false, Relaxed);
            self.marks.borrow_mut().finish(call);
            self.outlet.flush();
            // An error has gone to the supervisor.
            let _ = session.leave(Ok(()));
        });
    }
}
