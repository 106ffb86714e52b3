//! The parts of requests: into messages for a client, and out of them for the server.

use crate::query::{BadQuery, Keys, Limit, Selection};
use crate::server::wire;
use crate::{export, query};

const DEFAULT_ROWS: u32 = 20;

pub fn selection_of(selection: Option<wire::Selection>) -> Selection {
    selection.unwrap_or_default().into()
}

pub fn limit_of(rows: u32) -> Limit {
    Limit::rows(if rows == 0 { DEFAULT_ROWS } else { rows } as usize)
}

pub fn keys_of(mut keys: Vec<String>) -> Result<Keys, BadQuery> {
    if keys.len() > query::MAX_KEYS {
        let (count, most) = (keys.len(), query::MAX_KEYS);
        return Err(BadQuery(format!(
            "keys: {count} are over the limit of {most}"
        )));
    }
    keys.iter().try_for_each(|key| query::check_key(key))?;
    keys.sort_unstable();
    keys.dedup();
    match keys.is_empty() {
        true => Ok(Keys::All),
        false => Ok(Keys::Only(keys)),
    }
}

pub fn sort_of(number: i32) -> Result<query::Sort, BadQuery> {
    Ok(match known("sort", number)? {
        wire::Sort::Unspecified | wire::Sort::Self_ => query::Sort::Own,
        wire::Sort::Total => query::Sort::Total,
    })
}

/// A value from a newer client is refused, where prost would take it for the default.
pub fn known<E: TryFrom<i32>>(field: &str, number: i32) -> Result<E, BadQuery> {
    E::try_from(number)
        .map_err(|_| BadQuery(format!("{field}: this release has no value {number}")))
}

impl From<wire::Selection> for Selection {
    fn from(selection: wire::Selection) -> Self {
        Self {
            since: selection.since,
            until: selection.until,
            event: selection.event,
            matchers: selection.r#where,
            focus: [vec![selection.focus], selection.more_focus].concat(),
            ignore: [vec![selection.ignore], selection.more_ignore].concat(),
            frames: selection.frames,
            show: selection.show,
            hide: selection.hide,
            exact: selection.exact,
        }
    }
}

impl From<Selection> for wire::Selection {
    fn from(selection: Selection) -> Self {
        let (mut focus, mut ignore) = (selection.focus.into_iter(), selection.ignore.into_iter());
        Self {
            since: selection.since,
            until: selection.until,
            event: selection.event,
            r#where: selection.matchers,
            focus: focus.next().unwrap_or_default(),
            ignore: ignore.next().unwrap_or_default(),
            more_focus: focus.collect(),
            more_ignore: ignore.collect(),
            frames: selection.frames,
            show: selection.show,
            hide: selection.hide,
            exact: selection.exact,
        }
    }
}

impl From<wire::Base> for query::Base {
    fn from(base: wire::Base) -> Self {
        Self {
            since: base.since,
            until: base.until,
            matchers: base.r#where,
        }
    }
}

impl From<query::Base> for wire::Base {
    fn from(base: query::Base) -> Self {
        Self {
            since: base.since,
            until: base.until,
            r#where: base.matchers,
        }
    }
}

impl From<wire::DiffRequest> for wire::ExportProfileRequest {
    fn from(request: wire::DiffRequest) -> Self {
        Self {
            selection: request.selection,
            format: 0,
            base: request.base,
            absolute: request.absolute,
            limit: request.limit,
            sort: request.sort,
            by: request.by,
            fail_above_percent: request.fail_above_percent,
        }
    }
}

impl From<wire::ExportProfileRequest> for wire::DiffRequest {
    fn from(request: wire::ExportProfileRequest) -> Self {
        Self {
            selection: request.selection,
            base: request.base,
            absolute: request.absolute,
            limit: request.limit,
            sort: request.sort,
            by: request.by,
            fail_above_percent: request.fail_above_percent,
        }
    }
}

impl From<wire::Format> for export::Format {
    fn from(format: wire::Format) -> Self {
        match format {
            wire::Format::Unspecified | wire::Format::Pprof => Self::Pprof,
            wire::Format::Folded => Self::Folded,
            wire::Format::Svg => Self::Svg,
            wire::Format::Html => Self::Html,
            wire::Format::Jsonl => Self::Jsonl,
        }
    }
}

impl From<export::Format> for wire::Format {
    fn from(format: export::Format) -> Self {
        match format {
            export::Format::Pprof => Self::Pprof,
            export::Format::Folded => Self::Folded,
            export::Format::Svg => Self::Svg,
            export::Format::Html => Self::Html,
            export::Format::Jsonl => Self::Jsonl,
        }
    }
}
