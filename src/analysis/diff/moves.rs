//! Layers that stand at another position in `b`, as after pruning or stacking.
//!
//! A few runs of each layer's largest tensor pick the likeliest origin, which is then compared in full.

use std::collections::{BTreeMap, HashMap};

use neurula_kernels::{Run, Sums};
use neurula_tensor::{Tensor, TensorInternals};

use super::{
    Distance, Finding, Side, TensorDiff, names,
    neighbours::Neighbours,
    pair,
    pair::{Pair, squared_gap},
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

/// A layer can only have come from one with the same.
fn shapes<'a>(layer: &Layer<'a>) -> Vec<(&'a str, &'a [usize])> {
    layer.iter().map(|(&name, tensor)| (name, tensor.shape())).collect()
}

fn sample(tensor: &Tensor) -> Vec<f32> {
    pair::sample(Run { dtype: tensor.dtype(), bytes: &tensor.contents() }, tensor.len())
}

pub fn find<'a>(sides: [&'a Side; 2], compared: &[TensorDiff]) -> Vec<Finding> {
    let in_place: HashMap<_, _> = compared.iter().map(|tensor| (tensor.name.as_str(), tensor.sums)).collect();
    let ([origins, targets], mut alike) =
        (sides.map(layers), HashMap::<_, (Vec<_>, Option<Neighbours>)>::new());
    for (&(stack, _, number), origin) in &origins {
        alike.entry((stack, shapes(origin))).or_default().0.push((number, origin));
    }
    let find = |(&(stack, _, number), target): (&(&'a str, usize, &str), &Layer<'a>)| {
        let stayed =
            target.keys().filter_map(|rest| in_place.get(&*format!("{stack}{number}.{rest}")).copied());
        let stayed = stayed.reduce(Sums::merge).map_or(f64::INFINITY, |sums| Distance::of(sums).size());
        let (&largest, &tensor) =
            target.iter().max_by_key(|(_, tensor)| tensor.len()).filter(|_| stayed > STAYED)?;
        // A constant tensor, such as a new norm's, could have come from anywhere.
        let wanted = Some(sample(tensor)).filter(|values| values.iter().any(|&value| value != values[0]))?;
        let (others, neighbours) = alike.get_mut(&(stack, shapes(target)))?;
        let neighbours = neighbours.get_or_insert_with(|| {
            Neighbours::new(others.iter().map(|(_, origin)| sample(origin[largest])).collect())
        });
        let candidates =
            neighbours.candidates(&wanted).into_iter().filter(|&index| others[index].0 != number);
        let gaps = candidates.map(|index| {
            (squared_gap(&neighbours.samples[index], &wanted), others[index].0, others[index].1)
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
