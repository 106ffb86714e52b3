//! Brings a server's tables up to this release. It only adds, and says nothing to a server that
//! has all it needs, so any number of `serve`s can run it at any time.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};

use super::connection::{ServerError, SqlConnection};
use super::schema::{Merging, TABLES, TableSchema, VERSION, WINDOWS};

/// The first major version on which codecs and TTL are used.
const MODERN: u32 = 22;
/// The first version on which a view can read with the rights of whoever made it.
const WITH_DEFINERS: [u32; 2] = [24, 2];
/// What servers answer to `ON CLUSTER` when they have no Keeper, or may not use it for statements.
const NO_KEEPER: [u32; 4] = [49, 139, 225, 392];

/// A server, and how the tables are laid out on it.
pub struct TableLayout {
    pub connection: SqlConnection,
    pub server_version: String,
    /// Whether the server has codecs and TTL.
    pub is_modern: bool,
    has_definers: bool,
    /// Only letters, digits, `_` and `-`.
    pub cluster: Option<String>,
    is_replicated: bool,
}

impl TableLayout {
    pub fn find(connection: &SqlConnection, cluster: Option<&str>) -> Result<Self> {
        let server_version: String = connection.one("SELECT version()")?;
        let numbers = Vec::from_iter(server_version.split('.').map_while(|it| it.parse().ok()));
        let major: u32 = *numbers
            .first()
            .context("what answers there is not ClickHouse")?;
        let mut is_replicated = false;
        if let Some(cluster) = cluster {
            let sql = "SELECT cluster, toUInt32(max(replica_num)) FROM system.clusters \
                       GROUP BY cluster ORDER BY cluster";
            let clusters: Vec<(String, u32)> = connection.all(sql)?;
            let found = clusters.iter().find(|(name, _)| name == cluster);
            let Some((_, replicas)) = found else {
                let known = Vec::from_iter(clusters.iter().map(|(name, _)| name));
                bail!("it has no cluster {cluster:?}; it has {known:?}");
            };
            is_replicated = *replicas > 1;
        }
        Ok(Self {
            connection: connection.clone(),
            server_version,
            is_modern: major >= MODERN,
            has_definers: numbers[..] >= WITH_DEFINERS[..],
            cluster: cluster.map(str::to_owned),
            is_replicated,
        })
    }

    /// The table that holds this server's own rows.
    pub fn local(&self, table: &TableSchema) -> String {
        let suffix = self.cluster.as_ref().map_or("", |_| "_local");
        format!("{}{suffix}", table.name)
    }

    /// Runs `{verb} {rest}` on the whole cluster where a Keeper allows it, and otherwise here.
    pub fn everywhere(&self, verb: &str, rest: &str) -> Result<()> {
        if let Some(cluster) = &self.cluster {
            let outcome = self
                .connection
                .execute(&format!("{verb} ON CLUSTER `{cluster}` {rest}"));
            let complaint = (outcome.as_ref().err()).and_then(|e| e.downcast_ref::<ServerError>());
            if !(complaint.and_then(|c| c.code)).is_some_and(|code| NO_KEEPER.contains(&code)) {
                return outcome;
            }
        }
        self.connection.execute(&format!("{verb} {rest}"))
    }

    /// Whether the server has every table.
    pub fn has_tables(&self) -> Result<bool> {
        let sql = "SELECT name FROM system.tables WHERE database = 'profiler'";
        let found: Vec<String> = self.connection.all(sql)?;
        let tables = (TABLES.iter()).flat_map(|table| [table.name.into(), self.local(table)]);
        let views = TABLES.into_iter().filter(|table| table.view.is_some());
        let mut wanted = tables.chain(views.map(view_of));
        Ok(wanted.all(|name| found.contains(&name)))
    }

    /// Whether the server has turned our engines into shared ones, as ClickHouse Cloud does.
    pub fn is_shared(&self) -> Result<bool> {
        let engines: Vec<String> = self.connection.all(&format!(
            "SELECT engine FROM system.tables WHERE database = 'profiler' AND name = '{}'",
            self.local(&WINDOWS)
        ))?;
        Ok(engines.iter().any(|engine| engine.starts_with("Shared")))
    }

