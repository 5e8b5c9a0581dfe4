//! Numbers the functions and threads of a graph in the order of their names, and matches those of two
//! profiles.

use std::collections::BTreeSet;
use std::time::SystemTime;

use perfpipe_engine::Frame;
use perfpipe_engine::workers::Workers;
use perfpipe_profile::Profile;
use perfpipe_profile::folded::frame_name;
use perfpipe_profile::short_names::{self, Spelling};
use serde::Serialize;

use super::{AFTER, BEFORE, Side};
use crate::classes::Classes;

/// What a box stands for: a function, or the command that a stack begins with.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Function {
    pub is_command: bool,
    pub name: String,
    pub binary: String,
    pub is_kernel: bool,
    pub is_inlined: bool,
    /// It is all the code of its binary that has no name.
    pub is_unnamed: bool,
    /// Tells apart those of one name, as `report` does.
    start: u64,
    symbol: Option<Box<[u8]>>,
    /// What is shown in place of the name.
    pub label: Option<String>,
}

/// A function at one of its lines. Without lines, sites have the numbers of their functions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site {
    pub function: u32,
    pub file: Option<u32>,
    pub line: u32,
    pub function_start: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct File {
    /// With as many folders as tell it from the others.
    pub name: String,
    pub path: String,
    pub built_at: Option<SystemTime>,
}

/// A thread, while it had one name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Thread {
    pub command: String,
    pub task: Option<Task>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Task {
    pid: i32,
    tid: i32,
    name: String,
    process: String,
    line: Option<String>,
}

/// From the ids of one profile to the graph's numbers.
#[derive(Debug)]
pub struct Numbers {
    pub site_of_frame: Vec<u32>,
    /// An empty command gets no box.
    pub site_of_context: Vec<Option<u32>>,
    pub thread_of_context: Vec<u32>,
}

#[derive(Debug)]
pub struct Names {
    pub functions: Vec<Function>,
    /// By function, file and line.
    pub sites: Vec<Site>,
    pub files: Vec<File>,
    pub threads: Vec<Thread>,
    pub sides: Vec<Numbers>,
}

/// The function of each frame of a profile, and the thread of each context.
struct Spelled {
    functions: Vec<Function>,
    threads: Vec<Thread>,
}

impl Names {
    pub fn new(sides: &[Side<'_>]) -> Names {
        let mut spelled: Vec<Spelled> = sides.iter().map(|side| Spelled::new(side.profile)).collect();
        let is_difference = sides.len() > 1;
        let lacks_commands =
            spelled.iter().any(|side| side.threads.iter().all(|thread| thread.command.is_empty()));
        if is_difference {
            match_commands(&mut spelled, lacks_commands);
            match_unnamed_code(sides, &mut spelled);
        }
        let threads: Vec<&Thread> = spelled.iter().flat_map(|side| &side.threads).collect();
        let command = |thread: &&Thread| Function {
            is_command: true,
            name: thread.command.clone(),
            ..Function::default()
        };
        let commands: Vec<Function> = threads.iter().map(command).collect();
        let functions: Vec<&Function> =
            spelled.iter().flat_map(|side| &side.functions).chain(&commands).collect();
        let function_classes = if is_difference {
            Classes::new(
                functions.iter().map(|function| (function.is_command && !lacks_commands, &function.name)),
            )
        } else {
            Classes::new(functions.iter())
        };
        let thread_classes = Classes::new(threads.iter());
        let (sites, site_classes, files) = number_sites(sides, &function_classes);

        let (of_frames, of_commands) = site_classes.split_at(functions.len() - commands.len());
        let mut of_frames = of_frames.iter().copied();
        let mut of_commands = of_commands.iter().copied();
        let mut of_threads = thread_classes.of.iter().copied();
        let numbers = |side: &Spelled| Numbers {
            site_of_frame: of_frames.by_ref().take(side.functions.len()).collect(),
            site_of_context: (side.threads.iter())
                .map(|thread| of_commands.next().filter(|_| !thread.command.is_empty()))
                .collect(),
            thread_of_context: of_threads.by_ref().take(side.threads.len()).collect(),
        };
        Names {
            sides: spelled.iter().map(numbers).collect(),
            functions: unite(&functions, &function_classes, spelled[AFTER].functions.len()),
            sites,
            files,
            threads: thread_classes.examples.iter().map(|&item| threads[item as usize].clone()).collect(),
        }
    }
}

impl Names {
    /// Gives the functions whose names are long or alike their labels.
    pub fn shorten(&mut self, workers: Workers) {
        let spellings = Vec::from_iter(self.functions.iter().map(Function::spelling));
        let labels = short_names::of_functions(&spellings, workers);
        self.functions
            .iter_mut()
            .zip(labels)
            .filter(|(it, _)| !it.is_command)
            .for_each(|(it, label)| it.label = label);
    }
}

impl Function {
    pub fn spelling(&self) -> Spelling<'_> {
        (&self.name, self.symbol.as_deref())
    }

    pub fn shown(&self) -> &str {
        self.label.as_deref().unwrap_or(&self.name)
    }
}

