//! Answers what the program's process asks of its agent.
//!
//! Some answers wait for the supervisor, a helper or a disk. Those come from a thread of their own, so
//! that the other calls go on meanwhile.

use std::io;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use ftcore_files::view::View;
use ftcore_os::agent::{Envelope, Reply, Request};
use ftcore_os::locked;
use ftcore_proto::ids::StepId;
use rustix::io::Errno;

use crate::family;
use crate::link::Link;
use crate::seccomp::{Answer, Listener, Stopped};
use crate::thread::Thread;
use crate::watch::{Context, Watch};
use crate::wire::Report;

const LONGEST_REQUEST: u64 = 64 << 20;

/// What the supervisor has said of one process.
#[derive(Default)]
pub struct News {
    pub views: Option<[View; 2]>,
    /// The boundary that the files are at, and what the rank has recorded of its streams there.
    pub role: Option<(StepId, Option<Vec<u8>>)>,
    pub is_over: bool,
}

pub type SharedNews = Arc<(Mutex<News>, Condvar)>;

/// What the agent's threads share of one watched command.
pub struct Shared {
    pub listener: Arc<Listener>,
    pub link: Link,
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

impl Shared {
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

    pub fn handle_request(self: &Arc<Self>, stopped: Stopped, address: u64) -> io::Result<Answer> {
        let mut thread = Thread::open(stopped.thread)?;
        let [start, len, reply_address, room]: Envelope = thread.read_value(address)?;
        let mut bytes = vec![0; len.min(LONGEST_REQUEST) as usize];
        thread.read(start, &mut bytes)?;
        let request = postcard::from_bytes(&bytes).map_err(|_| Errno::INVAL)?;
        let (shared, waits) = (self.clone(), !matches!(request, Request::Enter(_)));
        let mut serve = move |request| {
            let reply =
                shared.serve(request, &mut Context { stopped: &stopped, thread: &mut thread });
            let bytes =
                reply.and_then(|reply| postcard::to_allocvec(&reply).map_err(io::Error::other));
            let written = bytes.and_then(|bytes| match bytes.len() as u64 {
                len if len <= room => thread.write(reply_address, &bytes).map(|()| len),
                _ => Err(io::Error::other("the program has too many files open")),
            });
            let answer = match written {
                Ok(len) => Answer::Return(Ok(len)),
                Err(_) if !shared.listener.is_waiting(&stopped) => Answer::Later,
                Err(error) => locked(&shared.watch).depart(error.to_string()),
            };
            shared.is_busy.notify_one();
            shared.listener.answer(&stopped, answer)
        };
        match waits {
            true => drop(std::thread::Builder::new().spawn(move || serve(request))?),
            false => serve(request)?,
        }
        Ok(Answer::Later)
    }

    /// An error means that the process cannot go on in the way that it was told to.
    fn serve(&self, request: Request, context: &mut Context) -> io::Result<Reply> {
        let (mut reply, watch) = (Reply::default(), || locked(&self.watch));
        let role = || self.await_news(|news| news.role.clone());
        match request {
            Request::Joining { inside_flag } => {
                drain_relays();
                watch().begin_joining(context.thread.id, inside_flag)?
            }
            Request::Joined { rank, is_marked } => {
                let is_rehearsing = watch().is_rehearsing();
                is_rehearsing.then(|| self.link.send(&Report::WantsViews(rank))).transpose()?;
                let views = is_rehearsing.then(|| self.await_news(|news| news.views.take()));
                let views = views.transpose()?;
                watch().finish_joining(rank, is_marked, views);
            }
            Request::Streams => reply.streams = role()?.1,
            Request::TakeOver { renamed } => {
                let is_rehearsing = watch().is_rehearsing();
                if is_rehearsing {
                    let (from, _) = role()?;
                    drain_relays().map_or(Ok(()), |why| Err(io::Error::other(why)))?;
                    reply = watch().take_over(context, from, renamed)?;
                }
            }
            Request::Mark { streams } => {
                let stuck = drain_relays();
                reply.problem = watch().mark(streams).or(stuck);
            }
            Request::Enter(step) => watch().enter(step),
            Request::Sync => {
                let unsynced = std::mem::take(&mut watch().recorder.unsynced);
                reply.problem = unsynced.sync().err();
            }
        }
        Ok(reply)
    }
}
