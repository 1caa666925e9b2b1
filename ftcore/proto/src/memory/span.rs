//! Bytes of a pooled buffer that are finished, and that a log, a transport and a peer may all read.

use std::ops::{Deref, Range};
use std::sync::{Arc, Weak};

use super::cache::prefetch_for_writing;
use super::pool::{Pool, PooledBuffer};

/// It keeps its whole buffer from being used again.
#[derive(Clone)]
pub struct Span {
    buffer: Arc<PooledBuffer>,
    start: u32,
    len: u32,
}

impl Span {
    /// The first `len` bytes of a buffer.
    pub fn new(buffer: PooledBuffer, len: usize) -> Self {
        assert!(len <= buffer.capacity(), "a span is in its buffer");
        Self { buffer: Arc::new(buffer), start: 0, len: len as u32 }
    }

    #[inline]
    pub fn borrow(&self) -> SpanRef<'_> {
        SpanRef { bytes: self, buffer: Some(&self.buffer) }
    }

    /// The size of its buffer.
    pub fn capacity(&self) -> usize {
        self.buffer.capacity()
    }

    pub fn holders(&self) -> SpanHolders {
        SpanHolders(Arc::downgrade(&self.buffer))
    }
}

impl Deref for Span {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the range is in the buffer, and an `Appender` writes only behind all its spans.
        unsafe {
            std::slice::from_raw_parts(self.buffer.start().add(self.start as usize), self.len as _)
        }
    }
}

/// Counts the spans of a buffer, and does not keep it.
pub struct SpanHolders(Weak<PooledBuffer>);

impl SpanHolders {
    pub fn count(&self) -> usize {
        self.0.strong_count()
    }
}

/// Borrowed bytes. Those of a span can be kept with no copy.
#[derive(Clone, Copy)]
pub struct SpanRef<'a> {
    bytes: &'a [u8],
    buffer: Option<&'a Arc<PooledBuffer>>,
}

impl<'a> From<&'a [u8]> for SpanRef<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self { bytes, buffer: None }
    }
}

impl<'a> SpanRef<'a> {
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    #[inline]
    pub fn slice(self, range: Range<usize>) -> Self {
        Self { bytes: &self.bytes[range], ..self }
    }

    /// `None` unless the bytes are those of a span.
    #[inline]
    pub fn share(self) -> Option<Span> {
        let buffer = self.buffer?.clone();
        let start = (self.bytes.as_ptr().addr() - buffer.start().addr()) as u32;
        Some(Span { buffer, start, len: self.bytes.len() as u32 })
    }

    /// Copies the bytes if it has to.
    pub fn to_span(self, pool: &Pool) -> Span {
        self.share().unwrap_or_else(|| {
            let mut buffer = pool.take(self.bytes.len());
            buffer[..self.bytes.len()].copy_from_slice(self.bytes);
            Span::new(buffer, self.bytes.len())
        })
    }

    #[inline]
    pub fn is_kept_by(self, span: &Span) -> bool {
        self.buffer.is_some_and(|buffer| Arc::ptr_eq(buffer, &span.buffer))
    }

    /// Where the bytes lie in the memory that this process shares with its host.
    #[inline]
    pub fn shared_offset(self) -> Option<u64> {
        let buffer = self.buffer?;
        Some(buffer.shared_offset()? + (self.bytes.as_ptr().addr() - buffer.start().addr()) as u64)
    }
}

/// A buffer that is written at its end while others read what it has so far.
pub struct Appender {
    buffer: Arc<PooledBuffer>,
    len: usize,
}

impl Appender {
    pub fn new(pool: &Pool, capacity: usize) -> Self {
        Self { buffer: Arc::new(pool.take(capacity)), len: 0 }
    }

    #[inline]
    pub fn end(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn room(&self) -> usize {
        self.buffer.capacity() - self.len
    }

    /// Lengthens it, and returns the new bytes for the caller to fill.
    #[inline]
    pub fn extend(&mut self, len: usize) -> &mut [u8] {
        assert!(len <= self.room(), "an appender is never overfilled");
        self.len += len;
        // SAFETY: the bytes are in the buffer, and no span has any of them yet.
        unsafe { std::slice::from_raw_parts_mut(self.buffer.start().add(self.len - len), len) }
    }

    /// Leaves bytes out, up to a multiple of a power of two or to the buffer's end.
    #[inline]
    pub fn align(&mut self, to: usize) {
        self.len = ((self.len + to - 1) & !(to - 1)).min(self.buffer.capacity());
    }

    /// Asks for the memory of so many bytes, which start `ahead` of its end.
    #[inline(always)]
    pub fn prefetch(&self, ahead: usize, len: usize) {
        if ahead + len <= self.room() {
            prefetch_for_writing(self.buffer.start().wrapping_add(self.len + ahead), len);
        }
    }

    /// What it has from `start` on.
    #[inline]
    pub fn since(&self, start: usize) -> SpanRef<'_> {
        assert!(start <= self.len, "only written bytes are read");
        // SAFETY: the bytes are in the buffer, and are not written again while it is borrowed or shared.
        let bytes =
            unsafe { std::slice::from_raw_parts(self.buffer.start().add(start), self.len - start) };
        SpanRef { bytes, buffer: Some(&self.buffer) }
    }

    /// Empties it, if no span has any of its bytes.
    #[inline]
    pub fn rewind(&mut self) {
        if Arc::strong_count(&self.buffer) == 1 {
            std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
            self.len = 0;
        }
    }
}
