//! How far a destination has come, kept in `DATA_DIR/push/NAME`.
//!
//! The file is one line of a fixed length, overwritten in place, so that it needs no free space and
//! is never half written. A cursor that falls behind only has windows sent again. It belongs to
//! the kind of backend and not to a URL, so a backlog follows a backend that moves.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use tracing::warn;

use crate::history::WindowPosition;
use crate::private;

pub struct Cursor {
    path: PathBuf,
    position: WindowPosition,
    is_failing: bool,
}

impl Cursor {
    /// `end` is where history ends before this daemon has added to it.
    pub fn open(data_dir: &Path, name: &str, end: WindowPosition) -> Self {
        let path = data_dir.join("push").join(name);
        let position = match read(&path) {
            // After a power cut, new windows take the numbers of those that it lost.
            Ok(position) => position.min(end),
            Err(error) if error.kind() == ErrorKind::NotFound => end,
            Err(error) => {
                let path = path.display();
                warn!("cannot read {path}, so {name} gets only new windows: {error}");
                end
            }
        };
        let mut cursor = Self {
            path,
            position,
            is_failing: false,
        };
        cursor.advance(position);
        // A cursor that a power cut left empty would skip the backlog. A failure is logged above.
        for made in cursor.path.ancestors().take(3) {
            let _ = File::open(made).and_then(|file| file.sync_all());
        }
        cursor
    }

    pub fn position(&self) -> WindowPosition {
        self.position
    }

    pub fn advance(&mut self, position: WindowPosition) {
        self.position = position;
        let written = self.write();
        if let (Err(error), false) = (&written, self.is_failing) {
            let path = self.path.display();
            warn!("cannot write {path}, so a restart may repeat or skip windows: {error}");
        }
        self.is_failing = written.is_err();
    }

    fn write(&self) -> io::Result<()> {
        if let Some(folder) = self.path.parent() {
            private::make_folder(folder)?;
        }
        let file = private::file().open(&self.path)?;
        let WindowPosition { partition, number } = self.position;
        // The third number is not used, but the first release skips its backlog if it is missing.
        let line = format!("{partition:020} {number:020} 0000000000\n");
        file.write_all_at(line.as_bytes(), 0)?;
        file.set_len(line.len() as u64)
    }
}

fn read(path: &Path) -> io::Result<WindowPosition> {
    let text = fs::read_to_string(path)?;
    let parse = || {
        let mut words = text.split_whitespace();
        Some(WindowPosition {
            partition: words.next()?.parse().ok()?,
            number: words.next()?.parse::<u32>().ok()?.into(),
        })
    };
    parse().ok_or_else(|| io::Error::other("it does not start with two numbers"))
}
