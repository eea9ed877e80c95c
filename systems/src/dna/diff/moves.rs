//! Layers that stand at another position in `b`, as after pruning or stacking.
//!
//! A few runs of each layer's largest tensor pick the likeliest origin, which is then compared in full.

use std::collections::{BTreeMap, HashMap};

use neurula_kernels::{Run, Sums};
use neurula_tensor::Tensor;

use super::{
    Distance, Finding, Side, TensorDiff, names,
    pair::{self, Pair, squared_gap},
};

/// A layer that is this close to the one in its place has not moved.
const STAYED: f64 = 0.1;
/// An origin is closer than this, and than this share of the distance to the layer in its place. Unrelated
/// weights are about 1.4 apart.
const CLOSE: f64 = 0.5;

/// Its tensors, by what follows its number.
type Layer<'a> = BTreeMap<&'a str, &'a Tensor>;

/// By stack and number.
fn layers(side: &Side) -> BTreeMap<(&str, usize, &str), Layer<'_>> {
    let mut layers = BTreeMap::<_, Layer<'_>>::new();
    for (name, tensor) in side {
        if let Some([stack, number, rest]) = names::numbered(name) {
            layers.entry((stack, number.len(), number)).or_default().insert(rest, tensor);
        }
    }
    layers
}

fn sample(tensor: &Tensor) -> Vec<f32> {
    pair::sample(Run { dtype: tensor.dtype(), bytes: &tensor.contents() }, tensor.len())
}

pub fn find(sides: [&Side; 2], compared: &[TensorDiff]) -> Vec<Finding> {
    let in_place: HashMap<_, _> = compared.iter().map(|tensor| (tensor.name.as_str(), tensor.sums)).collect();
    let ([origins, targets], mut samples) = (sides.map(layers), HashMap::new());
    let find = |(&(stack, _, number), target): (&(&str, usize, &str), &Layer<'_>)| {
        let stayed =
            target.keys().filter_map(|rest| in_place.get(&*format!("{stack}{number}.{rest}")).copied());
        let stayed = stayed.reduce(Sums::merge).map_or(f64::INFINITY, |sums| Distance::of(sums).size());
        let (&largest, &tensor) =
            target.iter().max_by_key(|(_, tensor)| tensor.len()).filter(|_| stayed > STAYED)?;
        // A constant tensor, such as a new norm's, could have come from anywhere.
        let wanted = Some(sample(tensor)).filter(|values| values.iter().any(|&value| value != values[0]))?;
        let is_alike = |origin: &Layer<'_>| {
            origin.keys().eq(target.keys())
                && origin.values().zip(target.values()).all(|(a, b)| a.shape() == b.shape())
        };
        let others = origins
            .iter()
            .filter(|((theirs, _, other), origin)| *theirs == stack && *other != number && is_alike(origin));
        let gaps = others.map(|(key, origin)| {
            let values = samples.entry(*key).or_insert_with(|| sample(origin[largest]));
            (squared_gap(values, &wanted), key.2, origin)
        });
        let (gap, from, origin) =
            gaps.filter(|(gap, ..)| gap.is_finite()).min_by(|a, b| a.0.total_cmp(&b.0))?;
        if gap >= wanted.iter().map(|&value| f64::from(value).powi(2)).sum() {
            return None;
        }
        let sums = origin.values().zip(target.values()).map(|(a, b)| Pair::new([a, b]).sums());
        let distance = Distance::of(sums.fold(Sums::default(), Sums::merge));
        (distance.size() < CLOSE * stayed.min(1.0)).then(|| Finding::Moved {
            from: format!("{stack}{from}"),
            to: format!("{stack}{number}"),
            distance,
        })
    };
    targets.iter().filter_map(find).collect()
}
