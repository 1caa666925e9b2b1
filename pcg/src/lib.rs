//! Fault-tolerant preconditioned conjugate gradients on ftcore.
