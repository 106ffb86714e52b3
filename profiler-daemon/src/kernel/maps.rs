//! Joins aya's maps to the plain types of `profiler-common`, which cannot depend on aya.

use anyhow::{Result, bail};
use aya::maps::{Map, MapData};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Plain<T>(pub T);

// SAFETY: `bytemuck::Pod` promises all that `aya::Pod` does.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

pub type HashMap<K, V> = aya::maps::HashMap<MapData, Plain<K>, Plain<V>>;

pub fn map_data(map: &Map) -> Result<&MapData> {
    match map {
        Map::Array(data)
        | Map::HashMap(data)
        | Map::PerCpuArray(data)
        | Map::PerfEventArray(data)
        | Map::RingBuf(data) => Ok(data),
        _ => bail!("the BPF object has a map of an unexpected type"),
    }
}
