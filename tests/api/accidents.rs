//! The command under limits that a shell sets, and with pipes that close.

use std::{
    fs,
    process::{Command, Stdio},
};

use crate::{
    command_line::{Outcome, command, run},
    support::*,
};

/// The command of `line`, after `setup` in a shell.
fn after(setup: &str, folder: &tempfile::TempDir, line: &str) -> Command {
    let (inner, mut shell) = (command(folder, line), Command::new("sh"));
    shell.current_dir(folder).arg("-c").arg(format!("{setup}; exec \"$0\" \"$@\""));
    shell.arg(inner.get_program()).args(inner.get_args());
    shell
}

#[test]
fn a_full_disk_or_a_kill_during_a_write_leaves_the_old_file() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["old.gguf", "old.safetensors"] {
        let (path, line) = (folder.path().join(name), format!("convert @models/gpt2 {name} --force"));
        fs::write(&path, "precious").unwrap();
        // Past this size a write fails if the signal is ignored, and otherwise the signal kills.
        Outcome::of(&mut after("trap '' XFSZ; ulimit -f 8", &folder, &line))
            .assert_fails(&[name, "too large"]);
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
        assert_eq!(after("ulimit -c 0; ulimit -f 8", &folder, &line).status().unwrap().code(), None);
        assert_eq!(fs::read(&path).unwrap(), b"precious");
        folder.path().read_dir().unwrap().for_each(|entry| fs::remove_file(entry.unwrap().path()).unwrap());
    }
}

#[test]
fn a_run_that_meets_a_full_disk_can_be_resumed() {
    let folder = tempfile::tempdir().unwrap();
    let evolve =
        |out: &str, generations| format!("evolve cartpole --resume --out {out} --generations {generations}");
    run(&folder, &evolve("whole", 3)).success();
    run(&folder, &evolve("cut", 1)).success();
    Outcome::of(&mut after("trap '' XFSZ; ulimit -f 1", &folder, &evolve("cut", 2)))
        .assert_fails(&["too large"]);
    run(&folder, &evolve("cut", 3)).success();
    let [whole, cut] =
        ["whole", "cut"].map(|out| fs::read(folder.path().join(out).join("checkpoint.safetensors")));
    assert_eq!(whole.unwrap(), cut.unwrap());
}

#[test]
fn a_run_under_nohup_outlives_its_terminal() {
    let folder = tempfile::tempdir().unwrap();
    let mut run = after("trap '' HUP", &folder, "evolve pendulum --generations 8 --out run");
    let mut child = run.stdout(Stdio::null()).spawn().unwrap();
    while !folder.path().join("run").exists() && child.try_wait().unwrap().is_none() {
        std::thread::yield_now();
    }
    Command::new("sh").arg("-c").arg(format!("kill -HUP {}", child.id())).status().unwrap();
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_replaced_file_keeps_its_permissions_and_no_output_replaces_an_input() {
    use std::os::unix::fs::PermissionsExt;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.gguf");
    fs::write(&path, "").and_then(|()| fs::set_permissions(&path, PermissionsExt::from_mode(0o600))).unwrap();
    run(&folder, "convert @models/llama a.gguf").success();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    std::os::unix::fs::symlink(&path, folder.path().join("link.gguf")).unwrap();
    for line in
        ["convert a.gguf --force", "diff a.gguf @models/llama --html", "bench decode --model a.gguf --trace"]
    {
        run(&folder, &format!("{line} link.gguf")).assert_fails(&["would replace"]);
    }
}

#[test]
fn a_closed_pipe_ends_quietly_with_the_status_that_was_due() {
    let folder = tempfile::tempdir().unwrap();
    for (line, status) in [
        ("inspect @models/llama", 0),
        ("inspect @models/llama --json", 0),
        ("diff @models/llama @models/qwen2", 1),
        ("diff @models/llama @models/qwen2 --json", 1),
        ("evolve cartpole --generations 1", 0),
        ("--help", 0),
    ] {
        let closed = Stdio::from(std::io::pipe().unwrap().1);
        let outcome = Outcome::of(command(&folder, line).stdout(closed));
        assert_eq!((outcome.status, &outcome.stderr[..]), (status, ""), "{line}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_limit_on_the_address_space_is_an_error_that_names_what_did_not_fit() {
    let folder = tempfile::tempdir().unwrap();
    let experiment = fs::read_to_string(fixture("../../examples/experiments/pendulum.toml")).unwrap();
    fs::write(folder.path().join("many.toml"), experiment.replace("= 128", "= 2000000")).unwrap();
    fs::write(folder.path().join("wide.toml"), experiment.replace("outputs = 16", "outputs = 90000000"))
        .unwrap();
    for (line, culprit) in [
        ("bench swarm --agents 300000", "300000 agents"),
        ("evolve many.toml", "2000000 members"),
        ("evolve wide.toml", "the network's weights"),
    ] {
        let line = format!("{line} --backend cpu --threads 2");
        Outcome::of(&mut after("ulimit -v 1500000", &folder, &line)).assert_fails(&[culprit, "of memory"]);
    }
}
