//! The files that hold some DWARF, and what is found in them.

use std::cell::OnceCell;
use std::rc::Rc;

use super::super::image::Image;
use super::directory::Directory;
use super::split::SplitFile;

/// A function and a position in it. What is unknown is empty, or 0.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub function: String,
    pub file: String,
    pub line: u32,
    /// As in [`Line`](crate::profile::Line).
    pub start_line: u32,
}

/// Those of a file's own DWARF and of its shared DWARF, once they have been read.
pub(super) type Directories = [OnceCell<Rc<Directory>>; 2];

/// The files of some DWARF, mapped for one request.
pub struct Images {
    pub(super) own: Image,
    pub(super) shared: Option<Image>,
    pub(super) split: Vec<Rc<SplitFile>>,
    pub(super) has_skeletons: bool,
    pub(super) directories: Rc<Directories>,
}
