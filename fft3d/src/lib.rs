//! The NAS FT benchmark on ftcore.
