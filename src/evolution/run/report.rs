//! The data of report.html. The page draws it by itself.
//!
//! It has the history, how far each layer has moved from its start, any MAP-Elites archive, NEAT's species and graph, and a replay
//! of the champion. A long history or replay is thinned evenly, so the page stays small however long the run.

use neurula_tensor::WiringInternals;
use serde_json::json;

use super::{Champion, Run};
use crate::{
    Result,
    evolution::{
        Numbers,
        search::Search,
        strategies::neat::species::{CENSUS, CENSUS_WIDTH},
    },
};

const PAGE: &str = include_str!("report.html");
/// The most points of a curve, and frames of a replay.
const MAX_POINTS: usize = 2000;

/// Evenly spaced, and with the last.
fn thinned<T>(items: &[T]) -> Vec<&T> {
    items.iter().rev().step_by(items.len().div_ceil(MAX_POINTS).max(1)).rev().collect()
}

/// Some generations, each with the id and the size of its species, if the strategy is NEAT.
fn species(search: &mut Search) -> Vec<(f32, Vec<[f32; 2]>)> {
    let state = if matches!(search, Search::Asked(strategy) if strategy.wirings().is_some()) {
        search.state()
    } else {
        Vec::new()
    };
    let Some((_, Numbers::F32(census))) = state.into_iter().find(|(name, _)| *name == CENSUS) else {
        return Vec::new();
    };
    let living = |row: &[f32]| row.as_chunks().0.iter().copied().filter(|[_, size]| *size > 0.0).collect();
    census
        .chunks_exact(CENSUS_WIDTH)
        .take_while(|row| row[0] > 0.0)
        .map(|row| (row[0], living(&row[1..])))
        .collect()
}

pub fn page(run: &mut Run<'_>, champion: &Champion) -> Result<String> {
    let frames = run.replay(&champion.tensors)?;
    let mut layers = Vec::<(&str, usize, f64)>::new();
    let mut wiring = None;
    for part in run.setup.space.layout.segments() {
        if let Some(rules) = part.parameter.wiring() {
            let graph = rules.read(&part.parameter.name, &champion.tensors[part.index].to_vec())?;
            wiring = Some(json!({ "depths": graph.depths(), "graph": graph }));
            continue;
        }
        let name = part.parameter.name.rsplit_once('.').map_or("", |(layer, _)| layer);
        let values =
            run.setup.space.start()[part.range.clone()].iter().zip(champion.tensors[part.index].to_vec());
        let squares: f64 = values.map(|(&then, now)| f64::from(now - then).powi(2)).sum();
        let (_, count, before) = layers.pop_if(|last| last.0 == name).unwrap_or_default();
        layers.push((name, count + part.range.len(), before + squares));
    }
    let movement = |&(name, count, squares): &(&str, usize, f64)| json!({ "name": name, "count": count, "change": (squares / count as f64).sqrt() });
    let mut species = species(&mut run.progress.search);
    // The census already has the generation that comes next.
    species.retain(|&(generation, _)| generation as usize <= run.progress.history.len());
    let data = json!({
        "wiring": wiring,
        "species": species,
        "experiment": run.identity,
        "history": thinned(&champion.history),
        "layers": Vec::from_iter(layers.iter().map(movement)),
        "archive": run.progress.search.archive(),
        "steps": frames.len(),
        "frames": thinned(&frames),
    });
    Ok(crate::files::fill_page(PAGE, &data))
}
