//! Takes and restores images of the program's process, with its output, its clocks and its files in step.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::os::fd::RawFd;
use std::time::{Duration, Instant};
use std::{env, thread};

use ftcore::Rank;
use ftcore::messaging::{
    Continuation, Handover, IMAGE_INSPECTOR, Imager, Outlet, ProcessImage, RestoreFailure, Slot,
    StepId, StoredProcess, inside_flag, outside,
};
use ftcore_image::{Obstacle, Staged, StoppedThreads, Surroundings, Taken};
use ftcore_os::agent::AgentRequest;
use ftcore_os::apart;
use ftcore_os::connection::{IMAGES_VARIABLE, RESTORES};

use crate::console::{self, ConsoleState};
use crate::files::{self, ask};
use crate::segments::{self, Phase};
use crate::{clocks, environment, helpers, process_id};

/// Another thread may have an obstacle for a moment, such as a child. So an image is tried for this long.
const PATIENCE: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(10);
/// The process says that it lives after so many bytes of addresses.
const BEAT: usize = 16 << 20;

fn is_to_restore() -> bool {
    env::var_os(IMAGES_VARIABLE).is_some_and(|value| value == RESTORES)
}

/// For the library's constructor.
pub(crate) fn before_main() {
    if env::var_os(IMAGES_VARIABLE).is_some() {
        // All that the library has by the time of the restore must live through it.
        if is_to_restore() && apart::enable() {
            ftcore_image::allocate_apart();
        }
        ftcore_image::note_inherited();
        helpers::note_agent();
        environment::note();
    }
}

pub(crate) struct Images {
    outlet: Outlet,
    rank: Rank,
    /// The descriptors that MPI has opened as it started.
    of_mpi: Vec<RawFd>,
    /// That of the thread that joined. Another may take the image.
    inside_flag: u64,
    /// False in a restored process too, since this is the image's.
    is_to_restore: bool,
    /// The named buffers, which an image has even where they are a file's.
    pub wanted: RefCell<Vec<Range<usize>>>,
}

/// What a process has before it joins.
pub(crate) struct Preparation(Vec<RawFd>);

/// `None` if the process takes no images.
pub(crate) fn prepare() -> Option<Preparation> {
    env::var_os(IMAGES_VARIABLE)?;
    ftcore_image::prepare();
    if is_to_restore() {
        IMAGE_INSPECTOR
            .get_or_init(|| |image| ftcore_image::check_code(image, files::run_directory()?));
    }
    Some(Preparation(ftcore_image::programs()))
}

impl Preparation {
    pub fn finish(self, outlet: Outlet, rank: Rank) -> Images {
        let mut of_mpi = ftcore_image::programs();
        of_mpi.retain(|it| !self.0.contains(it));
        Images {
            outlet,
            rank,
            of_mpi,
            inside_flag: inside_flag().addr() as u64,
            is_to_restore: is_to_restore(),
            wanted: RefCell::default(),
        }
    }
}

/// An image whose process goes on beating while it is stored.
struct Beating<'b>(&'b dyn ProcessImage, Outlet, Cell<usize>);

impl ProcessImage for Beating<'_> {
    fn description(&self) -> &[u8] {
        self.0.description()
    }

    fn slots(&self) -> &[Slot] {
        self.0.slots()
    }

    fn page<'p>(&self, address: usize, copy: &'p mut [u8; 4096]) -> &'p [u8] {
        self.2.set(self.2.get() + copy.len());
        if self.2.get().is_multiple_of(BEAT) {
            self.1.beat_if_due();
        }
        self.0.page(address, copy)
    }
}

fn as_program(work: &mut dyn FnMut()) {
    outside(work);
}

impl Images {
    fn surroundings(&self) -> Result<Surroundings, Obstacle> {
        let (run, mpi_files) = (files::run_directory()?.into(), Some(self.outlet.files()));
        Ok(Surroundings { run, mpi_files, of_mpi: self.of_mpi.clone(), shared: segments::ranges() })
    }

