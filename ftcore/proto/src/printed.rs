//! Output that counts once because each byte has a place in its rank's stream.

use serde::{Deserialize, Serialize};

/// Places count lines first, since a line that is printed again may have other timings in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OutputPosition {
    pub line: u64,
    pub column: u64,
}

impl OutputPosition {
    #[must_use]
    pub fn after(self, bytes: &[u8]) -> Self {
        let lines = bytes.iter().filter(|&&byte| byte == b'\n').count() as u64;
        match bytes.iter().rposition(|&byte| byte == b'\n') {
            Some(last) => Self { line: self.line + lines, column: (bytes.len() - last - 1) as u64 },
            None => Self { column: self.column + bytes.len() as u64, ..self },
        }
    }
}

/// Bytes, in the form that is shorter in JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Text {
    Unicode(String),
    Other(Vec<u8>),
}

impl Text {
    pub fn new(bytes: Vec<u8>) -> Self {
        String::from_utf8(bytes).map_or_else(|error| Self::Other(error.into_bytes()), Self::Unicode)
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Unicode(text) => text.as_bytes(),
            Self::Other(bytes) => bytes,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Printed {
    /// `None` in a set-up that a checkpoint follows, which need not print what it did before.
    pub place: Option<OutputPosition>,
    /// Whether it comes before a first mark.
    pub is_setup: bool,
    pub text: Text,
}
