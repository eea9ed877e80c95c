//! What the ranks of a run tell each other about their members.
//!
//! Each rank measures a contiguous share of the generation, and sends the others its members' scores. No genome is sent: every
//! rank has the same strategy, and makes the same update from the same scores.

use std::ops::Range;

use ndarray::{ArrayView2, s};

use crate::{
    Result,
    evolution::{Cluster, Scores},
};

/// The members of `rank`, in a generation of `size`.
pub fn share(size: usize, rank: usize, cluster: &Cluster) -> Range<usize> {
    size * rank / cluster.size()..size * (rank + 1) / cluster.size()
}

/// Those of a whole generation of `size`, from each rank's `own` of its share.
pub fn all_scores(own: Scores, size: usize, cluster: &Cluster) -> Result<Scores> {
    if cluster.size() == 1 {
        return Ok(own);
    }
    let header = [own.steps as f64, own.descriptors.ncols() as f64, own.further_objectives.ncols() as f64];
    let headers = cluster.gather(header.into());
    let column = |at: usize| headers.iter().skip(at).step_by(header.len()).map(|&value| value as usize);
    // A rank whose members have all failed may not know how many there are.
    let [first, second] = [1, 2].map(|at| column(at).max().unwrap_or(0));
    let width = 1 + first + second;
    let rows = all_rows(rows_of(&own, [first, second]), width, size, cluster)?;
    let rows = ArrayView2::from_shape((size, width), &rows).expect("each member has a row");
    Ok(Scores { failure: own.failure, steps: column(0).sum::<usize>() as u64, ..scores_of(rows, first) })
}

/// A row for each member: its fitness, this many `descriptors` and this many further `objectives`.
pub fn rows_of(scores: &Scores, [descriptors, objectives]: [usize; 2]) -> Vec<f64> {
    let mut rows = Vec::new();
    for (member, &fitness) in scores.fitness.iter().enumerate() {
        let descriptor = |at| scores.descriptors.get((member, at)).map_or(f64::NAN, |&own| own.into());
        let objective = |at| scores.further_objectives.get((member, at)).copied().unwrap_or(f64::NAN);
        rows.push(fitness);
        rows.extend((0..descriptors).map(descriptor).chain((0..objectives).map(objective)));
    }
    rows
}

/// The scores in such `rows`.
pub fn scores_of(rows: ArrayView2<'_, f64>, descriptors: usize) -> Scores {
    Scores {
        descriptors: rows.slice(s![.., 1..1 + descriptors]).mapv(|value| value as f32),
        further_objectives: rows.slice(s![.., 1 + descriptors..]).to_owned(),
        ..Scores::new(rows.column(0).to_vec())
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
    own: impl FnOnce(usize) -> Result<Vec<f32>>,
    [size, dimensions]: [usize; 2],
    cluster: &Cluster,
) -> Result<Vec<f32>> {
    cluster.require_message(dimensions)?;
    let owner = (0..cluster.size()).take_while(|&rank| share(size, rank, cluster).end <= member).count();
    let is_own = owner == cluster.rank();
    let sent =
        if is_own { own(member - share(size, owner, cluster).start) } else { Ok(vec![0.0; dimensions]) };
    let all = cluster.gather(cluster.agree(sent)?.into_iter().map(f64::from).collect());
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
