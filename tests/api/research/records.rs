//! A run's folder as a record, and the commands that edit an experiment or read that folder.

use std::fs;

use serde_json::{Value, json};

use super::rows;
use crate::{
    command_line::run,
    evolve::{SEARCHES, SMALL, files, folder_with},
    support::*,
};

#[test]
fn a_folder_says_what_ran_and_its_resolved_experiment_repeats_it() {
    let folder = folder_with(SMALL);
    let sets = "--set strategy.sigma=0.3 --set network.layers.1.outputs=2 --set budget.trial_interval=2 --set budget.evaluations=35";
    run(
        &folder,
        &format!(
            "evolve small.toml --out first --seed 7 --strategy pgpe --set strategy.population=10 {sets}"
        ),
    )
    .success();
    run(&folder, "evolve first/resolved.toml --out second").success();
    assert!(files(&folder, "first") == files(&folder, "second"));

    let record: Value =
        serde_json::from_slice(&fs::read(folder.path().join("first/run.json")).unwrap()).unwrap();
    let experiment = &record["experiment"];
    assert_eq!(
        json!([
            record["neurula"],
            record["finished"],
            experiment["strategy"]["sigma"],
            experiment["strategy"]["ranked"]
        ]),
        json!([env!("CARGO_PKG_VERSION"), true, 0.3, true])
    );
    assert!(
        experiment["network"]["layers"][1]["options"]["outputs"] == 2
            && record["machine"]["processor"].is_string()
    );
    let again = run(&folder, "evaluate first first/resolved.toml --json").json();
    for key in ["mean", "returns", "interval"] {
        assert!(again[key] == record["score"][key] && !again[key].is_null(), "{key}");
    }
    assert_eq!(
        run(&folder, "evaluate first pendulum --episodes 5 --json").json()["returns"]
            .as_array()
            .unwrap()
            .len(),
        5
    );
    let champion = run(&folder, "inspect first --json").json()["metadata"]["neurula.champion"].to_string();
    assert_mentions(champion, &["pendulum", ":7"]);

    // A generation is 10 members with 2 episodes of 200 steps, and every second one has a trial of 3 episodes.
    let metrics = rows(folder.path().join("first/metrics.csv"));
    let column = |name: &str| Vec::from_iter(metrics.iter().map(|row| row[name].clone())).join(" ");
    assert_eq!(
        [column("evaluations"), column("steps"), column("trial_steps")],
        ["10 20 30 40", "4000 8000 12000 16000", "0 600 600 1200"]
    );
    assert!(
        metrics[0]["contender"].is_empty()
            && metrics[1]["contender"].parse::<f64>().unwrap() <= metrics[1]["champion"].parse().unwrap()
    );
    assert_eq!(rows(folder.path().join("first/timing.csv")).len(), 4);
}

#[test]
fn a_wrong_value_on_the_command_line_is_named_and_no_file_of_the_users_is_replaced() {
    let folder = folder_with(SMALL);
    for (edit, words) in [
        ("strategy.sgima=1", &["with strategy.sgima=1", "did you mean `sigma`"][..]),
        ("strategy.sigma=-1", &["over 0"]),
        ("strategy.method=cmaa", &["did you mean `cma`"]),
        ("network.layers.9.outputs=1", &["list of 3"]),
        ("budget.trials.more=1", &["nothing called `more`"]),
        ("=1", &["nothing called"]),
    ] {
        run(&folder, &format!("evolve small.toml --set {edit}")).assert_fails(words);
    }
    fs::write(folder.path().join("archive.csv"), "mine").unwrap();
    run(&folder, "evolve small.toml --out .").assert_fails(&["archive.csv"]);
}

#[test]
fn archives_and_fronts_resume_and_their_tables_match_their_elites() {
    for (backend, search) in
        backends().into_iter().flat_map(|backend| SEARCHES.map(|search| (backend, search)))
    {
        let folder = folder_with(SMALL);
        run(&folder, &format!("evolve small.toml --out plain --backend {backend} {search}")).success();
        run(
            &folder,
            &format!(
                "evolve small.toml --out parts --backend {backend} --generations 3 --threads 1 {search}"
            ),
        )
        .success();
        run(&folder, &format!("evolve small.toml --out parts --resume {search}")).success();
        assert!(files(&folder, "plain") == files(&folder, "parts"), "{search} on {backend}");
        let Some(table) = ["front.csv", "archive.csv"]
            .map(|name| folder.path().join("plain").join(name))
            .into_iter()
            .find(|path| path.exists())
        else {
            run(&folder, "elite plain 0 none.safetensors").assert_fails(&["no elites"]);
            continue;
        };
        // The fittest elite is the contender, and so has had a trial.
        let (table, fitness) = (rows(table), |row: &&std::collections::BTreeMap<String, String>| {
            row["fitness"].parse::<f64>().unwrap()
        });
        let fittest = table.iter().max_by(|a, b| fitness(a).total_cmp(&fitness(b))).unwrap();
        let save = format!("elite plain {} fittest.safetensors", fittest["elite"]);
        run(&folder, &save).success();
        run(&folder, &save).assert_fails(&["--force"]);
        let last = rows(folder.path().join("plain/metrics.csv")).pop().unwrap();
        let is_champion = last["contender"] == last["champion"];
        assert_eq!(
            run(&folder, "diff plain fittest.safetensors").status,
            i32::from(!is_champion),
            "{search}"
        );
        if !last["qd_score"].is_empty() {
            let expected: f64 = table.iter().map(|row| fitness(&row) + 2000.0).sum();
            assert!((last["qd_score"].parse::<f64>().unwrap() - expected).abs() < 1e-6);
            assert_eq!(last["coverage"].parse(), Ok(table.len() as f64 / 12.0));
        }
    }
}

#[test]
fn diff_compares_two_champions_on_a_task() {
    let folder = folder_with(SMALL);
    for seed in 1..=2 {
        run(&folder, &format!("evolve small.toml --out {seed} --seed {seed} --generations 1")).success();
    }
    let same = run(&folder, "diff 1 1 --task small.toml --json").json();
    assert_eq!(json!([same["task"]["action_gap"], same["behaviour"]["steps"]]), json!([0.0, 600]));
    let outcome = run(&folder, "diff 1 2 --task pendulum --episodes 4 --html page.html");
    assert_eq!(outcome.status, 1);
    assert_mentions(&outcome.stdout, &["b gains", "same 1600 observations", "of their range apart"]);
    assert_mentions(fs::read_to_string(folder.path().join("page.html")).unwrap(), &["b gains"]);
    run(&folder, "diff 1 2 --task cartpole").assert_fails(&["4 observations"]);
    run(&folder, "diff 1 2 --seed 1").assert_fails(&["--task"]);
}
