//! Names the application that a Ruby process runs: its script or, for a server, its folder.

use std::fs;
use std::path::Path;

use crate::runtimes::interpreted::command::{Syntax, base_name, is_called};
use crate::runtimes::services::Command;

const SYNTAX: Syntax = Syntax {
    // The value of `-K` is one letter, which could be taken for another option.
    code: "eK",
    script: "",
    valued: "CEIrX",
    attached: ":Fix",
    switches: &[
        "debug", "disable-", "disable=", "enable-", "enable=", "jit", "parser=", "verbose", "yjit",
        "zjit",
    ],
};
/// These run the application in whose folder they are started. Most then give their process a title.
const LAUNCHERS: [&str; 9] = [
    "bundle",
    "falcon",
    "pitchfork",
    "puma",
    "rackup",
    "rails",
    "sidekiq",
    "thin",
    "unicorn",
];

pub fn name(pid: u32, command: &Command) -> Option<String> {
    let program = program(command.words).filter(|_| is_called(command.program, "ruby"))?;
    let folder = || of_folder(&fs::read_link(format!("/proc/{pid}/cwd")).ok()?);
    let is_launcher = LAUNCHERS
        .iter()
        .any(|launcher| is_called(program, launcher));
    (is_launcher.then(folder).flatten()).or(Some(program.to_owned()))
}

fn program<'a>(words: &[&'a str]) -> Option<&'a str> {
    let (first, rest) = words.split_first()?;
    if is_called(base_name(first), "ruby") {
        return SYNTAX.script(rest);
    }
    // A title can be anything, but these are known to start with the program, as Bundler's does.
    let start = first.split([' ', ':']).next()?;
    (start.starts_with('/') || LAUNCHERS.contains(&start)).then(|| base_name(start))
}

/// A deploy's own folder, such as `shop/releases/20240101`, is not the application.
fn of_folder(folder: &Path) -> Option<String> {
    let is_of_deploy = |name: &&str| {
        ["current", "releases"].contains(name) || name.starts_with(|c: char| c.is_ascii_digit())
    };
    let mut names = folder.to_str()?.trim_end_matches(" (deleted)").rsplit('/');
    let name = names.find(|name| !is_of_deploy(name))?;
    (!name.is_empty()).then(|| name.to_owned())
}

#[test]
fn the_program_is_named_and_never_the_value_of_an_option() {
    for (command, expected) in [
        (
            "ruby3.1|--yjit|-wI|secret|-rjson|-W0|/srv/report.rb|secret",
            "report.rb",
        ),
        ("ruby|-ne|login('secret')|secret", ""),
        ("ruby|-00ne|a/secret", ""),
        ("ruby|--encoding|secret|report.rb", ""),
        ("puma 5.6.5 (tcp://a:secret@b) [shop]||", "puma"),
        ("puma: cluster worker 0: 12 [shop]", "puma"),
        ("/usr/bin/rake db:migrate secret", "rake"),
        ("secret job", ""),
    ] {
        let found = program(&Vec::from_iter(command.split('|')));
        assert_eq!(found.unwrap_or_default(), expected, "{command}");
    }
    let folders = ["/srv/shop", "/srv/shop/releases/20240101 (deleted)", "/"];
    let names = folders.map(|it| of_folder(it.as_ref()).unwrap_or_default());
    assert_eq!(names, ["shop", "shop", ""]);
}
