//! Whole jobs in the simulator, against a serial product.

mod abft;
mod fixture;
mod products;
mod routine;
