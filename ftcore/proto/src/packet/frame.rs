//! How packets are cut into frames, for one link from one process to another.
//!
//! A frame is a head and some of the packet's bytes. The head is a [`FrameHead`] and then the packet's
//! header. That is left out if the receiver can tell it from the last message's, and within a host
//! the whole head then is, unless it has a hash to give. Further frames of a packet have no head.

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};

use super::layout::{Header, PacketKind, PacketView};
use crate::memory::{Pool, PooledBuffer, Span, SpanRef};

const FIXED: usize = size_of::<FrameHead>();
/// A multiple of 16, as each head is, so the bytes that follow one stay aligned.
pub const LONGEST_HEAD: usize = FIXED + size_of::<Header>();

const HAS_HEADER: u32 = 1 << 31;
const HAS_HASH: u32 = 1 << 30;
const LENGTH: u32 = HAS_HASH - 1;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct FrameHead {
    /// The flags, and the bytes of the whole packet.
    layout: u32,
    /// Its complement. A damaged length would leave the receiver waiting for more.
    inverse: u32,
    /// The hash of the body, or on a checked link the packet's check.
    hash: u64,
}

/// The frames have not arrived as they were written.
#[derive(Debug, PartialEq, Eq)]
pub struct Damaged;

/// What both ends of a link expect the next message's header to be.
struct Prediction(Header);

impl Default for Prediction {
    fn default() -> Self {
        Self(Header::zeroed())
    }
}

impl Prediction {
    #[inline(always)]
    fn fits(&self, header: &Header) -> bool {
        header.kind == PacketKind::MESSAGE && self.0 == *header
    }

    #[inline]
    fn follow(&mut self, header: &Header) {
        if header.kind == PacketKind::MESSAGE {
            self.0 = *header;
            self.advance();
        }
    }

    #[inline]
    fn advance(&mut self) {
        self.0.number = self.0.number.wrapping_add(1);
    }
}

#[derive(Default)]
pub struct FrameWriter {
    prediction: Prediction,
    /// Whether the packet in progress has had its head, and how many of its bytes have gone.
    gone: Option<usize>,
}

impl FrameWriter {
    /// Whether the packet is a frame with no head within a host. If so, and `put` takes that, it has gone.
    #[inline(always)]
    pub fn write_bare(&mut self, packet: PacketView, put: impl FnOnce(&[u8]) -> bool) -> bool {
        let is_bare = packet.body_hash.is_none() && self.gone.is_none();
        let has_gone = is_bare && self.prediction.fits(packet.header) && put(packet.bytes.bytes());
        if has_gone {
            self.prediction.advance();
        }
        has_gone
    }

    /// Gives `put` frames, each with whether it is the last, until that refuses one. The first has at
    /// most `longest[0]` bytes, and the others `longest[1]`. True if all have gone. Otherwise the next
    /// call has the same packet.
    #[inline]
    pub fn write(
        &mut self,
        packet: PacketView,
        is_checked: bool,
        longest: [usize; 2],
        mut put: impl FnMut(&[u8], SpanRef, bool) -> bool,
    ) -> bool {
        let len = packet.bytes.bytes().len();
        if self.gone.is_none() {
            let (first, is_whole) = (packet.bytes.slice(0..len.min(longest[0])), len <= longest[0]);
            let is_predicted = self.prediction.fits(packet.header);
            let hash = if is_checked { Some(packet.check()) } else { packet.body_hash };
            let mut room;
            let head = if is_predicted && is_whole && hash.is_none() {
                &[][..]
            } else {
                let flags = if is_predicted { 0 } else { HAS_HEADER };
                let layout = len as u32 | flags | hash.map_or(0, |_| HAS_HASH);
                let fixed = FrameHead { layout, inverse: !layout, hash: hash.unwrap_or(0) };
                room = [0; LONGEST_HEAD];
                room[..FIXED].copy_from_slice(bytes_of(&fixed));
                room[FIXED..].copy_from_slice(bytes_of(packet.header));
                &room[..if is_predicted { FIXED } else { LONGEST_HEAD }]
            };
            if !put(head, first, is_whole) {
                return false;
            }
            match is_predicted {
                true => self.prediction.advance(),
                false => self.prediction.follow(packet.header),
            }
            self.gone = (!is_whole).then_some(longest[0]);
        }
        while let Some(start) = self.gone {
            let end = len.min(start.saturating_add(longest[1]));
            if !put(&[], packet.bytes.slice(start..end), end == len) {
                return false;
            }
            self.gone = (end < len).then_some(end);
        }
        true
    }
}

