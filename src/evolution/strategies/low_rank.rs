//! Low-rank ES, from "Evolution Strategies at the Hyperscale" (arXiv 2511.16652).

use ndarray::{Array2, ArrayViewMut2, linalg::general_mat_mul, s};
use rayon::prelude::*;

use super::{
    Numbers, Scores, Strategy,
    climber::{Climber, Probe},
    widen,
};
use crate::{Hardware, Noise, Perturbation, Result, evolution::space::Part};

/// The probes whose factors are in memory at a time.
const GROUP: usize = 256;

pub struct LowRank {
    pub climber: Climber,
    pub parts: Vec<Part>,
    pub sigma: f32,
    pub rank: usize,
}

impl LowRank {
    fn along(&self, (noise, scale): (Noise, f32)) -> Perturbation {
        Perturbation::new(noise, scale * self.sigma).rank(self.rank)
    }

    /// The weighted sum of the probes' A·Bᵀ, as one product of all the A and all the B.
    fn sum_matrices(&self, part: &Part, probes: &[Probe], gradient: &mut [f32]) {
        let [rows, columns] = part.parameter.matrix();
        let mut gradient =
            ArrayViewMut2::from_shape((rows, columns), gradient).expect("it has the tensor's length");
        for group in probes.chunks(GROUP) {
            let mut factors = Array2::zeros((group.len() * self.rank, rows + columns));
            let all = factors.as_slice_mut().expect("a new array is contiguous");
            for (probe, terms) in group.iter().zip(all.chunks_mut(self.rank * (rows + columns))) {
                Hardware::fill(self.along((probe.noise, 1.0)).stream(part.index), 0, terms);
                terms
                    .chunks_mut(rows + columns)
                    .flat_map(|term| &mut term[..rows])
                    .for_each(|a| *a *= probe.slope);
            }
            let (a, b) = (factors.slice(s![.., ..rows]), factors.slice(s![.., rows..]));
            general_mat_mul((self.sigma * (self.rank as f32).sqrt()).recip(), &a.t(), &b, 1.0, &mut gradient);
        }
    }

    fn sum_elements(&self, part: &Part, probes: &[Probe], gradient: &mut [f32]) {
        let [rows, columns] = part.parameter.matrix();
        let (mut noise, mut transposed) = (vec![0.0; gradient.len()], vec![0.0; gradient.len()]);
        for probe in probes {
            Hardware::fill(self.along((probe.noise, 1.0)).stream(part.index), 0, &mut noise);
            transposed.iter_mut().zip(&noise).for_each(|(sum, noise)| *sum += probe.slope * noise);
        }
        for (element, value) in gradient.iter_mut().enumerate() {
            *value = transposed[element % columns * rows + element / columns] / self.sigma;
        }
    }
}

impl Strategy for LowRank {
    fn size(&self) -> usize {
        self.climber.size
    }

    fn ask(&self, member: usize, values: &mut [f64]) {
        let (mut own, perturbation) = (self.best(), self.along(self.climber.direction(member)));
        for Part { index, parameter, range } in &self.parts {
            perturbation.add_to((*index, parameter), &mut own[range.clone()]);
        }
        widen(&own, values);
    }

    fn perturbation(&self, member: usize) -> Option<Perturbation> {
        Some(self.along(self.climber.direction(member)))
    }

    fn tell(&mut self, scores: &Scores) -> Result<()> {
        let Some(probes) = self.climber.probes(scores)? else { return Ok(()) };
        let mut gradient = vec![0.0; self.climber.center.len()];
        let mut rest = &mut gradient[..];
        let pieces: Vec<_> =
            self.parts.iter().filter_map(|part| rest.split_off_mut(..part.range.len())).collect();
        (&self.parts, pieces).into_par_iter().with_max_len(1).for_each(|(part, piece)| {
            match part.parameter.is_matrix {
                true => self.sum_matrices(part, &probes, piece),
                false => self.sum_elements(part, &probes, piece),
            }
        });
        self.climber.ascend(&gradient);
        Ok(())
    }

    fn best(&self) -> Vec<f32> {
        self.climber.center.clone()
    }

    fn diversity(&self) -> f64 {
        self.sigma.into()
    }

    fn state(&mut self) -> Vec<(&'static str, Numbers<'_>)> {
        self.climber.state()
    }
}
