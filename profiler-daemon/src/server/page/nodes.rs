//! The page's list of a fleet's nodes.

use axum::{Extension, Json};
use jiff::Timestamp;
use serde::Serialize;

use crate::fleet::store::{Losses, Node};
use crate::server::caller::Caller;
use crate::server::refusal::Refusal;

#[derive(Serialize)]
pub struct PageNode {
    name: String,
    version: String,
    heard: Timestamp,
    is_silent: bool,
    lag_seconds: f64,
    lost: u64,
    recorded: u64,
}

pub async fn list(Extension(caller): Extension<Caller>) -> Result<Json<Vec<PageNode>>, Refusal> {
    let fleet = caller.daemon.fleet.as_ref();
    let fleet = fleet.ok_or_else(|| Refusal::Unable("only a fleet has nodes".to_owned()))?;
    let store = fleet.store.clone();
    let nodes = caller.query(move |_| Ok(store.nodes()?)).await?;
    let now = Timestamp::now();
    let row = |(node, Losses { lost, recorded }): (Node, Losses)| PageNode {
        heard: now - node.silence,
        is_silent: node.is_silent(),
        lag_seconds: node.lag.as_secs_f64(),
        name: node.name,
        version: node.version,
        lost,
        recorded,
    };
    Ok(Json(nodes.into_iter().map(row).collect()))
}
