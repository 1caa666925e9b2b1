//! Collectives. Their arithmetic has a fixed order, which keeps that of the ranks.

use ftcore_proto::ids::Rank;
use ftcore_proto::message::Tag;

use super::comm::Comm;
use super::memory::Memory;
use super::transfer::{Mode, Sent};

/// Up to this many ranks gather by sending to all at once.
const FEW: usize = 8;

/// `right = left op right`, on packed elements.
pub trait Reduce: FnMut(&[u8], &mut [u8]) {}

impl<F: FnMut(&[u8], &mut [u8])> Reduce for F {}

/// One collective call. Unless it says otherwise, a method runs among the communicator's members,
/// and names them by their positions. Any number may follow each other.
pub struct Collective {
    pub comm: Comm,
    tag: Tag,
}

impl Comm {
    /// All members start their collectives in the same order.
    pub fn collective(&self) -> Collective {
        Collective { tag: Tag::of_collective(self.count_collective()), comm: self.clone() }
    }
}

impl Collective {
    fn place(&self) -> (usize, usize) {
        (self.comm.position, self.comm.members.len())
    }

    fn member(&self, position: usize) -> Rank {
        self.comm.members[position]
    }

    fn start(&self, to: Rank, bytes: &[u8], mode: Mode) -> Sent {
        self.comm.endpoint.send(to, (self.comm.context, self.tag), [bytes, &[]], mode)
    }

    /// To any rank of either side, which receives it without first waiting for this one.
    pub async fn send(&self, to: Rank, bytes: &[u8]) {
        self.start(to, bytes, Mode::Standard).finish(&self.comm.endpoint).await;
    }

    pub async fn receive(&self, from: Rank) -> Vec<u8> {
        let Comm { endpoint, context, .. } = &self.comm;
        endpoint.post(*context, Some(from), Some(self.tag)).finish_whole(endpoint).await
    }

    /// False if the message was too long.
    pub async fn receive_into(&self, from: Rank, memory: &mut (impl Memory + ?Sized)) -> bool {
        let Comm { endpoint, context, .. } = &self.comm;
        let receive = endpoint.post(*context, Some(from), Some(self.tag));
        receive.finish(endpoint, memory).await.len <= memory.size()
    }

    /// Sends, and then receives. Neither can get far ahead of the other, so nothing is confirmed.
    pub async fn swap(&self, to: Rank, bytes: &[u8], from: Rank) -> Vec<u8> {
        self.start(to, bytes, Mode::Buffered).finish(&self.comm.endpoint).await;
        self.receive(from).await
    }

    /// Any pattern of messages among the ranks of both sides. All are sent before any is received,
    /// so the memories may overlap. False if one was too long.
    pub async fn exchange<M: Memory>(
        &self,
        sends: impl IntoIterator<Item = (Rank, M)>,
        receives: impl IntoIterator<Item = (Rank, M)>,
    ) -> bool {
        let (own, mut sent, mut kept) = (self.comm.endpoint.rank(), Vec::new(), Vec::new());
        for (to, memory) in sends {
            match to == own {
                true => kept.push(memory.packed().into_owned()),
                false => sent.push(self.start(to, &memory.packed(), Mode::Standard)),
            }
        }
        let (mut kept, mut fits) = (kept.into_iter(), true);
        for (from, mut memory) in receives {
            if from != own {
                fits &= self.receive_into(from, &mut memory).await;
            } else if let Some(bytes) = kept.next() {
                fits &= bytes.len() <= memory.size();
                memory.unpack(&bytes[..bytes.len().min(memory.size())]);
            }
        }
        for sent in sent {
            sent.finish(&self.comm.endpoint).await;
        }
        fits
    }

    pub async fn barrier(&self) {
        let (own, size) = self.place();
        for distance in powers_below(size) {
            let (to, from) = ((own + distance) % size, (own + size - distance) % size);
            self.swap(self.member(to), &[], self.member(from)).await;
        }
    }

    /// False if the root's memory was the longer.
    pub async fn broadcast(&self, root: usize, memory: &mut (impl Memory + ?Sized)) -> bool {
        let (parent, children) = self.tree(root);
        let fits = match parent {
            Some(parent) => self.receive_into(parent, memory).await,
            None => true,
        };
        if !children.is_empty() {
            self.send_down(&children, &memory.packed()).await;
        }
        fits
    }

    /// The same for bytes whose count only the root knows.
    pub async fn broadcast_whole(&self, root: usize, mut bytes: Vec<u8>) -> Vec<u8> {
        let (parent, children) = self.tree(root);
        if let Some(parent) = parent {
            bytes = self.receive(parent).await;
        }
        self.send_down(&children, &bytes).await;
        bytes
    }

