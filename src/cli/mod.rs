//! The command line.

/// Runs the `ringkeeper` command with the process's arguments.
pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
