//! What a running process lacks for its generated code to be walked and named.

use profiler_common::Place;

use super::flaw::Flaw;
use super::writer::Writer;
use crate::kernel::host::{Diagnostic, diagnostic};
use crate::kernel::side_band::Map;
use crate::process::{is_anonymous, procfs};
use crate::profile::printable;
use crate::runtimes::v8::is_node;

pub fn diagnose(pid: u32) -> Vec<Diagnostic> {
    let (Some(writer), Some(tid)) = (Writer::of(pid), procfs::live_thread(pid)) else {
        return Vec::new();
    };
    let maps = procfs::maps(pid, tid);
    let is_node = maps.iter().any(is_of_node);
    let mut diagnostics = Vec::new();
    let mut add = |problem: &str, fix: &str| diagnostics.push(diagnostic(false, problem, fix));

    let map = writer.open_map();
    let of_dump = map.is_err() && writer.dump.is_some();
    let path = printable(&writer.path(of_dump).to_string_lossy()).into_owned();
    match if of_dump { writer.open_dump() } else { map } {
        Ok(_) if is_node && of_dump => add(
            "Node holds its jitdump back, so recent code has no name until it exits",
            "Start it with --perf-basic-prof",
        ),
        Ok(_) => {}
        Err(flaw @ (Flaw::Missing | Flaw::LeftOver)) => {
            let problem = format!("its generated code has no names without {path}: {flaw}");
            if is_node {
                add(&problem, "Start it with --perf-basic-prof");
            } else if maps.iter().any(is_generated) {
                add(&problem, "Have its runtime write a perf map or a jitdump");
            }
        }
        Err(flaw) => add(
            &format!("{path} is not used: {flaw}"),
            &match flaw {
                Flaw::Owner { process, .. } => format!("If it is right, `chown {process}` it"),
                Flaw::Stalled | Flaw::Unreadable(_) => "Let the profiler read it".to_owned(),
                _ => "Remove it, and have the process write it again".to_owned(),
            },
        ),
    }

    if is_node && !has_option(tid, "--interpreted-frames-native-stack") {
        add(
            "functions that Node has not compiled are all named after its interpreter",
            "Start it with --interpreted-frames-native-stack",
        );
    }
    diagnostics
}

fn is_of_node(map: &Map) -> bool {
    let name = map.original_path().file_name().unwrap_or_default();
    is_node(&name.to_string_lossy())
}

fn is_generated(map: &Map) -> bool {
    is_anonymous(map) && map.end <= Place::ADDRESS_END
}

/// Node takes `_` for `-`.
fn has_option(tid: u32, option: &str) -> bool {
    let [arguments, environment] =
        ["cmdline", "environ"].map(|name| procfs::words(tid, name, u64::MAX));
    let values = (environment.split('\0')).filter_map(|entry| entry.strip_prefix("NODE_OPTIONS="));
    let mut words = (arguments.split('\0')).chain(values.flat_map(str::split_whitespace));
    words.any(|word| word.replace('_', "-") == option)
}
