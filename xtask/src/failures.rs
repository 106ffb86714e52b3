//! Runs programs of tests, and tells of their failures briefly enough to end a long log.

use std::io::{self, Read, Write};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

/// Of each program's failed tests. The rest are only named.
const QUOTED_TESTS: usize = 3;
const QUOTED_LINES: usize = 10;
const QUOTED_COLUMNS: usize = 300;

/// Shows the output as it comes.
pub fn run(tests: &mut Command) -> Result<()> {
    let mut child = (tests.stdout(Stdio::piped()).spawn())
        .with_context(|| format!("cannot start {}", tests.get_program().display()))?;
    let mut pipe = child.stdout.take().context("it has no output")?;
    let (mut output, mut piece) = (Vec::new(), [0; 4096]);
    while let length @ 1.. = pipe.read(&mut piece)? {
        output.extend(&piece[..length]);
        // A test's name comes before its result, on the same line.
        io::stdout().write_all(&piece[..length])?;
        io::stdout().flush()?;
    }
    let output = String::from_utf8_lossy(&output);
    ensure!(child.wait()?.success(), "{}", summary(&output));
    Ok(())
}

/// Shows the output at the end, so that it does not mix with that of others.
pub fn run_quietly(tests: &mut Command) -> Result<()> {
    let ended = (tests.output())
        .with_context(|| format!("cannot start {}", tests.get_program().display()))?;
    let output = String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()).into_owned();
    print!("{output}");
    ensure!(ended.status.success(), "{}", summary(&output));
    Ok(())
}

/// Fails with every error, once all outcomes are known.
pub fn gather(outcomes: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let errors = outcomes.into_iter().filter_map(Result::err);
    let errors = Vec::from_iter(errors.map(|error| format!("{error:#}")));
    if !errors.is_empty() {
        bail!(errors.join("\n"));
    }
    Ok(())
}

/// Names the failed tests in the output of Rust's test harness, with the first panic of each.
pub fn summary(output: &str) -> String {
    let lines = Vec::from_iter(output.lines());
    let Some(list) = lines.iter().rposition(|&line| line == "failures:") else {
        return format!("they ended early, after:{}", last_lines(output));
    };
    let names = (lines[list + 1..].iter()).map_while(|line| line.strip_prefix("    "));
    let reports = Vec::from_iter(names.enumerate().map(|(number, name)| {
        let heading = format!("---- {name} stdout ----");
        let own = (lines[..list].iter().skip_while(|&&line| line != heading))
            .skip(1)
            .take_while(|line| !line.ends_with(" stdout ----"));
        let panic = own
            .skip_while(|line| !line.contains(" panicked at "))
            .take_while(|line| !follows_a_message(line));
        match number < QUOTED_TESTS {
            true => format!("\nFAILED {name}{}", quote(panic)),
            false => format!("\nFAILED {name}"),
        }
    }));
    format!("{} failed{}", reports.len(), reports.concat())
}

pub fn last_lines(output: &str) -> String {
    let lines = Vec::from_iter(output.lines());
    quote(lines[lines.len().saturating_sub(QUOTED_LINES)..].iter())
}

fn follows_a_message(line: &str) -> bool {
    ["stack backtrace:", "note: run with", "--- standard error"]
        .iter()
        .any(|start| line.starts_with(start))
}

fn quote<'a>(lines: impl Iterator<Item = &'a &'a str>) -> String {
    let lines = lines.filter(|line| !line.is_empty()).take(QUOTED_LINES);
    (lines.map(|line| format!("\n    {line:.QUOTED_COLUMNS$}"))).collect()
}
