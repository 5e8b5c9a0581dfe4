//! What the user has chosen. It names things by their text, so it holds for the next profile of `top` too.

use std::fmt;
use std::hash::{BuildHasher, Hash};

use foldhash::HashMap;
use foldhash::quality::FixedState;
use perfpipe_common::abi::CpuMode;
use regex::{Regex, RegexBuilder};

use super::listing::{ListingStyle, ListingView};
use super::overlay::Overlay;
use crate::annotate::Annotator;
use crate::profile::{Context, Frame, Profile};
use crate::views::keys::Key;

/// Stands for a row, a function or a place in a call tree, in any profile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Identity(u64);

impl Identity {
    pub fn and(self, part: impl Hash) -> Identity {
        Identity(FixedState::default().hash_one((self.0, part)))
    }

    pub fn of_function(frame: &Frame, profile: &Profile) -> Identity {
        Identity::default().and((
            profile.module_name(frame),
            &frame.function,
            frame.address,
            frame.mode,
            frame.is_inlined,
        ))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Zoom {
    /// The samples that have this text for a key of their context.
    Tasks(Key, String),
    Library(String),
    Kernel,
}

impl Zoom {
    pub fn is_about_tasks(&self) -> bool {
        matches!(self, Zoom::Tasks(..))
    }

    /// Whether the two together would leave nothing, or say the same.
    pub fn replaces(&self, other: &Zoom) -> bool {
        match (self, other) {
            (Zoom::Tasks(own, _), Zoom::Tasks(key, _)) => own == key,
            _ => self.is_about_tasks() == other.is_about_tasks(),
        }
    }

    pub fn admits_context(&self, context: &Context) -> bool {
        !matches!(self, Zoom::Tasks(key, text) if key.of_context(context, false) != *text)
    }

    pub fn admits_frame(&self, frame: &Frame, profile: &Profile) -> bool {
        match self {
            Zoom::Tasks(..) => true,
            Zoom::Library(name) => profile.module_name(frame) == name,
            Zoom::Kernel => frame.mode == CpuMode::Kernel,
        }
    }
}

impl fmt::Display for Zoom {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Zoom::Tasks(Key::Comm, name) => write!(out, "command {name}"),
            Zoom::Tasks(Key::Tgid, name) => write!(out, "process {name}"),
            Zoom::Tasks(_, name) => write!(out, "thread {name}"),
            Zoom::Library(name) => write!(out, "library {name}"),
            Zoom::Kernel => write!(out, "the kernel"),
        }
    }
}

/// Plain text to look for. Case matters only if it has a capital.
#[derive(Clone, Debug)]
pub struct Search {
    pub text: String,
    pattern: Regex,
}

impl Search {
    pub fn new(text: &str) -> Option<Search> {
        let mut builder = RegexBuilder::new(&regex::escape(text));
        let pattern = builder.case_insensitive(!text.contains(char::is_uppercase)).build().ok()?;
        (!text.is_empty()).then(|| Search { text: text.to_owned(), pattern })
    }

    pub fn matches(&self, text: &str) -> bool {
        self.pattern.is_match(text)
    }
}

/// A request to open or close a line. The latest that covers a line decides.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fold {
    pub serial: u64,
    pub is_open: bool,
}

#[derive(Debug, Default)]
pub struct Folds {
    pub everything: Fold,
    pub of_line: HashMap<Identity, Fold>,
    pub beneath_line: HashMap<Identity, Fold>,
    requests: u64,
}

impl Folds {
    fn request(&mut self, is_open: bool) -> Fold {
        self.requests += 1;
        Fold { serial: self.requests, is_open }
    }

    pub fn set(&mut self, line: Identity, is_open: bool) {
        let fold = self.request(is_open);
        self.of_line.insert(line, fold);
    }

    pub fn set_with_all_beneath(&mut self, line: Identity, is_open: bool) {
        let fold = self.request(is_open);
        self.of_line.insert(line, fold);
        self.beneath_line.insert(line, fold);
    }

    pub fn set_everything(&mut self, is_open: bool) {
        self.everything = self.request(is_open);
    }
}

/// Where the table's cursor is.
#[derive(Clone, Debug, Default)]
pub struct Place {
    /// The lines from a row down to the cursor. Empty until the user moves, so that `top` stays at its top.
    pub trail: Vec<Identity>,
    /// How many lines to show above it.
    pub height: usize,
    /// Whether the first line was in view.
    pub shows_start: bool,
}

#[derive(Debug, Default)]
pub struct FlamePlace {
    /// The frames from the root to the cursor.
    pub trail: Vec<Identity>,
    /// How many of them lead to the frame that fills the width.
    pub zoom: usize,
    /// The depth of the first line in view.
    pub top: usize,
    pub starts_from_leaves: bool,
}

#[derive(Debug, Default)]
pub struct State {
    pub shows_flame: bool,
    /// Which event, or group of events.
    pub section: usize,
    /// Which event of a group.
    pub member: usize,
    pub zooms: Vec<Zoom>,
    pub search: Option<Search>,
    /// Percentages are shares of what the zooms and the search leave.
    pub is_relative: bool,
    pub orders_by_self: bool,
    pub hides_headings: bool,
    pub names_libraries: bool,
    /// For rows and branches, in place of what the flags say.
    pub percent_limit: Option<f64>,
    pub folds: Folds,
    pub place: Place,
    /// How many columns of the names are scrolled out on the left.
    pub scroll: u16,
    pub flame: FlamePlace,
    /// The functions being annotated. The last is shown, and was reached from the one before.
    pub listings: Vec<ListingView>,
    pub listing_style: ListingStyle,
    pub listing_search: Option<Search>,
    pub annotator: Annotator,
    pub overlay: Option<Overlay>,
    /// Shown until the next key.
    pub message: Option<String>,
    /// The lines of the body at the last drawing.
    pub page: usize,
}
