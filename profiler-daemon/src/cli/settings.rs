//! The settings of `run`. Each has one name and one reader, whether it comes as a flag, from the
//! environment or from the file, and those are in order of precedence.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};

use super::backends::{BackendArgs, Backends};
use super::config::Config;
use super::event_limits::LimitedEvent;
use super::exit::BadSetting;
use super::kubernetes::KubernetesArgs;
use super::listening::{Listening, ListeningArgs};
use super::logging::LogArgs;
use super::sources;
use super::values::{self, MaxCpu};
use crate::budget::memory::{DEFAULT_LIMIT, MemoryLimit};
use crate::history::HistoryLimits;
use crate::kernel::online_cpus;
use crate::kubernetes::Kubernetes;
use crate::profile::Event;
use crate::recording::ThreadLabels;
use crate::server::Addresses;
use crate::source::Wanted;

pub const DEFAULT_DATA_DIR: &str = "/var/lib/profiler";
const DEFAULT_FREQUENCY: u32 = 19;
pub const DEFAULT_WINDOW: Duration = Duration::from_secs(10);
const DEFAULT_LEAST_CORES: f64 = 0.2;
const MAX_LABELS: usize = 32;

/// Defaults are left to [`RunArgs::resolve`], or they would hide the file's values.
#[derive(clap::Args)]
pub struct RunArgs {
    /// A TOML file with any of these settings, named as their flags are
    #[arg(long, env = "PROFILER_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    /// Samples a second on each CPU, from 1 to 10000 [default: 19]
    #[arg(short = 'F', long, env = "PROFILER_FREQUENCY", value_name = "HZ", value_parser = values::frequency)]
    frequency: Option<u32>,

    /// An event to keep in history beside cpu-clock, as `record -e` spells it; repeatable, or
    /// separated by commas. To limit one, write 'off-cpu{service=NAME}' or 'off-cpu{cgroup=~REGEX}'
    #[arg(short, long, env = "PROFILER_EVENT")]
    event: Vec<String>,

    /// Counters to read at each sample, such as instructions,cycles
    #[arg(long, env = "PROFILER_COUNTERS", value_name = "NAME,...", value_delimiter = ',', value_parser = values::name)]
    counters: Vec<String>,

    /// A key to keep of the labels that programs set on their threads; repeatable, or separated by
    /// commas [default: none]
    #[arg(long, env = "PROFILER_THREAD_LABEL", value_name = "KEY", value_delimiter = ',', value_parser = values::thread_label)]
    thread_label: Vec<String>,

    /// How often samples are sealed and become visible, from 1s to 1h [default: 10s]
    #[arg(long, env = "PROFILER_WINDOW", value_name = "DURATION", value_parser = values::window)]
    window: Option<Duration>,

    /// Where history is kept [default: /var/lib/profiler]
    #[arg(long, env = "PROFILER_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// How long history is kept [default: 7d]
    #[arg(long, env = "PROFILER_RETENTION", value_name = "DURATION", value_parser = values::duration)]
    retention: Option<Duration>,

    /// The most that history and the cache of symbols take on disk [default: 1GiB]
    #[arg(long, env = "PROFILER_MAX_DISK", value_name = "SIZE", value_parser = values::size)]
    max_disk: Option<u64>,

    /// The most memory for the daemon, its children and its BPF maps together [default: 256MiB]
    #[arg(long, env = "PROFILER_MAX_MEMORY", value_name = "SIZE", value_parser = values::memory)]
    max_memory: Option<u64>,

    /// The most CPU time for sampling, over a minute: a share of the host, thousandths of a CPU,
    /// or off. The frequency is lowered to keep it [default: the larger of 1% and 200m]
    #[arg(long, env = "PROFILER_MAX_CPU", value_name = "LIMIT", value_parser = values::max_cpu)]
    max_cpu: Option<MaxCpu>,

    /// The value of the label `node` [default: the host name]
    #[arg(long, env = "PROFILER_NODE", value_name = "NAME", value_parser = values::label_value)]
    node: Option<String>,

    /// A label for every sample; repeatable, or separated by commas
    #[arg(long, env = "PROFILER_LABEL", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = values::label)]
    label: Vec<(String, String)>,

    /// A debuginfod server to fetch missing debug information and source files from
    #[arg(long, env = "PROFILER_DEBUGINFOD", hide_env_values = true, value_name = "URL", value_parser = values::url)]
    debuginfod: Option<String>,

    /// Add the cores of the N largest services to /metrics, which needs no token [default: 0]
    #[arg(long, env = "PROFILER_SERVICE_METRICS", value_name = "N", value_parser = values::series)]
    service_metrics: Option<usize>,

    #[command(flatten)]
    log: LogArgs,

    #[command(flatten)]
    listening: ListeningArgs,

    #[command(flatten)]
    backends: BackendArgs,

    #[command(flatten)]
    kubernetes: KubernetesArgs,
}