    /// Adds what is missing. What is stored gets its [summaries](super::summaries) afterwards.
    ///
    /// Returns the version of the tables, which is above ours if a newer release has been here.
    pub fn migrate(&self) -> Result<u32> {
        let sql = "SELECT name, engine FROM system.tables WHERE database = 'profiler'";
        let tables: Vec<(String, String)> = self.connection.all(sql)?;
        let sql = "SELECT table, name FROM system.columns WHERE database = 'profiler'";
        let columns = HashSet::<(String, String)>::from_iter(self.connection.all(sql)?);
        let engine = |name: &str| tables.iter().find(|table| table.0 == name).map(|t| &*t.1);
        if let Some(engine) = engine("windows") {
            let is_spread = engine == "Distributed";
            let advice = if is_spread { "with" } else { "without" };
            ensure!(
                is_spread == self.cluster.is_some(),
                "its tables were made {advice} --cluster, so start {advice} it"
            );
        }
        if tables.is_empty() {
            self.everywhere("CREATE DATABASE IF NOT EXISTS profiler", "")?;
        }
        for table in TABLES {
            let mut forms = vec![(self.local(table), self.storage(table), self.is_modern)];
            if let Some(cluster) = &self.cluster {
                let spread = format!("Distributed(`{cluster}`, profiler, {}, shard)", forms[0].0);
                forms.push((table.name.to_owned(), spread, false));
            }
            for (name, storage, has_codecs) in forms {
                let codec = if has_codecs { " CODEC(ZSTD(3))" } else { "" };
                let is_missing = |column: &str| !columns.contains(&(name.clone(), column.into()));
                let missing = (table.columns().filter(|(column, _)| is_missing(column)))
                    .map(|(column, kind)| format!("{column} {kind}{codec}"));
                let missing: Vec<_> = missing.collect();
                if engine(&name).is_none() {
                    let verb = format!("CREATE TABLE IF NOT EXISTS profiler.{name}");
                    let rest = format!("({}) ENGINE = {storage}", missing.join(", "));
                    self.everywhere(&verb, &rest)?;
                } else if !missing.is_empty() {
                    let guard = if self.is_modern { " IF NOT EXISTS" } else { "" };
                    let adds = missing.iter().map(|it| format!("ADD COLUMN{guard} {it}"));
                    let verb = format!("ALTER TABLE profiler.{name}");
                    self.everywhere(&verb, &Vec::from_iter(adds).join(", "))?;
                }
            }
            if engine(&view_of(table)).is_none() {
                self.create_view(table)?;
            }
        }
        if engine("versions").is_none() {
            self.connection.execute(
                "CREATE TABLE IF NOT EXISTS profiler.versions (version UInt32) \
                 ENGINE = MergeTree ORDER BY version",
            )?;
        }
        let found: u32 = self
            .connection
            .one("SELECT max(version) FROM profiler.versions")?;
        Ok(found.max(VERSION))
    }

    fn create_view(&self, table: &TableSchema) -> Result<()> {
        let Some((columns, rest)) = table.view else {
            return Ok(());
        };
        let (view, to, from) = (view_of(table), self.local(table), self.local(&WINDOWS));
        // Without it, a node that may only insert would need the right to read too.
        let rights = match self.has_definers {
            true => "DEFINER = CURRENT_USER SQL SECURITY DEFINER",
            false => "",
        };
        self.everywhere(
            &format!("CREATE MATERIALIZED VIEW IF NOT EXISTS profiler.{view}"),
            &format!("TO profiler.{to} {rights} AS SELECT {columns} FROM profiler.{from} {rest}"),
        )
    }

    fn storage(&self, table: &TableSchema) -> String {
        let path = format!("'/clickhouse/tables/{{shard}}/profiler/{}'", table.name);
        let (prefix, mut arguments) = match self.is_replicated {
            true => ("Replicated", vec![&*path, "'{replica}'"]),
            false => ("", Vec::new()),
        };
        let (engine, column) = match table.merging {
            Merging::Any => ("Replacing", None),
            Merging::Highest(column) => ("Replacing", Some(column)),
            Merging::Sum(column) => ("Summing", Some(column)),
        };
        arguments.extend(column);
        let is_daily = table.is_daily();
        let partitions = if is_daily { "PARTITION BY day " } else { "" };
        let expiry = match self.is_modern && is_daily {
            true => ", ttl_only_drop_parts = 1, materialize_ttl_recalculate_only = 1",
            false => "",
        };
        let blocks = match self.is_modern && table.is_read_in_runs {
            true => ", min_compress_block_size = 1048576",
            false => "",
        };
        format!(
            "{prefix}{engine}MergeTree({}) {partitions}ORDER BY {} \
             SETTINGS index_granularity = {}{expiry}{blocks}",
            arguments.join(", "),
            table.key,
            table.granularity
        )
    }
}

fn view_of(table: &TableSchema) -> String {
    format!("{}_of_windows", table.name)
}
