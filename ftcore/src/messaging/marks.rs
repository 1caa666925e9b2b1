//! The steps of a program that has no loop of ours.
//!
//! Its set-up, which is all of an unmarked program, lasts until its first mark. The rest is a free
//! loop, or a loop of steps on the host's MPI and where each mark is a checkpoint. A process that goes
//! on from a checkpoint begins in that checkpoint's step, runs the set-up there, and takes its state
//! back at the first mark.

use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use ftcore_proto::checkpoint::CheckpointDecision;
use ftcore_proto::control::{Refusal, Replan, StopReason, ToSupervisor};
use ftcore_proto::error::{Error, Result};
use ftcore_proto::ids::{Rank, StepId};
use ftcore_proto::message::Segment;
use ftcore_proto::plan::ProgramKind;
use ftcore_proto::rma::RegionId;
use ftcore_proto::settings::OnFailure;

use super::comm::{Comm, Members};
use super::endpoint::{Endpoint, Handle};
use super::saved::{Saved, read_parts, write_parts};
use crate::api::{Buffer, Job, POSITION, Step};
use crate::runtime::Awaited;

/// After this many marks in a row at which a rank cannot stop, the user is told.
const BUSY_MARKS: u32 = 64;

/// After this many the supervisor is, at first. It doubles each time that a rank can stop after all.
const FIRST_BUSY_REPORT: u32 = 4;

/// What a process has besides its memory, such as files and its place in standard output.
pub trait Surroundings {
    /// The process begins with this rank, and with what [`save`](Self::save) gave at the checkpoint that it
    /// goes on from. It `is_alone` if the other ranks do not go back.
    fn begin(&mut self, rank: Rank, saved: Option<&[u8]>, is_alone: bool) -> Result<(), Refusal>;
    /// Writes out whatever the program has buffered.
    fn flush(&mut self);
    fn save(&mut self) -> Vec<u8>;
    /// The first mark puts the process where the checkpoint was taken. The error is why the job has to
    /// start again.
    fn restore(&mut self) -> Result<(), String>;
    /// A step of the loop begins.
    fn enter(&mut self, step: StepId) -> Result<()>;
}

enum Stage {
    Setup,
    /// The set-up is played back from its record, while the other ranks go on.
    Playback(Saved),
    /// All ranks run their set-up again.
    Restart(Saved),
    Loop,
    /// The marks do nothing.
    Unmarked,
}

/// What the set-up has made, and a checkpoint counts on a new one making again.
#[derive(Default, PartialEq)]
struct Windows {
    locks: BTreeMap<u64, u64>,
    segments: Vec<(u64, Segment)>,
}

pub struct Marks<'job> {
    step: Option<Step<'job>>,
    stage: Stage,
    /// All ranks, for the library's own collectives.
    all: Comm,
    /// The set-up's record, the buffers, and a `Saved`.
    regions: [RegionId; 3],
    is_restarted: bool,
    is_on_host_mpi: bool,
    /// Whether each mark is a checkpoint, whose buffers have all that counts of the windows.
    is_explicit: bool,
    /// As they were at the first mark.
    windows: Windows,
    contexts: Vec<u64>,
    first_lens: Vec<usize>,
    busy_marks: u32,
    /// At how many of those in a row the supervisor is told.
    busy_report: u32,
}

