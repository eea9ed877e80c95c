//! The folder of a run for which the user has named none.
//!
//! Runs of one name are numbered under `runs/`. Making a folder is the claim to its number, so no two processes get the same.

use std::{fs, io::ErrorKind, path::PathBuf};

use neurula_tensor::Context;

use crate::{Error, Result, evolution::Cluster};

const RUNS: &str = "runs";

/// A new folder for a run of this `name`, or if it `resumes` the latest. All ranks get the same.
pub fn numbered_folder(name: &str, resumes: bool, cluster: &Cluster) -> Result<PathBuf> {
    // A Gymnasium id may hold a `/` or a `:`, and a function's name `<` and `>`.
    let name = name.replace(['/', '\\', ':', '<', '>'], "_");
    cluster.broadcast(|| claim_number(&name, resumes)).map(|number| folder(&name, number))
}

fn folder(name: &str, number: u32) -> PathBuf {
    format!("{RUNS}/{name}-{number}").into()
}

fn claim_number(name: &str, resumes: bool) -> Result<u32> {
    let (prefix, runs) = (format!("{name}-"), fs::read_dir(RUNS).into_iter().flatten().flatten());
    let number = |run: fs::DirEntry| run.file_name().to_str()?.strip_prefix(&prefix)?.parse::<u32>().ok();
    let latest = runs.filter_map(number).max().unwrap_or(0);
    if resumes {
        return Ok(latest.max(1));
    }
    fs::create_dir_all(RUNS).in_file(RUNS)?;
    for number in (latest..u32::MAX).map(|taken| taken + 1) {
        match fs::create_dir(folder(name, number)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            made => return made.map(|()| number).in_file(folder(name, number)),
        }
    }
    Err(Error::Invalid("the numbers of its folders are used up; name a folder".into())).in_file(RUNS)
}
