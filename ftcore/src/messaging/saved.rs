//! What a checkpoint has of a marked program. Its buffers and windows lie in one region, and all
//! else is serialised into another.

use std::collections::BTreeMap;
use std::rc::Weak;

use ftcore_proto::control::{Replan, ToSupervisor};
use ftcore_proto::error::{Error, Result};
use ftcore_proto::format::BLOCK;
use ftcore_proto::ids::StepId;
use ftcore_proto::message::{Playback, SavedMessage};
use ftcore_proto::plan::ProgramKind;
use ftcore_proto::rank::RankState;
use ftcore_proto::rma::{RegionId, Segment};
use serde::{Deserialize, Serialize};

use super::endpoint::{CommState, Endpoint};
use crate::api::{Buffer, Job, Step};

/// Its layout is part of the checkpoint's format.
#[derive(Serialize, Deserialize)]
pub(super) struct Saved {
    /// Whether the program's calls went to the host's MPI.
    is_on_host_mpi: bool,
    /// Whether the rank was at the iteration that the checkpoint is named for.
    is_in_step: bool,
    /// What the set-up was told of whether it would be restored.
    pub was_restarted: bool,
    /// Whether it had communicators that its set-up does not make.
    has_late_handles: bool,
    contexts: u64,
    /// Each context, and how many collectives it had had.
    collectives: Vec<(u64, u64)>,
    messages: Vec<SavedMessage>,
    parts: Vec<SavedBuffer>,
    /// How many of those are windows' memory.
    windows: usize,
    /// What the layer has saved of the rest of the process.
    pub process: Vec<u8>,
}

/// Where a buffer is in its region.
#[derive(Serialize, Deserialize)]
struct SavedBuffer {
    name: String,
    offset: usize,
    len: usize,
    /// Its length at the first mark.
    first_len: usize,
}

/// What the set-up has made, and a checkpoint counts on a new one making again.
#[derive(Default, PartialEq)]
struct SetupWindows {
    locks: BTreeMap<u64, u64>,
    segments: Vec<(u64, Segment)>,
}

/// Copies a marked program's state into the rank's regions, and back.
pub(super) struct MarkedState {
    /// The regions of the set-up's record, of the buffers, and of a [`Saved`].
    record: RegionId,
    buffers: RegionId,
    rest: RegionId,
    /// False where the buffers have all that counts of the windows.
    saves_windows: bool,
    /// These three are as they were at the first mark.
    windows: SetupWindows,
    contexts: Vec<u64>,
    first_lens: Vec<usize>,
}

impl MarkedState {
    pub fn declare(job: &mut Job) -> Result<Self> {
        Ok(Self {
            record: job.own_bytes("set-up")?,
            buffers: job.own_bytes("buffers")?,
            rest: job.own_bytes("messages")?,
            saves_windows: job.plan.program != ProgramKind::Explicit,
            windows: SetupWindows::default(),
            contexts: Vec::new(),
            first_lens: Vec::new(),
        })
    }

    /// Has the set-up recorded, or played back in a process that goes back alone. Returns the checkpoint
    /// that the process's first `step` begins from, if any, and does not return if that cannot serve.
    pub fn prepare_setup(
        &self,
        step: &Step,
        endpoint: &Endpoint,
        is_alone: bool,
    ) -> Result<Option<Saved>> {
        let (plan, mut driver) = (&step.job.plan, step.job.runtime.lock());
        let state = &mut driver.state;
        let saved: Option<Saved> = match step.id {
            StepId::SETUP => None,
            _ => postcard::from_bytes(state.region(self.rest)?.bytes()).ok(),
        };
        let mut refusal = None;
        if let Some(saved) = saved.as_ref().filter(|_| is_alone) {
            let record = state.region(self.record)?.bytes().to_vec();
            if saved.has_late_handles {
                refusal = Some("the program has made a communicator since its first mark");
            } else if record.is_empty() {
                refusal = Some("the set-up was too long to record");
            } else if !Playback::can_play(&record) {
                refusal = Some("the record of the set-up is from an older version");
            } else {
                state.start_playback(record);
            }
        } else if plan.program == ProgramKind::Marked && plan.protocol().logs() {
            state.start_recording();
        }
        drop(driver);
        if let Some(why) = refusal {
            endpoint.abandon_recovery(why.into());
        }
        if let Some(saved) = &saved {
            check_mode(endpoint, saved, plan.settings.own_mpi);
        }
        Ok(saved)
    }

