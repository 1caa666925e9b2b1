//! A way past MPI for the short packets of a job on one host. Their latency is all that many MPI
//! programs see of a layer, and MPI's own would come on top of the layer's work.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use ftcore_os::rings::{Record, RingSet, RingWriter};
use ftcore_os::shared_memory::SharedMemory;
use ftcore_proto::ids::ProcessId;

use super::mpi::Sequence;
use super::supervisor::SupervisorConnection;

/// A peer has few rings, so a sender claims one only after this many packets.
const PACKETS_BEFORE_CLAIM: u32 = 16;
/// MPI is called at one poll in so many even with no packet due, since it may have its own to send.
const POLLS_PER_CALL: u32 = 64;

enum Way {
    Counting(u32),
    Ring(Box<RingWriter>),
    Mpi,
}

pub(super) struct Shortcut {
    supervisor: Arc<SupervisorConnection>,
    /// `None` where the limits on memory leave no room for rings.
    own: Option<(SharedMemory, RingSet)>,
    /// By process.
    ways: Vec<Way>,
    /// The ring that is read first, so that none starves.
    turn: usize,
    /// The packets that MPI has shown this process.
    pub matched: u64,
    polls: u32,
}

impl Shortcut {
    /// All processes of a launch must have one, or none.
    pub fn new(supervisor: Arc<SupervisorConnection>) -> Self {
        let own = SharedMemory::new()
            .and_then(|host| RingSet::new(&host).map(|rings| (host, rings)))
            .ok();
        own.iter().for_each(|(_, rings)| supervisor.own_doorbells().publish_rings(rings.address()));
        let ways = (0..supervisor.welcome.plan.processes()).map(|_| Way::Counting(0)).collect();
        Self { supervisor, own, ways, turn: 0, matched: 0, polls: 0 }
    }

    /// False if the packet has to go by MPI.
    #[inline]
    pub fn send(&mut self, to: ProcessId, number: Sequence, packet: &[u8]) -> bool {
        let (way, peer) = (&mut self.ways[to.index()], self.supervisor.doorbells.of(to));
        match way {
            Way::Ring(ring) => {
                if ring.write(number.0, packet) {
                    peer.program.ring_if_asleep();
                    return true;
                }
            }
            Way::Counting(count @ ..PACKETS_BEFORE_CLAIM) => *count += 1,
            Way::Counting(_) => {
                if let Some(((host, _), address)) = self.own.as_ref().zip(peer.rings()) {
                    let claimed = RingWriter::claim(host, address, self.supervisor.process);
                    *way = claimed.map_or(Way::Mpi, |ring| Way::Ring(ring.into()));
                }
            }
            Way::Mpi => {}
        }
        peer.posted.fetch_add(1, SeqCst);
        false
    }

    /// Shows `take` the oldest record of each ring, until it takes one.
    #[inline]
    pub fn receive<T>(&mut self, mut take: impl FnMut(Record) -> Option<T>) -> Option<T> {
        let (_, rings) = self.own.as_mut()?;
        let claimed = rings.claimed();
        (0..claimed).find_map(|_| {
            self.turn = if self.turn + 1 < claimed { self.turn + 1 } else { 0 };
            rings.read(self.turn, &mut take)
        })
    }

    /// Whether this poll should ask MPI.
    #[inline]
    pub fn needs_mpi(&mut self) -> bool {
        self.polls = self.polls.wrapping_add(1);
        self.supervisor.own_doorbells().posted.load(SeqCst) != self.matched
            || self.polls.is_multiple_of(POLLS_PER_CALL)
    }

    /// A mapping would keep a dead process's memory.
    pub fn forget(&mut self, dead: ProcessId) {
        self.ways[dead.index()] = Way::Mpi;
    }
}
