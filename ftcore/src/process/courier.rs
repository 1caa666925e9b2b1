//! The agent's thread that has the launcher's MPI, and carries the frames that leave its host.
//!
//! It knows nothing of packets. Their receivers check them, and the order of their frames.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use ftcore_agent::wire::Introduction;
use ftcore_os::doorbell::{DoorbellTable, Doorbells};
use ftcore_os::mail::{Address, Mail};
use ftcore_os::rings::RingWriter;
use ftcore_proto::ids::ProcessId;
use ftcore_proto::memory::{Pool, Span};
use rustix::thread::CpuSet;

use super::links::{MpiLinks, joined};
use super::mpi;
use super::pacing::{CROWDED_SPIN, HANDOVER, LONGEST_SPIN, NAP, NUDGE_AFTER, SHORT_NAP};
use super::routes::{COURIER_RING, Label};

/// No more is taken from the process while so many frames have yet to leave.
const BACKLOG: usize = 128;
/// The sleep of a courier that has never had anything to carry, as a spare's.
const REST: Duration = Duration::from_millis(10);

enum Order {
    Forget(ProcessId),
    Renew(ProcessId),
    MoveTo(Box<CpuSet>),
}

pub(crate) struct Courier {
    orders: mpsc::Sender<Order>,
    has_come_round: Arc<AtomicBool>,
}

/// The way to the agent's newest process.
struct Delivery {
    to: ProcessId,
    ring: RingWriter,
    queue: VecDeque<Span>,
}

struct Carrier {
    number: ProcessId,
    agents: usize,
    links: MpiLinks,
    pool: Pool,
    mail: Mail,
    delivery: Option<Delivery>,
    /// The newest process that it knows of.
    sender: ProcessId,
}

impl Courier {
    /// Returns once MPI has started. `files` is the launch's directory.
    pub fn start(number: ProcessId, introduction: &Introduction, files: &Path) -> io::Result<Self> {
        let agents = introduction.agents;
        let doorbells = Arc::new(DoorbellTable::open(files, agents)?);
        let mail = Mail::open(files, doorbells.clone(), Address::Courier(number), None)?;
        // The agent may be a layer, which must not take this for a program's call.
        let world =
            crate::messaging::inside(|| mpi::start(false, None)).map_err(io::Error::other)?;
        if (world.rank, world.size) != (number, agents) {
            return Err(io::Error::other("it was built with another MPI than the launcher's"));
        }
        super::signals::ignore_news_of_deaths();
        let (pool, (orders, received)) = (Pool::default(), mpsc::channel());
        let links = MpiLinks::new(world, pool.clone(), |_| {});
        let carrier = Carrier { number, agents, links, pool, mail, delivery: None, sender: number };
        let has_come_round = Arc::new(AtomicBool::new(true));
        let (flag, spin) = (
            has_come_round.clone(),
            if introduction.is_crowded { CROWDED_SPIN } else { LONGEST_SPIN },
        );
        thread::Builder::new().name("ftcore-courier".into()).spawn(move || {
            // The heartbeats end with this thread, and the supervisor then gives the agent up.
            let Err(error) = carrier.run(doorbells.of(number), spin, &received, &flag);
            crate::say(format_args!(
                "the network thread of agent {} has failed: {error}",
                number.0
            ));
        })?;
        Ok(Self { orders, has_come_round })
    }

    /// Whether it has done so since the last call.
    pub fn has_come_round(&self) -> bool {
        self.has_come_round.swap(false, Relaxed)
    }

    /// It then polls while its rank waits, on the core that the rank has left.
    pub fn move_to(&self, cores: CpuSet) {
        // A courier that has failed has said so.
        let _ = self.orders.send(Order::MoveTo(cores.into()));
    }

    pub fn forget(&self, agent: ProcessId) {
        // As above.
        let _ = self.orders.send(Order::Forget(agent));
    }

    /// Drops the rings of the agent's earlier processes, each of which keeps a dead one's log in memory.
    pub fn renew(&self, process: ProcessId) {
        // As above.
        let _ = self.orders.send(Order::Renew(process));
    }
}

