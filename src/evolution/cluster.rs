//! The processes of one run, and how they agree.
//!
//! Under `mpirun` each process is a rank, and otherwise the cluster is this process alone. Everything is built on one
//! all-gather, which every rank must reach, so errors go through `agree` and fail all ranks together. `exchange.rs` has
//! the messages about members.

use neurula_tensor::ensure;

use crate::{Error, Result};

/// Where Open MPI, MPICH and its kin, MVAPICH and Slurm's `srun` give the number of processes.
const SIZE_VARIABLES: [&str; 4] =
    ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"];
/// Where launchers give a process's number, which shows that there are more than that.
const RANK_VARIABLES: [&str; 3] = ["PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];

fn variable(name: &str) -> Option<usize> {
    std::env::var(name).ok()?.parse().ok()
}

/// The least number of processes that a launcher has started with this one.
fn launched() -> usize {
    // A batch script sees the tasks of its whole job, and is not one of them.
    let tasks = || variable("SLURM_STEP_ID").and(variable("SLURM_NTASKS"));
    let size = SIZE_VARIABLES.into_iter().find_map(variable).or_else(tasks);
    size.or_else(|| RANK_VARIABLES.into_iter().find_map(variable).map(|rank| rank.saturating_add(1)))
        .unwrap_or(1)
}

/// The processes that share an experiment. The default is this one alone.
#[derive(Default)]
pub struct Cluster {
    rank: usize,
    others: usize,
    /// Its number among the processes of its own machine.
    pub(super) local_rank: usize,
    #[cfg(feature = "mpi")]
    universe: Option<mpi::environment::Universe>,
}

neurula_tensor::debug_fields!(Cluster: rank, others);

impl Cluster {
    /// All the processes that `mpirun` or `srun` started with this one. Call it once, on the thread that runs the
    /// experiments. More than one process needs the `mpi` feature.
    pub fn join() -> Result<Self> {
        let size = launched();
        #[cfg(feature = "mpi")]
        if size > 1 || variable("PMIX_RANK").is_some() {
            return Self::join_mpi(size);
        }
        ensure!(
            size <= 1,
            Unsupported,
            "this is one of {size} or more MPI processes, but neurula was built without its `mpi` feature"
        );
        Ok(Self::default())
    }

    #[cfg(feature = "mpi")]
    fn join_mpi(launched: usize) -> Result<Self> {
        use mpi::{Threading::Funneled, traits::Communicator};
        let (universe, granted) = mpi::initialize_with_threading(Funneled)
            .ok_or_else(|| Error::Invalid("MPI has been started before".into()))?;
        ensure!(
            granted >= Funneled,
            Unsupported,
            "the MPI library allows no threads; use one with MPI_THREAD_FUNNELED"
        );
        let world = universe.world();
        let (rank, size) = (world.rank() as usize, world.size() as usize);
        ensure!(
            size >= launched,
            Invalid,
            "{launched} processes were started, but MPI joins only {size}; give `srun` the `--mpi` that the library needs"
        );
        let local_rank = world.split_shared(world.rank()).rank() as usize;
        Ok(Self { rank, others: size - 1, local_rank, universe: Some(universe) })
    }

    /// This process alone, in the place among its machine's processes that `local_rank` gives it.
    #[cfg(feature = "csv")]
    pub(super) fn alone(local_rank: usize) -> Self {
        Self {
            rank: 0,
            others: 0,
            local_rank,
            #[cfg(feature = "mpi")]
            universe: None,
        }
    }

    /// This process's number. Rank 0 writes the files.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of processes.
    pub fn size(&self) -> usize {
        self.others + 1
    }

    /// Fails if MPI could not count the numbers of all ranks, when each sends this many.
    pub(super) fn require_message(&self, numbers: usize) -> Result<()> {
        let (size, total) = (self.size(), numbers.saturating_mul(self.size()));
        ensure!(
            total <= i32::MAX as usize,
            Unsupported,
            "{size} ranks would exchange {total} numbers, and MPI counts to 2³¹"
        );
        Ok(())
    }

    /// What `choose` gives on rank 0, where alone it is called.
    #[cfg(feature = "cli")]
    pub(super) fn broadcast(&self, choose: impl FnOnce() -> Result<u32>) -> Result<u32> {
        let own = self.agree(if self.rank == 0 { choose() } else { Ok(0) })?;
        Ok(self.gather(vec![own.into()])[0] as u32)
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

    /// Every rank's text, in order.
    #[cfg(feature = "csv")]
    pub(super) fn gather_text(&self, own: &str) -> Vec<String> {
        let lengths = self.gather(vec![own.len() as f64]);
        let (mut bytes, longest) =
            (Vec::from_iter(own.bytes().map(f64::from)), lengths.iter().copied().fold(1.0, f64::max));
        bytes.resize(longest as usize, 0.0);
        let text = |(bytes, length): (&[f64], f64)| {
            String::from_utf8_lossy(&Vec::from_iter(bytes[..length as usize].iter().map(|&byte| byte as u8)))
                .into_owned()
        };
        self.gather(bytes).chunks(longest as usize).zip(lengths).map(text).collect()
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

/// A rank that panics would wait in `MPI_Finalize` for the others, which wait for its messages. So it ends the job.
#[cfg(feature = "mpi")]
impl Drop for Cluster {
    fn drop(&mut self) {
        use mpi::traits::Communicator;
        /// The status of a Rust program that has panicked.
        const PANICKED: i32 = 101;
        if let Some(universe) = self.universe.as_ref().filter(|_| self.others > 0 && std::thread::panicking())
        {
            universe.world().abort(PANICKED);
        }
    }
}
