//! What the user has chosen. It names things by their text, so it holds for the next profile of `top` too.

use std::hash::{BuildHasher, Hash};

use foldhash::HashMap;
use foldhash::quality::FixedState;
use perfpipe_engine::Frame;
use perfpipe_profile::Profile;
use perfpipe_views::annotate::Annotator;

use super::listing::{ListingStyle, ListingView};
use super::overlay::Overlay;
use super::search::Search;
use super::zoom::Zoom;

/// Stands for a row, a function or a place in a call tree, in any profile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Identity(u64);

impl Identity {
    pub fn and(self, part: impl Hash) -> Identity {
        Identity(FixedState::default().hash_one((self.0, part)))
    }

    pub fn of_function(frame: &Frame, profile: &Profile) -> Identity {
        let Frame { function, address, mode, .. } = frame;
        Identity::default().and((profile.module_name(frame), function, address, mode, frame.is_inlined()))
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

    pub fn set(&mut self, line: Identity, is_open: bool, with_all_beneath: bool) {
        let fold = self.request(is_open);
        self.of_line.insert(line, fold);
        self.beneath_line.extend(with_all_beneath.then_some((line, fold)));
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
