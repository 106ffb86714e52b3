//! The command line as a whole.

mod files;
mod settings;
mod tables;

use std::fs;
use std::path::Path;

use clap::{CommandFactory, Parser};

use crate::cli::exit::BadSetting;
use crate::cli::output::OutputFile;
use crate::cli::{Cli, dispatch};
use crate::export::tests::folded_total;
use crate::server::tests::queries::with_history;

#[test]
fn the_flags_are_consistent() {
    Cli::command().debug_assert();
}

#[tokio::test]
async fn a_command_reaches_the_daemon_over_tcp_only_with_the_token() {
    let running = with_history().await;
    let file = running.dir.path().join("out.folded");
    let export = async |flags: String| {
        let line = format!(
            "profiler export -o {} --where comm=db {flags}",
            file.display()
        );
        let command = Cli::try_parse_from(line.split(' ')).unwrap().command;
        tokio::task::spawn_blocking(|| dispatch(command, &Default::default()))
            .await
            .unwrap()
    };
    let tcp = format!("--server http://{}", running.addresses.listen);
    assert!(
        export(tcp.clone())
            .await
            .unwrap_err()
            .to_string()
            .contains("--token-file")
    );
    let nowhere = format!("--server unix:{}/none", running.dir.path().display());
    assert!(
        export(nowhere.clone())
            .await
            .unwrap_err()
            .to_string()
            .contains("no daemon listens")
    );
    assert!(
        export(format!("{nowhere} --since soon"))
            .await
            .unwrap_err()
            .is::<BadSetting>()
    );
    assert!(!file.exists());
    export(format!(
        "{tcp} --token-file {}",
        running.token_file().display()
    ))
    .await
    .unwrap();
    assert_eq!(folded_total(&fs::read_to_string(&file).unwrap()), 290);
}

#[test]
fn help_offers_only_the_formats_that_a_command_writes() {
    for (command, has_lines) in [("export", false), ("diff", false), ("record", true)] {
        let mut cli = Cli::command();
        let help = cli.find_subcommand_mut(command).unwrap().render_long_help();
        let help = help.to_string();
        assert!(
            help.contains("folded") && help.contains("jsonl") == has_lines,
            "{help}"
        );
    }
    let unknown = OutputFile::new(Path::new("a.txt"), None).err().unwrap();
    assert!(!unknown.to_string().contains("jsonl"), "{unknown}");
}
