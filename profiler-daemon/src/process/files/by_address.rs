//! Opens a file that a process has mapped as data, of which no side-band record tells. It blocks.

use std::path::Path;
use std::sync::Arc;

use crate::handle::MappedFile;
use crate::kernel::side_band::Map;
use crate::process::locate::WantedFile;
use crate::process::procfs;

pub struct DataMapping {
    map: Map,
    pub path: Arc<Path>,
    /// Of the address that it was found by.
    pub offset: u64,
}

impl DataMapping {
    pub fn at(pid: u32, address: u64) -> Option<Self> {
        let mut maps = procfs::file_maps(pid, procfs::live_thread(pid)?);
        let map = maps.find(|map| map.end > address)?;
        Some(Self {
            path: map.original_path().into(),
            offset: map.offset.checked_add(address.checked_sub(map.start)?)?,
            map,
        })
    }

    /// The caller chooses the id.
    pub fn open(&self, id: u32) -> Option<MappedFile> {
        let wanted = WantedFile {
            inode: self.map.inode,
            path: Arc::clone(&self.path),
            volume: None,
            mapped: None,
        };
        let (file, root) = wanted.find(Some(&self.map), &[self.map.pid], None)?;
        Some(MappedFile {
            id,
            file: file.into(),
            path: wanted.path,
            root: root.map(|root| root.folder.into()),
        })
    }
}
