//! Measurements that are no part of running a network.
//!
//! They compare tensors, factorise small matrices, and find this processor's limits for the roofline.

pub mod compare;
pub mod limits;
pub mod linalg;
