//! The page as one HTML document: empty for the server to send, or with a profile embedded.
//!
//! The document loads nothing. Its policy admits only its own script and style, by their hashes,
//! and a profile is inert JSON in which no `<` appears.

mod call_tree;
mod data;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{SHA256, digest};

use super::column::joined_as;
use super::sides::Sides;
use crate::profile::{Profile, WAITS};
use crate::query::Measure;

pub use data::PageData;

macro_rules! modules {
    ($($name:literal)*) => {
        [$(include_str!(concat!("../../../page/src/", $name, ".js"))),*]
    };
}

/// Each comes after those that it imports.
const MODULES: &[&str] = &modules!(
    "format" "unit" "dom" "pointer" "asker" "view" "pin" "lines" "builds" "profile" "measure"
    "matchers" "own-threads" "daemon" "application" "embedded" "tooltip" "colours" "layout" "details" "flame"
    "filters" "table" "source" "neighbours" "chart" "changes" "timeline" "account" "nodes" "results" "controls" "main"
);
const STYLE: &str = include_str!("../../../page/page.css");
const BODY: &str = include_str!("../../../page/body.html");
const ICON: &str = include_str!("../../../page/icon.svg");

/// A file cannot import modules from beside it, so they are joined into one. That holds as long as
/// no two declare the same name at their top level, and no import renames.
static SCRIPT: LazyLock<String> = LazyLock::new(|| {
    let mut in_import = false;
    let lines = MODULES.iter().flat_map(|text| text.lines());
    let kept = lines.filter(|line| {
        let is_import = in_import || line.starts_with("import ");
        in_import = is_import && !line.ends_with(';');
        !is_import && !line.starts_with("/** @import ")
    });
    kept.flat_map(|line| [line, "\n"]).collect()
});

/// The page that asks a server for its data.
pub static SERVED_PAGE: LazyLock<String> = LazyLock::new(|| start("'self'") + &end());

pub(super) fn write(sides: Sides, out: &mut dyn Write) -> io::Result<()> {
    let (profile, base, notes) = (sides.profile, sides.base, sides.notes);
    let mut data = PageData::new(profile, base.map(|(base, _)| base), sides.waits);
    data.notes.extend_from_slice(notes);
    data.absolute = base.is_some_and(|(base, scale)| scale != Measure::Share.scale(profile, base));
    write_document([data], out)
}

/// Writes the sources of a capture. Those that measure time share a graph, and each of the others
/// has its own, since its values are in a unit of its own. `profiles` has their counters.
pub(super) fn write_all(
    sources: &[&Profile],
    profiles: &[Profile],
    out: &mut dyn Write,
) -> io::Result<()> {
    let is_timed = |source: &&Profile| source.header.event.measures_time();
    let timed = Vec::from_iter(sources.iter().copied().filter(is_timed));
    let joined = (timed.len() > 1).then(|| joined_as(&timed, Profile::clone));
    let mut graphs = sources.to_vec();
    if let Some((joined, first)) = joined.as_ref().zip(sources.iter().position(is_timed)) {
        graphs.retain(|source| !is_timed(source));
        graphs.insert(first, joined);
    }
    let data = graphs.iter().map(|graph| {
        let waits = graph.counters(profiles).find(|(name, _)| *name == WAITS);
        PageData::new(graph, None, waits.map(|(_, waits)| waits))
    });
    write_document(data, out)
}

/// The page opens with the first.
fn write_document<'a>(
    profiles: impl IntoIterator<Item = PageData<'a>>,
    out: &mut dyn Write,
) -> io::Result<()> {
    out.write_all(start("'none'").as_bytes())?;
    for data in profiles {
        out.write_all(br#"<script type="application/json">"#)?;
        serde_json::to_writer(ScriptEscaper(out), &data)?;
        out.write_all(b"</script>\n")?;
    }
    out.write_all(end().as_bytes())
}

/// `servers` is what the page may connect to.
fn start(servers: &str) -> String {
    // Browsers hash the text once its line ends are normalized.
    let hash =
        |text: &str| BASE64_STANDARD.encode(digest(&SHA256, text.replace('\r', "").as_ref()));
    let (script, style, icon) = (hash(&SCRIPT), hash(STYLE), BASE64_STANDARD.encode(ICON));
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'sha256-{script}'; style-src 'sha256-{style}'; img-src data:; connect-src {servers}; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>profiler</title>
<link rel="icon" href="data:image/svg+xml;base64,{icon}">
<style>{STYLE}</style>
{BODY}"#
    )
}

fn end() -> String {
    format!("<script type=\"module\">{}</script>\n</html>\n", *SCRIPT)
}

/// Escapes each `<` of JSON, where it can stand only in a string, so that no name ends the element.
struct ScriptEscaper<'a>(&'a mut dyn Write);

impl Write for ScriptEscaper<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for (at, piece) in bytes.split(|&byte| byte == b'<').enumerate() {
            if at > 0 {
                self.0.write_all(br"\u003c")?;
            }
            self.0.write_all(piece)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
