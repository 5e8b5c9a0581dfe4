//! Turns frames into pprof's locations, functions and mappings, numbered in the order of their names.

use foldhash::{HashMap, HashSet};
use perfpipe_engine::workers::{Workers, share_out};
use perfpipe_engine::{Frame, FrameId, Interner};
use perfpipe_profile::Profile;
use perfpipe_profile::folded::frame_name;

use super::{Strings, proto};
use crate::classes::Classes;

/// A location is a real function at one line, with what was inlined there.
pub struct Locations<'a> {
    profile: &'a Profile,
    is_inlined: Vec<bool>,
    /// The id of each frame as a location by itself.
    of_frame: Vec<u32>,
    of_several: HashMap<&'a [FrameId], u32>,
    /// The frames of each location, in the order of the ids.
    frames: Vec<&'a [FrameId]>,
}

impl<'a> Locations<'a> {
    pub fn new(profile: &'a Profile, workers: Workers) -> Locations<'a> {
        let is_inlined: Vec<bool> = profile.frames.iter().map(|frame| frame.is_inlined()).collect();
        let mut found = workers.states(HashSet::default);
        share_out(&mut found, &profile.buckets, |found, bucket| {
            bucket.stacks.iter().for_each(|stack| found.extend(split(bucket.frames(stack), &is_inlined)));
        });
        let found: Vec<&[FrameId]> = found.into_iter().flatten().collect();
        let key = |frame: &'a Frame| (path_of(profile, frame), frame_name(profile, frame), &frame.line);
        let alike = Classes::new(profile.frames.iter().map(key));
        let classes = Classes::new(
            found.iter().map(|frames| Vec::from_iter(frames.iter().map(|frame| alike.of[frame.0 as usize]))),
        );
        let (mut of_frame, mut of_several) = (vec![0; profile.frames.len()], HashMap::default());
        for (&frames, class) in found.iter().zip(classes.of) {
            match frames {
                [only] => of_frame[only.0 as usize] = class + 1,
                _ => _ = of_several.insert(frames, class + 1),
            }
        }
        let frames = classes.examples.iter().map(|&example| found[example as usize]).collect();
        Locations { profile, is_inlined, of_frame, of_several, frames }
    }

    /// From the leaf outward.
    pub fn ids<'s>(&'s self, stack: &'s [FrameId]) -> impl Iterator<Item = u32> {
        split(stack, &self.is_inlined).map(|frames| match frames {
            [only] => self.of_frame[only.0 as usize],
            _ => self.of_several[frames],
        })
    }

    pub fn describe(&self, strings: &mut Strings, out: &mut proto::Profile) {
        let (profile, mut functions) = (self.profile, Interner::default());
        let path = |frames: &[FrameId]| path_of(profile, profile.frame(frames[0]));
        let mut paths = Interner::default();
        paths.intern(self.main_binary());
        for (id, frames) in (1..).zip(&self.frames) {
            let line = frames.iter().map(|&frame| {
                let frame = profile.frame(frame);
                let (file, line, start) = frame
                    .line
                    .as_ref()
                    .map_or(("", 0, 0), |line| (&line.path, line.number, line.function_start));
                let function = (strings.of(&frame_name(profile, frame)), strings.of(file), i64::from(start));
                proto::Line { function_id: u64::from(functions.intern(function)) + 1, line: line.into() }
            });
            let mapping_id = u64::from(paths.intern(path(frames))) + 1;
            out.location.push(proto::Location { id, mapping_id, line: line.collect() });
        }
        let functions = (1..).zip(functions.into_values());
        out.function = functions
            .map(|(id, (name, filename, start_line))| proto::Function { id, name, filename, start_line })
            .collect();
        // The claims keep pprof from looking the addresses up again.
        let mapping = |(id, path)| proto::Mapping {
            id,
            filename: strings.of(path),
            has_functions: true,
            has_filenames: true,
            has_line_numbers: true,
            has_inline_frames: true,
        };
        out.mapping = (1..).zip(paths.into_values()).map(mapping).collect();
    }

    /// pprof names a profile after its first mapping. That is the binary with the most samples among those
    /// that a command is named after, or else among all.
    fn main_binary(&self) -> &'a str {
        /// The kernel cuts the name of a command after so many bytes.
        const LONGEST_COMMAND: usize = 15;
        let profile = self.profile;
        let mut samples = vec![0_u64; profile.modules.len()];
        for (stack, _) in profile.stacks() {
            if let Some(module) = profile.frame(stack.leaf).module {
                samples[module.0 as usize] += stack.weight.samples;
            }
        }
        let commands: HashSet<&str> = profile.contexts.iter().map(|context| &*context.comm).collect();
        let ranks = profile.modules.iter().zip(samples).map(|(module, samples)| {
            let command = module.name.get(..LONGEST_COMMAND).unwrap_or(&module.name);
            (commands.contains(command), samples, &*module.path)
        });
        ranks.max().map_or(UNKNOWN, |(.., path)| path)
    }
}

const UNKNOWN: &str = "[unknown]";

fn path_of<'a>(profile: &'a Profile, frame: &Frame) -> &'a str {
    profile.module(frame).map_or(UNKNOWN, |module| &module.path)
}

/// The frames of each location of a stack.
fn split<'a>(stack: &'a [FrameId], is_inlined: &[bool]) -> impl Iterator<Item = &'a [FrameId]> {
    stack.split_inclusive(|frame| !is_inlined[frame.0 as usize])
}
