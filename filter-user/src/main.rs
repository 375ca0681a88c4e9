fn main() -> std::process::ExitCode {
    floodwall::cli::main()
}
