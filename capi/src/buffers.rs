//! Protected state in the program's own memory.

use std::ffi::{c_char, c_int, c_void};

use ftcore::{Buffer, Error, Result};

use crate::arguments::{self, Span};
use crate::boundary::vital_call;

#[derive(Default)]
pub(crate) struct Buffers {
    named: Vec<(String, Span)>,
    /// Once they have been lent, the set of names is fixed.
    is_fixed: bool,
}

impl Buffers {
    fn set(&mut self, name: String, span: Span) -> Result<()> {
        match self.named.iter_mut().find(|(known, _)| *known == name) {
            Some((_, known)) => *known = span,
            None if self.is_fixed => {
                return Err(Error::program(format!("{name:?} was not protected before the loop")));
            }
            None => self.named.push((name, span)),
        }
        Ok(())
    }

    pub fn lend(&mut self) -> Result<Vec<Buffer<'_>>> {
        self.is_fixed = true;
        for (index, (name, span)) in self.named.iter().enumerate() {
            if let Some((other, _)) = self.named[..index].iter().find(|(_, s)| s.overlaps(span)) {
                return Err(Error::program(format!("the buffers {other:?} and {name:?} overlap")));
            }
        }
        Ok(self.named.iter_mut().map(|(name, span)| Buffer::new(name, span.bytes_mut())).collect())
    }
}

/// Protects `bytes` of the program's own memory, which must stay valid. Only the top of the loop
/// reads and overwrites it. Every name is given before the loop, in the same order on all ranks;
/// giving it again says that the data has moved.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_protect(
    name: *const c_char,
    buffer: *mut c_void,
    bytes: usize,
) -> c_int {
    vital_call("ftcore_protect", |context| {
        // SAFETY: the caller's promise.
        let (name, span) = unsafe { (arguments::text(name)?, Span::new(buffer, bytes)?) };
        context.buffers.set(name, span)
    })
}
