//! The terminal browser, which shows a recording or, for `top`, one profile after another.
//!
//! [`State`] is all that the user has chosen. The rest is worked out from it and the profile, when it is
//! first looked at.

mod annotate;
mod app;
mod chrome;
mod commands;
mod feed;
mod flame;
mod keys;
mod listing;
mod outline;
mod overlay;
mod paint;
mod search;
mod sheet;
mod state;
mod table;
mod terminal;
#[cfg(test)]
mod tests;
mod tree;
mod zoom;

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use anyhow::{Context, Result};
use app::{Browser, Request};
use crossbeam::channel::{never, select_biased};
pub use feed::Feed;
use listing::{ListingStyle, ListingView};
use perfpipe_engine::workers::Workers;
use perfpipe_profile::{Dimensions, Profile};
use perfpipe_views::Grouping;
use perfpipe_views::annotate::text::Style;
use perfpipe_views::annotate::{Annotator, Listing};
use perfpipe_views::table_flags::Table;
use perfpipe_views::text::TableStyle;
use sheet::Data;
use signal_hook::consts::SIGHUP;
use state::State;
use terminal::{Notice, Screen};

/// What the command line has decided.
#[derive(Debug)]
pub struct Setup {
    /// What makes a row.
    pub grouping: Grouping,
    /// How rows are shown.
    pub style: TableStyle,
    /// The threads that work out what is shown.
    pub workers: Workers,
    /// What is being shown, such as the name of the file.
    pub title: String,
    /// The lines that `i` shows.
    pub header: String,
    /// One profile follows another.
    pub is_live: bool,
    /// Percentages are shares of what the zooms leave.
    pub is_relative: bool,
    /// If not, only weight and inversion set things apart.
    pub has_colour: bool,
}

impl Setup {
    /// For a recording that has ended, with no header to show.
    pub fn new(table: Table, workers: Workers, title: String) -> Setup {
        Setup {
            grouping: table.grouping,
            style: table.style,
            workers,
            title,
            header: String::new(),
            is_live: false,
            is_relative: false,
            has_colour: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
        }
    }
}

/// What the table needs of a profile, and what zooming and annotating do.
pub fn dimensions(table: &Table) -> Dimensions {
    Dimensions { thread: true, addresses: true, ..table.dimensions }
}

/// How the browser was left. The terminal is as it was found.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub enum Ending {
    /// By a key.
    Quit,
    /// By this signal.
    Signal(i32),
}

impl Ending {
    /// Dying of the signal tells a shell what happened.
    pub fn carry_out(self) -> Result<()> {
        match self {
            Ending::Quit => Ok(()),
            Ending::Signal(signal) => Ok(signal_hook::low_level::emulate_default_handler(signal)?),
        }
    }
}

/// Shows `profile`, and then those that `feed` brings, until the user leaves.
pub fn run(setup: &Setup, profile: Arc<Profile>, feed: Option<&mut Feed>) -> Result<Ending> {
    run_from(State::default(), setup, profile, feed)
}

/// Starts at the first of `listings`. Closing each leads to the next, and closing the last to the table.
pub fn run_listings(
    setup: &Setup,
    profile: Arc<Profile>,
    annotator: Annotator,
    listings: Vec<Listing>,
    style: Style,
) -> Result<Ending> {
    let listing_style = ListingStyle::from(style);
    let listings =
        listings.into_iter().rev().map(|listing| ListingView::new(listing, listing_style)).collect();
    run_from(State { listings, listing_style, annotator, ..State::default() }, setup, profile, None)
}

fn run_from(
    start: State,
    setup: &Setup,
    mut profile: Arc<Profile>,
    mut feed: Option<&mut Feed>,
) -> Result<Ending> {
    let mut screen = Screen::take().context("cannot use the terminal: pass --stdio")?;
    let mut state = State { is_relative: setup.is_relative, ..start };
    loop {
        let data = Data::new(&profile, setup);
        let mut browser = Browser::new(&data, state, feed.as_deref_mut());
        let next = show(&mut browser, &mut screen)?;
        state = browser.state;
        match next {
            Continue(next) => profile = next,
            Break(ending) => {
                // Before the profile, which may take a while to free.
                drop(screen);
                return Ok(ending);
            }
        }
    }
}

/// Goes on until the user leaves, or the next profile is due.
fn show(browser: &mut Browser<'_, '_>, screen: &mut Screen) -> Result<ControlFlow<Ending, Arc<Profile>>> {
    loop {
        if let Some(profile) = browser.feed.as_mut().and_then(|feed| feed.take_due()) {
            return Ok(Continue(profile));
        }
        // Keys that came faster than they could be shown need no picture each.
        if screen.notices.is_empty() && screen.draw(|frame| browser.draw(frame.buffer_mut())).is_err() {
            return Ok(Break(Ending::Signal(SIGHUP)));
        }
        let profiles = browser.feed.as_ref().map_or_else(never, |feed| feed.profiles());
        let done = select_biased! {
            recv(screen.notices) -> notice => match notice.unwrap_or(Notice::End(SIGHUP)) {
                Notice::Key(key) => match browser.press(key) {
                    None => Ok(()),
                    Some(Request::Quit) => return Ok(Break(Ending::Quit)),
                    Some(Request::Stop) => screen.stop_job(),
                    Some(Request::Redraw) => screen.retake(),
                },
                Notice::Resized => Ok(()),
                Notice::Stop => screen.stop(),
                Notice::Continued => screen.retake(),
                Notice::End(signal) => return Ok(Break(Ending::Signal(signal))),
            },
            recv(profiles) -> profile => {
                browser.feed.as_mut().map_or(Ok(()), |feed| feed.receive(profile.ok()))?;
                Ok(())
            }
        };
        done.context("cannot use the terminal")?;
    }
}
