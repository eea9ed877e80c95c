//! Evolving a network's weights for a task, and the strategies that do it.
//!
//! ```
//! use neurula::{evolution::{Budget, CartPole, Experiment}, prelude::*};
//!
//! # let folder = tempfile::tempdir()?;
//! let network = Network::builder(4).layer(Linear::new(2)).build()?;
//! let outcome = Experiment::new(network, &CartPole).budget(Budget::new(3)).run(&folder)?;
//! assert_eq!(outcome.history.len(), 3);
//! # Ok::<(), neurula::Error>(())
//! ```
//!
//! | To | See |
//! | --- | --- |
//! | run an experiment, with checkpoints and a report | [`Experiment`], [`Budget`], [`Cluster`] |
//! | bring a simulator | [`Environment`] |
//! | measure networks in another way | [`Task`], [`Members`] |
//! | optimise anything, in a loop of your own | [`Strategy`], [`Settings`], [`Space`] |

mod backend;
pub(crate) mod budget;
mod cluster;
mod environment;
mod experiment;
#[cfg(feature = "cli")]
pub(crate) mod external;
pub(crate) mod members;
mod outcome;
mod preparation;
mod rollout;
pub(crate) mod run;
mod search;
mod space;
mod strategies;
mod task;
mod tasks;

pub use neurula_tensor::platform::signals::stop_signal;

pub use self::{
    budget::Budget,
    cluster::Cluster,
    environment::{Environment, Line, Step},
    experiment::Experiment,
    members::Members,
    outcome::{Generation, Outcome},
    space::Space,
    strategies::{Method, Numbers, Scores, Settings, Stop, Strategy},
    task::{Episodes, Frame, Purpose, Task},
    tasks::{
        Acrobot, BlindCartPole, BlindDoublePole, CartPole, Dataset, DoublePole, MountainCar, Pendulum, TMaze,
        Text, Xor,
    },
};
