//! Reads what the BPF programs send: new stacks, cgroups and labels, single samples, and waits.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use anyhow::Result;
use aya::maps::{Map, MapData, RingBuf};
use bytemuck::try_from_bytes;
use profiler_common::Place;
use profiler_common::allocations::ReleaseRecord;
use profiler_common::records::{
    self, CgroupRecord, InterpretedRecord, LaunchRecord, ResumedRecord, SampleRecord, StackRecord,
};
use profiler_common::runtimes::FrameRecord;
use profiler_common::thread_labels::{Label, LabelsRecord};

use super::copies::{CopyAssembler, StackCopy};

pub enum Record {
    /// The callers that an id stands for, innermost first.
    Stack {
        id: u64,
        frames: Arc<[u64]>,
    },
    /// With the rest of its stack, if its walk is not finished.
    Sample(Box<SampleRecord>, Option<StackCopy>),
    Resumed(ResumedRecord),
    Release(ReleaseRecord),
    /// A process of the program with this mark has forked or begun.
    Launch(u64),
    /// A whole record in a runtime's own form, with one of that runtime's places.
    Code(Place, Box<[u8]>),
    Frame(FrameRecord),
    Labels(LabelsRecord, Vec<Label>),
    /// A path that was too long starts with `...`.
    Cgroup {
        id: u64,
        path: String,
    },
}

pub struct Ring {
    buffer: RingBuf<MapData>,
    capacity: usize,
    arriving: CopyAssembler,
}

impl Ring {
    pub(super) fn new(map: Map, bytes: u32) -> Result<Self> {
        Ok(Self {
            capacity: bytes as usize,
            buffer: map.try_into()?,
            arriving: CopyAssembler::default(),
        })
    }

    /// Readable when a copy waits, or the ring is filling.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.buffer.as_fd()
    }

    /// All that is in the ring now, and never more than it can hold, however fast it refills.
    pub fn read(&mut self) -> Vec<Record> {
        let (mut records, mut bytes) = (Vec::new(), 0);
        while bytes < self.capacity
            && let Some(item) = self.buffer.next()
        {
            bytes += item.len();
            records.extend(parse(&item, &mut self.arriving));
        }
        records
    }

    /// Call it when all that was sent up to `time` has been read.
    pub fn release(&mut self, time: u64) {
        self.arriving.release(time);
    }
}

fn parse(bytes: &[u8], arriving: &mut CopyAssembler) -> Option<Record> {
    match u32::from_ne_bytes(*bytes.first_chunk()?) {
        records::STACK => {
            let (header, frames) = bytes.split_at_checked(size_of::<StackRecord>())?;
            Some(Record::Stack {
                id: try_from_bytes::<StackRecord>(header).ok()?.id,
                frames: bytemuck::try_cast_slice(frames).ok()?.into(),
            })
        }
        records::CGROUP => {
            let (header, names) = bytes.split_at_checked(size_of::<CgroupRecord>())?;
            let header: &CgroupRecord = try_from_bytes(header).ok()?;
            let names = String::from_utf8_lossy(names);
            let names: Vec<_> = names.rsplit_terminator('\0').collect();
            let root = if header.is_whole == 0 { "..." } else { "" };
            Some(Record::Cgroup {
                id: header.id,
                path: format!("{root}/{}", names.join("/")),
            })
        }
        records::LABELS => {
            let (header, labels) = bytes.split_at_checked(size_of::<LabelsRecord>())?;
            let labels = bytemuck::try_cast_slice(labels).ok()?.to_vec();
            Some(Record::Labels(*try_from_bytes(header).ok()?, labels))
        }
        records::PIECE => {
            arriving.piece(try_from_bytes(bytes).ok()?);
            None
        }
        records::CHUNK => {
            arriving.chunk(try_from_bytes(bytes).ok()?);
            None
        }
        kind @ (records::COPY | records::SAMPLE) => {
            let mut sample = Box::<SampleRecord>::default();
            let sent = bytemuck::bytes_of_mut(&mut *sample).get_mut(..bytes.len())?;
            sent.copy_from_slice(bytes);
            let copy = (kind == records::COPY).then(|| arriving.take(&sample));
            Some(Record::Sample(sample, copy))
        }
        records::CODE => {
            let place = try_from_bytes(bytes.get(8..16)?).ok()?;
            Some(Record::Code(*place, bytes.into()))
        }
        records::FRAME => Some(Record::Frame(*try_from_bytes(bytes).ok()?)),
        records::INTERPRETED | records::NOTES => {
            let (header, words) = bytes.split_at_checked(size_of::<InterpretedRecord>())?;
            let words = bytemuck::try_cast_slice(words).ok()?;
            arriving.interpreted(try_from_bytes(header).ok()?, words);
            None
        }
        records::LAUNCH => Some(Record::Launch(
            try_from_bytes::<LaunchRecord>(bytes).ok()?.program,
        )),
        records::RELEASE => Some(Record::Release(*try_from_bytes(bytes).ok()?)),
        records::RESUMED => Some(Record::Resumed(*try_from_bytes(bytes).ok()?)),
        _ => None,
    }
}