/// A packet whose last frame has yet to come.
struct Partial {
    fixed: FrameHead,
    header: Header,
    /// `None` until it has a byte.
    buffer: Option<PooledBuffer>,
    have: usize,
}

#[derive(Default)]
pub struct FrameReader {
    prediction: Prediction,
    partial: Option<Box<Partial>>,
}

impl FrameReader {
    /// Takes a frame of a link within a host. `take` gets the packet that it completes.
    #[inline(always)]
    pub fn read(
        &mut self,
        (head, bytes): (&[u8], SpanRef),
        pool: &Pool,
        take: impl FnOnce(PacketView),
    ) -> Result<(), Damaged> {
        if head.is_empty() && self.partial.is_none() {
            take(PacketView { header: &self.prediction.0, bytes, body_hash: None });
            self.prediction.advance();
            return Ok(());
        }
        self.read_any((head, bytes), false, pool, take)
    }

    /// The same for a frame that has crossed a network, with its head in front of its bytes.
    pub fn read_checked(
        &mut self,
        frame: SpanRef,
        pool: &Pool,
        take: impl FnOnce(PacketView),
    ) -> Result<(), Damaged> {
        let all = frame.bytes();
        let head = match self.partial {
            Some(_) => 0,
            None if fixed_of(all)?.layout & HAS_HEADER == 0 => FIXED,
            None => LONGEST_HEAD,
        };
        let parts = (all.get(..head).ok_or(Damaged)?, frame.slice(head..all.len()));
        self.read_any(parts, true, pool, take)
    }

    #[inline(never)]
    fn read_any(
        &mut self,
        (head, bytes): (&[u8], SpanRef),
        is_checked: bool,
        pool: &Pool,
        take: impl FnOnce(PacketView),
    ) -> Result<(), Damaged> {
        let mut partial = match self.partial.take() {
            Some(partial) => partial,
            None => {
                let fixed = fixed_of(head)?;
                let header = match fixed.layout & HAS_HEADER {
                    0 => self.prediction.0,
                    _ => pod_read_unaligned(head.get(FIXED..LONGEST_HEAD).ok_or(Damaged)?),
                };
                self.prediction.follow(&header);
                if bytes.bytes().len() == (fixed.layout & LENGTH) as usize {
                    return finish((fixed, &header), bytes, is_checked).map(take);
                }
                Box::new(Partial { fixed, header, buffer: None, have: 0 })
            }
        };
        let (len, more) = ((partial.fixed.layout & LENGTH) as usize, bytes.bytes());
        if more.len() == len && partial.have == 0 {
            return finish((partial.fixed, &partial.header), bytes, is_checked).map(take);
        } else if !more.is_empty() {
            let buffer = partial.buffer.get_or_insert_with(|| pool.take(len));
            let room = buffer[partial.have..len].get_mut(..more.len()).ok_or(Damaged)?;
            room.copy_from_slice(more);
            partial.have += more.len();
        }
        match partial.buffer.take_if(|_| partial.have == len) {
            Some(buffer) => {
                let whole = Span::new(buffer, len);
                take(finish((partial.fixed, &partial.header), whole.borrow(), is_checked)?);
            }
            None => self.partial = Some(partial),
        }
        Ok(())
    }
}

#[inline]
fn fixed_of(head: &[u8]) -> Result<FrameHead, Damaged> {
    let fixed: FrameHead = pod_read_unaligned(head.get(..FIXED).ok_or(Damaged)?);
    if fixed.layout == !fixed.inverse { Ok(fixed) } else { Err(Damaged) }
}

