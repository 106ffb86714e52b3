//! What the tables say of each node.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::connection::SqlConnection;
use super::sql;
use crate::fleet::reported::{LONGEST_WINDOW, LOOK_BACK, LatestWindow};
use crate::fleet::store::{LISTED_FOR, LOSSES_OF, Losses, Node};
use crate::profile::Event;

const MAX_NODES: usize = 200_000;

/// Sorted by name. Silences are by the server's clock, which also stamped the arrivals.
pub fn list(connection: &SqlConnection) -> Result<Vec<Node>> {
    type Row = (String, String, u32, u64, Vec<u32>, Vec<u64>);
    let rows: Vec<Row> = connection.all(&format!(
        "SELECT node, argMax(release, heard), toUInt32(now()), max(until), \
         groupArray(toUInt32(heard)), groupArray(seconds) FROM profiler.nodes FINAL \
         WHERE day >= today() - 2 AND heard > now() - {} \
         GROUP BY node ORDER BY node LIMIT {MAX_NODES}",
        LISTED_FOR.as_secs()
    ))?;
    let node = |(name, version, now, until, arrivals, lengths): Row| {
        let heard = arrivals.iter().copied().max().unwrap_or(0);
        // Its very last window may have been cut short.
        let recent = arrivals
            .iter()
            .zip(lengths)
            .filter(|(at, _)| heard - **at <= 60);
        Node {
            name,
            version,
            silence: Duration::from_secs(now.saturating_sub(heard).into()),
            lag: Duration::from_secs(heard.into()).saturating_sub(Duration::from_nanos(until)),
            window: Duration::from_secs(recent.map(|(_, length)| length).max().unwrap_or(0)),
        }
    };
    Ok(rows.into_iter().map(node).collect())
}

pub fn with_losses(connection: &SqlConnection) -> Result<Vec<(Node, Losses)>> {
    let now = Timestamp::now();
    let rows: Vec<(String, u64, u64)> = connection.all(&format!(
        "SELECT node, sum(arraySum(lost_counts)), sum(recorded) FROM profiler.windows FINAL \
         WHERE {} GROUP BY node LIMIT {MAX_NODES}",
        windows_of(&Event::default(), [now - LOSSES_OF, now])
    ))?;
    let losses = (rows.into_iter()).map(|(node, lost, recorded)| (node, Losses { lost, recorded }));
    let losses = HashMap::<_, _>::from_iter(losses);
    let with = |node: Node| {
        let own = losses.get(&node.name).copied().unwrap_or_default();
        (node, own)
    };
    Ok(list(connection)?.into_iter().map(with).collect())
}

pub fn latest_windows(
    connection: &SqlConnection,
    event: &Event,
) -> Result<Vec<(String, LatestWindow)>> {
    let now = Timestamp::now();
    let rows: Vec<(String, u64, u64, u64)> = connection.all(&format!(
        "SELECT node, max(start), max(start + duration), max(duration) FROM profiler.windows \
         WHERE {} GROUP BY node LIMIT {MAX_NODES}",
        windows_of(event, [now - LOOK_BACK, now + LONGEST_WINDOW])
    ))?;
    let latest = |(node, start, end, longest)| {
        (
            node,
            LatestWindow {
                start,
                end,
                longest,
            },
        )
    };
    Ok(rows.into_iter().map(latest).collect())
}

fn windows_of(event: &Event, times: [Timestamp; 2]) -> String {
    let ([since, until], event) = (times.map(sql::nanoseconds), sql::text(event.name()));
    format!("event = {event} AND {}", sql::starting(&(since..until)))
}
