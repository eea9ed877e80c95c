//! Fitting a network's normaliser.
//!
//! A normaliser that moved during a run would change what every weight means: a search would chase it, and a stored fitness
//! would no longer describe its genome. So a new one is fitted to the task's data, or to what a few first members observe,
//! and one that has been fitted before is kept. Only ARS, which keeps no fitness and is made for it, has its normaliser follow the
//! run. Its values here are each feature's mean, and then each one's scale.

use neurula_systems::BlueprintInternals;

use crate::{
    Blueprint, Error, Place, Result, Tensor,
    layers::{Block, Normalizer},
};

/// The mean and the deviation of each feature of some rows, by Welford's method.
#[derive(Clone, Debug)]
pub struct Moments {
    count: f64,
    means: Vec<f64>,
    /// The sums of the squared distances from the means.
    squares: Vec<f64>,
}

impl Moments {
    pub fn new(features: usize) -> Self {
        Self { count: 0.0, means: vec![0.0; features], squares: vec![0.0; features] }
    }

    /// The count, the means and the squares.
    pub fn to_numbers(&self) -> Vec<f64> {
        [&[self.count], &self.means[..], &self.squares].concat()
    }

    /// The inverse of [`Moments::to_numbers`].
    pub fn from_numbers(numbers: &[f64]) -> Self {
        let (means, squares) = numbers[1..].split_at(numbers.len() / 2);
        Self { count: numbers[0], means: means.to_vec(), squares: squares.to_vec() }
    }

    /// Takes in rows that lie end to end, but none that holds NaN or infinity.
    pub fn watch(&mut self, rows: &[f32]) {
        for row in rows.chunks(self.means.len()).filter(|row| row.iter().all(|value| value.is_finite())) {
            self.count += 1.0;
            for ((mean, square), &value) in self.means.iter_mut().zip(&mut self.squares).zip(row) {
                let gap = f64::from(value) - *mean;
                *mean += gap / self.count;
                *square += gap * (f64::from(value) - *mean);
            }
        }
    }

    /// Those of both sets of rows.
    pub fn merged(mut self, other: &Self) -> Self {
        let share = other.count / (self.count + other.count).max(1.0);
        for (feature, (mean, square)) in self.means.iter_mut().zip(&mut self.squares).enumerate() {
            let gap = other.means[feature] - *mean;
            *mean += gap * share;
            *square += other.squares[feature] + gap * gap * self.count * share;
        }
        self.count += other.count;
        self
    }

    /// Each feature's mean and deviation. One that never varies counts as having a deviation of 1.
    pub fn features(&self) -> impl Iterator<Item = [f64; 2]> + Clone {
        self.means.iter().zip(&self.squares).map(|(&mean, square)| {
            let deviation = (square / self.count).sqrt();
            [mean, if deviation >= f32::MIN_POSITIVE.into() { deviation } else { 1.0 }]
        })
    }

    /// The values of a normaliser that gives these rows a mean of 0 and a deviation of 1.
    pub fn normalizer(&self) -> Vec<f32> {
        let scales = self.features().map(|[_, deviation]| deviation.recip());
        self.means.iter().copied().chain(scales).map(|value| value as f32).collect()
    }
}

/// The values of the first layer if that is a normaliser which is not frozen, and otherwise none.
pub fn values(network: &Blueprint) -> Vec<f32> {
    let is_first = network.layers().first().is_some_and(|layer| layer.get::<Normalizer>().is_some());
    let is_own = is_first && network.parameters().first().is_some_and(|mean| !mean.is_frozen);
    network.lowered().tensors.iter().take(if is_own { 2 } else { 0 }).flat_map(Tensor::to_vec).collect()
}

/// Whether these are the `values` of a normaliser that changes nothing.
pub fn is_unfitted(values: &[f32]) -> bool {
    let (means, scales) = values.split_at(values.len() / 2);
    !values.is_empty() && means.iter().all(|&mean| mean == 0.0) && scales.iter().all(|&scale| scale == 1.0)
}

/// Puts `values`, if there are any, in the first two of a network's `tensors`.
pub fn insert(values: &[f32], tensors: &mut [Tensor]) -> Result<()> {
    for (tensor, half) in tensors.iter_mut().zip(values.chunks((values.len() / 2).max(1))) {
        *tensor = Tensor::new(&[half.len()], half)?;
    }
    Ok(())
}

/// Fails if a normaliser that is not first waits to be fitted. What it sees changes with the weights before it.
pub fn require_first(network: &Blueprint) -> Result<()> {
    fn find<'a>(layers: &'a [Block], is_frozen: &dyn Fn(&Block) -> bool) -> Option<&'a Block> {
        layers.iter().find_map(|layer| {
            let values = ["mean", "scale"]
                .into_iter()
                .filter_map(|name| layer.weights().get(name))
                .flat_map(Tensor::to_vec);
            let waits = layer.get::<Normalizer>().is_some()
                && is_unfitted(&Vec::from_iter(values))
                && !is_frozen(layer);
            if waits { Some(layer) } else { find(layer.layers(), is_frozen) }
        })
    }
    let is_frozen = |layer: &Block| {
        let mean = format!("{}.mean", layer.name());
        network.parameters().iter().any(|parameter| parameter.name == mean && parameter.is_frozen)
    };
    let later = &network.layers()[usize::from(!values(network).is_empty())..];
    let cause = "a normaliser is fitted only if it is the first layer; move it there, or use a layer norm";
    find(later, &is_frozen)
        .map_or(Ok(()), |layer| Err(Error::Invalid(cause.into()).at(Place::Layer(layer.name().into()))))
}