impl<'job> Marks<'job> {
    /// Begins the program, and returns when all ranks have.
    pub fn begin(job: &'job mut Job, world: &mut impl Surroundings) -> Result<Self> {
        let endpoint = Rc::new(Endpoint::new(job));
        let (plan, runtime) = (job.plan.clone(), job.runtime.clone());
        let is_on_host_mpi = plan.settings.own_mpi;
        let is_explicit = plan.program == ProgramKind::Explicit;
        if plan.settings.on_failure == OnFailure::Blank {
            return Err(Error::input("a program with its own MPI calls cannot leave a rank blank"));
        }
        let [record, buffers, saved] =
            ["set-up", "buffers", "messages"].map(|name| job.own_bytes(name));
        let regions = [record?, buffers?, saved?];
        if is_on_host_mpi || is_explicit {
            job.own_bytes(POSITION)?;
            job.start_loop(u64::MAX)?;
        } else {
            job.start_free_loop(u64::MAX)?;
        }
        let step =
            job.begin_step()?.ok_or_else(|| Error::program("the job ended before it began"))?;
        let (id, mut driver) = (step.id, runtime.lock());
        let state = &mut driver.state;
        let is_alone = state.is_replacement();
        let saved: Option<Saved> = match id {
            StepId::SETUP => None,
            _ => postcard::from_bytes(state.regions().get_mut(regions[2])?.bytes()).ok(),
        };
        let record = state.regions().get_mut(regions[0])?.bytes();
        let record = saved.as_ref().filter(|_| is_alone).map(|_| record.to_vec());
        let refusal = match (&saved, record) {
            (Some(saved), Some(_)) if saved.has_late_handles => {
                Some("the program has made a communicator since its first mark")
            }
            (_, Some(record)) if record.is_empty() => Some("the set-up was too long to record"),
            (_, Some(record)) => {
                state.start_playback(record);
                None
            }
            _ if plan.program == ProgramKind::Marked && plan.protocol().logs() => {
                state.start_recording();
                None
            }
            _ => None,
        };
        drop(driver);
        refusal.inspect(|&why| endpoint.abandon_recovery(why.into()));
        saved.iter().for_each(|saved| check_mode(&endpoint, saved, is_on_host_mpi));

        let refuse = |refusal| match refusal {
            Refusal::StartOver(why) => endpoint.await_end(ToSupervisor::Unrestorable(why)),
            Refusal::Relaunch(why) => endpoint.abandon_recovery(why),
            Refusal::Lost(why) => {
                endpoint.fail(&Error::lost(format!("the job cannot go back: {why}")))
            }
        };
        let surroundings = saved.as_ref().map(|saved| &saved.surroundings[..]);
        world.begin(endpoint.rank(), surroundings, is_alone).unwrap_or_else(refuse);
        let all = Comm::new(
            endpoint.clone(),
            0,
            Members::new((0..endpoint.ranks()).map(Rank::new)),
            None,
        );
        let call = endpoint.call("the start");
        endpoint.block_on(all.collective().barrier());
        if plan.program == ProgramKind::Unmarked && endpoint.rank() == Rank::ROOT {
            endpoint.announce(ToSupervisor::Progress(StepId::numbered(0)));
        }
        drop(call);

        let (is_restarted, stage) = match saved {
            None => (false, Stage::Setup),
            Some(saved) if is_alone => (saved.was_restarted, Stage::Playback(saved)),
            Some(saved) => (true, Stage::Restart(saved)),
        };
        let (windows, contexts, first_lens, busy_marks) = Default::default();
        let step = Some(step);
        Ok(Self {
            step,
            stage,
            all,
            regions,
            is_restarted,
            is_on_host_mpi,
            is_explicit,
            windows,
            contexts,
            first_lens,
            busy_marks,
            busy_report: FIRST_BUSY_REPORT,
        })
    }

    pub fn endpoint(&self) -> &Rc<Endpoint> {
        &self.all.endpoint
    }

    /// Whether the first mark restores the buffers, as the process that first ran this set-up was told.
    pub fn is_restarted(&self) -> bool {
        self.is_restarted
    }

