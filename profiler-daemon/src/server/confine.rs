//! What a user without a grant sees of history and status: their own samples, and of the rest of
//! the host no more than `/metrics` tells anyone.

use jiff::ZonedDateTime;

use super::daemon::DaemonStatus;
use crate::profile::{Frame, FrameKind, Ledger, Profile};
use crate::query::{BadQuery, Query, Selection};

/// Adds conditions. Since all must hold, none of the caller's own can undo them.
pub fn confine_query(query: &Query, uid: u32) -> Result<Query, BadQuery> {
    let own = Selection {
        matchers: vec![format!("uid={uid}"), "private=".to_owned()],
        ..Selection::default()
    };
    let mut query = query.clone();
    (query.matchers).extend(own.resolve(&ZonedDateTime::now())?.matchers);
    Ok(query)
}

/// Replaces the host's ledger with one of these samples alone. Nothing is known of a lost sample,
/// so the note that is returned says only that there were some.
pub fn confine_ledger(profile: &mut Profile) -> Option<String> {
    let host = &profile.header.ledger;
    let falls_short = !host.lost.is_empty() || host.throttled_ticks > 0;
    let is_scaled = host.multiplexed > 0;
    let mut own = Ledger::default();
    let truncated = Frame::truncated();
    for sample in &profile.samples {
        own.recorded += sample.count;
        // An answer without stacks cannot tell how far they were walked.
        match profile.stack(sample.stack).next() {
            None => {}
            Some(root) if **root == truncated => own.walks.cut("withheld", sample.count),
            Some(root) if root.kind == FrameKind::Kernel => own.walks.kernel_only += sample.count,
            Some(_) => own.walks.whole += sample.count,
        }
    }
    own.fired = own.recorded;
    // Whose samples were scaled is not kept, so any of these may have been.
    own.multiplexed = if is_scaled { own.recorded } else { 0 };
    profile.header.ledger = own;
    let note =
        "This host lost samples or lowered its frequency in this range; see `profiler status`.";
    falls_short.then(|| note.to_owned())
}

/// Leaves the counts, and takes out the texts that name files, servers or pods.
pub fn confine_status(status: &mut DaemonStatus) {
    let recorder = &mut status.progress.recorder;
    recorder.warnings.clear();
    recorder.other_ledgers.clear();
    status.destinations.clear();
    let problems = &mut status.history.problems;
    problems.fill("History has a problem, which root's `profiler status` describes.".to_owned());
}
