//! Finds the script on an interpreter's command line. Code or the value of an option may be a secret,
//! so a word is used only where the interpreter's own syntax puts the script.

/// The options of one interpreter. Short ones may share a word, up to one that has a value.
pub struct Syntax {
    /// Those that are given the program itself.
    pub code: &'static str,
    /// Those whose value is the rest of their word, or else the next word. That of the first is the script.
    pub script: &'static str,
    pub valued: &'static str,
    /// Those whose value can only be the rest of their word.
    pub attached: &'static str,
    /// The long ones that have no value, or have it after `=`, by how they start.
    pub switches: &'static [&'static str],
}

/// Whether a program has this name, or that with a version.
pub fn is_called(program: &str, name: &str) -> bool {
    let version = program.strip_prefix(name);
    version.is_some_and(|it| it.chars().all(|c| c.is_ascii_digit() || c == '.'))
}

pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Syntax {
    /// The name of the script, given the words after the interpreter's own.
    pub fn script<'a>(&self, words: &[&'a str]) -> Option<&'a str> {
        let mut words = words.iter().copied();
        loop {
            let word = words.next().filter(|word| !["", "-"].contains(word))?;
            let Some(letters) = word.strip_prefix('-') else {
                return Some(base_name(word));
            };
            if let Some(long) = letters.strip_prefix('-') {
                self.switches.iter().find(|it| long.starts_with(**it))?;
                continue;
            }
            let kinds = [self.code, self.script, self.valued, self.attached];
            let has_value = |letter: char| kinds.iter().any(|kind| kind.contains(letter));
            let Some((option, value)) = letters.find(has_value).map(|at| letters[at..].split_at(1))
            else {
                continue;
            };
            if self.code.contains(option) {
                return None;
            } else if self.script.contains(option) {
                return Some(value)
                    .filter(|it| !it.is_empty())
                    .or(words.next())
                    .map(base_name);
            } else if self.valued.contains(option) && value.is_empty() {
                words.next();
            }
        }
    }
}