    /// For digests and checks. `None` after the finish.
    pub fn step(&self) -> Option<&Step<'job>> {
        self.step.as_ref()
    }

    /// Whether every mark ends a step.
    fn has_steps(&self) -> bool {
        self.is_on_host_mpi || self.is_explicit
    }

    fn current_windows(&self) -> Windows {
        if self.is_explicit {
            return Windows::default();
        }
        let handles = self.endpoint().handles.borrow();
        let handles =
            handles.iter().filter_map(|(&context, handle)| Some((context, handle.upgrade()?)));
        let windows = handles.filter(|(_, handle)| handle.is_window.get());
        let segments = self.endpoint().driver().state.exposed_windows().segments().collect();
        Windows {
            locks: windows.map(|(context, handle)| (context, handle.locks.get())).collect(),
            segments,
        }
    }

    /// The top of the program's loop.
    pub fn mark(&mut self, buffers: &mut [Buffer], world: &mut impl Surroundings) {
        let endpoint = self.endpoint().clone();
        let _call = endpoint.call("ftcore_mark");
        if self.is_explicit && !matches!(self.stage, Stage::Restart(_)) {
            self.step.iter_mut().for_each(Step::checkpoint);
        }
        match std::mem::replace(&mut self.stage, Stage::Loop) {
            Stage::Unmarked => self.stage = Stage::Unmarked,
            Stage::Loop => self.pass(buffers, world),
            first => self.pass_first(first, buffers, world),
        }
    }

    /// Puts the buffers back as this rank's last checkpoint has them. False if it has none.
    pub fn revert(&self, buffers: &mut [Buffer]) -> Result<bool> {
        let state = &mut self.endpoint().driver().state;
        let saved = state.regions().get_mut(self.regions[2])?.bytes();
        let Ok(Saved { parts, windows, .. }) = postcard::from_bytes(saved) else {
            return Ok(false);
        };
        let bytes = state.regions().get_mut(self.regions[1])?.bytes();
        Ok(read_parts(&parts[..parts.len() - windows], bytes, buffers)?.is_ok())
    }

    /// Runs `work` on the step, which locks the driver by itself.
    fn with_step<T>(&mut self, work: impl FnOnce(&mut Step<'job>) -> Result<T>) -> T {
        let step = self.step.as_mut().ok_or_else(|| Error::program("the program has finished"));
        self.all.endpoint.released(|| work(step?))
    }

    fn pass_first(&mut self, stage: Stage, buffers: &mut [Buffer], world: &mut impl Surroundings) {
        let endpoint = self.endpoint().clone();
        if on_any_rank(&self.all, endpoint.has_unfinished_work()) {
            let why = "a rank has a request or an epoch open at its first ftcore_mark, or has none";
            if !matches!(stage, Stage::Setup) {
                endpoint
                    .fail(&Error::program(format!("{why}, so the checkpoint cannot be restored")));
            }
            endpoint
                .announce(ToSupervisor::Warning(format!("{why}, so the job takes no checkpoints")));
            endpoint.announce(ToSupervisor::NoCheckpoints);
            endpoint.driver().state.finish_recording();
            return self.stage = Stage::Unmarked;
        }
        world.flush();
        match stage {
            Stage::Playback(_) => {
                endpoint.serve(Awaited::Supervisor, |state| state.finish_playback().map(Some))
            }
            Stage::Restart(_) => self.with_step(Step::gsync),
            _ => self.with_step(Step::close),
        }
        if !matches!(stage, Stage::Playback(_)) {
            let state = &mut endpoint.driver().state;
            let record = state.finish_recording();
            let kept =
                state.regions().get_mut(self.regions[0]).and_then(|region| region.assign(&record));
            kept.unwrap_or_else(|error| state.notify(ToSupervisor::Warning(error.to_string())));
        }
        self.windows = self.current_windows();
        self.contexts = endpoint.handles.borrow().keys().copied().collect();
        self.first_lens = buffers.iter().map(|buffer| buffer.bytes().len()).collect();
        self.first_lens.extend(self.windows.segments.iter().map(|(_, segment)| segment.len));
        match stage {
            Stage::Playback(saved) | Stage::Restart(saved) => {
                match self.restore(saved, buffers).map(|fits| fits.and_then(|()| world.restore())) {
                    Ok(Ok(())) => self.enter_step(world),
                    Ok(Err(why)) => endpoint.await_end(ToSupervisor::Unrestorable(why)),
                    Err(error) => endpoint.fail(&error),
                }
            }
            _ => self.end_step(buffers, world),
        }
    }

    fn pass(&mut self, buffers: &mut [Buffer], world: &mut impl Surroundings) {
        let is_busy =
            self.endpoint().has_unfinished_work() || self.current_windows() != self.windows;
        if self.has_steps() {
            world.flush();
            // Messages on their way are beyond reach, so their counts must add up over all ranks.
            let mut open = [self.endpoint().on_their_way.get(), i64::from(is_busy)];
            self.with_step(|step| step.close_unless_busy(&mut open));
            self.count_busy(open != [0, 0]);
        } else if self.count_busy(is_busy) {
            self.with_step(Step::skip_boundary);
            return self.next_step();
        } else if self.with_step(|step| step.reach_boundary(None)) {
            world.flush();
            self.with_step(Step::close_free_step);
        } else {
            return self.next_step();
        }
        self.end_step(buffers, world);
    }

    /// Counts the marks in a row at which no checkpoint can be taken. Returns `is_busy`.
    #[inline]
    fn count_busy(&mut self, is_busy: bool) -> bool {
        if !is_busy {
            if std::mem::take(&mut self.busy_marks) >= self.busy_report {
                self.busy_report = self.busy_report.saturating_mul(2);
                self.endpoint().announce(ToSupervisor::Busy(false));
            }
            return false;
        }
        self.busy_marks = self.busy_marks.saturating_add(1);
        if self.busy_marks == self.busy_report {
            self.endpoint().announce(ToSupervisor::Busy(true));
        }
        if self.busy_marks == BUSY_MARKS {
            self.endpoint().announce(ToSupervisor::Warning(
                "no checkpoint is taken while a request, an epoch or a window that was made since the \
                 first ftcore_mark is open at the marks"
                    .into(),
            ));
        }
        true
    }

    /// Follows the gsync that closes a step.
    fn end_step(&mut self, buffers: &[Buffer], world: &mut impl Surroundings) {
        let decision = self.step.as_ref().and_then(|step| step.closed.as_ref());
        let is_saved = decision.is_some_and(CheckpointDecision::starts_round);
        if is_saved {
            let saved = self.save(buffers, world.save());
            saved.unwrap_or_else(|error| self.endpoint().fail(&error));
        }
        let was_setup = self.step.as_ref().is_some_and(|step| step.id == StepId::SETUP);
        self.next_step();
        if is_saved || was_setup || !self.is_on_host_mpi {
            self.enter_step(world);
        }
    }

    fn next_step(&mut self) {
        let (step, awaits_commit) = (self.step.take(), self.has_steps());
        let end = |step: Step<'job>| {
            if awaits_commit { step.end_and_commit(Ok(())) } else { step.end(Ok(())) }
        };
        self.step =
            self.all.endpoint.released(|| step.map_or(Ok(None), |step| end(step)?.begin_step()));
    }

    /// What follows must be the same after a restore.
    fn enter_step(&mut self, world: &mut impl Surroundings) {
        let endpoint = self.endpoint();
        endpoint.tickets.set(0);
        endpoint.unconfirmed.borrow_mut().clear();
        if let Some(Err(error)) = self.step.as_ref().map(|step| world.enter(step.id)) {
            endpoint.fail(&error);
        }
        // No rank writes to a file in this step before all have left the last.
        endpoint.block_on(self.all.collective().barrier());
    }

    fn window_buffers<'n>(&self) -> Vec<Buffer<'n>> {
        let segments = self.windows.segments.iter();
        // SAFETY: the segments are attached, and inside a call nothing else uses them.
        segments.map(|(_, segment)| Buffer::new("a window", unsafe { segment.bytes() })).collect()
    }

    fn save(&self, buffers: &[Buffer], surroundings: Vec<u8>) -> Result<()> {
        let endpoint = self.endpoint();
        let windows = self.window_buffers();
        if buffers.len() + windows.len() != self.first_lens.len() {
            return Err(Error::program("every mark must have the buffers of the first"));
        }
        let handles = endpoint.handles.borrow();
        let count = |(&context, handle): (_, &Weak<Handle>)| {
            Some((context, handle.upgrade()?.collectives.get()))
        };
        let state = &mut endpoint.driver().state;
        let all: Vec<_> = buffers.iter().chain(&windows).collect();
        let saved = Saved {
            is_on_host_mpi: self.is_on_host_mpi,
            is_in_step: self.step.as_ref().is_some_and(Step::ends_in_step),
            was_restarted: self.is_restarted,
            has_late_handles: handles.keys().any(|c| !self.contexts.contains(c)),
            contexts: endpoint.contexts.get(),
            collectives: handles.iter().filter_map(count).collect(),
            messages: state.matcher().unmatched(),
            parts: write_parts(&all, &self.first_lens, state.regions().get_mut(self.regions[1])?)?,
            windows: windows.len(),
            surroundings,
        };
        let bytes = postcard::to_allocvec(&saved).map_err(Error::program)?;
        state.regions().get_mut(self.regions[2])?.assign(&bytes)
    }

    /// The inner `Err` is why the job has to start again.
    fn restore(&self, saved: Saved, buffers: &mut [Buffer]) -> Result<Result<(), String>> {
        let endpoint = self.endpoint();
        let handles = endpoint.handles.borrow();
        if saved.messages.iter().any(|message| !handles.contains_key(&message.envelope.context)) {
            return Ok(Err(
                "the checkpoint has a message on a communicator that the set-up does not make"
                    .into(),
            ));
        }
        for (context, count) in saved.collectives {
            let handle = handles.get(&context).and_then(Weak::upgrade);
            handle.inspect(|handle| handle.collectives.set(count));
        }
        endpoint.contexts.set(saved.contexts.max(endpoint.contexts.get()));
        let state = &mut endpoint.driver().state;
        state.restore_messages(saved.messages);
        let bytes = state.regions().get_mut(self.regions[1])?.bytes();
        let (own, of_windows) = saved.parts.split_at(saved.parts.len() - saved.windows);
        let fits = read_parts(own, bytes, buffers)?;
        let mut windows = self.window_buffers();
        Ok(fits.and(read_parts(of_windows, bytes, &mut windows)?))
    }

    /// Returns once every rank has finished, and no failure can undo that.
    pub fn finish(&mut self, name: &'static str) {
        let endpoint = self.endpoint().clone();
        let _call = endpoint.call(name);
        if matches!(self.stage, Stage::Setup | Stage::Restart(_)) {
            // Others may be waiting at their first mark.
            on_any_rank(&self.all, true);
        }
        if self.has_steps() || self.step.as_ref().is_some_and(|step| step.id == StepId::SETUP) {
            endpoint.block_on(self.all.collective().barrier());
            self.with_step(|step| {
                step.stop();
                step.close_unless_busy(&mut [0, 1])
            });
        } else {
            self.with_step(|step| {
                step.reach_boundary(Some(StopReason::Finished))?;
                step.close_free_step()
            });
        }
        while let Some(step) = &mut self.step {
            // The program could not go on from a checkpoint here.
            endpoint.released(|| step.save(&[]));
            step.closed = Some(CheckpointDecision::default());
            self.next_step();
        }
    }
}

impl Drop for Marks<'_> {
    /// Operations in the background hold on to the endpoint that has them.
    fn drop(&mut self) {
        self.endpoint().background.take();
    }
}

/// Whether this holds on any rank.
fn on_any_rank(all: &Comm, holds: bool) -> bool {
    let or = |left: &[u8], right: &mut [u8]| right[0] |= left[0];
    all.endpoint.block_on(all.collective().all_reduce(vec![holds.into()], or))[0] != 0
}

/// Leaves this launch if the checkpoint was taken with the program's calls going another way.
fn check_mode(endpoint: &Endpoint, saved: &Saved, is_on_host_mpi: bool) {
    if saved.is_on_host_mpi && !is_on_host_mpi {
        let deed = "has a checkpoint from a run that was not logged";
        endpoint.await_end(ToSupervisor::Replan(Replan::Trapped(deed.into())));
    }
    let needs_layer = !saved.messages.is_empty() || saved.windows > 0 || !saved.is_in_step;
    if is_on_host_mpi && needs_layer {
        let why = "the checkpoint has messages, windows or uneven iterations, which the host's MPI \
                   cannot take over";
        endpoint.await_end(ToSupervisor::Unrestorable(why.into()));
    }
}
