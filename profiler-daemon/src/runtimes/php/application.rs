//! Names the application that a PHP process runs: its script, or its pool of FPM.

use crate::runtimes::interpreted::command::{Syntax, is_called};
use crate::runtimes::services::NameApplication;

const SYNTAX: Syntax = Syntax {
    code: "rBRE",
    valued: "bcdStz",
    script: "fF",
    attached: "",
    switches: &["no-"],
};

pub fn of_program(program: &str) -> Option<NameApplication> {
    let name: NameApplication = |_, command| name(command.program, command.words);
    (is_called(program, "php") || is_called(program, "php-fpm")).then_some(name)
}

fn name(program: &str, words: &[&str]) -> Option<String> {
    let (first, rest) = words.split_first()?;
    let name = match is_called(program, "php") {
        true => SYNTAX.script(rest),
        false => first.strip_prefix("php-fpm: pool ").map(str::trim_end),
    };
    name.map(str::to_owned)
}

#[test]
fn the_script_or_the_pool_is_named_and_never_the_value_of_an_option() {
    for (program, command, expected) in [
        (
            "php8.2",
            "php|-d|key=secret|-ddebug=1|/srv/artisan|secret",
            "artisan",
        ),
        ("php", "php|-n|-f|report.php", "report.php"),
        ("php", "php|-fjob.php|secret", "job.php"),
        ("php", "php|--file=job.php|secret", ""),
        ("php", "php|-r|login('secret');|secret", ""),
        ("php", "php|--define|secret|report.php", ""),
        ("php", "php|--|secret", ""),
        ("php-fpm8.2", "php-fpm: pool shop   ||", "shop"),
        ("php-fpm", "php-fpm: master process (/etc/php-fpm.conf)", ""),
        ("grep", "grep|secret", ""),
    ] {
        let found = name(program, &Vec::from_iter(command.split('|')));
        assert_eq!(found.unwrap_or_default(), expected, "{command}");
    }
}
