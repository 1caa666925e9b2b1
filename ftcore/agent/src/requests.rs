//! Answers what the program's process asks of its agent.
//!
//! Some answers wait for the supervisor, a helper or a disk. Those come from a thread of their own, so
//! that the other calls go on meanwhile.

use std::io;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use ftcore_files::view::PastView;
use ftcore_os::agent::{AgentReply, AgentRequest, RequestAddresses};
use ftcore_os::locked;
use ftcore_proto::ids::StepId;
use rustix::io::Errno;

use crate::family;
use crate::link::SupervisorLink;
use crate::seccomp::{SeccompListener, Stopped, SyscallAnswer};
use crate::thread::Thread;
use crate::watch::{StoppedCall, Watch};
use crate::wire::AgentReport;

const LONGEST_REQUEST: u64 = 64 << 20;

/// What the supervisor has said of one process.
#[derive(Default)]
pub struct News {
    pub views: Option<[PastView; 2]>,
    /// The boundary that the files are at, and what the rank has recorded of its streams there.
    pub role: Option<(StepId, Option<Vec<u8>>)>,
    pub is_over: bool,
}

pub type SharedNews = Arc<(Mutex<News>, Condvar)>;

/// What the agent's threads share of one watched command.
pub struct WatchedCommand {
    pub listener: Arc<SeccompListener>,
    pub link: SupervisorLink,
    pub watch: Mutex<Watch>,
    /// Wakes the thread that seals.
    pub is_busy: Condvar,
    pub news: SharedNews,
}

/// Lets `tee` and its like pass on what they have been given. Says which one does not.
fn drain_relays() -> Option<String> {
    let stuck =
        family::members().into_iter().find(|&id| family::is_relay(id) && !family::drain(id));
    Some(format!("`{}` is still writing at a checkpoint", family::name_if_alive(stuck?)?))
}

impl WatchedCommand {
    /// The supervisor ends the process if what it waits for cannot come.
    fn await_news<T>(&self, mut take: impl FnMut(&mut News) -> Option<T>) -> io::Result<T> {
        let mut news = locked(&self.news.0);
        loop {
            if let Some(value) = take(&mut news) {
                return Ok(value);
            } else if news.is_over {
                return Err(io::Error::other("the command has been stopped"));
            }
            news = self.news.1.wait(news).unwrap_or_else(PoisonError::into_inner);
        }
    }

    pub fn handle_request(
        self: &Arc<Self>,
        stopped: Stopped,
        address: u64,
    ) -> io::Result<SyscallAnswer> {
        let mut thread = Thread::open(stopped.thread)?;
        let [start, len, reply_address, room]: RequestAddresses = thread.read_value(address)?;
        let mut bytes = vec![0; len.min(LONGEST_REQUEST) as usize];
        thread.read(start, &mut bytes)?;
        let request = postcard::from_bytes(&bytes).map_err(|_| Errno::INVAL)?;
        let waits = !matches!(
            request,
            AgentRequest::Enter(_) | AgentRequest::Threads { .. } | AgentRequest::HandOver
        );
        let shared = self.clone();
        let mut serve = move |request| {
            let reply =
                shared.serve(request, &mut StoppedCall { stopped: &stopped, thread: &mut thread });
            let bytes =
                reply.and_then(|reply| postcard::to_allocvec(&reply).map_err(io::Error::other));
            let written = bytes.and_then(|bytes| match bytes.len() as u64 {
                len if len <= room => thread.write(reply_address, &bytes).map(|()| len),
                _ => Err(io::Error::other("the program has too many files open")),
            });
            let answer = match written {
                Ok(len) => SyscallAnswer::Return(Ok(len)),
                Err(_) if !shared.listener.is_waiting(&stopped) => SyscallAnswer::Later,
                Err(error) => locked(&shared.watch).depart(error.to_string()),
            };
            shared.is_busy.notify_one();
            shared.listener.answer(&stopped, answer)
        };
        match waits {
            true => drop(std::thread::Builder::new().spawn(move || serve(request))?),
            false => serve(request)?,
        }
        Ok(SyscallAnswer::Later)
    }

    /// An error means that the process cannot go on in the way that it was told to.
    fn serve(&self, request: AgentRequest, context: &mut StoppedCall) -> io::Result<AgentReply> {
        let (mut reply, watch) = (AgentReply::default(), || locked(&self.watch));
        let role = || self.await_news(|news| news.role.clone());
        match request {
            AgentRequest::Joining { inside_flag } => {
                drain_relays();
                watch().begin_joining(context.thread.id, inside_flag)?
            }
            AgentRequest::Joined { rank, is_marked } => {
                let is_rehearsing = watch().is_rehearsing();
                is_rehearsing
                    .then(|| self.link.send(&AgentReport::WantsViews(rank)))
                    .transpose()?;
                let views = is_rehearsing.then(|| self.await_news(|news| news.views.take()));
                let views = views.transpose()?;
                watch().finish_joining(rank, is_marked, views);
            }
            AgentRequest::Streams => reply.streams = role()?.1,
            AgentRequest::TakeOver { renamed } => {
                let is_rehearsing = watch().is_rehearsing();
                if is_rehearsing {
                    let (from, _) = role()?;
                    drain_relays().map_or(Ok(()), |why| Err(io::Error::other(why)))?;
                    reply = watch().take_over(context, from, renamed)?;
                }
            }
            AgentRequest::Mark { streams } => {
                let stuck = drain_relays();
                let mut watch = watch();
                let open = watch.mark(streams);
                reply.problem = watch.obstacle(&open).or(stuck);
            }
            AgentRequest::MarkImage => {
                reply.problem = drain_relays();
                watch().mark(None);
            }
            AgentRequest::Threads { inside_flag, threads, known_as } => {
                watch().note_threads(inside_flag, threads, known_as)
            }
            AgentRequest::Enter(step) => watch().enter(step),
            AgentRequest::HandOver => {
                let mut watch = watch();
                let outcome = watch.recorder.hand_over();
                if !watch.survives(outcome) {
                    return Err(io::Error::other("the journal cannot be reached"));
                }
            }
            AgentRequest::Sync => {
                let unsynced = std::mem::take(&mut watch().recorder.unsynced);
                reply.problem = unsynced.sync().err();
            }
        }
        Ok(reply)
    }
}
