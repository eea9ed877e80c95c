//! The `neurula` command, which lives in the library.
//!
//! The code is in `neurula::cli`, so that what only the command needs can stay private to the crate.

fn main() -> std::process::ExitCode {
    neurula::cli::main()
}
