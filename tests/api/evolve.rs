//! `neurula evolve`: its files, and runs that are killed, stopped and shared out.

use std::{
    fs,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use neurula::{
    Noise,
    evolution::{CartPole, Environment},
    ndarray::Array3,
    prelude::*,
    workloads::{Setting, Task},
};
use serde_json::json;
use tempfile::TempDir;

use crate::{
    command_line::{command, run},
    strategies::METHODS,
    support::*,
};

pub const SMALL: &str = r#"[task]
name = "pendulum"
[network]
layers = [
    { kind = "normalizer" },
    { kind = "linear", outputs = 4, activation = "tanh" },
    { kind = "linear" },
]
[budget]
generations = 8
episodes = 2
trials = 3
checkpoint_seconds = 0
[strategy]
population = 10
"#;

/// Flags that give that experiment a front, an archive, and restarts within bounds.
pub const SEARCHES: [&str; 3] = [
    "--set strategy={method='nsga2',population=10}",
    "--set strategy={method='cma-mae',population=10,emitters=2,centroids=12}",
    "--set strategy={method='cma',population=4,restarts='bipop',lower=-2,upper=2}",
];

pub fn folder_with(text: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("small.toml"), text).unwrap();
    folder
}

pub fn files(folder: &TempDir, run: &str) -> [Vec<u8>; 4] {
    ["best.safetensors", "checkpoint.safetensors", "metrics.csv", "report.html"]
        .map(|name| fs::read(folder.path().join(run).join(name)).unwrap())
}

fn generations(folder: &TempDir, run: &str) -> Option<usize> {
    Some(fs::read_to_string(folder.path().join(run).join("metrics.csv")).ok()?.lines().count() - 1)
}

