//! Streaming Matrix Market input and output.
