//! What a researcher needs beyond one run: archives, fronts, restarts, records, studies and tables.

mod bounds;
mod diversity;
mod objectives;
mod policies;
#[cfg(feature = "cli")]
mod records;
#[cfg(feature = "cli")]
mod studies;
#[cfg(feature = "cli")]
mod tables;

use neurula::evolution::{Numbers, Scores, Settings, Space, Strategy};

use crate::strategies::members;

fn build(settings: &Settings, start: &[f32], seed: u64) -> Box<dyn Strategy> {
    settings.build(&Space::new(start).unwrap(), seed).unwrap()
}

/// A search that is handed to a new strategy after every generation must go on as an unbroken one does.
fn assert_resumes(
    settings: &Settings,
    generations: usize,
    measure: impl Fn(&[Vec<f64>]) -> Scores,
) -> Box<dyn Strategy> {
    let [mut unbroken, mut broken] = [(); 2].map(|()| build(settings, &[0.5; 3], 1));
    for generation in 0..generations {
        assert_eq!(members(&*broken), members(&*unbroken), "{settings:?} at {generation}");
        let (scores, mut next) = (measure(&members(&*unbroken)), build(settings, &[0.5; 3], 1));
        [&mut unbroken, &mut broken].into_iter().for_each(|strategy| strategy.tell(&scores).unwrap());
        for ((_, source), (_, target)) in broken.state().into_iter().zip(next.state()) {
            match (source, target) {
                (Numbers::F32(source), Numbers::F32(target)) => target.copy_from_slice(source),
                (Numbers::F64(source), Numbers::F64(target)) => target.copy_from_slice(source),
                (Numbers::Count(source), Numbers::Count(target)) => *target = *source,
                parts => panic!("{parts:?}"),
            }
        }
        broken = next;
    }
    assert_eq!((broken.best(), broken.elites()), (unbroken.best(), unbroken.elites()));
    unbroken
}

/// The rows of a CSV file, each by the names of its columns.
#[cfg(feature = "cli")]
fn rows(path: impl AsRef<std::path::Path>) -> Vec<std::collections::BTreeMap<String, String>> {
    csv::Reader::from_path(path).unwrap().deserialize().map(Result::unwrap).collect()
}
