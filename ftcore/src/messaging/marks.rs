//! The steps of a program that has no loop of ours.
//!
//! Its set-up lasts until its first mark. The rest is a free loop, or a loop of steps on the host's MPI and
//! where each mark is a checkpoint. A program with no marks has a free loop of [stops](super::stops) from
//! its start, or without images is all set-up.
//!
//! A process that goes on from an image never comes back from its first pass of the loop. One that goes on
//! from named buffers begins in their step, runs the set-up there, and takes them back at the first mark.

use std::rc::Rc;

use ftcore_proto::checkpoint::CheckpointDecision;
use ftcore_proto::control::{Refusal, StopReason, ToSupervisor};
use ftcore_proto::error::{Error, Result};
use ftcore_proto::ids::{Rank, StepId};
use ftcore_proto::plan::ProgramKind;
use ftcore_proto::settings::OnFailure;

use super::busy_marks::BusyMarks;
use super::comm::{Comm, Members};
use super::endpoint::Endpoint;
use super::process_state::ProcessState;
use super::saved::{MarkedState, Saved};
use crate::api::{Boundary, Buffer, Group, Job, Loop, POSITION, Step};

enum MarkStage {
    Setup,
    /// All ranks run their set-up again.
    Restart(Saved),
    Loop,
    /// The marks do nothing.
    Unmarked,
}

pub struct Marks<'job> {
    steps: Loop<'job>,
    boundary: Boundary,
    stage: MarkStage,
    /// All ranks, for the library's own collectives.
    all: Comm,
    state: MarkedState,
    is_restarted: bool,
    is_on_host_mpi: bool,
    /// Whether each mark is a checkpoint.
    is_explicit: bool,
    busy: BusyMarks,
    /// As many as the endpoint has been renewed for.
    restorations: u32,
}

impl<'job> Marks<'job> {
    /// Begins the program, and returns when all ranks have.
    pub fn begin(job: &'job mut Job, process: &mut impl ProcessState) -> Result<Self> {
        let endpoint = Rc::new(Endpoint::new(job));
        let plan = job.plan.clone();
        let is_on_host_mpi = plan.settings.own_mpi;
        let is_explicit = plan.program == ProgramKind::Explicit;
        if plan.settings.on_failure == OnFailure::Blank {
            return Err(Error::input("a program with its own MPI calls cannot leave a rank blank"));
        }
        let state = MarkedState::declare(job)?;
        let boundary =
            if is_on_host_mpi || is_explicit { Boundary::Committed } else { Boundary::Free };
        if boundary != Boundary::Free {
            // Both kinds of loop have the same regions, so either can resume the other's checkpoint.
            job.own_bytes(POSITION)?;
        }
        job.use_images(process.imager());
        job.end_setup(u64::MAX, boundary)?;
        let mut steps = Loop::new(job);
        let step =
            steps.pass(Ok(()))?.ok_or_else(|| Error::program("the job ended before it began"))?;
        if plan.program == ProgramKind::Unmarked && step.id != StepId::SETUP {
            return Err(Error::lost(
                "the checkpoint has images of the processes, and this job takes none; resume it with \
                 the --images, --problem and --protocol that it was taken with",
            ));
        }
        let saved = state.load(step, &endpoint)?;

        let refuse = |refusal| match refusal {
            Refusal::StartOver(why) => endpoint.await_end(ToSupervisor::Unrestorable(why)),
            Refusal::Relaunch(why) => endpoint.abandon_recovery(why),
            Refusal::Lost(why) => {
                endpoint.fail(&Error::lost(format!("the job cannot recover: {why}")))
            }
        };
        let of_process = saved.as_ref().map(|saved| &saved.process[..]);
        process.begin(endpoint.rank(), of_process).unwrap_or_else(refuse);
        let all = Comm::new(
            endpoint.clone(),
            0,
            Members::new((0..endpoint.ranks()).map(Rank::new)),
            None,
        );
        let call = endpoint.call("the start");
        endpoint.block_on(all.collective().barrier());
        if !plan.has_checkpoints() && endpoint.rank() == Rank::ROOT {
            endpoint.announce(ToSupervisor::Progress(StepId::numbered(0)));
        }

        let (is_restarted, busy) = (saved.is_some(), BusyMarks::default());
        let stage = saved.map_or(MarkStage::Setup, MarkStage::Restart);
        let mut marks = Self {
            steps,
            boundary,
            stage,
            all,
            state,
            is_restarted,
            is_on_host_mpi,
            is_explicit,
            busy,
            restorations: 0,
        };
        if plan.stops_anywhere() {
            // Its first checkpoint is taken at a stop, as all others are.
            marks.with_step(|step| step.close_unless_busy(&mut [0, 1]));
            marks.stage = MarkStage::Loop;
            marks.leave_step(process);
        }
        drop(call);
        Ok(marks)
    }

