//! Which old layer each new layer continues.
//!
//! Of the old network there are only its tensors' names and shapes, since a stored genome has no more. Layers that the user
//! has named match by their names. The others have been renamed, or are called by their positions, which shift when a layer is
//! added or removed. So they are aligned in order, by how alike their shapes are.

use std::collections::{HashMap, HashSet};

use neurula_tensor::{Result, ensure};

use super::{NewLayer, OldTensors};

/// The most pairs of an old and a new layer that are weighed against each other.
const MAX_PAIRS: usize = 1 << 20;

fn is_position(part: &str) -> bool {
    part.parse::<usize>().is_ok()
}

fn is_named(layer: &str) -> bool {
    !layer.rsplit('.').next().is_some_and(is_position)
}

/// The layer of a tensor, if that is called by its position or by one word: `2.0` for `2.0.in_proj.weight`.
fn layer_of(tensor: &str) -> &str {
    let parts = Vec::from_iter(tensor.split('.'));
    let first = parts.iter().position(|part| is_position(part));
    let end =
        first.map_or(1, |first| first + parts[first..].iter().take_while(|part| is_position(part)).count());
    &tensor[..parts[..end].iter().map(|part| part.len() + 1).sum::<usize>() - 1]
}

/// How alike `layer` and the old layer called `name` are, unless they are of different kinds.
fn likeness(layer: &NewLayer<'_>, name: &str, old: &OldTensors<'_>) -> Option<u32> {
    let shapes = |(short, parameter): &(&str, _)| Some((old.shape(name, short)?, layer.shape(*parameter)));
    let (was, is) = shapes(layer.tensors.first()?).filter(|(was, is)| was.len() == is.len())?;
    // A GRU and an LSTM differ only in their number of gates.
    let gates = |shape: &[usize]| Some(shape.first()? / shape.get(1)?.max(&1));
    let recurrent = layer.tensors.iter().find(|(short, _)| *short == "weight_hh").and_then(shapes);
    let has_other_depth = !is_named(name) && name != layer.name && name.contains('.') != layer.is_nested;
    if has_other_depth || recurrent.is_some_and(|(was, is)| gates(was) != gates(is)) {
        return None;
    }
    Some(
        1 + 4 * u32::from(was.first() == is.first())
            + 2 * u32::from(was.last() == is.last())
            + u32::from(name == layer.name),
    )
}

/// For each of `layers`, the name of the old one.
pub fn matches(layers: &[NewLayer<'_>], old: &OldTensors<'_>) -> Result<Vec<Option<String>>> {
    let by_name = |layer: &NewLayer<'_>| {
        (is_named(layer.name) && likeness(layer, layer.name, old).is_some()).then(|| layer.name.to_owned())
    };
    let mut matches = Vec::from_iter(layers.iter().map(by_name));

    let claimed = layers.iter().zip(&matches).filter(|(_, name)| name.is_some());
    let claimed: HashSet<_> = claimed
        .flat_map(|(layer, _)| layer.tensors.iter().map(|(short, _)| format!("{}.{short}", layer.name)))
        .collect();
    let mut before =
        Vec::from_iter(old.names.iter().filter(|name| !claimed.contains(**name)).map(|name| layer_of(name)));
    before.dedup();
    let after = Vec::from_iter(
        (0..layers.len()).filter(|&index| matches[index].is_none() && !layers[index].tensors.is_empty()),
    );

    let is_unshifted = before.len() == after.len()
        && before.iter().zip(&after).all(|(&name, &index)| {
            name == layers[index].name && likeness(&layers[index], name, old).is_some()
        });
    let pairs = if is_unshifted {
        (0..after.len()).map(|index| (index, index)).collect()
    } else {
        ensure!(
            before.len().saturating_mul(after.len()) <= MAX_PAIRS,
            Unsupported,
            "{} old layers are too many to match with {} new ones; give them the same names",
            before.len(),
            after.len()
        );
        align([before.len(), after.len()], |was, is| {
            let ends =
                u32::from(was == 0 && is == 0) + u32::from(was + 1 == before.len() && is + 1 == after.len());
            Some(likeness(&layers[after[is]], before[was], old)? + 2 * ends)
        })
    };
    pairs.into_iter().for_each(|(was, is)| matches[after[is]] = Some(before[was].to_owned()));
    Ok(matches)
}

/// The pairs of an old and a new index, both ascending, with the highest sum of scores. Of equals, it takes the earliest.
fn align([olds, news]: [usize; 2], score: impl Fn(usize, usize) -> Option<u32>) -> HashMap<usize, usize> {
    // The best sum from each pair on.
    let mut best = vec![vec![0; news + 1]; olds + 1];
    for (was, is) in (0..olds).rev().flat_map(|was| (0..news).rev().map(move |is| (was, is))) {
        let paired = score(was, is).map_or(0, |score| score + best[was + 1][is + 1]);
        best[was][is] = paired.max(best[was + 1][is]).max(best[was][is + 1]);
    }
    let (mut pairs, mut was, mut is) = (HashMap::new(), 0, 0);
    while was < olds && is < news {
        if score(was, is).is_some_and(|score| score + best[was + 1][is + 1] == best[was][is]) {
            pairs.insert(was, is);
            (was, is) = (was + 1, is + 1);
        } else if best[was][is + 1] == best[was][is] {
            is += 1;
        } else {
            was += 1;
        }
    }
    pairs
}
