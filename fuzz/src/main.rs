//! Fuzzes the reader that `READER` names, and first puts its samples in the folder `CORPUS`.
#![no_main]

#[path = "../../tests/api/readers.rs"]
mod readers;

use std::{env, fs, sync::LazyLock};

use readers::{READERS, Reader};

static READER: LazyLock<&Reader> = LazyLock::new(|| {
    let name = env::var("READER").expect("READER is set");
    READERS.iter().find(|reader| reader.name == name).expect("READER names a reader")
});

fn write_samples() {
    let corpus = env::var("CORPUS").expect("CORPUS is set");
    for (index, sample) in (READER.samples)().into_iter().enumerate() {
        fs::write(format!("{corpus}/sample-{index}"), sample).expect("CORPUS is a folder");
    }
}

libfuzzer_sys::fuzz_target!(init: write_samples(), |bytes: &[u8]| drop((READER.read)(bytes)));
