//! Two ranks' logs, with no transport and no program.

use ftcore_proto::ids::{Rank, StepId};
use ftcore_proto::log::{Logs, Replay};
use ftcore_proto::memory::Pool;
use ftcore_proto::packet::{Outbox, PacketBuilder, PacketKind};
use ftcore_proto::plan::LARGE_CHUNK;
use ftcore_proto::settings::Protocol;

const STEP: StepId = StepId::SETUP;

/// One step in which two ranks send each other batches.
pub struct Conversation {
    sides: [Endpoint; 2],
    body: Vec<u8>,
    batches: usize,
}

struct Endpoint {
    rank: Rank,
    pool: Pool,
    logs: Logs,
    out: Outbox,
}

impl Endpoint {
    fn send(&mut self, body: &[u8], replay: Option<&mut Replay>) {
        let mut builder = PacketBuilder::with_body(&self.pool, PacketKind::BATCH, body);
        builder.header_mut().step = STEP;
        self.logs.send(Rank(1 - self.rank.0), builder, replay, &mut self.out);
    }

    fn handle_packet(&mut self, peer: &mut Self, mut replay: Option<&mut Replay>) {
        while let Some((_, packet)) = peer.out.pop_packet() {
            match &mut replay {
                Some(replay) if !packet.header().kind.is_numbered() => {
                    replay.handle_packet(&packet)
                }
                _ => assert!(self.logs.receive(packet.view(), STEP, &mut self.out)),
            }
        }
    }
}

impl Conversation {
    /// Each rank sends `batches` of `bytes` bytes.
    pub fn new(protocol: Protocol, batches: usize, bytes: usize) -> Self {
        let pool = Pool::default();
        let side = |rank| Endpoint {
            rank: Rank(rank),
            pool: pool.clone(),
            logs: Logs::new(protocol, None, false),
            out: Outbox::new(pool.clone(), LARGE_CHUNK, Rank(rank)),
        };
        Self { sides: [side(0), side(1)], body: vec![1; bytes], batches }
    }

    /// Empties the logs, and runs the step.
    pub fn run(&mut self) {
        let [one, other] = &mut self.sides;
        one.logs.restart();
        other.logs.restart();
        for _ in 0..self.batches {
            one.send(&self.body, None);
            other.handle_packet(one, None);
            other.send(&self.body, None);
            one.handle_packet(other, None);
        }
    }

    /// Loses one rank after [`run`](Self::run), and replays it from the other's log.
    ///
    /// # Panics
    /// If the replay does not catch up.
    pub fn replay(&mut self) {
        let ([lost, holder], mut replay) = (&mut self.sides, Replay::new(true, Default::default()));
        lost.logs.restart();
        replay.expect(vec![holder.rank]);
        assert_eq!(holder.logs.send_replay_log(lost.rank, STEP, &mut holder.out), Ok(true));
        lost.handle_packet(holder, Some(&mut replay));
        (0..self.batches).for_each(|_| lost.send(&self.body, Some(&mut replay)));
        assert!(replay.has_caught_up());
    }
}
