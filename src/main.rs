//! The `batchfit` program.

batchfit::install!();

fn main() -> std::process::ExitCode {
    batchfit::__private::main()
}
