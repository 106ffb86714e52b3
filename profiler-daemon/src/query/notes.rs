//! The sentences in which a storage says what detail an answer lacks.

use super::detail::OTHER;

/// For a ranking that has only the heaviest stacks.
pub const UNLISTED: &str = "More stacks are left out than were counted; their sum is exact.";
pub const NO_POSITIONS: &str = "Offsets and line numbers are left out.";

pub fn rare_functions() -> String {
    format!("Rare functions are summed up as {OTHER}.")
}

/// For labels that an answer does not have in full, if there are any.
pub fn partial_labels(keys: impl IntoIterator<Item = impl AsRef<str>>) -> Option<String> {
    let keys = (keys.into_iter()).map(|key| key.as_ref().escape_debug().to_string());
    let keys = Vec::from_iter(keys).join(", ");
    (!keys.is_empty()).then(|| format!("These labels are left out or partly {OTHER}: {keys}."))
}