fn wait_for(folder: &TempDir, run: &str, count: usize) {
    let start = Instant::now();
    while generations(folder, run) < Some(count) {
        assert!(start.elapsed().as_secs() < 120, "generation {count} never came");
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn it_writes_a_champion_that_balances_and_never_overwrites_it() {
    let folder = tempfile::tempdir().unwrap();
    assert_mentions(run(&folder, "evolve cartpole --seed 3").success(), &["cartpole-1"]);
    let mut model = Model::load(folder.path().join("runs/cartpole-1/best.safetensors")).unwrap();
    let mut state = CartPole.start(Noise::new(12345)).unwrap();
    for step in 0..475 {
        let seen = Array3::from_shape_fn((1, 1, 4), |(.., index)| state[index] as f32);
        let outputs = model.forward(seen.view()).unwrap();
        assert!(
            !CartPole.act(&mut state, outputs.as_slice().unwrap()).unwrap().is_over,
            "it fell at step {step}"
        );
    }

    let before = files(&folder, "runs/cartpole-1");
    run(&folder, "evolve cartpole --out runs/cartpole-1")
        .assert_fails(&["cartpole-1", "already holds a run"]);
    run(&folder, "evolve cartpole --resume").assert_fails(&["seed 3", "resumed with 0"]);
    run(&folder, "evolve cartpole --seed 3 --strategy pgpe --resume").assert_fails(&["strategy", "pgpe"]);
    assert!(before == files(&folder, "runs/cartpole-1"));
    run(&folder, "evolve cartpole --generations 1").success();
    assert_eq!(generations(&folder, "runs/cartpole-2"), Some(1));
    run(&folder, "evolve cartpol").assert_fails(&["did you mean `cartpole`"]);
}

#[test]
fn every_strategy_gives_the_same_files_when_killed_at_random_or_on_one_thread() {
    for (index, method) in (0..).zip(METHODS) {
        let folder = folder_with(&format!("{SMALL}method = {}", json!(method)));
        run(&folder, "evolve small.toml --out plain --threads 3").success();
        run(&folder, "evolve small.toml --out single --threads 1").success();
        for reached in [0, 2, 4] {
            let mut child = command(&folder, "evolve small.toml --out killed --resume")
                .stdout(Stdio::null())
                .spawn()
                .unwrap();
            wait_for(&folder, "killed", reached);
            std::thread::sleep(Duration::from_micros(Noise::new(index).bits(reached as u64) % 30_000));
            child.kill().unwrap();
            child.wait().unwrap();
        }
        run(&folder, "evolve small.toml --out killed --resume").success();
        for other in ["single", "killed"] {
            assert!(files(&folder, "plain") == files(&folder, other), "{method:?} {other}");
        }
    }
}

#[test]
#[cfg(unix)]
fn a_signal_ends_the_generation_and_leaves_a_checkpoint() {
    for (signal, status) in [("-INT", 130), ("-TERM", 143), ("-HUP", 129)] {
        // A child ignores what this process was started to ignore, unless there is a handler for it here.
        signal_hook::flag::register_conditional_default(status - 128, std::sync::Arc::new(true.into()))
            .unwrap();
        let folder = folder_with(&SMALL.replace("checkpoint_seconds = 0", "checkpoint_seconds = 9999"));
        let mut line = command(&folder, "evolve small.toml --out stopped --generations 1000000");
        let child = line.stdout(Stdio::piped()).spawn().unwrap();
        wait_for(&folder, "stopped", 0);
        run(&folder, "evolve small.toml --out stopped --resume").assert_fails(&["another process"]);
        assert!(
            Command::new("sh")
                .arg("-c")
                .arg(format!("kill {signal} {}", child.id()))
                .status()
                .unwrap()
                .success()
        );
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(status));
        assert_mentions(String::from_utf8(output.stdout).unwrap(), &["interrupted"]);
        let done = generations(&folder, "stopped").unwrap();
        assert!(done > 0);
        for out in ["stopped", "plain"] {
            run(&folder, &format!("evolve small.toml --out {out} --resume --generations {}", done + 2))
                .success();
        }
        assert!(files(&folder, "plain") == files(&folder, "stopped"));
    }
}

#[test]
fn a_resumed_run_keeps_its_backend_and_a_damaged_one_is_refused() {
    for (backend, method) in
        backends().into_iter().flat_map(|backend| METHODS.map(|method| (backend, method)))
    {
        let folder = folder_with(&format!("{SMALL}method = {}", json!(method)));
        run(&folder, &format!("evolve small.toml --out plain --backend {backend}")).success();
        run(&folder, &format!("evolve small.toml --out parts --backend {backend} --generations 3")).success();
        run(&folder, "evolve small.toml --out parts --resume").success();
        assert!(files(&folder, "plain") == files(&folder, "parts"), "{method:?} on {backend}");

        let mut bytes = files(&folder, "parts")[1].clone();
        *bytes.last_mut().unwrap() ^= 1;
        fs::write(folder.path().join("parts/checkpoint.safetensors"), bytes).unwrap();
        run(&folder, "evolve small.toml --out parts --resume")
            .assert_fails(&["checkpoint.safetensors", "damaged"]);
    }
}

/// The error is the larger of that in the scores of members that are asked for, and that in the update that they lead to.
#[test]
fn what_a_device_plays_is_what_ask_gives() {
    for (backend, method) in
        backends().into_iter().flat_map(|backend| METHODS.map(|method| (backend, method)))
    {
        let (hardware, config) = (Hardware::default(), ExecConfig::pinned(backend));
        let setting =
            Setting { hardware, config, dtype: DType::F32, resident: false, queued: 1, late: false };
        let mut generation = Task::Generation(4, method).prepare(setting).unwrap();
        let error = generation.relative_error().unwrap();
        assert!(generation.backend() == backend && error < 1e-4, "{method:?} on the {backend}: {error}");
    }
}

#[test]
fn a_mistake_in_the_file_is_refused_with_its_line() {
    for (old, new, words) in [
        ("population", "populaton", &["line 15", "did you mean `population`"][..]),
        ("outputs = 4", "ouptuts = 4", &["line 6", "did you mean `outputs`"]),
        ("\"tanh\"", "\"Tanh\"", &["line 6", "did you mean `tanh`"]),
        ("\"pendulum\"", "\"pendlum\"", &["line 2", "did you mean `pendulum`"]),
        ("outputs = 4", "outputs = 0", &["line 6"]),
        ("\"linear\" }", "\"gru\" }", &["line 7", "`hidden`"]),
        ("[budget]", "[budgets]", &["line 9", "did you mean `budget`"]),
        ("trials = 3", "trials = 0", &["line 12", "from 1 to"]),
        ("trials = 3", "trials = -3", &["line 12", "-3"]),
        ("population = 10", "method = \"pgpe\"\npopulation = 9", &["line 16", "try 10"]),
        ("[budget]", "frozen = [\"head\"]\n[budget]", &["line 9", "the layers are"]),
        ("[task]", "version = 2\nfuture = 1\n[task]", &["line 1", "`version` is 2"]),
        ("{ kind = \"linear\" },", "", &["line 3", "1 actions", "4 outputs"]),
    ] {
        let folder = folder_with(&SMALL.replace(old, new));
        run(&folder, "evolve small.toml").assert_fails(&[words, &["small.toml"]].concat());
        assert!(!folder.path().join("runs").exists());
    }
}

#[test]
fn steps_end_a_run_and_a_gymnasium_id_asks_for_python() {
    let folder = folder_with(SMALL);
    // A generation is 10 members times 2 episodes of 200 steps.
    assert_mentions(
        run(&folder, "evolve small.toml --out run --steps 36001").success(),
        &["generation 10 and step 40000"],
    );
    run(&folder, "evolve Hopper-v5").assert_fails(&["Hopper-v5", "Python package"]);
}

#[test]
fn commands_that_start_together_each_get_a_folder_which_is_a_model() {
    let folder = folder_with(SMALL);
    let start =
        |_| command(&folder, "evolve small.toml --generations 1").stdout(Stdio::null()).spawn().unwrap();
    assert!([0; 6].map(start).iter_mut().all(|child| child.wait().unwrap().success()));
    assert_eq!(folder.path().join("runs").read_dir().unwrap().count(), 6);
    assert_mentions(run(&folder, "diff runs/small-1 runs/small-6").success(), &["Identical"]);

    let samples = [("input".to_owned(), neurula::Tensor::new(&[5, 3], &random(1, 15)).unwrap())];
    neurula::save_tensors(&samples, folder.path().join("samples")).unwrap();
    run(&folder, "forward runs/small-1 --input samples --output out").success();
    assert_eq!(
        neurula::Checkpoint::open(folder.path().join("out")).unwrap().tensor("output").unwrap().shape(),
        [5, 1]
    );
}

#[test]
fn a_default_that_is_spelt_out_resumes_and_a_model_is_looked_for_beside_the_file() {
    let folder = folder_with(SMALL);
    run(&folder, "evolve small.toml --out first --generations 1").success();
    fs::write(folder.path().join("small.toml"), format!("{SMALL}sigma = 0.1\nelites = 2")).unwrap();
    run(&folder, "evolve small.toml --out first --resume").success();

    fs::create_dir(folder.path().join("elsewhere")).unwrap();
    let warm = "[task]\nname = 'pendulum'\n[network]\nmodel = 'first/best.safetensors'";
    fs::write(folder.path().join("elsewhere/warm.toml"), warm).unwrap();
    run(&folder, "evolve elsewhere/warm.toml").assert_fails(&["elsewhere/first/best.safetensors"]);
}

#[test]
fn a_run_goes_on_while_its_metrics_cannot_be_written_and_fails_at_its_end() {
    let folder = folder_with(SMALL);
    run(&folder, "evolve small.toml --out held --generations 1").success();
    let metrics = folder.path().join("held/metrics.csv");
    let (usual, mut held) =
        (metrics.metadata().unwrap().permissions(), metrics.metadata().unwrap().permissions());
    held.set_readonly(true);
    fs::set_permissions(&metrics, held).unwrap();
    run(&folder, "evolve small.toml --out held --resume").assert_fails(&["metrics.csv"]);
    fs::set_permissions(&metrics, usual).unwrap();
    run(&folder, "evolve small.toml --out held --resume --generations 1").success();
    assert_eq!(generations(&folder, "held"), Some(8));
}

#[cfg(not(feature = "mpi"))]
#[test]
fn several_tasks_of_a_launcher_are_refused_without_mpi() {
    for variable in ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"] {
        let folder = tempfile::tempdir().unwrap();
        crate::command_line::Outcome::of(command(&folder, "evolve cartpole").env(variable, "2"))
            .assert_fails(&["`mpi`"]);
    }
}