    /// Ends the record of the set-up, and makes it part of every checkpoint.
    pub fn keep_record(&self, endpoint: &Endpoint) {
        let state = &mut endpoint.driver().state;
        let record = state.finish_recording();
        if let Err(error) = state.assign_region(self.record, &record) {
            state.notify(ToSupervisor::Warning(error.to_string()));
        }
    }

    pub fn note_first_mark(&mut self, endpoint: &Endpoint, buffers: &[Buffer]) {
        self.windows = self.current_windows(endpoint);
        self.contexts = endpoint.handles.borrow().keys().copied().collect();
        self.first_lens = buffers.iter().map(|buffer| buffer.bytes().len()).collect();
        self.first_lens.extend(self.windows.segments.iter().map(|(_, segment)| segment.len));
    }

    /// Whether the windows, or the locks on them, are other than at the first mark.
    pub fn have_windows_changed(&self, endpoint: &Endpoint) -> bool {
        self.current_windows(endpoint) != self.windows
    }

    fn current_windows(&self, endpoint: &Endpoint) -> SetupWindows {
        if !self.saves_windows {
            return SetupWindows::default();
        }
        let handles = endpoint.handles.borrow();
        let handles =
            handles.iter().filter_map(|(&context, handle)| Some((context, handle.upgrade()?)));
        let mut windows = SetupWindows::default();
        for (context, handle) in handles.filter(|(_, handle)| handle.is_window.get()) {
            windows.locks.insert(context, handle.locks.get());
            windows.segments.extend(handle.memory.borrow().iter().map(|&it| (context, it)));
        }
        windows
    }

    fn window_buffers<'n>(&self) -> Vec<Buffer<'n>> {
        let segments = self.windows.segments.iter();
        // SAFETY: a window's memory is mapped until it is freed. Every rank is in its mark with its
        // accesses complete, and makes no other before the barrier that follows.
        segments.map(|(_, segment)| Buffer::new("a window", unsafe { segment.bytes() })).collect()
    }

    /// For the checkpoint that follows `step`. `process` is what the layer has saved.
    pub fn save(
        &self,
        endpoint: &Endpoint,
        step: &Step,
        buffers: &[Buffer],
        was_restarted: bool,
        process: Vec<u8>,
    ) -> Result<()> {
        assert!(
            !endpoint.has_unfinished_work(),
            "a checkpoint cannot hold an open request or epoch"
        );
        assert!(!self.have_windows_changed(endpoint), "a new set-up would not make these windows");
        let windows = self.window_buffers();
        if buffers.len() + windows.len() != self.first_lens.len() {
            return Err(Error::program("every mark must have the buffers of the first"));
        }
        let handles = endpoint.handles.borrow();
        let count = |(&context, handle): (_, &Weak<CommState>)| {
            Some((context, handle.upgrade()?.collectives.get()))
        };
        let state = &mut endpoint.driver().state;
        let all: Vec<_> = buffers.iter().chain(&windows).collect();
        let saved = Saved {
            is_on_host_mpi: step.job.plan.settings.own_mpi,
            is_in_step: step.ends_in_step(),
            was_restarted,
            has_late_handles: handles.keys().any(|c| !self.contexts.contains(c)),
            contexts: endpoint.contexts.get(),
            collectives: handles.iter().filter_map(count).collect(),
            messages: state.unmatched_messages(),
            parts: write_parts(&all, &self.first_lens, state, self.buffers)?,
            windows: windows.len(),
            process,
        };
        let bytes = postcard::to_allocvec(&saved).map_err(Error::program)?;
        state.assign_region(self.rest, &bytes)
    }