/// Gives the sites, the site of each item of `functions`, and the files. Those items begin with the sides' frames.
fn number_sites(sides: &[Side<'_>], functions: &Classes) -> (Vec<Site>, Vec<u32>, Vec<File>) {
    let frames =
        || sides.iter().flat_map(|side| side.profile.frames.iter().map(|frame| (side.profile, frame)));
    fn file_of<'a>(
        (profile, frame): (&'a Profile, &'a Frame),
    ) -> Option<(&'a str, &'a str, Option<SystemTime>)> {
        let built_at = frame.module.and_then(|module| *profile.built_at.get(module.0 as usize)?);
        Some((profile.source_file(frame)?, &frame.line.as_ref()?.path, built_at))
    }
    let files: BTreeSet<_> = frames().filter_map(file_of).collect();
    let files = Vec::from_iter(files);
    let mut places = frames().map(|pair| {
        let file = file_of(pair).and_then(|file| files.binary_search(&file).ok()).map(|number| number as u32);
        pair.1.line.as_ref().map(|line| Site {
            function: 0,
            file,
            line: line.number,
            function_start: line.function_start,
        })
    });
    let all = Vec::from_iter(
        functions.of.iter().map(|&function| Site { function, ..places.next().flatten().unwrap_or_default() }),
    );
    let Classes { of, examples } = Classes::new(all.iter());
    let file = |(name, path, built_at): (&str, &str, _)| File {
        name: name.to_owned(),
        path: path.to_owned(),
        built_at,
    };
    (examples.into_iter().map(|item| all[item as usize]).collect(), of, files.into_iter().map(file).collect())
}

impl Spelled {
    fn new(profile: &Profile) -> Spelled {
        let function = |frame: &Frame| Function {
            is_command: false,
            name: frame_name(profile, frame),
            binary: profile.module(frame).map(|module| module.name.clone()).unwrap_or_default(),
            is_kernel: frame.mode.is_kernel(),
            is_inlined: frame.is_inlined(),
            is_unnamed: frame.function.is_none(),
            start: if frame.function.is_some() { frame.address } else { 0 },
            symbol: frame.symbol().map(Into::into),
            label: None,
        };
        let threads = profile.contexts.iter().map(|context| Thread {
            command: context.comm.clone(),
            task: context.thread.as_ref().map(|thread| Task {
                pid: thread.pid.0,
                tid: thread.tid.0,
                name: thread.name.clone(),
                process: thread.process_name.clone(),
                line: context.command_line.is_some().then(|| context.command().to_owned()),
            }),
        });
        Spelled { functions: profile.frames.iter().map(function).collect(), threads: threads.collect() }
    }
}

/// A function for each class, with what all of its members agree on. Where some are among the first
/// `newer`, the rest have no say.
fn unite(members: &[&Function], classes: &Classes, newer: usize) -> Vec<Function> {
    let mut united: Vec<Function> =
        classes.examples.iter().map(|&item| members[item as usize].clone()).collect();
    for (item, (member, &class)) in members.iter().zip(&classes.of).enumerate() {
        if (item < newer) == ((classes.examples[class as usize] as usize) < newer) {
            let function = &mut united[class as usize];
            function.is_kernel &= member.is_kernel;
            function.is_inlined &= member.is_inlined;
            if function.symbol != member.symbol {
                function.symbol = None;
            }
            if function.binary != member.binary {
                function.binary.clear();
            }
        }
    }
    united
}

/// Two runs share no thread ids. Folded stacks may have no commands, and then those of the other side go
/// too, but for any that is really an outermost function.
fn match_commands(sides: &mut [Spelled], lacks_commands: bool) {
    sides.iter_mut().flat_map(|side| &mut side.threads).for_each(|thread| thread.task = None);
    if lacks_commands {
        let functions: BTreeSet<String> =
            sides.iter().flat_map(|side| &side.functions).map(|function| function.name.clone()).collect();
        let threads = sides.iter_mut().flat_map(|side| &mut side.threads);
        threads
            .filter(|thread| !functions.contains(&thread.command))
            .for_each(|thread| thread.command.clear());
    } else {
        let commands = sides.iter_mut().map(|side| side.threads.iter_mut().map(|thread| &mut thread.command));
        join_strangers(commands.map(Iterator::collect).collect(), "[other commands]");
    }
}

/// Code with no symbol goes by its binary, which a rebuild may have renamed.
fn match_unnamed_code(sides: &[Side<'_>], spelled: &mut [Spelled]) {
    let names = sides.iter().zip(spelled).map(|(side, spelled)| {
        let pairs = side.profile.frames.iter().zip(&mut spelled.functions);
        let unnamed = pairs.filter(|(frame, _)| frame.function.is_none() && !frame.mode.is_kernel());
        let in_binaries = unnamed.filter(|(frame, _)| frame.module.is_some());
        in_binaries.map(|(_, function)| &mut function.name).collect()
    });
    join_strangers(names.collect(), "[other binaries]");
}

/// If each side has names that the other lacks, they may be the same things renamed, so all get one name.
fn join_strangers(sides: Vec<Vec<&mut String>>, several: &str) {
    let [after, before] = [AFTER, BEFORE]
        .map(|side| sides[side].iter().map(|name| String::clone(name)).collect::<BTreeSet<String>>());
    let (gone, new): (Vec<_>, Vec<_>) =
        (before.difference(&after).collect(), after.difference(&before).collect());
    let joint = match (&gone[..], &new[..]) {
        ([], _) | (_, []) => return,
        ([old], [new]) => format!("{old} → {new}"),
        _ => several.to_owned(),
    };
    for name in sides.into_iter().flatten() {
        if before.contains(name) != after.contains(name) {
            name.clone_from(&joint);
        }
    }
}