#[cfg(feature = "mpi")]
mod mpi {
    use super::*;
    use crate::command_line::Outcome;

    /// Each line is for that many ranks.
    fn mpirun(folder: &TempDir, groups: &[(usize, &str)]) -> Outcome {
        launch(env!("CARGO_BIN_EXE_neurula"), folder, groups)
    }

    fn launch(program: &str, folder: &TempDir, groups: &[(usize, &str)]) -> Outcome {
        let mut command = Command::new("mpirun");
        command.current_dir(folder).args("--allow-run-as-root --oversubscribe --timeout 120 --mca btl self,tcp --mca btl_tcp_if_include lo".split(' '));
        for (index, (ranks, line)) in groups.iter().enumerate() {
            command
                .args((index > 0).then_some(":"))
                .args(["-n", &ranks.to_string(), program])
                .args(line.split(' '));
        }
        Outcome::of(&mut command)
    }

    #[test]
    fn every_strategy_gives_the_same_files_on_any_number_of_ranks() {
        for method in METHODS {
            let folder = folder_with(&format!("{SMALL}method = {}", json!(method)));
            run(&folder, "evolve small.toml --out plain").success();
            mpirun(&folder, &[(2, "evolve small.toml --out two")]).success();
            mpirun(&folder, &[(3, "evolve small.toml --out three")]).success();
            mpirun(&folder, &[(3, "evolve small.toml --out mixed --generations 4")]).success();
            mpirun(&folder, &[(2, "evolve small.toml --out mixed --resume")]).success();
            for other in ["two", "three", "mixed"] {
                assert!(files(&folder, "plain") == files(&folder, other), "{method:?} {other}");
            }
        }
    }

