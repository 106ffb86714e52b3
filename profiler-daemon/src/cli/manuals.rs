//! Writes the man pages and shell completions that packages hold, from the commands' own help.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap_complete::Shell;

#[derive(clap::Args)]
pub struct ManualsArgs {
    /// The `share` folder to fill
    folder: PathBuf,
}

pub fn run(args: &ManualsArgs, all: &clap::Command) -> Result<()> {
    let made = |path: &str| {
        let path = args.folder.join(path);
        fs::create_dir_all(&path).with_context(|| format!("cannot make {}", path.display()))?;
        anyhow::Ok(path)
    };
    let shown = all
        .get_subcommands()
        .filter(|command| !command.is_hide_set());
    // The completions would offer a hidden command.
    let mut command = clap::Command::new("profiler")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .args(all.get_arguments())
        .subcommands(shown.cloned());
    let mut manual = command.clone().disable_help_subcommand(true);
    manual.build();
    clap_mangen::generate_to(with_usage_of_help(manual), made("man/man1")?)?;
    for (shell, folder, name) in [
        (Shell::Bash, "bash-completion/completions", "profiler"),
        (Shell::Fish, "fish/vendor_completions.d", "profiler.fish"),
        (Shell::Zsh, "zsh/vendor-completions", "_profiler"),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, "profiler", &mut script);
        fs::write(made(folder)?.join(name), script)?;
    }
    Ok(())
}

/// A page's own synopsis would list every flag as if it took no value.
fn with_usage_of_help(mut command: clap::Command) -> clap::Command {
    let usage = command.render_usage().to_string().replace("Usage: ", "");
    (command.override_usage(usage)).mut_subcommands(with_usage_of_help)
}
