//! Reads all the symbols of a debug file or an unstripped program, through a child of its own.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::{Result, ensure};

use super::connection::{Connection, Failure};
use super::protocol::{MAX_BUILD_ID, MAX_TEXT, Reply, Request};
use super::spelling::hex;
use crate::budget::MemoryLimit;
use crate::profile::Symbol;

/// What the child may spend on one request.
const CPU_TIME: Duration = Duration::from_secs(30);
/// The most that the symbols of one file may take, each with its name and [`SYMBOL_BYTES`].
const MAX_BYTES: usize = 1 << 30;
const SYMBOL_BYTES: usize = 16;
/// A child within those limits needs fewer than 2,000.
const MAX_ANSWERS: usize = 4096;

/// Yields at least one symbol. Calls block, and the child ends when this is dropped.
pub struct DebugFile {
    /// In lower-case hex.
    pub build_id: String,
    /// How many symbols the child has listed.
    pub count: u64,
    connection: Connection,
    listed: std::vec::IntoIter<Symbol>,
    answers_left: usize,
    bytes: usize,
    /// Where the latest symbol ended.
    end: u32,
}

impl DebugFile {
    /// The error says what is wrong with the file.
    pub fn open(file: &File, memory: MemoryLimit) -> Result<Self> {
        let mut this = Self {
            build_id: String::new(),
            count: 0,
            connection: Connection::start(CPU_TIME, memory)?,
            listed: Vec::new().into_iter(),
            answers_left: MAX_ANSWERS,
            bytes: 0,
            end: 0,
        };
        this.ask(Some(file.as_fd()))?;
        this.refill()?;
        ensure!(this.count > 0, "its symbol table has no functions");
        Ok(this)
    }

    fn refill(&mut self) -> Result<()> {
        while self.listed.as_slice().is_empty() && self.answers_left > 0 {
            self.ask(None)?;
        }
        Ok(())
    }

    /// The child has read an untrusted file, so nothing passes unless it keeps every invariant.
    fn ask(&mut self, file: Option<BorrowedFd>) -> Result<()> {
        let answers_left = std::mem::take(&mut self.answers_left) - 1;
        let Reply::Listed(listed) = self.connection.ask(&Request::List, file)? else {
            return Err(Failure::Malformed.into());
        };
        let has_id = (1..=MAX_BUILD_ID).contains(&listed.build_id.len());
        ensure!(
            has_id && (listed.is_last || answers_left > 0),
            Failure::Malformed
        );
        if file.is_some() {
            self.build_id = hex(&listed.build_id);
        }
        let (mut names, mut symbols) = (&*listed.names, Vec::new());
        for [start, size, length] in listed.symbols {
            let (name, rest) =
                (names.split_at_checked(length as usize)).ok_or(Failure::Malformed)?;
            let end = start.checked_add(size).ok_or(Failure::Malformed)?;
            let is_named = (1..=MAX_TEXT).contains(&name.len());
            ensure!(
                is_named && self.end <= start && start < end,
                Failure::Malformed
            );
            (names, self.end) = (rest, end);
            self.bytes += SYMBOL_BYTES + name.len();
            symbols.push(Symbol {
                offsets: start..end,
                name: name.into(),
            });
        }
        ensure!(self.bytes <= MAX_BYTES, "its symbols take more than 1 GiB");
        self.count += symbols.len() as u64;
        self.listed = symbols.into_iter();
        self.answers_left = if listed.is_last { 0 } else { answers_left };
        Ok(())
    }
}

impl Iterator for DebugFile {
    type Item = Result<Symbol>;

    fn next(&mut self) -> Option<Self::Item> {
        self.refill().map(|()| self.listed.next()).transpose()
    }
}
