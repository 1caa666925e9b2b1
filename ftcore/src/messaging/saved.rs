//! What a checkpoint has of a marked program, for a process that runs its set-up again. Its buffers and
//! windows lie in the image of the process, or else in one region. All else is serialised into another.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Weak;

use ftcore_proto::control::{Replan, ToSupervisor};
use ftcore_proto::error::{Error, Result};
use ftcore_proto::format::BLOCK;
use ftcore_proto::ids::StepId;
use ftcore_proto::message::SavedMessage;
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
    reserved: [bool; 2],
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

/// Where a buffer is in its region, or its address in an image.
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
    /// The regions of the buffers, and of a [`Saved`].
    buffers: RegionId,
    rest: RegionId,
    /// False where the buffers have all that counts of the windows.
    saves_windows: bool,
    /// These two are as they were at the first mark.
    windows: SetupWindows,
    first_lens: Vec<usize>,
}

impl MarkedState {
    pub fn declare(job: &mut Job) -> Result<Self> {
        // The format has a region here, which is not read.
        job.own_bytes("set-up")?;
        Ok(Self {
            buffers: job.own_bytes("buffers")?,
            rest: job.own_bytes("messages")?,
            saves_windows: job.plan.program != ProgramKind::Explicit,
            windows: SetupWindows::default(),
            first_lens: Vec::new(),
        })
    }

    /// Returns the checkpoint that the process's first `step` begins from, if any, and does not return if
    /// that cannot serve.
    pub fn load(&self, step: &Step, endpoint: &Endpoint) -> Result<Option<Saved>> {
        let driver = step.job.runtime.lock();
        let saved: Option<Saved> = match step.id {
            StepId::SETUP => None,
            _ => postcard::from_bytes(driver.state.region(self.rest)?.bytes()).ok(),
        };
        assert!(saved.is_none() || !driver.state.is_replacement(), "a replay begins from an image");
        drop(driver);
        if let Some(saved) = &saved {
            check_mode(endpoint, saved, step.job.plan.settings.own_mpi);
        }
        Ok(saved)
    }

    pub fn note_first_mark(&mut self, endpoint: &Endpoint, buffers: &[Buffer]) {
        self.windows = self.current_windows(endpoint);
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

    /// For the checkpoint that follows `step`. `process` is as [`ProcessState::save`](super::ProcessState::save).
    pub fn save(
        &self,
        endpoint: &Endpoint,
        step: &Step,
        (buffers, has_image): (&[Buffer], bool),
        process: impl FnOnce(Option<Vec<Range<usize>>>) -> Vec<u8>,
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
        let all: Vec<_> = buffers.iter().chain(&windows).collect();
        let range = |buffer: &&Buffer| buffer.bytes().as_ptr_range();
        let ranges = all.iter().map(range).map(|it| it.start.addr()..it.end.addr());
        let process = process(has_image.then(|| ranges.collect()));
        let state = &mut endpoint.driver().state;
        let saved = Saved {
            is_on_host_mpi: step.job.plan.settings.own_mpi,
            is_in_step: step.ends_in_step(),
            reserved: [false; 2],
            contexts: endpoint.contexts.get(),
            collectives: handles.iter().filter_map(count).collect(),
            messages: state.unmatched_messages(),
            parts: write_parts((&all, has_image), &self.first_lens, state, self.buffers)?,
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
        let (own, of_windows) = saved.parts.split_at(saved.parts.len() - saved.windows);
        let fits = self.read_parts(own, state, buffers)?;
        let mut windows = self.window_buffers();
        Ok(fits.and(self.read_parts(of_windows, state, &mut windows)?))
    }

    /// Puts the buffers back as this rank's last checkpoint has them. False if it has none.
    pub fn revert(&self, endpoint: &Endpoint, buffers: &mut [Buffer]) -> Result<bool> {
        let state = &endpoint.driver().state;
        let Ok(Saved { parts, windows, .. }) =
            postcard::from_bytes(state.region(self.rest)?.bytes())
        else {
            return Ok(false);
        };
        Ok(self.read_parts(&parts[..parts.len() - windows], state, buffers)?.is_ok())
    }

    fn read_parts(
        &self,
        parts: &[SavedBuffer],
        state: &RankState,
        buffers: &mut [Buffer],
    ) -> Result<Result<(), String>> {
        let (bytes, image) = (state.region(self.buffers)?.bytes(), state.process_image());
        read_parts(parts, buffers, |&SavedBuffer { offset, len, .. }| {
            if !state.has_process_image() {
                return Ok(bytes[offset..][..len].into());
            }
            let mut copy = vec![0; len];
            let is_whole = image.as_ref().is_some_and(|image| image.read(offset, &mut copy));
            is_whole.then_some(copy.into()).ok_or(Error::lost("the checkpoint's image is damaged"))
        })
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
        let why = "the checkpoint has messages, windows or uneven iterations, which the system MPI \
                   cannot take over";
        endpoint.await_end(ToSupervisor::Unrestorable(why.into()));
    }
}

/// A long buffer begins a block, so that a change in another's size leaves its blocks whole.
fn write_parts(
    (buffers, are_in_image): (&[&Buffer], bool),
    first_lens: &[usize],
    state: &mut RankState,
    region: RegionId,
) -> Result<Vec<SavedBuffer>> {
    let mut end = 0_usize;
    let place = |(buffer, &first_len): (&&Buffer, _)| {
        let len = buffer.bytes().len();
        let offset = if len >= BLOCK { end.next_multiple_of(BLOCK) } else { end };
        end = if are_in_image { 0 } else { offset + len };
        let offset = if are_in_image { buffer.bytes().as_ptr().addr() } else { offset };
        SavedBuffer { name: buffer.name().into(), offset, len, first_len }
    };
    let parts: Vec<_> = buffers.iter().zip(first_lens).map(place).collect();
    state
        .resize_region(region, end)
        .map_err(|it| Error::lost(format!("cannot take a checkpoint: {it}")))?;
    for (part, buffer) in parts.iter().zip(buffers).filter(|_| !are_in_image) {
        state.write_region(region, part.offset, buffer.bytes())?;
    }
    Ok(parts)
}

/// Overwrites the buffers. The inner `Err` says why not, if it is only that the program has since
/// changed a size that a restore cannot.
fn read_parts<'s>(
    parts: &[SavedBuffer],
    buffers: &mut [Buffer],
    read: impl Fn(&SavedBuffer) -> Result<Cow<'s, [u8]>>,
) -> Result<Result<(), String>> {
    let theirs: Vec<_> = parts.iter().map(|part| &*part.name).collect();
    let ours: Vec<_> = buffers.iter().map(|buffer| buffer.name()).collect();
    if ours != theirs {
        let why = format!("the checkpoint holds {theirs:?}, but the program protects {ours:?}");
        return Err(Error::input(why));
    }
    for (part @ SavedBuffer { name, len, first_len, .. }, buffer) in parts.iter().zip(buffers) {
        if !buffer.overwrite(&read(part)?)? {
            let here = buffer.bytes().len();
            let why = format!("{name:?} has {here} bytes, but {len} in the checkpoint");
            return if here == *first_len { Ok(Err(why)) } else { Err(Error::input(why)) };
        }
    }
    Ok(Ok(()))
}
