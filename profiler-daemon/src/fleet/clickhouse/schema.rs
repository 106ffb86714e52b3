//! The tables. They are a stored format: a release may add tables, and columns with defaults, and
//! must then raise [`VERSION`]. It never changes or drops one, and always names those that it uses.

pub const VERSION: u32 = 3;

/// The labels with a column of their own. All others are in `label_keys` and `label_values`, and
/// so will be any that a later release defines.
pub const LABEL_COLUMNS: [&str; 15] = [
    "service",
    "comm",
    "thread",
    "pid",
    "tid",
    "uid",
    "exe",
    "build_id",
    "cgroup",
    "unit",
    "container",
    "container_id",
    "image",
    "pod",
    "namespace",
];

/// The labels by which [`SUMS`] keeps samples apart. They have few values, however large a fleet is.
pub const SUMMED_LABELS: [&str; 3] = ["service", "comm", "namespace"];

/// [`Ledger::counts`](crate::profile::Ledger::counts), each with a column of its own.
pub const LEDGER_COLUMNS: [&str; 9] = [
    "fired",
    "recorded",
    "idle",
    "out_of_scope",
    "missed_ticks",
    "throttled_ticks",
    "whole",
    "kernel_only",
    "multiplexed",
];

/// What becomes of the rows that share a key.
#[derive(Clone, Copy)]
pub enum Merging {
    /// They are copies, and any one stays.
    Any,
    /// The one with the highest value in this column stays.
    Highest(&'static str),
    /// This column is summed up.
    Sum(&'static str),
}

pub struct TableSchema {
    pub name: &'static str,
    /// Groups of names with one type, in the order in which they are written.
    sent: &'static [(&'static [&'static str], &'static str)],
    /// What this release leaves to the server to fill in.
    filled: &'static [(&'static [&'static str], &'static str)],
    pub merging: Merging,
    /// What stands before and after the `FROM` with which the server fills it, from each insert of windows.
    pub view: Option<(&'static str, &'static str)>,
    pub key: &'static str,
    /// The rows that are read as one. Few, since windows are large and ids are looked up singly.
    pub granularity: u32,
    /// Whether rows are read in long runs. They are then compressed in larger blocks, in which more ids recur.
    pub is_read_in_runs: bool,
}

const DAY_AND_SHARD: [(&[&str], &str); 2] = [(&["day"], "Date"), (&["shard"], "UInt16")];

pub const FRAMES: TableSchema = TableSchema {
    name: "frames",
    sent: &[
        DAY_AND_SHARD[0],
        DAY_AND_SHARD[1],
        (&["id", "function"], "UInt64"),
        (&["kind"], "UInt8"),
        (&["module", "build_id"], "String"),
        (&["file_offset"], "UInt64"),
        (&["names", "files"], "Array(String)"),
        (&["lines"], "Array(UInt32)"),
        // From version 2. It is empty unless the frame has any, and is no part of the id.
        (&["start_lines"], "Array(UInt32)"),
    ],
    filled: &[],
    merging: Merging::Any,
    view: None,
    key: "id",
    granularity: 256,
    is_read_in_runs: false,
};

pub const STACKS: TableSchema = TableSchema {
    name: "stacks",
    sent: &[
        DAY_AND_SHARD[0],
        DAY_AND_SHARD[1],
        (&["path", "id"], "UInt64"),
        (&["frames"], "Array(UInt64)"),
    ],
    filled: &[],
    merging: Merging::Any,
    view: None,
    key: "(path, id)",
    granularity: 256,
    is_read_in_runs: false,
};

pub const WINDOWS: TableSchema = TableSchema {
    name: "windows",
    sent: &[
        DAY_AND_SHARD[0],
        DAY_AND_SHARD[1],
        (&["time"], "DateTime"),
        (&["event", "node"], "String"),
        (&["id", "start", "duration", "period"], "UInt64"),
        (&LEDGER_COLUMNS, "UInt64"),
        (&["lost_reasons", "cut_reasons"], "Array(String)"),
        (&["lost_counts", "cut_counts"], "Array(UInt64)"),
        (&LABEL_COLUMNS, "Array(String)"),
        (&["label_keys", "label_values"], "Array(Array(String))"),
        (&["set_rows", "set_count", "set_value"], "Array(UInt64)"),
        (&["row_path", "row_function"], "Array(Array(UInt64))"),
        (&["row_stack", "row_leaf"], "Array(Array(UInt64))"),
        (&["row_count", "row_value"], "Array(Array(UInt64))"),
        // From version 3.
        (&["version"], "String"),
        (&["tiered"], "UInt8"),
    ],
    filled: &[
        // Nothing reads these, but nodes of the first release write them.
        (&["tallies"], "Array(Array(UInt64))"),
        (&["sketch_path", "sketch_function"], "Array(Array(UInt64))"),
        (&["sketch_value"], "Array(Array(UInt64))"),
        (&["received"], "DateTime DEFAULT now()"),
        // The first copy stays, so that a later one does not hide a window from a query under way.
        (&["precedence"], "UInt32 DEFAULT bitNot(toUInt32(received))"),
    ],
    merging: Merging::Highest("precedence"),
    view: None,
    key: "(event, toStartOfFifteenMinutes(time), node, start, id)",
    granularity: 64,
    is_read_in_runs: true,
};

