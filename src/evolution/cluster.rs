//! The processes of one run, and how they agree.
//!
//! Under `mpirun` each process is a rank, and otherwise the cluster is this process alone. Everything is built on one
//! all-gather, which every rank must reach, so errors go through `agree` and fail all ranks together. `exchange.rs` has
//! the messages about members.

use neurula_tensor::ensure;

use crate::{Error, Result};

/// Where Open MPI, and MPICH and its kin, give the number of processes.
const SIZE_VARIABLES: [&str; 2] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE"];

/// The processes that share an experiment. The default is this one alone.
#[derive(Default)]
pub struct Cluster {
    rank: usize,
    others: usize,
    #[cfg(feature = "mpi")]
    universe: Option<mpi::environment::Universe>,
}

neurula_tensor::debug_fields!(Cluster: rank, others);

impl Cluster {
    /// All the processes that `mpirun` started with this one, if it did. Call it once, on the thread that runs the
    /// experiments. More than one process needs the `mpi` feature.
    pub fn join() -> Result<Self> {
        let size = SIZE_VARIABLES.iter().find_map(|name| std::env::var(name).ok()?.parse::<usize>().ok());
        #[cfg(feature = "mpi")]
        if size.is_some() || std::env::var_os("PMIX_RANK").is_some() {
            use mpi::traits::Communicator;
            let started = mpi::initialize_with_threading(mpi::Threading::Funneled);
            let (universe, _) =
                started.ok_or_else(|| Error::Invalid("MPI has been started before".into()))?;
            let (rank, size) = (universe.world().rank() as usize, universe.world().size() as usize);
            return Ok(Self { rank, others: size - 1, universe: Some(universe) });
        }
        let size = size.unwrap_or(1);
        ensure!(
            size <= 1,
            Unsupported,
            "this is one of {size} MPI processes, but neurula was built without its `mpi` feature"
        );
        Ok(Self::default())
    }

    /// This process's number. Rank 0 writes the files.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of processes.
    pub fn size(&self) -> usize {
        self.others + 1
    }

    /// Every rank's numbers, in order. All must give equally many.
    pub(super) fn gather(&self, own: Vec<f64>) -> Vec<f64> {
        #[cfg(feature = "mpi")]
        if let Some(universe) = &self.universe {
            use mpi::traits::CommunicatorCollectives;
            let mut all = vec![0.0; own.len() * self.size()];
            universe.world().all_gather_into(&own[..], &mut all[..]);
            return all;
        }
        own
    }

    /// Whether it holds on every rank.
    pub(super) fn all(&self, holds: bool) -> bool {
        self.gather(vec![holds.into()]).into_iter().all(|holds| holds != 0.0)
    }

    /// Fails on every rank if it failed on any, so that none waits for ever.
    pub(super) fn agree<T>(&self, result: Result<T>) -> Result<T> {
        let failures = self.gather(vec![f64::from(result.is_err())]);
        match failures.iter().position(|&failed| failed != 0.0) {
            Some(rank) if result.is_ok() => Err(Error::Device(format!("rank {rank} failed"))),
            _ => result,
        }
    }
}
