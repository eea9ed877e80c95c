//! Splitting, matching and lining up the names of tensors.
//!
//! A name is split at its first number into a layer and a kind, such as `model.layers.3` and `mlp.up_proj.weight`, by
//! which a report groups tensors. Prefixes such as `module.` are found by trying those that most names share, so no
//! list of wrappers is needed. The patterns of `only` and `except` are matched here too.

use std::collections::{HashMap, HashSet};

use super::Side;

/// The most dotted parts in a prefix, as in `_orig_mod.module.base_model.model.`.
const MAX_PARTS: usize = 4;

fn is_number(part: &str) -> bool {
    !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit())
}

/// What stands before a name's first number, that number, and what follows its dot.
pub fn numbered(name: &str) -> Option<[&str; 3]> {
    let mut start = 0;
    name.split_inclusive('.').find_map(|part| {
        let (before, after) = (&name[..start], &name[start + part.len()..]);
        start += part.len();
        part.strip_suffix('.').filter(|number| is_number(number)).map(|number| [before, number, after])
    })
}

/// A tensor's layer and its kind.
pub fn split(name: &str) -> (&str, String) {
    let Some([stack, number, rest]) = numbered(name) else {
        return (name.rsplit_once('.').map_or(name, |(layer, _)| layer), name.to_owned());
    };
    let parts = rest.split('.').map(|part| if is_number(part) { "#" } else { part });
    (&name[..stack.len() + number.len()], parts.collect::<Vec<_>>().join("."))
}

/// Whether `name` contains `pattern`, in which `*` stands for anything.
pub fn fits(pattern: &str, name: &str) -> bool {
    pattern.split('*').try_fold(name, |rest, piece| Some(rest.split_once(piece)?.1)).is_some()
}

/// Takes off the shortest prefixes that line up the most names, if those are most of the shorter side's.
pub fn strip_prefixes(sides: &mut [Side; 2]) -> [String; 2] {
    let fewest = sides[0].len().min(sides[1].len());
    let [ours, theirs] = sides.each_ref().map(candidates);
    let pairs = ours.iter().flat_map(|a| theirs.iter().map(move |b| (a, b)));
    let (mut best, mut most) = ([""; 2], fewest / 2);
    let mut pairs: Vec<_> = pairs.collect();
    pairs.sort_by_key(|(a, b)| a.len() + b.len());
    for (a, b) in pairs {
        if most == fewest {
            break;
        }
        if let [Some(ours), Some(theirs)] = [stripped(&sides[0], a), stripped(&sides[1], b)]
            && let matched = ours.intersection(&theirs).count()
            && matched > most
        {
            (best, most) = ([*a, *b], matched);
        }
    }
    let best = best.map(String::from);
    for (side, prefix) in sides.iter_mut().zip(&best) {
        side.iter_mut()
            .filter(|(name, _)| name.starts_with(prefix))
            .for_each(|(name, _)| drop(name.drain(..prefix.len())));
    }
    best
}

/// The prefixes without a number that most names have, and the empty one.
fn candidates(side: &Side) -> Vec<&str> {
    let mut counts = HashMap::from([("", side.len() + 1)]);
    for (name, _) in side {
        let head = numbered(name).map_or(name.as_str(), |[stack, ..]| stack);
        head.match_indices('.')
            .take(MAX_PARTS)
            .for_each(|(end, _)| *counts.entry(&head[..=end]).or_default() += 1);
    }
    let mut common: Vec<_> =
        counts.into_iter().filter(|&(_, count)| 2 * count > side.len()).map(|(prefix, _)| prefix).collect();
    common.sort_unstable();
    common
}

/// The names without `prefix`, unless two would be the same.
fn stripped<'a>(side: &'a Side, prefix: &str) -> Option<HashSet<&'a str>> {
    let names: HashSet<_> = side.iter().map(|(name, _)| name.strip_prefix(prefix).unwrap_or(name)).collect();
    (names.len() == side.len()).then_some(names)
}
