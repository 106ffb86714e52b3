//! Gives their tiers to the windows that the first release has stored, or still sends.

use std::mem::take;

use anyhow::Result;

use super::connection::SqlConnection;
use super::ids::NONE;
use super::lookup;
use super::minutes::PendingMinute;
use super::rows::{Row, SetRows, StackIds};
use super::schema::{LABEL_COLUMNS, TIERS};
use super::tiers::{self, Drawn, TieredWindow};
use super::{sql, sums};
use crate::profile::{Labels, StackId};
use crate::query::Weight;

/// Nodes are taken together until they have this many rows.
const ROWS_AT_ONCE: u64 = 2_000_000;
const DRAWN_AT_ONCE: usize = 100_000;

/// A window's node, event, id and start.
type Identity = (String, String, u64, u64);
/// The values of [`LABEL_COLUMNS`], and the keys and values of the others. Each has every set's.
type LabelColumns = (Vec<Vec<String>>, Vec<Vec<String>>, Vec<Vec<String>>);
/// The paths, stacks, leaves, counts and values. Each has an array for every set.
type RowColumns = Vec<Vec<Vec<u64>>>;

/// The minutes are of one day.
pub fn add_tiers(connection: &SqlConnection, minutes: &[PendingMinute]) -> Result<()> {
    let from = format!(
        "FROM profiler.windows WHERE {} AND tiered = 0",
        sums::selecting(minutes)
    );
    let sql = format!("SELECT node, sum(arraySum(set_rows)) {from} GROUP BY node ORDER BY node");
    let mut nodes = connection
        .all::<(String, u64)>(&sql)?
        .into_iter()
        .peekable();
    let (mut batch, mut rows) = (Vec::new(), 0);
    while let Some((node, own)) = nodes.next() {
        batch.push(node);
        rows += own;
        if rows >= ROWS_AT_ONCE || nodes.peek().is_none() {
            let nodes = sql::among_texts("node", &take(&mut batch));
            let drawn = draw(connection, &format!("{from} AND {nodes}"))?;
            let start = sql::start_of(minutes[0].number);
            insert(connection, &sql::days(&(start..start + 1)), &drawn)?;
            rows = 0;
        }
    }
    Ok(())
}

fn draw(connection: &SqlConnection, from: &str) -> Result<Vec<Drawn>> {
    let sql = format!(
        "SELECT node, event, id, start, [{}], label_keys, label_values, \
         [row_path, row_stack, row_leaf, row_count, row_value] {from}",
        LABEL_COLUMNS.join(", ")
    );
    let mut drawn = Vec::new();
    connection.each(
        &sql,
        Some(256),
        |window: (Identity, LabelColumns, RowColumns)| {
            let ((node, event, id, start), labels, rows) = window;
            let labels = Vec::from_iter((0..labels.1.len()).map(|set| labels_of(&labels, set)));
            let sets = labels.iter().enumerate().map(|(set, labels)| SetRows {
                labels,
                rows: (0..).map_while(|at| row_of(&rows, set, at)).collect(),
            });
            let (node, event) = (&*node, &*event);
            let window = TieredWindow {
                node,
                event,
                id,
                start,
            };
            drawn.extend(tiers::draw(window, &Vec::from_iter(sets)));
        },
    )?;
    Ok(drawn)
}

fn labels_of((columns, keys, values): &LabelColumns, set: usize) -> Labels {
    let known = LABEL_COLUMNS.iter().zip(columns);
    let known = known.filter_map(|(&key, values)| Some((key, values.get(set)?.as_str())));
    let [keys, values] = [keys, values].map(|it| it.get(set).into_iter().flatten());
    let others = keys.zip(values).map(|(key, value)| (&**key, &**value));
    known.chain(others).collect()
}

fn row_of(columns: &RowColumns, set: usize, at: usize) -> Option<Row> {
    let get = |column: usize| columns.get(column)?.get(set)?.get(at).copied();
    let (count, value) = (get(3)?, get(4)?);
    Some(Row {
        ids: StackIds {
            path: get(0)?,
            stack: get(1)?,
            leaf: get(2)?,
            function: NONE,
        },
        weight: Weight { count, value },
        stack: StackId(0),
    })
}

fn insert(connection: &SqlConnection, days: &str, drawn: &[Drawn]) -> Result<()> {
    let chain = |drawn: &Drawn| (drawn.row.ids.path, Some(drawn.row.ids.stack));
    let wanted = lookup::distinct(drawn.iter().map(chain));
    let chains = lookup::read_chains(connection, days, &wanted)?;
    for drawn in drawn.chunks(DRAWN_AT_ONCE) {
        let mut rows = Vec::new();
        for drawn in drawn {
            let StackIds { stack, leaf, .. } = drawn.row.ids;
            // Callers that are lost become one frame that is not known.
            let lost = if stack == NONE { &[][..] } else { &[NONE] };
            let callers = chains.get(&chain(drawn)).map_or(lost, |it| it);
            let leaf = Some(leaf).filter(|&leaf| leaf != NONE);
            let frames = Vec::from_iter(callers.iter().copied().chain(leaf));
            drawn.write(frames.into_iter(), &mut rows);
        }
        connection.insert(&TIERS, &rows)?;
    }
    Ok(())
}

#[cfg(all(test, feature = "kernel"))]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::fleet::clickhouse::Store;
    use crate::fleet::store::tests::{push, store_all, time};
    use crate::http_client::{Remote, Url};
    use crate::query::synthetic::{profile_of, starting};

    /// A node that is upgraded may send a window again which it sent before.
    #[test]
    fn a_window_gets_the_tiers_that_its_node_would_have_given_it() {
        let server = profiler_tests::ClickHouse::start(1);
        let remote = Remote::from(server.url(0).parse::<Url>().unwrap());
        let names = Vec::from_iter((0..400).map(|number| format!("f{number}")));
        let rows = (0..).zip(&names).map(|(at, name)| {
            let frames = ["main", &*names[at / 7], name].into_iter().take(at % 4);
            (&*names[at % 9], frames, 1 + at as u64 % 3)
        });
        let mut window = starting(profile_of(rows), time(0));
        window.labels[0] = [("comm", "a"), ("team", "b")].into_iter().collect();
        store_all(
            &*Store::open(&remote, &Default::default()).unwrap(),
            [push("a", [window])],
        );
        let tiers = || server.sql(0, "SELECT * FROM profiler.tiers FINAL ORDER BY id");
        let of_the_node = tiers();

        server.sql(0, "TRUNCATE TABLE profiler.tiers");
        server.sql(0, "ALTER TABLE profiler.windows DROP COLUMN tiered");
        server.sql(0, "ALTER TABLE profiler.windows ADD COLUMN tiered UInt8");
        let minute = PendingMinute {
            number: time(0).as_second() as u32 / 60,
            arrivals: 1,
            stamp: 0,
            quiet: Duration::ZERO,
        };
        add_tiers(&SqlConnection::new(&remote).unwrap(), &[minute]).unwrap();
        assert!(of_the_node.lines().count() > 10);
        assert_eq!(tiers(), of_the_node);
    }
}