/// From version 2. Users may have no other copy of what they added, so it has no days to expire.
pub const SYMBOLS: TableSchema = TableSchema {
    name: "symbols",
    sent: &[
        DAY_AND_SHARD[1],
        (&["id", "precedence"], "UInt64"),
        (&["build_id"], "String"),
        (&["starts", "ends"], "Array(UInt32)"),
        (&["names"], "Array(String)"),
    ],
    filled: &[],
    merging: Merging::Highest("precedence"),
    view: None,
    key: "id",
    granularity: 64,
    is_read_in_runs: false,
};

/// From version 3, as are the rest. A row is one of those of a window, and stands for others too.
pub const TIERS: TableSchema = TableSchema {
    name: "tiers",
    sent: &[
        DAY_AND_SHARD[0],
        DAY_AND_SHARD[1],
        (&["time"], "DateTime"),
        (&["event", "node"], "String"),
        (&["start"], "UInt64"),
        (&LABEL_COLUMNS, "String"),
        (&["label_keys", "label_values"], "Array(String)"),
        (&["level"], "UInt8"),
        (&["id", "samples", "value", "threshold"], "UInt64"),
        (&["frames"], "Array(UInt64)"),
    ],
    filled: &[],
    merging: Merging::Any,
    view: None,
    key: "(event, level, toStartOfFiveMinute(time), service, node, start, id)",
    granularity: 1024,
    is_read_in_runs: true,
};

/// When each node was last heard from.
pub const NODES: TableSchema = TableSchema {
    name: "nodes",
    sent: &[],
    filled: &[
        DAY_AND_SHARD[0],
        DAY_AND_SHARD[1],
        (&["node", "release"], "String"),
        (&["heard"], "DateTime"),
        (&["seconds", "until"], "UInt64"),
    ],
    merging: Merging::Highest("heard"),
    view: Some((
        "toDate(intDiv(toUInt32(received), 86400)) AS day, shard, node, \
         argMax(version, start) AS release, max(received) AS heard, \
         toUInt64(round(duration / 1e9)) AS seconds, max(start + duration) AS until",
        "WHERE event != 'rss' GROUP BY day, shard, node, seconds",
    )),
    key: "(node, seconds)",
    granularity: 1024,
    is_read_in_runs: false,
};

/// How many rows `windows` has been sent for each minute. The count never falls.
pub const ARRIVALS: TableSchema = TableSchema {
    name: "arrivals",
    sent: &[
        DAY_AND_SHARD[0],
        DAY_AND_SHARD[1],
        (&["minute", "arrived"], "UInt32"),
        // The digest keeps a replicated table from taking two inserts for copies of each other.
        (&["arrivals", "digest"], "UInt64"),
    ],
    filled: &[],
    merging: Merging::Sum("arrivals"),
    view: Some((
        "day, toUInt16(0) AS shard, toUInt32(intDiv(toUInt32(time), 60)) AS minute, \
         toUInt32(intDiv(toUInt32(received), 5) * 5) AS arrived, count() AS arrivals, \
         sum(id) AS digest",
        "GROUP BY day, minute, arrived",
    )),
    key: "(day, minute, arrived)",
    granularity: 8192,
    is_read_in_runs: false,
};

/// A row sums up the windows of all nodes that start in one second, under the columns of a window.
/// It is made last, so a shard that has it has all the rest.
pub const SUMS: TableSchema = TableSchema {
    name: "sums",
    sent: &[
        DAY_AND_SHARD[0],
        DAY_AND_SHARD[1],
        (&["time"], "DateTime"),
        (&["event"], "String"),
        (&["stamp", "windows", "sampled", "last_start"], "UInt64"),
        (&["start", "duration", "period"], "UInt64"),
        (&LEDGER_COLUMNS, "UInt64"),
        (&["lost_reasons", "cut_reasons"], "Array(String)"),
        (&["lost_counts", "cut_counts"], "Array(UInt64)"),
        (&SUMMED_LABELS, "Array(String)"),
        (&["set_keys"], "Array(Array(String))"),
        (&["set_rows", "set_count", "set_value"], "Array(UInt64)"),
    ],
    filled: &[],
    merging: Merging::Highest("stamp"),
    view: None,
    key: "(event, time, period)",
    granularity: 256,
    is_read_in_runs: false,
};

pub const TABLES: [&TableSchema; 8] = [
    &FRAMES, &STACKS, &WINDOWS, &SYMBOLS, &TIERS, &NODES, &ARRIVALS, &SUMS,
];

impl TableSchema {
    /// Each name with its type.
    pub fn columns(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let groups = self.sent.iter().chain(self.filled);
        groups.flat_map(|&(names, kind)| names.iter().map(move |&name| (name, kind)))
    }

    /// Whether it has a partition for each day, which retention deletes.
    pub fn is_daily(&self) -> bool {
        self.columns().any(|(name, _)| name == "day")
    }

    pub fn insert(&self) -> String {
        let names = Vec::from_iter(self.sent.iter().flat_map(|(names, _)| *names).copied());
        let (table, names) = (self.name, names.join(", "));
        format!("INSERT INTO profiler.{table} ({names}) FORMAT RowBinary")
    }
}