    pub fn endpoint(&self) -> &Rc<Endpoint> {
        &self.all.endpoint
    }

    /// Whether the first mark restores the buffers.
    pub fn is_restarted(&self) -> bool {
        self.is_restarted
    }

    /// For digests and checks. `None` after the finish.
    pub fn step(&self) -> Option<&Step<'job>> {
        self.steps.step()
    }

    /// The top of the program's loop.
    pub fn mark(&mut self, buffers: &mut [Buffer], process: &mut impl ProcessState) {
        let endpoint = self.endpoint().clone();
        let _call = endpoint.call("ftcore_mark");
        let is_checkpoint = self.is_explicit && !matches!(self.stage, MarkStage::Restart(_));
        if let Some(step) = self.steps.step_mut().filter(|_| is_checkpoint) {
            step.checkpoint();
        }
        match std::mem::replace(&mut self.stage, MarkStage::Loop) {
            MarkStage::Unmarked => self.stage = MarkStage::Unmarked,
            MarkStage::Loop => self.pass(buffers, process),
            first => self.pass_first(first, buffers, process),
        }
    }

    /// How often a process has turned into an image of this one.
    pub fn restorations(&self) -> u32 {
        self.restorations
    }

    /// Whether an image could be taken now. If not, the supervisor has been told.
    pub fn prepare_image(&mut self) -> bool {
        self.steps.step_mut().is_some_and(|step| step.job.prepare_image())
    }

    /// A program with no marks has stopped, inside a call. True if its step has ended there.
    pub fn stop(&mut self, process: &mut impl ProcessState) -> bool {
        if !self.with_step(|step| step.reach_boundary(None)) {
            self.next_step();
            return false;
        }
        self.endpoint().settle_accesses();
        let has_images = process.imager().is_some();
        self.with_step(|step| {
            step.checkpoint();
            step.close_free_step()?;
            step.closed =
                step.closed.take().filter(|_| has_images).or(Some(CheckpointDecision::default()));
            Ok(())
        });
        self.leave_step(process);
        true
    }

    /// Goes on to the next step of such a program. Its calls may be in the middle of collectives.
    fn leave_step(&mut self, process: &mut impl ProcessState) {
        self.next_step();
        self.with_step(|step| {
            process.enter(step.id)?;
            // No rank writes to a file in this step before all have left the last.
            step.barrier(&Group::all())
        });
    }

    /// Puts the buffers back as this rank's last checkpoint has them. False if it has none.
    pub fn revert(&self, buffers: &mut [Buffer]) -> Result<bool> {
        self.state.revert(self.endpoint(), buffers)
    }

    /// Runs `work` on the step, which locks the driver by itself.
    fn with_step<T>(&mut self, work: impl FnOnce(&mut Step<'job>) -> Result<T>) -> T {
        let step = self.steps.step_mut().ok_or_else(|| Error::program("the program has finished"));
        self.all.endpoint.released(|| work(step?))
    }

    fn pass_first(
        &mut self,
        stage: MarkStage,
        buffers: &mut [Buffer],
        process: &mut impl ProcessState,
    ) {
        let endpoint = self.endpoint().clone();
        if on_any_rank(&self.all, endpoint.has_unfinished_work()) {
            let why = "a rank has a request or an epoch open at its first ftcore_mark, or has none";
            if !matches!(stage, MarkStage::Setup) {
                endpoint
                    .fail(&Error::program(format!("{why}, so the checkpoint cannot be restored")));
            }
            endpoint
                .announce(ToSupervisor::Warning(format!("{why}, so the job takes no checkpoints")));
            endpoint.announce(ToSupervisor::NoCheckpoints);
            return self.stage = MarkStage::Unmarked;
        }
        process.flush();
        self.with_step(if matches!(stage, MarkStage::Restart(_)) {
            Step::gsync
        } else {
            Step::close
        });
        self.state.note_first_mark(&endpoint, buffers);
        match stage {
            MarkStage::Restart(saved) => {
                let fits = self.state.restore(&endpoint, saved, buffers);
                match fits.map(|fits| fits.and_then(|()| process.restore())) {
                    Ok(Ok(())) => self.enter_step(process),
                    Ok(Err(why)) => endpoint.await_end(ToSupervisor::Unrestorable(why)),
                    Err(error) => endpoint.fail(&error),
                }
            }
            _ => self.end_step(buffers, process),
        }
    }

    fn pass(&mut self, buffers: &mut [Buffer], process: &mut impl ProcessState) {
        let endpoint = &*self.all.endpoint;
        let is_busy = endpoint.has_unfinished_work() || self.state.have_windows_changed(endpoint);
        if self.boundary == Boundary::Free {
            self.busy.count(endpoint, is_busy);
            if is_busy {
                self.with_step(Step::skip_boundary);
                return self.next_step();
            } else if !self.with_step(|step| step.reach_boundary(None)) {
                return self.next_step();
            }
            process.flush();
            self.with_step(Step::close_free_step);
        } else {
            process.flush();
            // Messages on their way are beyond reach, so their counts must add up over all ranks.
            let mut open = [endpoint.on_their_way.get(), i64::from(is_busy)];
            self.with_step(|step| step.close_unless_busy(&mut open));
            self.busy.count(&self.all.endpoint, open != [0, 0]);
        }
        self.end_step(buffers, process);
    }

    /// Follows the gsync that closes a step.
    fn end_step(&mut self, buffers: &[Buffer], process: &mut impl ProcessState) {
        let step = self.steps.step_mut().expect("it has just been closed");
        let is_saved = step.closed.as_ref().expect("it is closed").starts_round();
        if is_saved {
            let (endpoint, has_image) =
                (&self.all.endpoint, step.job.has_imager() && step.job.prepare_image());
            // A restored process has other memory for its packets.
            endpoint.settle_accesses();
            let saved =
                self.state.save(endpoint, step, (buffers, has_image), |it| process.save(it));
            saved.unwrap_or_else(|error| endpoint.fail(&error));
        }
        let was_setup = step.id == StepId::SETUP;
        self.next_step();
        if is_saved || was_setup || !self.is_on_host_mpi {
            self.enter_step(process);
        }
    }

    fn next_step(&mut self) {
        let next =
            self.all.endpoint.released(|| Ok(self.steps.pass(Ok(()))?.map(|it| it.restores)));
        assert!(next.unwrap_or(0) == 0, "a program on a layer goes back only in a new process");
        let restorations =
            self.steps.step().map_or(self.restorations, |step| step.job.restorations);
        if std::mem::replace(&mut self.restorations, restorations) != restorations {
            self.endpoint().renew_accesses();
            // The supervisor may be another than the one that was told.
            let why = self.endpoint().threads.unreplayable.take();
            why.into_iter().for_each(|why| self.endpoint().forbid_replays(why));
        }
    }

    /// What follows must be the same after a restore.
    fn enter_step(&mut self, process: &mut impl ProcessState) {
        let endpoint = self.endpoint();
        endpoint.tickets.set(0);
        endpoint.unconfirmed.borrow_mut().clear();
        if let Some(step) = self.steps.step() {
            assert!(step.id != StepId::SETUP, "the set-up ends at the first mark");
            process.enter(step.id).unwrap_or_else(|error| endpoint.fail(&error));
        }
        // No rank writes to a file in this step before all have left the last.
        endpoint.block_on(self.all.collective().barrier());
    }

    /// Returns once every rank has finished, and no failure can undo that.
    pub fn finish(&mut self, name: &'static str) {
        let endpoint = self.endpoint().clone();
        endpoint.stop_with(None);
        let _call = endpoint.call(name);
        endpoint.flush_all(true);
        if matches!(self.stage, MarkStage::Setup | MarkStage::Restart(_)) {
            // Others may be waiting at their first mark.
            on_any_rank(&self.all, true);
        }
        let is_setup = self.steps.step().is_some_and(|step| step.id == StepId::SETUP);
        if self.boundary != Boundary::Free || is_setup {
            endpoint.block_on(self.all.collective().barrier());
            self.with_step(|step| {
                step.stop();
                step.close_unless_busy(&mut [0, 1])
            });
        } else {
            self.with_step(|step| {
                step.job.end_name = name;
                step.reach_boundary(Some(StopReason::Finished))?;
                step.close_free_step()
            });
        }
        while let Some(step) = self.steps.step_mut() {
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
    all.endpoint.block_on(all.collective().largest(u8::from(holds))) != 0
}
