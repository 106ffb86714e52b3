//! The parts of requests: into messages for a client, and out of them for the server.

use crate::server::wire;
use crate::{export, query};

impl From<wire::Selection> for query::Selection {
    fn from(selection: wire::Selection) -> Self {
        Self {
            since: selection.since,
            until: selection.until,
            event: selection.event,
            matchers: selection.r#where,
            focus: selection.focus,
            ignore: selection.ignore,
        }
    }
}

impl From<query::Selection> for wire::Selection {
    fn from(selection: query::Selection) -> Self {
        Self {
            since: selection.since,
            until: selection.until,
            event: selection.event,
            r#where: selection.matchers,
            focus: selection.focus,
            ignore: selection.ignore,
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

impl From<wire::Sort> for query::Sort {
    fn from(sort: wire::Sort) -> Self {
        match sort {
            wire::Sort::Unspecified | wire::Sort::Self_ => Self::Own,
            wire::Sort::Total => Self::Total,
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
