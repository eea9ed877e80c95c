//! How a model moved from checkpoint to checkpoint.
//!
//! Each checkpoint is compared with the first and with the one before it, and only those three are open at a time. What is kept
//! is two numbers for each layer and checkpoint, in which the events are then found.

mod steps;

use std::{
    fmt,
    path::{Path, PathBuf},
};

use foldhash::{HashMap, HashSet};
use neurula_tensor::{Result, ensure};
use serde::Serialize;

use super::{Comparison, Distance, Page, Report};
use crate::{Checkpoint, figures::significant, files};

/// A move is a jump if it is this many times the median of the layer's nearest moves, of which this many on each side count.
const JUMP: f64 = 4.0;
const NEIGHBOURS: usize = 3;

/// One layer's relative L2 distances, with one for each checkpoint. There is none where it is missing, starts from zeros or has gained NaN or infinity.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Trajectory {
    /// As in a [`Report`].
    pub layer: String,
    /// From the first checkpoint.
    pub from_first: Vec<Option<f64>>,
    /// From the checkpoint before.
    pub from_previous: Vec<Option<f64>>,
    /// Whether any value changed since the checkpoint before.
    #[serde(skip)]
    has_moved: Vec<bool>,
}

/// Something that a [`Series`] shows. It displays as a sentence.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's line names its fields")]
pub enum Event {
    /// The first `step` at which these `tensors` hold NaN or infinity, or hold more of those than they began with.
    NonFinite { step: u64, tensors: Vec<String> },
    /// These `tensors` came, went or changed their shapes at this `step`.
    Unmatched { step: u64, tensors: Vec<String> },
    /// On the way to this `step`, a `layer` moved by this `factor` more than around then.
    Jump { step: u64, layer: String, factor: f64 },
    /// A `layer` did not change from this `step` `until` that one.
    Frozen { step: u64, layer: String, until: u64 },
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let listed = |names: &[String]| match names {
            [first, _, _, _, ..] => format!("{first} and {} more tensors", names.len() - 1),
            _ => names.join(", "),
        };
        match self {
            Self::NonFinite { step, tensors } => {
                write!(f, "NaN or Inf first shows at step {step}, in {}", listed(tensors))
            }
            Self::Unmatched { step, tensors } => {
                write!(f, "At step {step}, there is no match before for {}", listed(tensors))
            }
            Self::Jump { step, layer, factor } => {
                write!(
                    f,
                    "{layer} jumps at step {step}, by {} times its moves around then",
                    significant(*factor, 2)
                )
            }
            Self::Frozen { step, layer, until } => write!(f, "{layer} is frozen from step {step} to {until}"),
        }
    }
}

/// A run's checkpoints in the order of their steps, and how each layer moved along them.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Series {
    /// Those of the checkpoints, which rise.
    pub steps: Vec<u64>,
    /// The checkpoints.
    pub models: Vec<String>,
    /// The whole model's.
    pub total: Trajectory,
    /// Each layer's.
    pub layers: Vec<Trajectory>,
    /// The gravest kinds first, and each kind by step.
    pub events: Vec<Event>,
    /// What was left out of a folder, or of the first checkpoint.
    pub notes: Vec<String>,
}

impl Comparison {
    /// Follows the checkpoints at these `paths`, or those in one folder. Their steps come from their names or else from the files.
    pub fn series(&self, paths: &[impl AsRef<Path>]) -> Result<Series> {
        let paths = Vec::from_iter(paths.iter().map(|path| PathBuf::from(path.as_ref())));
        let (paths, mut notes) =
            if let [folder] = &paths[..] { steps::checkpoints_in(folder)? } else { (paths, Vec::new()) };
        ensure!(paths.len() > 1, Invalid, "a series needs at least two checkpoints");
        let (steps, paths): (Vec<_>, Vec<_>) = steps::in_order(paths)?.into_iter().unzip();
        let (first, count) = (Checkpoint::open(&paths[0])?, paths.len());
        notes.extend(first.notes().iter().map(|note| format!("{}: {note}", paths[0].display())));
        let models = paths.iter().map(|path| path.display().to_string()).collect();
        let mut series = Series {
            steps,
            models,
            total: Trajectory::new("all", count),
            layers: Vec::new(),
            events: Vec::new(),
            notes,
        };
        let (mut previous, mut places, mut non_finite) =
            (first.clone(), HashMap::default(), HashMap::default());
        for (index, path) in paths.iter().enumerate() {
            let current = if index == 0 { first.clone() } else { Checkpoint::open(path)? };
            let compare =
                |earlier| Checkpoint::paired([earlier, &current]).and_then(|[a, b]| self.run(&a, &b));
            let since_first = compare(&first)?;
            let since_previous = if index < 2 { since_first.clone() } else { compare(&previous)? };
            series.record(index, [&since_first, &since_previous], &mut places);
            // The first checkpoint may lack some of this one's tensors.
            let whole = if since_first.is_matched() { since_first } else { compare(&current)? };
            series.watch(index, [&whole, &since_previous], &mut non_finite);
            previous = current;
        }
        let jumps = series.layers.iter().flat_map(|layer| layer.jumps(&series.steps));
        series
            .events
            .extend(jumps.chain(series.layers.iter().flat_map(|layer| layer.freezes(&series.steps))));
        series.events.sort_by_key(|event| match *event {
            Event::NonFinite { step, .. } => (0, step),
            Event::Unmatched { step, .. } => (1, step),
            Event::Jump { step, .. } => (2, step),
            Event::Frozen { step, .. } => (3, step),
        });
        Ok(series)
    }
}

