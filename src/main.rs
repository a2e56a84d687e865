fn main() -> std::process::ExitCode {
    ringwater::cli::main()
}
