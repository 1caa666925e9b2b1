//! A program's stay in its job.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use ftcore::messaging::printed::OutputPosition;
use ftcore::messaging::{
    Capabilities, Endpoint, Imager, Marks, Outlet, OwnFiles, ProcessState, ProgramKind, Refusal,
    StepId, Stopper, ToSupervisor, call_before_abort, inside, use_own_stack, with_hidden_threads,
};
use ftcore::{Buffer, Error, Rank, Result, Session, Step};
use ftcore_os::connection::{QUIET_VARIABLE, process_number};

use crate::console::{self, ConsoleState};
use crate::files::{ProgramFiles, SavedFiles};
use crate::images::{self, Images};
use crate::{buffers, clocks, current, loaded, segments};

/// For a library's constructor. A spare runs the program's first lines too, and so does a relaunch.
pub fn before_main() {
    images::before_main();
    let first = std::env::var(QUIET_VARIABLE).ok().and_then(|first| first.parse::<usize>().ok());
    let is_quiet = process_number().zip(first).is_some_and(|(own, first)| own.index() >= first);
    let has_mpi = || loaded::needs_library_in(&["libmpi", "libftcore-shmem"]);
    if is_quiet && (has_mpi() || loaded::has_python()) {
        // The lines would only be printed once too often.
        let _ = console::mute();
    }
}

/// The process joins its job in another way.
pub fn stand_aside() {
    let _ = console::unmute();
}

extern "C" fn after_main() {
    console::close();
}

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = after_main;

extern "C" fn in_forked_child() {
    current::set(None);
}

struct FilesAndOutput {
    outlet: Outlet,
    files: ProgramFiles,
    images: Option<Rc<Images>>,
    /// What the checkpoint has that the first mark restores.
    restored: Option<(OutputPosition, SavedFiles)>,
    is_setup: bool,
}

impl ProcessState for FilesAndOutput {
    fn imager(&self) -> Option<Rc<dyn Imager>> {
        self.images.clone().map(|images| images as _)
    }

    fn begin(&mut self, rank: Rank, saved: Option<&[u8]>) -> Result<(), Refusal> {
        let saved = saved.map(postcard::from_bytes).transpose();
        self.restored = saved.map_err(|error| Refusal::StartOver(error.to_string()))?;
        let (outlet, plan) = (self.outlet, self.outlet.plan());
        let is_marked = plan.program != ProgramKind::Unmarked;
        let position = match &self.restored {
            None => ConsoleState::At(OutputPosition::default(), is_marked),
            Some((_, SavedFiles { obstacle: Some(why), .. })) => {
                return Err(Refusal::StartOver(why.clone()));
            }
            Some(_) => ConsoleState::Repeating,
        };
        console::capture(outlet, position).map_err(|error| Refusal::Lost(error.to_string()))?;
        let warn = move |text| outlet.send(ToSupervisor::Warning(text));
        self.files.finish_joining(rank, plan, Box::new(warn)).map_err(Refusal::Lost)?;
        if self.restored.is_none() {
            self.files.take_over(&SavedFiles::default()).map_err(Refusal::Relaunch)?;
        }
        let unread = |error| Refusal::Lost(format!("cannot read standard input: {error}"));
        if is_marked { self.files.adopt_stdin(rank, plan).map_err(unread) } else { Ok(()) }
    }

    fn flush(&mut self) {
        buffers::flush();
    }

    fn save(&mut self, in_image: Option<Vec<Range<usize>>>) -> Vec<u8> {
        let files = self.files.mark(false, in_image.is_some());
        self.images.iter().zip(in_image).for_each(|(images, it)| *images.wanted.borrow_mut() = it);
        postcard::to_allocvec(&(console::place(), files)).unwrap_or_default()
    }

    fn restore(&mut self) -> Result<(), String> {
        self.restored.as_ref().map_or(Ok(()), |(_, saved)| self.files.take_over(saved))
    }