impl Series {
    /// `places` has each layer's in the list.
    fn record(&mut self, index: usize, reports: [&Report; 2], places: &mut HashMap<String, usize>) {
        // What is left of a layer that has gained NaN says nothing of its movement.
        let is_broken = |distance: &Distance| distance.non_finite > 0 && distance.size().is_infinite();
        let broken = HashSet::from_iter(
            reports[0].layers.iter().filter(|own| is_broken(&own.distance)).map(|own| &own.name),
        );
        for (report, is_previous) in reports.into_iter().zip([false, true]) {
            self.total.set(index, is_previous, &report.total, !broken.is_empty());
            for group in &report.layers {
                let place = *places.entry(group.name.clone()).or_insert_with(|| {
                    self.layers.push(Trajectory::new(&group.name, self.steps.len()));
                    self.layers.len() - 1
                });
                self.layers[place].set(index, is_previous, &group.distance, broken.contains(&group.name));
            }
        }
    }

    /// `known` has each tensor's values that are not finite at the start, such as a mask's.
    fn watch(
        &mut self,
        index: usize,
        [whole, since_previous]: [&Report; 2],
        known: &mut HashMap<String, usize>,
    ) {
        let step = self.steps[index];
        let grown = whole
            .tensors
            .iter()
            .filter(|own| own.distance.non_finite > known.get(&own.name).copied().unwrap_or(0));
        let grown = Vec::from_iter(grown.map(|own| (own.name.clone(), own.distance.non_finite)));
        let is_told = self
            .events
            .iter()
            .any(|event| matches!(event, Event::NonFinite { step, .. } if *step > self.steps[0]));
        if !grown.is_empty() && !is_told {
            self.events
                .push(Event::NonFinite { step, tensors: grown.iter().map(|own| own.0.clone()).collect() });
        }
        known.extend(grown);
        let tensors =
            [&since_previous.only_in_a[..], &since_previous.only_in_b, &since_previous.shape_mismatch]
                .concat();
        self.events.extend((!tensors.is_empty()).then_some(Event::Unmatched { step, tensors }));
    }

    /// Whether any value changed, or any tensor came or went.
    pub fn has_changed(&self) -> bool {
        self.total.has_moved.contains(&true)
            || self.events.iter().any(|event| matches!(event, Event::Unmatched { .. }))
    }

    /// One HTML file that needs no network, with each layer's movement as curves and as a heat map.
    pub fn html(&self) -> String {
        let sentences = Vec::from_iter(self.events.iter().map(ToString::to_string));
        let data = serde_json::json!({ "series": self, "sentences": sentences });
        files::chart_page("What changed", include_str!("../../pages/series.js"), &data)
    }

    /// Writes that page atomically. It replaces no file but the page of an earlier comparison.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        Page::write(path.as_ref(), &self.html())
    }
}

impl Trajectory {
    fn new(layer: &str, count: usize) -> Self {
        Self {
            layer: layer.into(),
            from_first: vec![None; count],
            from_previous: vec![None; count],
            has_moved: vec![false; count],
        }
    }

    fn set(&mut self, index: usize, is_previous: bool, distance: &Distance, is_broken: bool) {
        let size = distance.relative_l2.filter(|_| !is_broken);
        if is_previous {
            (self.from_previous[index], self.has_moved[index]) = (size, distance.changed > 0);
        } else {
            self.from_first[index] = size;
        }
    }

    /// A move counts both as it is and for each step, so that a longer wait for a checkpoint is no jump, nor a shorter one. The
    /// first move is large in most runs.
    fn jumps(&self, steps: &[u64]) -> Vec<Event> {
        let moved = |index: usize| Some((index, self.from_previous[index].filter(|&size| size > 0.0)?));
        let moves = Vec::from_iter((1..steps.len()).filter_map(moved));
        let jump = |place: usize| {
            let others = (place.saturating_sub(NEIGHBOURS)..moves.len().min(place + NEIGHBOURS + 1))
                .filter(|&other| other != place);
            let factor = |measure: &dyn Fn((usize, f64)) -> f64| {
                let mut around = Vec::from_iter(others.clone().map(|other| measure(moves[other])));
                around.sort_by(f64::total_cmp);
                // Moves that shrink quickly are no jumps either.
                measure(moves[place]) / around[around.len() / 2].max(measure(moves[place - 1]))
            };
            let factor = factor(&|(_, size)| size)
                .min(factor(&|(index, size)| size / (steps[index] - steps[index - 1]) as f64));
            (factor >= JUMP).then(|| Event::Jump {
                step: steps[moves[place].0],
                layer: self.layer.clone(),
                factor,
            })
        };
        (1..moves.len()).filter_map(jump).collect()
    }

    fn freezes(&self, steps: &[u64]) -> Vec<Event> {
        let is_still = |index: usize| !self.has_moved[index] && self.from_previous[index].is_some();
        let indices = Vec::from_iter(1..steps.len());
        let stills = indices.chunk_by(|&a, &b| is_still(a) == is_still(b)).filter(|run| is_still(run[0]));
        stills
            .map(|run| Event::Frozen {
                step: steps[run[0] - 1],
                layer: self.layer.clone(),
                until: steps[run[run.len() - 1]],
            })
            .collect()
    }
}
