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
//! | repeat it with many seeds and settings | `Study` |
//! | measure a champion, or compare two | [`Evaluator`] |
//! | take a network out of a run's archive or front | [`load_elite`] |
//! | bring a simulator | [`Environment`] |
//! | measure networks in another way | [`Task`], [`Members`] |
//! | optimise anything, in a loop of your own | [`Strategy`], [`Settings`], [`Space`] |

mod backend;
pub(crate) mod budget;
mod cluster;
mod environment;
pub(crate) mod evaluation;
mod experiment;
#[cfg(feature = "cli")]
pub(crate) mod external;
pub(crate) mod listener;
pub(crate) mod members;
mod outcome;
mod preparation;
mod rollout;
pub(crate) mod run;
mod search;
mod space;
pub(crate) mod statistics;
mod strategies;
#[cfg(feature = "csv")]
pub(crate) mod study;
pub(crate) mod task;
pub(crate) mod tasks;

#[cfg(not(target_family = "wasm"))]
pub use neurula_tensor::platform::signals::stop_signal;

#[cfg(feature = "csv")]
pub use self::study::{Estimate, FailedRun, Study, StudyOutcome, Summary};
#[cfg(feature = "csv")]
pub use self::tasks::{CsvOptions, predict_csv};
pub use self::{
    budget::Budget,
    cluster::Cluster,
    environment::{Environment, Line, Step},
    evaluation::{Evaluation, Evaluator, PolicyDiff},
    experiment::Experiment,
    members::Members,
    outcome::{Generation, Outcome},
    run::elites::load_elite,
    space::Space,
    strategies::{Elite, Method, Numbers, PerAxis, Restarts, Scores, Settings, Stop, Strategy},
    task::{Episodes, Frame, Purpose, Task},
    tasks::{
        Acrobot, BlindCartPole, BlindDoublePole, CartPole, Dataset, DoublePole, MountainCar, Pendulum, TMaze,
        Text, Xor,
    },
};
#[cfg(feature = "csv")]
pub use crate::files::table::DecimalMark;
pub use crate::files::{Columns, Provenance};
