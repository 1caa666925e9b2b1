//! Matrix multiplication with algorithm-based fault tolerance on ftcore.