impl Carrier {
    fn run(
        mut self,
        doorbells: &Doorbells,
        spin: Duration,
        orders: &mpsc::Receiver<Order>,
        has_come_round: &AtomicBool,
    ) -> io::Result<std::convert::Infallible> {
        let (mut idle_since, mut has_carried) = (Instant::now(), false);
        loop {
            has_come_round.store(true, Relaxed);
            for order in orders.try_iter() {
                match order {
                    Order::Forget(agent) => self.links.forget(agent),
                    Order::Renew(process) => self.forget_before(process),
                    Order::MoveTo(cores) => rustix::thread::sched_setaffinity(None, &cores)?,
                }
            }
            let has_moved = self.collect()? | self.deliver()?;
            let now = Instant::now();
            if has_moved {
                (idle_since, has_carried) = (now, true);
            }
            let waited = now - idle_since;
            // A process that has been woken has what it waited for, and wants its core back.
            if doorbells.program.is_asleep() && (waited < spin || has_moved) {
                continue;
            } else if waited < spin.min(HANDOVER) {
                thread::yield_now();
                continue;
            }
            let is_unread = self.delivery.as_ref().is_some_and(|it| !it.ring.is_all_read());
            if is_unread && waited >= NUDGE_AFTER {
                doorbells.progress_thread.ring();
            }
            let limit = if has_carried { (waited / 4).clamp(SHORT_NAP, NAP) } else { REST };
            let mut outcome = Ok(false);
            let is_rung = doorbells.courier.sleep(
                if self.links.is_busy() { SHORT_NAP } else { limit },
                || {
                    outcome = self.collect().and_then(|has_moved| Ok(has_moved | self.deliver()?));
                    !matches!(outcome, Ok(false))
                },
            );
            if outcome? || is_rung {
                (idle_since, has_carried) = (Instant::now(), true);
            }
        }
    }

    fn forget_before(&mut self, process: ProcessId) {
        while self.sender < process {
            self.mail.forget(self.sender);
            self.sender = self.sender.successor(self.agents);
        }
    }

    /// Sends what the process has written. False if that was nothing.
    fn collect(&mut self) -> io::Result<bool> {
        let mut has_moved = false;
        while self.links.backlog() < BACKLOG
            && let Some(ring) = self.mail.poll()?
            && let Some(frame) =
                self.mail.read(ring, |head, bytes| joined(&self.pool, [head, bytes]))?
        {
            has_moved = true;
            let Some((Label { from, to, .. }, _)) = Label::split(&frame) else {
                continue;
            };
            self.forget_before(from);
            self.links.send(ProcessId(to.agent(self.agents) as u32), frame);
        }
        Ok(has_moved)
    }

    /// Passes on what MPI has brought. False if that was nothing.
    fn deliver(&mut self) -> io::Result<bool> {
        let arrival = self.links.receive();
        let mut has_moved = arrival.is_some();
        match arrival {
            Some((_, Ok(frame))) => self.enqueue(frame)?,
            // If both ends live, their processes stall, and the job is relaunched.
            Some((agent, Err(_))) => self.links.forget(agent),
            None => {}
        }
        let Some(Delivery { to, ring, queue }) = &mut self.delivery else { return Ok(has_moved) };
        let mut ends_packet = false;
        while let Some(frame) = queue.front().filter(|it| ring.write(&[], it.borrow())) {
            ends_packet |= Label::split(frame).is_none_or(|(label, _)| label.is_last != 0);
            has_moved = true;
            queue.pop_front();
        }
        if ends_packet || !queue.is_empty() {
            self.mail.doorbell(Address::Process(*to)).ring_if_asleep();
        }
        Ok(has_moved)
    }

    /// A frame may come before its process has started, and after it has died.
    fn enqueue(&mut self, frame: Span) -> io::Result<()> {
        let label = Label::split(&frame).map(|(label, _)| label.to);
        let Some(to) = label.filter(|to| to.agent(self.agents) == self.number.index()) else {
            return Ok(());
        };
        if self.delivery.as_ref().is_none_or(|delivery| delivery.to < to) {
            let ring = self.mail.offer(Address::Process(to), COURIER_RING)?;
            self.delivery = Some(Delivery { to, ring, queue: VecDeque::new() });
        }
        if let Some(delivery) = self.delivery.as_mut().filter(|delivery| delivery.to == to) {
            delivery.queue.push_back(frame);
        }
        Ok(())
    }
}
