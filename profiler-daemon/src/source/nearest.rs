//! Tells a user which names they may have meant.

use super::BadSource;

const MOST_NAMED: usize = 5;
/// So few are simply all listed, the nearest first.
const FEW: usize = 16;

/// `rest` ends the message.
pub fn unknown<'a>(
    what: &str,
    name: &str,
    known: impl IntoIterator<Item = &'a str>,
    rest: &str,
) -> BadSource {
    let likeness = |other: &str| {
        let holds = other.contains(name) || name.contains(other);
        strsim::normalized_damerau_levenshtein(name, other) + f64::from(u8::from(holds))
    };
    let mut known: Vec<_> = known.into_iter().map(|it| (likeness(it), it)).collect();
    known.sort_by(|a, b| b.0.total_cmp(&a.0));
    if known.len() > FEW {
        known.truncate(MOST_NAMED);
    }
    among(what, name, known.iter().map(|(_, it)| *it), rest)
}

/// The same, with the nearest names chosen already.
pub fn among<'a>(
    what: &str,
    name: &str,
    nearest: impl Iterator<Item = &'a str>,
    rest: &str,
) -> BadSource {
    BadSource(match nearest.collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => format!("there is no {what} {name:?}{rest}"),
        some => format!("there is no {what} {name:?}; the nearest are {some}{rest}"),
    })
}
