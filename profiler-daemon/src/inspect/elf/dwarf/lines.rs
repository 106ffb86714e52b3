//! A unit's table of lines.

use std::ops::Range;
use std::path::PathBuf;

use super::units::{DwarfUnit, Sections};

/// It holds from its address to that of the next.
#[derive(Clone, Copy)]
pub struct LineRow {
    pub address: u64,
    pub file: u32,
    pub line: u32,
}

/// Rows of adjacent code, by rising address. The last one only marks the end.
pub struct Sequence(pub Vec<LineRow>);

impl Sequence {
    pub fn addresses(&self) -> Range<u64> {
        self.0[0].address..self.0[self.0.len() - 1].address
    }

    /// Of several rows at one address, the last one counts.
    pub fn row(&self, address: u64) -> Option<LineRow> {
        let next = self.0.partition_point(|row| row.address <= address);
        self.0[..next].last().copied()
    }
}

impl<'a> DwarfUnit<'a> {
    pub fn sequence(&self, address: u64) -> Option<&Sequence> {
        let all = self.sequences.get_or_init(|| self.read_lines());
        let next = all.partition_point(|it| it.addresses().start <= address);
        (all[..next].last()).filter(|it| it.addresses().contains(&address))
    }

    fn read_lines(&self) -> Vec<Sequence> {
        let (mut all, mut open) = (Vec::new(), Vec::new());
        let mut rows = self.parsed.line_program.clone().map(|it| it.rows());
        while let Some(Ok(Some((_, row)))) = rows.as_mut().map(|rows| rows.next_row()) {
            open.push(LineRow {
                address: row.address(),
                file: row.file_index() as u32,
                line: row.line().map_or(0, |line| line.get() as u32),
            });
            if row.end_sequence() {
                // Linkers leave the lines of discarded functions in place, at address 0.
                let rows = Some(std::mem::take(&mut open)).filter(|it| it[0].address != 0);
                all.extend(rows.map(Sequence));
            }
        }
        all.retain(|it| !it.addresses().is_empty());
        all.sort_by_key(|it| it.addresses().start);
        all
    }

    /// The path of the file with this number.
    pub fn file(&self, number: u64, sections: &Sections<'a>) -> Option<String> {
        let header = self.parsed.line_program.as_ref()?.header();
        let file = header.file(number)?;
        // Folder 0 is that of the compilation.
        let folder = (file.directory(header)).filter(|_| file.directory_index() != 0);
        let text = |value| sections.attr_string(&self.parsed, value).ok();
        let parts = [
            self.parsed.comp_dir,
            folder.and_then(text),
            text(file.path_name()),
        ];
        let parts = (parts.into_iter().flatten()).map(|part| part.to_string_lossy().into_owned());
        Some(PathBuf::from_iter(parts).to_string_lossy().into())
    }
}
