//! What is still held of the blocks that a capture of `heap` has sampled.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::profile::{Allocation, Builder, Frame, Labels, Profile, Sample, Window};

/// A stack and its labels, apart from the window that had them.
struct AllocationSite {
    frames: Box<[Arc<Frame>]>,
    labels: Labels,
}

struct Held {
    allocation: Allocation,
    place: Arc<AllocationSite>,
    bytes_left: u64,
}

#[derive(Default)]
pub struct Heap(FxHashMap<u64, Held>);

impl Heap {
    /// `profile` is the window's own of `heap`, which has every block that it sampled.
    pub fn add(&mut self, window: &Window, profile: &Profile) {
        let mut places = FxHashMap::default();
        for &(allocation, stack, labels) in window.allocations.iter().filter(|it| it.0.size > 0) {
            let place = places.entry((stack, labels)).or_insert_with(|| {
                Arc::new(AllocationSite {
                    frames: profile.stack(stack).cloned().collect(),
                    labels: profile.labels(labels).clone(),
                })
            });
            let held = Held {
                allocation,
                place: Arc::clone(place),
                bytes_left: allocation.size,
            };
            self.0.insert(allocation.id, held);
        }
        for release in &window.releases {
            let Some(held) = self.0.get_mut(&release.id) else {
                continue;
            };
            held.bytes_left = held.bytes_left.saturating_sub(release.bytes);
            if held.bytes_left == 0 {
                self.0.remove(&release.id);
            }
        }
    }

    /// Adds the bytes that are held, or with `counts_objects` the numbers of blocks.
    pub fn sum_into(&self, builder: &mut Builder, counts_objects: bool) {
        let mut all = Vec::from_iter(self.0.values());
        all.sort_unstable_by_key(|held| held.allocation.id);
        for held in all {
            let Allocation {
                size,
                weight,
                objects,
                ..
            } = held.allocation;
            let frames = held.place.frames.iter().map(|it| builder.frame(it.clone()));
            let frames = Vec::from_iter(frames);
            let bytes = u128::from(weight) * u128::from(held.bytes_left) / u128::from(size);
            let sample = Sample {
                stack: builder.stack(&frames),
                labels: builder.labels(held.place.labels.clone()),
                count: 1,
                value: if counts_objects {
                    objects
                } else {
                    bytes as u64
                },
            };
            builder.add(sample);
        }
    }
}