#[derive(Debug)]
pub struct RunSettings {
    pub frequency: u32,
    /// Beside cpu-clock.
    pub events: Vec<LimitedEvent>,
    counters: Vec<String>,
    thread_labels: Vec<String>,
    pub window: Duration,
    pub data_dir: PathBuf,
    pub addresses: Addresses,
    pub token_file: PathBuf,
    pub history: HistoryLimits,
    pub max_cores: Option<f64>,
    pub node: String,
    /// Without `node`.
    pub labels: Vec<(String, String)>,
    pub debuginfod: Option<String>,
    pub service_metrics: usize,
    pub backends: Backends,
    pub kubernetes: Option<Kubernetes>,
}

impl RunArgs {
    /// The whole file is checked, also where a flag overrides it.
    pub fn resolve(self) -> Result<RunSettings> {
        let mut file = Config::read(self.config.as_deref())?;
        self.log.apply(&mut file)?;
        let data_dir = file.one("data-dir", self.data_dir, values::path)?;
        let data_dir = data_dir.unwrap_or(DEFAULT_DATA_DIR.into());
        let mut events = sources::events(&file.many("event", self.event, values::name)?);
        events.retain(|event| event != Event::default().name());
        let events = events.iter().map(|event| LimitedEvent::parse(event));
        let events = events.collect::<Result<_, _>>()?;
        let Listening {
            addresses,
            token_file,
            allows_plaintext,
        } = self.listening.resolve(&mut file, &data_dir)?;
        let frequency = file.one("frequency", self.frequency, values::frequency)?;
        let window = file.one("window", self.window, values::window)?;
        let retention = file.one("retention", self.retention, values::duration)?;
        let max_disk = file.one("max-disk", self.max_disk, values::size)?;
        let max_memory = file.one("max-memory", self.max_memory, values::memory)?;
        let settings = RunSettings {
            frequency: frequency.unwrap_or(DEFAULT_FREQUENCY),
            window: window.unwrap_or(DEFAULT_WINDOW),
            addresses,
            token_file,
            history: HistoryLimits {
                retention: retention.unwrap_or(HistoryLimits::default().retention),
                max_disk: max_disk.unwrap_or(HistoryLimits::default().max_disk),
                memory: MemoryLimit::new(max_memory.unwrap_or(DEFAULT_LIMIT)),
            },
            max_cores: cores(file.one("max-cpu", self.max_cpu, values::max_cpu)?),
            node: (file.one("node", self.node, values::label_value)?).unwrap_or_else(host_name),
            labels: file.list("label", self.label, values::label)?,
            events,
            counters: file.list("counters", self.counters, values::name)?,
            thread_labels: file.list("thread-label", self.thread_label, values::thread_label)?,
            debuginfod: file.one("debuginfod", self.debuginfod, values::url)?,
            service_metrics: (file.one("service-metrics", self.service_metrics, values::series)?)
                .unwrap_or(0),
            backends: self.backends.resolve(&mut file, allows_plaintext)?,
            kubernetes: self.kubernetes.resolve(&mut file)?,
            data_dir,
        };
        file.finish()?;
        settings.check()?;
        Ok(settings)
    }
}

impl RunSettings {
    /// The timer comes first, so the ledger of `status` is always its own.
    pub fn wanted(&self) -> Wanted {
        let timer = Event::default().name().to_owned();
        let further = self.events.iter().map(|event| event.name.clone());
        Wanted {
            events: [timer].into_iter().chain(further).collect(),
            frequency: self.frequency,
            period: None,
            counters: self.counters.clone(),
            registers: Vec::new(),
        }
    }

    pub fn thread_labels(&self) -> ThreadLabels {
        match &self.thread_labels[..] {
            [] => ThreadLabels::None,
            keys => ThreadLabels::Only(keys.to_vec()),
        }
    }

    /// What no single value shows to be wrong.
    fn check(&self) -> Result<()> {
        let refuse = |why| bail!(BadSetting(why));
        self.wanted().check()?;
        if self.wanted().samples_memory() {
            let why = "event: heap and alloc slow what they probe, so only `record` takes them";
            return refuse(why.to_owned());
        }
        if self.labels.len() > MAX_LABELS {
            return refuse(format!("label: at most {MAX_LABELS} may be given"));
        }
        for (at, (key, _)) in self.labels.iter().enumerate() {
            if self.labels[..at].iter().any(|(earlier, _)| earlier == key) {
                return refuse(format!("label: {key} is given twice"));
            }
        }
        if self.history.retention < self.window {
            return refuse(
                "retention: it is shorter than a window, so nothing would be kept".to_owned(),
            );
        }
        Ok(())
    }
}

fn cores(limit: Option<MaxCpu>) -> Option<f64> {
    let one_percent = online_cpus().map_or(1, |cpus| cpus.len()) as f64 / 100.0;
    match limit {
        None => Some(one_percent.max(DEFAULT_LEAST_CORES)),
        Some(MaxCpu::PercentOfHost(percent)) => Some(percent * one_percent),
        Some(MaxCpu::Cores(cores)) => Some(cores),
        Some(MaxCpu::Off) => None,
    }
}

pub fn host_name() -> String {
    let system = rustix::system::uname();
    system.nodename().to_string_lossy().into_owned()
}
