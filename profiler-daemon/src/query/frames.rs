//! Drops frames from stacks, and never a sample: a frame's time goes to the nearest caller that is
//! kept.

use std::sync::Arc;

use super::pattern::Pattern;
use crate::profile::{Builder, CodeKind, CodeOwner, Frame, FrameKind, Line, Profile, Sample};

/// Stands for a stack of which no function is kept.
pub const HIDDEN: &str = "[hidden]";

/// Tells what kind of code a function is.
pub type Classify = fn(&Frame, &Line) -> Option<CodeKind>;

/// A function is kept if it passes all three parts.
#[derive(Clone, Debug, Default)]
pub struct FrameFilter {
    pub only_application: bool,
    /// One of them must match, unless there is none.
    pub show: Vec<Pattern>,
    pub hide: Vec<Pattern>,
}

impl FrameFilter {
    pub fn is_active(&self) -> bool {
        self.only_application || !self.show.is_empty() || !self.hide.is_empty()
    }

    pub fn apply(&self, profile: &mut Profile, classify: Classify) {
        if !self.is_active() {
            return;
        }
        let mut builder = Builder::default();
        let mut keep = |frame: &Arc<Frame>| {
            let kept = frame
                .lines
                .iter()
                .filter(|it| self.keeps(frame, it, classify));
            let lines: Box<[Line]> = kept.cloned().collect();
            let module = frame.module.clone();
            let kept = (!lines.is_empty()).then_some(Frame {
                lines,
                module,
                ..**frame
            });
            kept.map(|kept| builder.frame(Arc::new(kept)))
        };
        let frames = Vec::from_iter(profile.frames.iter().map(&mut keep));
        let (truncated, mut kept) = (Frame::truncated(), Vec::new());
        let stacks = Vec::from_iter(profile.stacks.iter().map(|stack| {
            kept.clear();
            kept.extend(stack.iter().filter_map(|id| frames[id.0 as usize]));
            let is_cut = |root: &_| **profile.frame(*root) == truncated;
            let marks = stack
                .first()
                .is_some_and(|it| is_cut(it) && frames[it.0 as usize].is_some());
            // An answer without stacks has the empty one.
            if kept.len() == usize::from(marks) && stack.len() > kept.len() {
                kept.push(builder.frame(Arc::new(Frame::marker(HIDDEN))));
            }
            builder.stack(&kept)
        }));
        for sample in &profile.samples {
            let labels = builder.labels(profile.labels(sample.labels).clone());
            builder.add(Sample {
                stack: stacks[sample.stack.0 as usize],
                labels,
                ..*sample
            });
        }
        *profile = builder.finish(profile.header.clone());
    }

    /// A marker says what a stack lacks, so it stays unless it is hidden by name.
    fn keeps(&self, frame: &Frame, line: &Line, classify: Classify) -> bool {
        let matches = |pattern: &Pattern| pattern.matches_function_or_file(frame, line);
        let is_own = || classify(frame, line).is_some_and(|it| it.owner == CodeOwner::Application);
        let is_shown = || self.show.is_empty() || self.show.iter().any(matches);
        !self.hide.iter().any(matches)
            && (frame.kind == FrameKind::Marker
                || (is_shown() && (!self.only_application || is_own())))
    }
}
