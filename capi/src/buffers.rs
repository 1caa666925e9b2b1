//! Protected state in the program's own memory.

use ftcore::{Buffer, Error, Result};

use crate::arguments::Span;

#[derive(Default)]
pub(crate) struct Buffers {
    named: Vec<(String, Span)>,
    /// Once they have been lent, the set of names is fixed.
    is_fixed: bool,
}

impl Buffers {
    pub fn set(&mut self, name: String, span: Span) -> Result<()> {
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
