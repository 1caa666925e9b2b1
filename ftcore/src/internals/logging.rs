//! Two ranks' logs, with no wire and no program.

use crate::ids::{Rank, StepId};
use crate::log::{Logs, Replay};
use crate::memory::Pool;
use crate::options::Protocol;
use crate::plan::LARGE_CHUNK;
use crate::transport::{Draft, Kind, Outbox};

const STEP: StepId = StepId::SETUP;

/// One step in which two ranks send each other batches.
pub struct Conversation {
    sides: [Side; 2],
    body: Vec<u8>,
    batches: usize,
}

struct Side {
    logs: Logs,
    out: Outbox,
}

impl Side {
    fn send(&mut self, body: &[u8], replay: Option<&mut Replay>) {
        let mut draft = Draft::with_body(&self.out.pool, Kind::BATCH, body);
        draft.header_mut().step = STEP;
        self.logs.send(Rank(1 - self.out.rank.0), draft, replay, &mut self.out);
    }

    fn hear(&mut self, peer: &mut Self, mut replay: Option<&mut Replay>) {
        for (_, packet) in peer.out.packets.drain(..) {
            match &mut replay {
                Some(replay) if !packet.header().kind.is_numbered() => replay.hear(&packet),
                _ => assert!(self.logs.receive(&packet, STEP, &mut self.out)),
            }
        }
    }
}

impl Conversation {
    /// Each rank sends `batches` of `bytes` bytes.
    pub fn new(protocol: Protocol, batches: usize, bytes: usize) -> Self {
        let side = |rank| Side {
            logs: Logs::new(protocol, None),
            out: Outbox::new(Pool::default(), LARGE_CHUNK, Rank(rank)),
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
            other.hear(one, None);
            other.send(&self.body, None);
            one.hear(other, None);
        }
    }

    /// Loses one rank after [`run`](Self::run), and replays it from the other's log.
    ///
    /// # Panics
    /// If the replay does not catch up.
    pub fn replay(&mut self) {
        let ([lost, witness], mut replay) = (&mut self.sides, Replay::new(true));
        lost.logs.restart();
        replay.expect(vec![witness.out.rank]);
        assert_eq!(witness.logs.testify(lost.out.rank, STEP, &mut witness.out), Ok(true));
        lost.hear(witness, Some(&mut replay));
        (0..self.batches).for_each(|_| lost.send(&self.body, Some(&mut replay)));
        assert!(replay.has_caught_up());
    }
}
