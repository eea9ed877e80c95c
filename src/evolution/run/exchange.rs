//! What the ranks of a run tell each other about their members.
//!
//! Each rank measures a contiguous share of the generation, and sends the others its fitnesses and descriptors, and
//! whether it was told to stop. No genome is sent: every rank has the same strategy, and makes
//! the same update from the same scores.

use std::ops::Range;

use crate::{
    Result,
    evolution::{Cluster, Scores},
};

/// Before its members' rows, a rank sends whether it was told to stop, and the steps that they took.
const HEADER: usize = 2;
/// A member's row has its fitness and its descriptors.
const SCORE: usize = 3;

/// How some members did.
pub struct Measurement {
    /// With descriptors for each.
    pub scores: Scores,
    /// Whether a rank that measured them has been told to stop.
    pub stops: bool,
}

/// The members of `rank`, in a generation of `size`.
pub fn share(size: usize, rank: usize, cluster: &Cluster) -> Range<usize> {
    size * rank / cluster.size()..size * (rank + 1) / cluster.size()
}

impl Measurement {
    /// That of a whole generation of `size`, from each rank's of its share.
    pub fn gathered(self, size: usize, cluster: &Cluster) -> Self {
        if cluster.size() == 1 {
            return self;
        }
        let mut message = vec![self.stops.into(), self.scores.steps as f64];
        for (&fitness, &[x, y]) in self.scores.fitness.iter().zip(&self.scores.descriptors) {
            message.extend([fitness, x.into(), y.into()]);
        }
        let length = HEADER + size.div_ceil(cluster.size()) * SCORE;
        message.resize(length, 0.0);
        let all = cluster.gather(message);
        let messages = all.chunks(length);
        let rows = (messages.clone().enumerate()).flat_map(|(rank, message)| {
            message[HEADER..].chunks(SCORE).take(share(size, rank, cluster).len())
        });
        let scores = Scores::new(rows.clone().map(|row| row[0]))
            .described(rows.map(|row| [row[1] as f32, row[2] as f32]));
        Self {
            scores: Scores {
                failure: self.scores.failure,
                steps: messages.clone().map(|message| message[1] as u64).sum(),
                ..scores
            },
            stops: messages.into_iter().any(|message| message[0] != 0.0),
        }
    }
}

/// A row of this `width` for each member of a generation of `size`, from this rank's `own` rows.
pub fn all_rows(mut own: Vec<f64>, width: usize, size: usize, cluster: &Cluster) -> Result<Vec<f64>> {
    let length = size.div_ceil(cluster.size()) * width;
    cluster.require_message(length)?;
    own.resize(length, 0.0);
    let all = cluster.gather(own);
    let shares =
        all.chunks(length).enumerate().map(|(rank, rows)| &rows[..share(size, rank, cluster).len() * width]);
    Ok(Vec::from_iter(shares).concat())
}

/// The values of a `member`, in a generation of `size`. The rank that has it gets them from its place in its `own` share.
pub fn member_values(
    member: usize,
    own: impl FnOnce(usize) -> Vec<f32>,
    [size, dimensions]: [usize; 2],
    cluster: &Cluster,
) -> Result<Vec<f32>> {
    cluster.require_message(dimensions)?;
    let owner = (0..cluster.size()).take_while(|&rank| share(size, rank, cluster).end <= member).count();
    let is_own = owner == cluster.rank();
    let sent = if is_own { own(member - share(size, owner, cluster).start) } else { vec![0.0; dimensions] };
    let all = cluster.gather(sent.into_iter().map(f64::from).collect());
    Ok(all[owner * dimensions..][..dimensions].iter().map(|&value| value as f32).collect())
}

/// Of this many `episodes`, those that are among the `hopeless` ones of every rank.
pub fn hopeless_for_all(hopeless: &[usize], episodes: usize, cluster: &Cluster) -> Result<Vec<usize>> {
    cluster.require_message(episodes)?;
    let mut own = vec![0.0; episodes];
    hopeless.iter().filter(|&&episode| episode < episodes).for_each(|&episode| own[episode] = 1.0);
    let all = cluster.gather(own);
    Ok((0..episodes).filter(|&episode| all.chunks(episodes).all(|rank| rank[episode] != 0.0)).collect())
}

/// Fails if the messages about a generation of `size` would be too long.
pub fn require_size(size: usize, cluster: &Cluster) -> Result<()> {
    cluster.require_message(HEADER + size.div_ceil(cluster.size()) * SCORE)
}
