//! The `neurula` command, which lives in the library.

fn main() -> std::process::ExitCode {
    neurula::cli::main()
}