#[inline]
fn finish<'a>(
    (fixed, header): (FrameHead, &'a Header),
    bytes: SpanRef<'a>,
    is_checked: bool,
) -> Result<PacketView<'a>, Damaged> {
    let mut packet = PacketView { header, bytes, body_hash: None };
    if header.trailer_len() > bytes.bytes().len() {
        return Err(Damaged);
    } else if is_checked {
        packet.body_hash = Some(packet.hash_of_body());
        return if packet.check() == fixed.hash { Ok(packet) } else { Err(Damaged) };
    }
    packet.body_hash = (fixed.layout & HAS_HASH != 0).then_some(fixed.hash);
    Ok(packet)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::packet::{Packet, PacketBuilder};

    fn packet(pool: &Pool, (kind, number): (PacketKind, u32), len: usize) -> Packet {
        let body = Vec::from_iter((0..len).map(|index| (index * 7) as u8));
        let mut builder = PacketBuilder::with_body(pool, kind, &body);
        builder.header_mut().number = number;
        if kind != PacketKind::MESSAGE {
            builder.set_decision(pool, b"decision");
            assert!(builder.try_add_determinants(&[5; 32]));
        }
        builder.seal()
    }

    fn contents(packet: PacketView) -> (Header, Vec<u8>, u64) {
        (*packet.header, packet.bytes.bytes().to_vec(), packet.fingerprint())
    }

    #[test]
    fn packets_arrive_whole_however_they_are_cut_and_wherever_the_link_is_full() {
        let (pool, mut random) = (Pool::default(), fastrand::Rng::with_seed(1));
        for is_checked in [false, true] {
            let (mut writer, mut reader) = (FrameWriter::default(), FrameReader::default());
            let mut bare = 0;
            for number in 0..3000 {
                let kind =
                    if random.u8(..5) == 0 { PacketKind::BATCH } else { PacketKind::MESSAGE };
                let mut sent = packet(&pool, (kind, number), random.usize(16..400));
                if random.bool() {
                    sent.hash_body();
                }
                let longest = [[0, 999], [100, 100], [999, 999]][random.usize(..3)];
                let mut arrived = Vec::new();
                while !writer.write(sent.view(), is_checked, longest, |head, bytes, is_last| {
                    if random.u8(..4) == 0 {
                        return false;
                    }
                    bare += usize::from(head.is_empty() && bytes.bytes().len() == sent.len());
                    let take = |packet: PacketView| arrived.push(contents(packet));
                    let joined = [head, bytes.bytes()].concat();
                    match is_checked {
                        true => reader.read_checked(joined[..].into(), &pool, take).unwrap(),
                        false => reader.read((head, bytes), &pool, take).unwrap(),
                    }
                    assert_eq!(is_last, !arrived.is_empty());
                    true
                }) {}
                assert_eq!(arrived, [contents(sent.view())]);
            }
            assert!(bare > 0, "some frames have no head");
        }
    }

    #[test]
    fn a_checked_frame_with_any_bit_flipped_is_refused_and_none_that_is_cut_short_is_taken() {
        let pool = Pool::default();
        let read = |frame: &[u8]| {
            let mut is_taken = false;
            let outcome =
                FrameReader::default().read_checked(frame.into(), &pool, |_| is_taken = true);
            outcome.map(|()| is_taken)
        };
        for (kind, len) in [(PacketKind::REPLY, 0), (PacketKind::MESSAGE, 1100)] {
            let mut frame = Vec::new();
            let sent = packet(&pool, (kind, 3), len);
            FrameWriter::default().write(sent.view(), true, [usize::MAX; 2], |head, bytes, _| {
                frame = [head, bytes.bytes()].concat();
                true
            });
            assert_eq!(read(&frame), Ok(true));
            for bit in 0..8 * frame.len() {
                frame[bit / 8] ^= 1 << (bit % 8);
                assert_eq!(read(&frame), Err(Damaged), "bit {bit} of {kind:?}");
                frame[bit / 8] ^= 1 << (bit % 8);
            }
            assert!((0..frame.len()).all(|len| read(&frame[..len]) != Ok(true)));
        }
    }
}