    fn enter(&mut self, step: StepId) -> Result<()> {
        if std::mem::take(&mut self.is_setup) {
            let place = self.restored.take().map_or_else(console::place, |(place, _)| place);
            console::move_to(ConsoleState::At(place, false));
        }
        segments::pass(step);
        self.files.enter(step).map_err(Error::lost)
    }
}

impl Stopper for Program {
    fn can_stop(&self) -> bool {
        self.marks.borrow_mut().prepare_image()
    }

    fn stop(&self) -> bool {
        self.marks.borrow_mut().stop(&mut *self.process.borrow_mut())
    }
}

/// Its methods are for the thread that joined.
pub struct Program {
    pub endpoint: Rc<Endpoint>,
    pub outlet: Outlet,
    marks: RefCell<Marks<'static>>,
    process: RefCell<FilesAndOutput>,
    session: RefCell<Option<Session>>,
}

impl Program {
    /// Returns once this process has a rank that runs the program, and all ranks have begun.
    pub fn join(capabilities: Capabilities) -> &'static Self {
        assert!(capabilities.program.is_carried(), "a program on a layer has no loop of ftcore's");
        let mut files = ProgramFiles::default();
        files.begin_joining().unwrap_or_else(|why| {
            ftcore::say(why);
            std::process::exit(ftcore::Status::Lost.code().into())
        });
        let join = || {
            call_before_abort(console::close);
            ftcore_image::Heap::guard_forks();
            let preparation = images::prepare();
            let (mut session, job) = Session::join_or_exit(capabilities);
            let outlet = *session.supervisor();
            let images = preparation.map(|it| it.finish(outlet, job.rank()).into());
            let mut process =
                FilesAndOutput { outlet, files, images, restored: None, is_setup: true };
            let marks = Marks::begin(job, &mut process).unwrap_or_else(|error| {
                // The supervisor says why.
                let _ = session.leave(Err(error));
                std::process::exit(0)
            });
            let endpoint = marks.endpoint().clone();
            let (marks, process, session) = (marks.into(), process.into(), Some(session).into());
            &*Box::leak(Box::new(Self { endpoint, outlet, marks, process, session }))
        };
        let program = inside(|| with_hidden_threads(join));
        let logs = program.outlet.plan().protocol().logs();
        clocks::IS_LOGGING.store(logs, Relaxed);
        if logs && let Err(error) = use_own_stack() {
            inside(|| program.endpoint.fail(&Error::lost(format!("cannot map a stack: {error}"))));
        }
        // SAFETY: the handler is a function that stays loaded.
        unsafe { libc::pthread_atfork(None, None, Some(in_forked_child)) };
        current::OUTLET.get_or_init(|| program.outlet);
        current::set(Some(&program.endpoint));
        if program.outlet.plan().stops_anywhere() {
            program.endpoint.stop_with(Some(program));
        }
        program
    }

    /// Ends the call that has started the program, with its first image if it has no marks.
    pub fn begin(&self, call: &'static str) {
        if self.outlet.plan().stops_anywhere() {
            inside(|| self.endpoint.checkpoint_in(call));
        }
    }

    /// How often a process has turned into an image of this one.
    pub fn restorations(&self) -> u32 {
        self.marks.borrow().restorations()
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

    /// Returns once every rank has called it. A loss after that is a relaunch.
    pub fn finish(&self, call: &'static str) {
        let Some(mut session) = self.session.take() else { return };
        inside(|| {
            clocks::IS_LOGGING.store(false, Relaxed);
            self.marks.borrow_mut().finish(call);
            self.outlet.flush();
            // An error has gone to the supervisor.
            let _ = session.leave(Ok(()));
        });
        // The thread that passes its output on would not outlive such a call.
        if loaded::imports(&["execl", "execlp", "execle", "execv", "execve", "execvp", "execvpe"]) {
            console::close();
        }
    }
}
