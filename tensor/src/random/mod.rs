//! Random numbers that depend on a key and a counter, and never on the order in which they are drawn.
//!
//! `Noise` is the one generator, and has the same values on every backend. Perturbations use a cheaper hash of their own,
//! because kernels draw them for every output.

pub mod noise;
pub mod perturbation;
pub mod rng;
