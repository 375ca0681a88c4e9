//! Writes man pages and shell completions into a `share` folder, for `cargo xtask package`.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;
use floodwall::cli;

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "floodwall"),
    (Shell::Fish, "fish/vendor_completions.d", "floodwall.fish"),
    (Shell::Zsh, "zsh/vendor-completions", "_floodwall"),
];

/// What the first page says beyond `--help`, in roff.
const APPENDIX: &str = r".SH FILES
.TP
.I /etc/floodwall/policy.toml
The policy. Without it, the built\-in one applies.
.TP
.I /var/lib/floodwall/floodwall.db
Lists, bans, feeds and the last good policy.
.TP
.I /sys/fs/bpf/floodwall
The filter, which outlives the agent.
.SH SEE ALSO
.I /usr/share/doc/floodwall
holds the manual, example policies and files for other programs.
";

fn main() -> Result<()> {
    let share = PathBuf::from(env::args_os().nth(1).context("usage: manuals SHARE_DIR")?);
    write_all(&share).with_context(|| format!("cannot write to {}", share.display()))
}

fn write_all(share: &Path) -> Result<()> {
    let mut command = cli::definition().disable_help_subcommand(true);
    // This gives each subcommand its full name and the global options.
    command.build();
    write_pages(&command, APPENDIX, &created(share.join("man/man1"))?)?;

    for (shell, dir, name) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut cli::definition(), "floodwall", &mut script);
        fs::write(created(share.join(dir))?.join(name), script)?;
    }
    Ok(())
}

fn write_pages(command: &Command, appendix: &str, dir: &Path) -> Result<()> {
    let man = Man::new(command.clone()).source(concat!("floodwall ", env!("CARGO_PKG_VERSION")));
    let mut page = Vec::new();
    man.render(&mut page)?;
    // clap_mangen has no better name for the text that follows `--help`.
    let page = String::from_utf8(page)?.replace("\n.SH EXTRA\n", "\n.SH NOTES\n");
    fs::write(dir.join(man.get_filename()), page + appendix)?;
    let mut shown = command.get_subcommands().filter(|it| !it.is_hide_set());
    shown.try_for_each(|subcommand| write_pages(subcommand, "", dir))
}

fn created(dir: PathBuf) -> Result<PathBuf> {
    fs::create_dir_all(&dir)?;
    Ok(dir)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_a_page_and_completes_in_each_shell() {
        let share = tempfile::tempdir().unwrap();
        write_all(share.path()).unwrap();
        let read = |path: String| fs::read_to_string(share.path().join(path)).unwrap();
        let page = |name: &str| read(format!("man/man1/{name}.1")).replace(r"\-", "-");

        for command in cli::definition().get_subcommands().filter(|it| !it.is_hide_set()) {
            let name = format!("floodwall-{}", command.get_name());
            assert!(page("floodwall").contains(&format!("{name}(1)")), "{name}");
            assert!(page(&name).contains("--json"), "{name}");
            for (_, dir, file) in COMPLETIONS {
                assert!(read(format!("{dir}/{file}")).contains(command.get_name()), "{name}");
            }
        }
        assert!(page("floodwall-block-add").contains("--for"));
        assert!(page("floodwall").contains(floodwall::policy::DEFAULT_PATH));
    }
}