    /// The inner `Err` is why the job has to start again.
    pub fn restore(
        &self,
        endpoint: &Endpoint,
        saved: Saved,
        buffers: &mut [Buffer],
    ) -> Result<Result<(), String>> {
        let handles = endpoint.handles.borrow();
        if saved.messages.iter().any(|message| !handles.contains_key(&message.envelope.context)) {
            return Ok(Err(
                "the checkpoint has a message on a communicator that the set-up does not make"
                    .into(),
            ));
        }
        for (context, count) in saved.collectives {
            if let Some(handle) = handles.get(&context).and_then(Weak::upgrade) {
                handle.collectives.set(count);
            }
        }
        endpoint.contexts.set(saved.contexts.max(endpoint.contexts.get()));
        let state = &mut endpoint.driver().state;
        state.restore_messages(saved.messages);
        let bytes = state.region(self.buffers)?.bytes();
        let (own, of_windows) = saved.parts.split_at(saved.parts.len() - saved.windows);
        let fits = read_parts(own, bytes, buffers)?;
        let mut windows = self.window_buffers();
        Ok(fits.and(read_parts(of_windows, bytes, &mut windows)?))
    }

    /// Puts the buffers back as this rank's last checkpoint has them. False if it has none.
    pub fn revert(&self, endpoint: &Endpoint, buffers: &mut [Buffer]) -> Result<bool> {
        let state = &endpoint.driver().state;
        let Ok(Saved { parts, windows, .. }) =
            postcard::from_bytes(state.region(self.rest)?.bytes())
        else {
            return Ok(false);
        };
        let bytes = state.region(self.buffers)?.bytes();
        Ok(read_parts(&parts[..parts.len() - windows], bytes, buffers)?.is_ok())
    }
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

/// A long buffer begins a block, so that a change in another's size leaves its blocks whole.
fn write_parts(
    buffers: &[&Buffer],
    first_lens: &[usize],
    state: &mut RankState,
    region: RegionId,
) -> Result<Vec<SavedBuffer>> {
    let mut end = 0_usize;
    let place = |(buffer, &first_len): (&&Buffer, _)| {
        let len = buffer.bytes().len();
        let offset = if len >= BLOCK { end.next_multiple_of(BLOCK) } else { end };
        end = offset + len;
        SavedBuffer { name: buffer.name().into(), offset, len, first_len }
    };
    let parts: Vec<_> = buffers.iter().zip(first_lens).map(place).collect();
    state
        .resize_region(region, end)
        .map_err(|it| Error::lost(format!("cannot take a checkpoint: {it}")))?;
    for (part, buffer) in parts.iter().zip(buffers) {
        state.write_region(region, part.offset, buffer.bytes())?;
    }
    Ok(parts)
}

/// Overwrites the buffers. The inner `Err` says why not, if it is only that the program has since
/// changed a size that a restore cannot.
fn read_parts(
    parts: &[SavedBuffer],
    bytes: &[u8],
    buffers: &mut [Buffer],
) -> Result<Result<(), String>> {
    let theirs: Vec<_> = parts.iter().map(|part| &*part.name).collect();
    let ours: Vec<_> = buffers.iter().map(|buffer| buffer.name()).collect();
    if ours != theirs {
        let why = format!("the checkpoint holds {theirs:?}, but the program protects {ours:?}");
        return Err(Error::input(why));
    }
    for (SavedBuffer { name, offset, len, first_len }, buffer) in parts.iter().zip(buffers) {
        if !buffer.overwrite(&bytes[*offset..][..*len])? {
            let here = buffer.bytes().len();
            let why = format!("{name:?} has {here} bytes, but {len} in the checkpoint");
            return if here == *first_len { Ok(Err(why)) } else { Err(Error::input(why)) };
        }
    }
    Ok(Ok(()))
}
