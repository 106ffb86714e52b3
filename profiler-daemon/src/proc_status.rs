//! `/proc/TID/status`, as it was at one moment. The thread's name in it may be any bytes.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;

pub struct ProcStatus {
    text: String,
    /// The file's owner: the thread's effective user, or root if the process is undumpable.
    pub owner: u32,
}

impl ProcStatus {
    /// `None` if the thread is gone.
    pub fn read(tid: impl std::fmt::Display) -> Option<Self> {
        let (mut file, mut bytes) = (File::open(format!("/proc/{tid}/status")).ok()?, Vec::new());
        file.read_to_end(&mut bytes).ok()?;
        Some(Self {
            text: String::from_utf8_lossy(&bytes).into_owned(),
            owner: file.metadata().ok()?.uid(),
        })
    }

    /// The rest of the line with this key, such as `State`.
    pub fn field(&self, key: &str) -> Option<&str> {
        let mut lines = self.text.lines();
        Some(
            lines
                .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?
                .trim(),
        )
    }

    /// The decimal numbers that a field begins with.
    pub fn numbers(&self, key: &str) -> impl Iterator<Item = u64> + use<'_> {
        let words = self.field(key).unwrap_or_default().split_whitespace();
        words.map_while(|word| word.parse().ok())
    }

    /// A set of signals or of capabilities.
    pub fn mask(&self, key: &str) -> Option<u64> {
        u64::from_str_radix(self.field(key)?, 16).ok()
    }

    /// The real, effective, saved and file system id of `Uid` or `Gid`, if they are all the same.
    pub fn only_id(&self, key: &str) -> Option<u32> {
        let mut ids = self.numbers(key);
        let first = ids.next()?;
        ids.all(|id| id == first).then_some(first as u32)
    }
}

#[test]
fn a_field_is_found_by_its_whole_key() {
    let text =
        "Name:\tUid: 9\nUid:\t7\t7\t7\t7\nGid:\t7\t0\t7\t7\nRssAnon:\t  12 kB\nCapPrm:\t00a0\n";
    let (text, owner) = (text.to_owned(), 0);
    let status = ProcStatus { text, owner };
    assert_eq!(["Uid", "Gid"].map(|it| status.only_id(it)), [Some(7), None]);
    assert_eq!(Vec::from_iter(status.numbers("RssAnon")), [12]);
    assert_eq!(
        (status.mask("CapPrm"), status.field("Rss")),
        (Some(0xa0), None)
    );
}
