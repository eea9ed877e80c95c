//! Studies: their tables, and runs that fail or are killed.

use std::{
    fs,
    process::Stdio,
    time::{Duration, Instant},
};

use neurula::{evolution::*, prelude::*};
use tempfile::TempDir;

use super::rows;
use crate::{
    command_line::{command, run},
    evolve::{SMALL, files, folder_with},
    support::*,
};

fn folder_of(study: &str) -> TempDir {
    let folder = folder_with(SMALL);
    fs::write(folder.path().join("study.toml"), format!("experiment = 'small.toml'\n{study}")).unwrap();
    folder
}

/// The summary, and the results without their seconds.
fn tables(folder: &TempDir, study: &str) -> (String, Vec<String>) {
    let read = |name| fs::read_to_string(folder.path().join(study).join(name)).unwrap();
    (
        read("summary.csv"),
        read("results.csv").lines().map(|row| row.rsplit_once(',').unwrap().0.into()).collect(),
    )
}

#[test]
fn a_study_has_the_runs_that_evolve_gives_and_the_same_tables_after_kills() {
    let folder = folder_of(
        "seeds = [5, 1, 9]\nset.strategy.population = 6\n[sweep]\nstrategy.method = ['genetic', 'cma']\nbudget.episodes = [1, 2]",
    );
    assert_mentions(
        run(&folder, "study study.toml --out plain").success(),
        &["episodes 2, method cma", "study.html"],
    );
    run(&folder, "study study.toml --out plain").assert_fails(&["already holds a study"]);
    run(&folder, "evolve small.toml --out one --seed 9 --strategy cma --set strategy.population=6").success();
    assert!(
        files(&folder, "one")
            == files(&folder, "plain/variants/budget.episodes=2,strategy.method=cma/seed-9")
    );

    let (results, summary) =
        (rows(folder.path().join("plain/results.csv")), rows(folder.path().join("plain/summary.csv")));
    assert_eq!((results.len(), summary.len()), (4 * 3 * 8, 4));
    for (summary, rows) in summary.iter().zip(results.chunks(3 * 8)) {
        let mut scores =
            Vec::from_iter(rows.iter().step_by(8).map(|row| row["score"].parse::<f64>().unwrap()));
        scores.sort_by(f64::total_cmp);
        let figure = |name: &str| summary[name].parse::<f64>().unwrap();
        // A resample of three has the least as its median in 7 of 27 cases, and likewise the greatest.
        assert_eq!(["median_low", "median", "median_high"].map(figure), scores[..]);
        assert!(
            (figure("mean") - scores.iter().sum::<f64>() / 3.0).abs() < 1e-9
                && summary["strategy.method"] == rows[0]["strategy.method"]
        );
    }

    for reached in ["1,strategy.method=cma/seed-5", "2,strategy.method=genetic/seed-1"] {
        let mut child = command(&folder, "study study.toml --out killed --resume --threads 3")
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let (start, path) =
            (Instant::now(), format!("killed/variants/budget.episodes={reached}/metrics.csv"));
        while !folder.path().join(&path).exists() {
            assert!(start.elapsed().as_secs() < 120, "{path} never came");
            std::thread::sleep(Duration::from_millis(1));
        }
        child.kill().unwrap();
        child.wait().unwrap();
    }
    run(&folder, "study study.toml --out killed --resume --threads 1").success();
    assert_eq!(tables(&folder, "killed"), tables(&folder, "plain"));
}

#[test]
fn a_study_goes_on_past_failed_runs_and_can_grow() {
    let folder =
        folder_of("seeds = 2\nsweep.strategy = [{ method = 'neat' }, { method = 'pgpe', population = 4 }]");
    let outcome = run(&folder, "study study.toml --out grown");
    assert_eq!(outcome.status, 2);
    assert_mentions(outcome.stderr, &["neat, seed 1, failed", "topology", "2 of 4 runs failed"]);
    assert_mentions(tables(&folder, "grown").0, &["pgpe population=4,score,2,"]);

    let more = "experiment = 'small.toml'\nseeds = 3\nset.budget.generations = 9\nsweep.strategy = [{ method = 'pgpe', population = 4 }]";
    fs::write(folder.path().join("study.toml"), more).unwrap();
    for out in ["grown", "fresh"] {
        run(&folder, &format!("study study.toml --out {out} --resume")).success();
    }
    for (old, new, words) in
        [("= 9", "= 8", "more than this budget"), ("= 9", "= 9\nset.strategy.sigma = 0.37", "strategy.sigma")]
    {
        fs::write(folder.path().join("study.toml"), more.replace(old, new)).unwrap();
        let outcome = run(&folder, "study study.toml --out grown --resume");
        assert_mentions(outcome.stderr, &["every run failed", words]);
    }
    assert_eq!(tables(&folder, "grown"), tables(&folder, "fresh"));
}

#[test]
fn a_mistake_in_a_study_file_is_refused_before_any_run() {
    for (text, words) in [
        ("seeds = 2\nswep = {}", &["line 3", "did you mean `sweep`"][..]),
        ("seeds = 2\nsweep.strategy.sgima = [1, 2]", &["did you mean `sigma`"]),
        ("seeds = 2\nsweep.strategy.sigma = 1", &["line 3", "must be a list"]),
        ("seeds = 2\nsweep.strategy.sigma = [1, 1]", &["`sigma 1` is there twice"]),
        ("seeds = 2\nsweep.seed = [1]", &["line 3", "`seeds`"]),
        ("seeds = [1, 1]", &["seed 1 is there twice"]),
        ("seeds = -1", &["line 2", "count"]),
        ("seeds = 99999999999", &["100000 runs"]),
        ("seeds = 1\nversion = 2", &["`version` is 2"]),
    ] {
        let folder = folder_of(text);
        run(&folder, "study study.toml --out out").assert_fails(words);
        assert!(!folder.path().join("out").exists());
    }
}

#[test]
fn names_stay_text_and_a_panic_fails_only_its_run() {
    let (folder, name) = (tempfile::tempdir().unwrap(), "=1+1, \"</script>../A");
    let study = Study::new(0..3).variant(name, |seed| {
        assert_ne!(seed, 1);
        let network = Network::builder(4).layer(Linear::new(2)).build()?;
        Ok(Experiment::new(network, &CartPole)
            .strategy(Settings::default().population(4))
            .budget(Budget::new(1).trials(2)))
    });
    let outcome = study.run(&folder).unwrap();
    assert_eq!((outcome.failures.len(), outcome.failures[0].seed, outcome.summaries[0].runs), (1, 1, 2));
    assert_eq!(rows(folder.path().join("results.csv"))[0]["variant"], format!("'{name}"));
    assert_eq!(fs::read_to_string(folder.path().join("study.html")).unwrap().matches("</script>").count(), 1);
    assert_eq!(folder.path().join("variants").read_dir().unwrap().count(), 1);
}