    /// The outer error may pass. Returns whether this is a restored process.
    fn try_to_take(
        &self,
        boundary: StepId,
        store: &mut dyn FnMut(&dyn ProcessImage),
        then: &mut dyn FnMut(Continuation),
    ) -> Result<Result<bool, Obstacle>, Obstacle> {
        let (surroundings, wanted) =
            (self.surroundings()?, [self.wanted.borrow().clone(), segments::own_slices()].concat());
        let stopped = StoppedThreads::stop()?;
        let (place, readings, problem) =
            (console::place(), clocks::steady_readings(), Cell::new(None));
        let id = process_id::getpid();
        let taken = ftcore_image::take(&stopped, (&surroundings, &wanted), &mut |image| {
            segments::meet(boundary, Phase::Stopped, self.outlet);
            // The files have to be in the same step as the memory.
            let marked =
                ask(&AgentRequest::MarkImage).and_then(|it| it.problem.map_or(Ok(()), Err));
            match marked.and_then(|()| ask(&AgentRequest::Enter(boundary))) {
                Ok(_) => store(&Beating(image, self.outlet, Cell::new(0))),
                Err(why) => problem.set(Some(why)),
            }
            segments::meet(boundary, Phase::Stored, self.outlet);
        })?;
        let Taken::Restored(word) = taken else {
            then(Continuation::Original);
            return Ok(problem.take().map_or(Ok(false), Err));
        };
        process_id::keep(id);
        environment::renew();
        console::move_to(ConsoleState::At(place, false));
        clocks::go_on_from(readings, self.outlet.plan().protocol().logs());
        // SAFETY: it is the box that `stage` has made, which is set apart.
        let handover =
            unsafe { Box::from_raw(std::ptr::with_exposed_provenance_mut::<Handover>(word)) };
        let mut reunion = segments::Reunion::new(boundary, self.outlet);
        then(Continuation::Restored(*handover, &mut |generation| reunion.poll(generation)));
        Ok(Ok(true))
    }
}

impl Imager for Images {
    fn check(&self) -> Result<usize, String> {
        let bytes = ftcore_image::check(&self.surroundings()?)?;
        helpers::check().and_then(|()| files::settle_stdin(self.rank, self.outlet.plan()))?;
        Ok(bytes as usize)
    }

    fn take(
        &self,
        boundary: StepId,
        store: &mut dyn FnMut(&dyn ProcessImage),
        then: &mut dyn FnMut(Continuation),
    ) -> Result<(), String> {
        self.outlet.pause_threads();
        let start = Instant::now();
        let taken = loop {
            match self.try_to_take(boundary, store, then) {
                Err(_) if start.elapsed() < PATIENCE => thread::sleep(RETRY),
                taken => break taken.flatten(),
            }
            self.outlet.beat_if_due();
        };
        let renamed =
            (taken == Ok(true)).then_some(ftcore_image::renamed as fn(u32) -> Option<u32>);
        // With no thread to say that it lives, the process is soon taken for lost.
        let threads =
            self.outlet.resume_threads(renamed).map_err(|it| format!("no thread starts: {it}"))?;
        let known_as = process_id::getpid() as u32;
        ask(&AgentRequest::Threads { inside_flag: self.inside_flag, threads, known_as })?;
        taken.map(drop)
    }

    fn shares_memory(&self) -> bool {
        !segments::ranges().is_empty()
    }

    fn is_to_restore(&self) -> bool {
        self.is_to_restore
    }

    fn stage(
        &self,
        image: &StoredProcess,
    ) -> Result<Box<dyn FnOnce(Handover) -> String>, RestoreFailure> {
        let stage = || {
            console::capture(self.outlet, ConsoleState::Hidden)
                .map_err(|error| error.to_string())?;
            files::end_rehearsal(self.rank, self.outlet.plan())?;
            Staged::new(image, files::run_directory()?, &as_program)
        };
        let staged = stage().map_err(RestoreFailure::Refused)?.ok_or(RestoreFailure::Damaged)?;
        let outlet = self.outlet;
        Ok(Box::new(move |handover| {
            // What the process has printed so far is not the image's.
            console::place();
            outlet.pause_threads();
            let why = staged
                .become_it(Box::into_raw(Box::new(handover)).expose_provenance(), &as_program);
            match outlet.resume_threads(None) {
                Ok(_) => why,
                Err(error) => format!("{why}, and then no thread starts: {error}"),
            }
        }))
    }
}