    async fn send_down(&self, children: &[Rank], bytes: &[u8]) {
        for &child in children.iter().rev() {
            self.send(child, bytes).await;
        }
    }

    /// This rank's parent and children in a binomial tree. Each subtree is a run of positions.
    fn tree(&self, root: usize) -> (Option<Rank>, Vec<Rank>) {
        let (own, size) = self.place();
        let (own, member) = ((own + size - root) % size, |at| self.member((at + root) % size));
        let width = if own == 0 { size } else { (1 << own.trailing_zeros()).min(size - own) };
        let children = powers_below(width).map(|distance| member(own + distance));
        ((own > 0).then(|| member(own & (own - 1))), children.collect())
    }

    /// The result, on the member at position 0.
    pub async fn reduce(&self, mut values: Vec<u8>, mut op: impl Reduce) -> Option<Vec<u8>> {
        let (parent, children) = self.tree(0);
        for child in children {
            let mut right = self.receive(child).await;
            op(&values, &mut right);
            values = right;
        }
        let Some(parent) = parent else { return Some(values) };
        self.send(parent, &values).await;
        None
    }

    /// Every member gets the same bits.
    pub async fn all_reduce(&self, mut values: Vec<u8>, mut op: impl Reduce) -> Vec<u8> {
        // The first ranks pair up, so that a power of two is left.
        let (own, size) = self.place();
        let (active, pairs) = (1 << size.ilog2(), size - (1 << size.ilog2()));
        let is_paired = own < 2 * pairs;
        if is_paired && own % 2 == 0 {
            return self.swap(self.member(own + 1), &values, self.member(own + 1)).await;
        } else if is_paired {
            op(&self.receive(self.member(own - 1)).await, &mut values);
        }
        let place = if is_paired { own / 2 } else { own - pairs };
        for other in powers_below(active).map(|distance| place ^ distance) {
            let peer = self.member(if other < pairs { 2 * other + 1 } else { other + pairs });
            let mut theirs = self.swap(peer, &values, peer).await;
            if other > place {
                std::mem::swap(&mut values, &mut theirs);
            }
            op(&theirs, &mut values);
        }
        if is_paired {
            self.send(self.member(own - 1), &values).await;
        }
        values
    }

    /// What the members before this one come to.
    pub async fn exclusive_scan(
        &self,
        mut values: Vec<u8>,
        mut op: impl Reduce,
    ) -> Option<Vec<u8>> {
        let ((own, size), mut before) = (self.place(), None::<Vec<u8>>);
        for distance in powers_below(size) {
            let to = (own + distance < size).then(|| self.member(own + distance));
            let sent = to.map(|to| self.start(to, &values, Mode::Standard));
            if own >= distance {
                let left = self.receive(self.member(own - distance)).await;
                op(&left, &mut values);
                before.iter_mut().for_each(|before| op(&left, before));
                before.get_or_insert(left);
            }
            if let Some(sent) = sent {
                sent.finish(&self.comm.endpoint).await;
            }
        }
        before
    }

    /// Every member's bytes, by position.
    pub async fn all_gather(&self, bytes: Vec<u8>) -> Vec<Vec<u8>> {
        let ((own, size), mut parts) = (self.place(), vec![bytes]);
        if size <= FEW {
            let others = (1..size).map(|distance| self.member((own + distance) % size));
            let key = (self.comm.context, self.tag);
            self.comm.endpoint.send_to_each(&Vec::from_iter(others), key, &parts[0]);
            for distance in 1..size {
                parts.push(self.receive(self.member((own + distance) % size)).await);
            }
        }
        // Bruck's algorithm: each round doubles the run of parts that begins with this rank's.
        while parts.len() < size {
            let (distance, mut run) = (parts.len(), Vec::new());
            for part in &parts[..distance.min(size - distance)] {
                run.extend(part.len().to_ne_bytes());
                run.extend_from_slice(part);
            }
            let (to, from) = ((own + size - distance) % size, (own + distance) % size);
            let run = self.swap(self.member(to), &run, self.member(from)).await;
            let mut rest = &run[..];
            while let Some((len, after)) = rest.split_first_chunk() {
                let (part, after) = after.split_at(usize::from_ne_bytes(*len));
                parts.push(part.to_vec());
                rest = after;
            }
        }
        parts.rotate_right(own);
        parts
    }

    /// On an intercommunicator: each side gets the bytes of the other's first member.
    pub async fn swap_sides(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        if self.comm.position == 0 {
            let other = self.comm.peers()[0];
            bytes = self.swap(other, &bytes, other).await;
        }
        self.broadcast_whole(0, bytes).await
    }
}

fn powers_below(limit: usize) -> impl Iterator<Item = usize> {
    (0..usize::BITS).map(|exponent| 1 << exponent).take_while(move |&power| power < limit)
}
