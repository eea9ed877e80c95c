//! What the host adds up while it steps a simulator.
//!
//! An environment does not say how many descriptors and objectives it has, so the first episode that ends decides.

use ndarray::Array2;
use neurula_tensor::ensure;

use crate::Result;

/// Some agents' sums over their episodes.
pub struct Tally {
    pub rewards: Vec<f64>,
    pub steps: u64,
    pub descriptors: Rows,
    pub objectives: Rows,
}

/// A row of sums for each agent, as wide as the first that is added.
pub struct Rows {
    agents: usize,
    sums: Vec<f64>,
}

impl Tally {
    pub fn new(agents: usize) -> Self {
        let [descriptors, objectives] = [(); 2].map(|()| Rows { agents, sums: Vec::new() });
        Self { rewards: vec![0.0; agents], steps: 0, descriptors, objectives }
    }

    /// Takes in that of a block of agents, from the `first` on.
    pub fn insert(&mut self, first: usize, block: &Self) -> Result<()> {
        self.rewards[first..][..block.rewards.len()].copy_from_slice(&block.rewards);
        self.steps += block.steps;
        for (all, own) in
            [(&mut self.descriptors, &block.descriptors), (&mut self.objectives, &block.objectives)]
        {
            (first..)
                .zip(own.sums.chunks(own.width().max(1)))
                .try_for_each(|(agent, row)| all.add(agent, row))?;
        }
        Ok(())
    }
}

impl Rows {
    fn width(&self) -> usize {
        self.sums.len() / self.agents
    }

    #[inline]
    pub fn add(&mut self, agent: usize, row: &[impl Copy + Into<f64>]) -> Result<()> {
        if self.sums.is_empty() {
            self.sums.resize(self.agents * row.len(), 0.0);
        }
        ensure!(
            self.sums.len() == self.agents * row.len(),
            Invalid,
            "the task gives {} descriptors or further objectives for one episode, and {} for another",
            self.width(),
            row.len()
        );
        self.sums[agent * row.len()..].iter_mut().zip(row).for_each(|(sum, &value)| *sum += value.into());
        Ok(())
    }

    pub fn to_array<T>(&self, mean: impl Fn(f64) -> T) -> Array2<T> {
        let means = self.sums.iter().map(|&sum| mean(sum)).collect();
        Array2::from_shape_vec((self.agents, self.width()), means).expect("each agent has a row")
    }
}
