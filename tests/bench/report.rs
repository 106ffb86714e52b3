//! Medians of the trials, as tables in Markdown.

use std::fs;

use clap::ValueEnum;
use profiler_tests::{MIB, run, tool};

use crate::Peer;
use crate::trial::{Trial, median};
use crate::workload::Kind;

pub struct Row {
    pub peer: Peer,
    pub rate: u32,
    pub trials: Vec<Trial>,
}

impl Row {
    pub fn new(peer: Peer, rate: u32) -> Self {
        Self {
            peer,
            rate,
            trials: Vec::new(),
        }
    }

    fn cell(&self, figure: impl Fn(&Trial) -> Option<f64>, decimals: usize, unit: &str) -> String {
        let middle = median(self.trials.iter().filter_map(figure));
        middle.map_or(String::new(), |it| format!("{it:.decimals$}{unit}"))
    }
}

fn name(value: &impl ValueEnum) -> String {
    value.to_possible_value().unwrap().get_name().to_owned()
}

pub fn machine() -> String {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap();
    let models = Vec::from_iter(cpus.lines().filter(|line| line.starts_with("model name")));
    let model = models.first().and_then(|line| line.split_once(": "));
    format!(
        "{} CPUs of {}, Linux {}, {}",
        models.len(),
        model.map_or("an unknown model", |(_, model)| model),
        run(tool("uname").arg("-r")).success().trim(),
        run(tool("perf").arg("--version")).success()
    )
}

pub fn table(kind: Kind, rows: &[Row], paces_alone: &[f64]) -> String {
    let alone = median(paces_alone.iter().copied());
    let mut lines = vec![
        format!("### {}\n", name(&kind)),
        "| Hz | Peer | Samples/s | Of a CPU | Paid once | A sample | In BPF | Memory | DWARF | Peak | Start-up | Slowdown | Whole |"
            .into(),
        "|---|---|---|---|---|---|---|---|---|---|---|---|---|".into(),
    ];
    let each = |trial: &Trial, cores: Option<f64>| {
        (kind != Kind::Idle).then_some(1e6 * cores? / trial.samples_a_second)
    };
    for row in rows {
        let cells = [
            row.rate.to_string(),
            name(&row.peer),
            row.cell(|it| Some(it.samples_a_second), 0, ""),
            row.cell(|it| Some(100.0 * it.cores()), 3, "%"),
            row.cell(|it| Some(100.0 * it.paid_once?), 3, "%"),
            row.cell(|it| each(it, Some(it.cores())), 1, " µs"),
            row.cell(|it| each(it, it.in_bpf), 1, " µs"),
            row.cell(|it| Some(it.bytes? / MIB as f64), 0, " MiB"),
            row.cell(|it| Some(it.dwarf_bytes? / MIB as f64), 0, " MiB"),
            row.cell(|it| Some(it.peak_bytes? / MIB as f64), 0, " MiB"),
            row.cell(|it| Some(1e3 * it.start_up?), 0, " ms"),
            row.cell(|it| Some(100.0 * (1.0 - it.pace? / alone?)), 1, "%"),
            row.cell(|it| Some(100.0 * it.whole?), 1, "%"),
        ];
        lines.push(format!("| {} |", cells.join(" | ")));
    }
    if let Some(alone) = alone {
        let off = paces_alone.iter().map(|pace| (pace / alone - 1.0).abs());
        let most = 100.0 * off.fold(0.0, f64::max);
        lines.push(format!(
            "\nWith no profiler, its pace was within {most:.1}% of its median."
        ));
    }
    lines.join("\n") + "\n"
}
