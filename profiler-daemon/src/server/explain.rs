//! An explanation as a message, in which each change has the comparison that shows it.

use std::time::Duration;

use anyhow::Result;

use super::answer;
use super::view::Profiles;
use super::wire;
use crate::explain::{self, Change, Shape};
use crate::query::{Detail, Matcher, Query, Selection, shorten, shorten_to};

const DEFAULT_CHANGES: u32 = 10;
/// Each takes several queries.
const MAX_CHANGES: u32 = 50;
/// With these, the paths of all changes fit in one answer.
const MAX_PATH: usize = 200;
const MAX_NAME: usize = 256;

/// `query` is `selection`, resolved. Blocks.
pub fn explain(
    profiles: &Profiles,
    (selection, query): (&Selection, &Query),
    window: Duration,
    limit: u32,
) -> Result<wire::ExplainResponse> {
    let view = profiles.view(query)?;
    let mut summary = answer::read(&view, Detail::totals())?.summary;
    let most = if limit == 0 {
        DEFAULT_CHANGES
    } else {
        limit.min(MAX_CHANGES)
    };
    let found = match query.event.is_resident() {
        true => explain::Explanation::default(),
        false => explain::explain(&*profiles.storage, &view.query, window, most as usize)?,
    };
    summary.notes.extend(found.notes);
    let is_time = query.event.measures_time();
    let messages = |changes: Vec<Change>| {
        changes
            .into_iter()
            .map(|it| message(it, selection, is_time))
            .collect::<Result<_>>()
    };
    Ok(wire::ExplainResponse {
        summary: Some(summary.into()),
        changes: messages(found.changes)?,
        omitted: found.omitted as u64,
        recurring: messages(found.recurring)?,
        step_seconds: found.step.as_secs().try_into().unwrap_or(u32::MAX),
    })
}

fn message(change: Change, selection: &Selection, is_time: bool) -> Result<wire::Change> {
    let rate = |rate: f64| {
        let cores = if is_time { rate / 1e9 } else { 0.0 };
        Some(wire::Rate {
            cores,
            per_second: rate,
        })
    };
    let kind = match (change.recurrence, change.shape) {
        (Some(recurrence), _) if recurrence.period.is_some() => "periodic",
        (Some(_), _) => "bursts",
        (None, Shape::Spike) => "spike",
        (None, Shape::Step) => "step",
        (None, Shape::Climb) => "climb",
    };
    let diff = comparison(&change, selection)?;
    let (growth, cause) = (change.growth(), change.cause);
    let path = cause
        .path
        .iter()
        .skip(cause.path.len().saturating_sub(MAX_PATH));
    let label = |label: explain::Distinction| wire::ChangeLabel {
        key: label.key,
        value: shorten_to(&label.value, MAX_NAME),
        is_new: label.is_new,
    };
    Ok(wire::Change {
        kind: kind.to_owned(),
        service: shorten(&change.service),
        range: Some(change.during.into()),
        growth: rate(growth),
        before: rate(change.from),
        after: rate(change.to),
        share: change.share.map(|share| wire::ShareChange {
            function: shorten(&share.function),
            percent_before: 100.0 * share.from,
            percent_after: 100.0 * share.to,
        }),
        labels: change.labels.into_iter().map(label).collect(),
        function: shorten(&cause.function),
        percent_in_function: 100.0 * cause.part,
        path: path.map(|name| shorten_to(name, MAX_NAME)).collect(),
        branches: Vec::from_iter(cause.branches.iter().map(|(name, part)| wire::Branch {
            function: shorten_to(name, MAX_NAME),
            percent: 100.0 * part.min(1.0),
        })),
        is_even: cause.is_even,
        occurrences: change.recurrence.map_or(1, |it| it.count as u32),
        period_seconds: (change.recurrence.and_then(|it| it.period))
            .map_or(0.0, |it| it.as_secs_f64()),
        command: command(&diff)?,
        diff: Some(diff),
    })
}

fn comparison(change: &Change, selection: &Selection) -> Result<wire::DiffRequest> {
    let mut selection = Selection {
        since: change.after.start.to_string(),
        until: change.after.end.to_string(),
        ..selection.clone()
    };
    let service = Matcher::exactly("service", &change.service)?.text;
    selection.matchers.retain(|matcher| *matcher != service);
    selection.matchers.push(service);
    // Its self time then has what it calls in libraries and the runtime.
    if change.cause.is_application {
        "app".clone_into(&mut selection.frames);
    }
    Ok(wire::DiffRequest {
        selection: Some(selection.into()),
        base: Some(wire::Base {
            since: change.before.start.to_string(),
            until: change.before.end.to_string(),
            r#where: Vec::new(),
        }),
        absolute: change.share.is_none(),
        ..Default::default()
    })
}

/// Each word is quoted for a shell, and none can pass for a flag.
fn command(diff: &wire::DiffRequest) -> Result<String> {
    let (own, base) = (
        Selection::from(diff.selection.clone().unwrap_or_default()),
        diff.base.clone().unwrap_or_default(),
    );
    let flags = [
        ("since", vec![own.since]),
        ("until", vec![own.until]),
        ("base-since", vec![base.since]),
        ("base-until", vec![base.until]),
        ("event", vec![own.event]),
        ("where", own.matchers),
        ("focus", own.focus),
        ("ignore", own.ignore),
        ("frames", vec![own.frames]),
        ("show", own.show),
        ("hide", own.hide),
    ];
    let mut command = String::from("profiler diff");
    command.extend(diff.absolute.then_some(" --absolute"));
    command.extend(own.exact.then_some(" --exact"));
    for (flag, values) in flags {
        for value in values.iter().filter(|value| !value.is_empty()) {
            let joint = if value.starts_with('-') { '=' } else { ' ' };
            command += &format!(" --{flag}{joint}{}", shlex::try_quote(value)?);
        }
    }
    Ok(command)
}