    #[test]
    fn so_do_fronts_archives_and_restarts() {
        for search in SEARCHES {
            let folder = folder_with(SMALL);
            run(&folder, &format!("evolve small.toml --out plain {search}")).success();
            mpirun(&folder, &[(3, &format!("evolve small.toml --out three {search}"))]).success();
            assert!(files(&folder, "plain") == files(&folder, "three"), "{search}");
        }
    }

    #[test]
    fn ranks_share_the_runs_of_a_study_and_their_failures() {
        let folder = folder_with(SMALL);
        let study = "experiment = 'small.toml'\nseeds = 4\nsweep.strategy.population = [4, 1, 6]";
        fs::write(folder.path().join("study.toml"), study).unwrap();
        let alone = run(&folder, "study study.toml --out plain --json").stdout;
        assert_eq!(mpirun(&folder, &[(3, "study study.toml --out three --json")]).stdout, alone);
        assert_mentions(alone, &["\"runs\":4", "must be from 2"]);
    }

    #[test]
    fn so_does_neat() {
        let folder = tempfile::tempdir().unwrap();
        run(&folder, "evolve xor --generations 12 --out plain").success();
        mpirun(&folder, &[(3, "evolve xor --generations 5 --out mixed")]).success();
        mpirun(&folder, &[(2, "evolve xor --generations 12 --out mixed --resume")]).success();
        assert!(files(&folder, "plain") == files(&folder, "mixed"));
    }

    #[test]
    #[ignore = "the next test runs it as two ranks"]
    fn one_rank_panics() {
        let cluster = neurula::evolution::Cluster::join().unwrap();
        assert_eq!(cluster.rank(), 0);
        let network = Network::builder(4).layer(Linear::new(2)).build().unwrap();
        neurula::evolution::Experiment::new(network, &CartPole).cluster(&cluster).run("run").unwrap();
    }

    #[test]
    fn a_panic_on_one_rank_ends_the_job() {
        let (tests, folder) = (std::env::current_exe().unwrap(), tempfile::tempdir().unwrap());
        assert_eq!(launch(tests.to_str().unwrap(), &folder, &[(2, "--ignored one_rank_panics")]).status, 101);
    }

    #[test]
    fn ranks_that_differ_or_fail_end_the_run() {
        let folder = folder_with(SMALL);
        let outcome =
            mpirun(&folder, &[(1, "evolve small.toml --out a"), (1, "evolve small.toml --out a --seed 1")]);
        assert_mentions(outcome.stderr, &["rank 1 has another state"]);
        let lines = [(1, "evolve small.toml --out b --generations 1"), (1, "evolve small.toml --out b")];
        assert_mentions(mpirun(&folder, &lines).stderr, &["rank 1 has another state"]);
        let outcome = mpirun(&folder, &[(2, "evolve small.toml --out small.toml/a")]);
        assert_mentions(outcome.stderr, &["small.toml/a", "rank 0 failed"]);
    }
}
