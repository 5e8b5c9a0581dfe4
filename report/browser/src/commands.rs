//! What the keys of the table and the flame view do with the line under the cursor.

use std::cmp::Reverse;
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind};

use foldhash::HashMap;
use perfpipe_common::text::printable;
use perfpipe_engine::{Frame, FrameId};
use perfpipe_profile::percent;
use perfpipe_profile::short_names::full_name;
use perfpipe_views::keys::Key;

use super::app::Browser;
use super::keys::{FLAME_HELP, LISTING_HELP, LIVE_HELP, SHARED_HELP, TABLE_HELP};
use super::outline::Kind;
use super::overlay::{Choice, Overlay};
use super::paint;
use super::sheet::{FUNCTION_KEYS, LIBRARY_KEYS};
use super::state::Identity;
use super::zoom::Zoom;

/// The narrowest first.
const TASK_KEYS: [Key; 4] = [Key::TID, Key::PID, Key::TGID, Key::COMM];

impl<'a> Browser<'a, '_> {
    fn frame_at_cursor(&self, keys: &[Key]) -> Option<FrameId> {
        match &self.flame {
            Some(flame) => flame.frame(),
            None => self.table.outline.frame(self.table.cursor?, keys),
        }
    }

    pub fn function_at_cursor(&self) -> Option<&'a Frame> {
        self.frame_at_cursor(FUNCTION_KEYS).map(|frame| self.data.profile.frame(frame))
    }

    pub fn library_zoom(&self) -> Option<Zoom> {
        let profile = self.data.profile;
        let frame = self.frame_at_cursor(LIBRARY_KEYS).filter(|_| self.can_zoom_into_code())?;
        Some(Zoom::Library(profile.module_name(profile.frame(frame)).to_owned()))
    }

    fn can_zoom_into_code(&self) -> bool {
        self.flame.is_some() || self.data.has_key(LIBRARY_KEYS)
    }

    /// The zoom that `t` enters, or the one that it leaves.
    pub fn task_zoom(&self) -> Option<Zoom> {
        self.state.zooms.iter().rfind(|zoom| zoom.is_about_tasks()).cloned().or_else(|| {
            let (outline, item) = (&self.table.outline, self.table.cursor.filter(|_| self.flame.is_none())?);
            let key = TASK_KEYS.into_iter().find(|&key| outline.row_has(item, key))?;
            Some(Zoom::Tasks(key, self.data.rows.text(key, outline.row(item).key).into_owned()))
        })
    }

    pub fn zoom_or_say(&mut self, zoom: Option<Zoom>, reason: &str) {
        match zoom {
            Some(zoom) => self.toggle_zoom(zoom),
            None => self.say(reason),
        }
    }

    pub fn zoom_into_kernel(&mut self) {
        let zoom = self.can_zoom_into_code().then_some(Zoom::Kernel);
        self.zoom_or_say(zoom, "These rows mix the kernel with other code: sort by dso or sym.");
    }

    pub fn go_back(&mut self) {
        if self.state.search.is_some() {
            self.search("");
        } else if let Some(zoom) = self.state.zooms.last() {
            self.toggle_zoom(zoom.clone());
        } else if self.state.shows_flame {
            (self.state.shows_flame, self.flame) = (false, None);
        } else {
            self.state.overlay = Some(Overlay::menu("Leave?", vec![("Quit".to_owned(), Choice::Press('q'))]));
        }
    }

    pub fn switch_event(&mut self, distance: isize) {
        let count = self.tables.sections.len();
        if count < 2 {
            return self.say("No other event has a table.");
        }
        self.state.section = (self.state.section + count).wrapping_add_signed(distance) % count;
        self.state.member = 0;
        self.rebuild();
    }

    pub fn choose_member(&mut self, member: usize) {
        if member >= self.sheet().section.totals.len() {
            return self.say(format!("This table has no event {member}; the first is 0."));
        }
        self.state.member = member;
        self.rebuild();
    }

    pub fn go_to_row(&mut self) {
        let Some(frame) = self.function_at_cursor() else { return self.say("This line is no function.") };
        if self.table.go_to(Identity::of_function(frame, self.data.profile), &mut self.state) {
            (self.state.shows_flame, self.flame) = (false, None);
        } else {
            self.say(format!("The table has no row for {}.", paint::function_name(frame)));
        }
    }

    pub fn open_menu(&mut self) {
        let mut entries = Vec::new();
        let mut offer = |key, text: String| entries.push((text, Choice::Press(key)));
        let item = self.table.cursor.filter(|_| self.flame.is_none());
        if let Some(name) = self.function_at_cursor().map(paint::function_name) {
            offer('a', format!("Annotate {name}"));
            if item.is_none_or(|item| matches!(self.table.outline.item(item).kind, Kind::Call(_))) {
                offer('g', format!("Go to the row of {name}"));
            }
        }
        if let Some(item) = item.filter(|&item| self.table.outline.can_open(item)) {
            let is_open = self.table.outline.is_open(item, &self.state.folds);
            offer('+', if is_open { "Collapse" } else { "Expand one level" }.to_owned());
            (!is_open).then(|| offer('e', "Expand all levels".to_owned()));
        }
        let kernel = self.can_zoom_into_code().then_some(Zoom::Kernel);
        for (key, zoom) in [('t', self.task_zoom()), ('d', self.library_zoom()), ('k', kernel)] {
            let way = |zoom| if self.state.zooms.contains(zoom) { "out of" } else { "into" };
            zoom.iter().for_each(|zoom| offer(key, format!("Zoom {} {zoom}", way(zoom))));
        }
        offer('T', "Choose a thread".to_owned());
        offer('v', if self.flame.is_some() { "Table" } else { "Flame view" }.to_owned());
        offer('q', "Quit".to_owned());
        self.state.overlay = Some(Overlay::menu("Menu", entries));
    }

    pub fn open_threads(&mut self) {
        let (profile, event) = (self.data.profile, self.sheet().event);
        let mut periods = vec![0_u64; profile.contexts.len()];
        for (stack, _) in profile.stacks() {
            let period = &mut periods[stack.context.0 as usize];
            *period = period.saturating_add(stack.weight.period);
        }
        // Another thread may be chosen in place of the one that is zoomed into.
        let wider = || self.state.zooms.iter().filter(|zoom| !matches!(zoom, Zoom::Tasks(Key::TID, _)));
        let mut threads: HashMap<_, u64> = HashMap::default();
        for (context, period) in profile.contexts.iter().zip(periods).filter(|&(_, period)| period > 0) {
            if Some(context.event) == event && wider().all(|zoom| zoom.admits_context(context)) {
                let sum = threads.entry(Key::TID.of_context(context, false)).or_default();
                *sum = sum.saturating_add(period);
            }
        }
        if profile.contexts.iter().all(|context| context.thread.is_none()) || threads.is_empty() {
            return self.say("No threads are known here.");
        }
        let mut threads: Vec<_> = threads.into_iter().map(|(name, period)| (Reverse(period), name)).collect();
        threads.sort_unstable();
        let total = event.map_or(0, |event| profile.events[event.0 as usize].total.period);
        let entries = threads.into_iter().map(|(Reverse(period), name)| {
            let text = format!("{:6.2}%  {name}", percent(period, total));
            (text, Choice::Zoom(Zoom::Tasks(Key::TID, name.into_owned())))
        });
        self.state.overlay = Some(Overlay::menu("Zoom into a thread", entries.collect()));
    }

    pub fn open_help(&mut self) {
        let own = match &self.flame {
            _ if !self.state.listings.is_empty() => [LISTING_HELP, &[]],
            Some(_) => [FLAME_HELP, SHARED_HELP],
            None => [TABLE_HELP, SHARED_HELP],
        };
        let legends = self.feed.as_ref().map(|_| LIVE_HELP).into_iter().chain(own);
        let paragraphs = legends.flatten().map(|&(keys, effect)| (keys.to_owned(), effect.to_owned()));
        self.state.overlay = Some(Overlay::page("Keys", paragraphs));
    }

    /// Those about the listing that is shown come first.
    pub fn warnings(&self) -> Vec<String> {
        let listing = self.state.listings.last().map(|view| &view.listing);
        let notes = listing.into_iter().flat_map(|listing| listing.notes.iter().chain(&listing.source_notes));
        notes.cloned().chain(self.data.profile.warnings.iter().map(ToString::to_string)).collect()
    }

    pub fn open_warnings(&mut self) {
        let warnings = self.warnings().into_iter().map(|text| ("!".to_owned(), text));
        let said = self.feed.iter().flat_map(|feed| feed.said()).map(|line| (">".to_owned(), line));
        match warnings.chain(said).collect::<Vec<_>>() {
            none if none.is_empty() => self.say("There are no warnings."),
            paragraphs => self.state.overlay = Some(Overlay::page("Warnings and messages", paragraphs)),
        }
    }

    pub fn open_full_name(&mut self) {
        let Some(frame) = self.function_at_cursor() else { return self.say("This line is no function.") };
        let name = frame.function.as_deref().map(|name| full_name((name, frame.symbol())));
        let name = name.unwrap_or_else(|| paint::function_name(frame).into());
        self.state.overlay = Some(Overlay::page("Full name", [(String::new(), name)]));
    }

    pub fn open_header(&mut self) {
        let lines = self.data.setup.header.lines().map(|line| line.trim_start_matches(['#', ' ']));
        let lines = lines.filter(|line| !line.trim_matches('=').is_empty());
        let paragraphs = lines.map(|line| (String::new(), printable(line.as_bytes()).into_owned()));
        self.state.overlay = Some(Overlay::page("Header", paragraphs));
    }

    pub fn print_table(&mut self) {
        let names = (0..).map(|number| format!("perf.hist.{number}"));
        self.state.message = Some(print_to_new_file(names, |out| self.table.print(&self.state, out)));
    }
}

/// Takes the first of `names` that no file has, and says how it went.
pub fn print_to_new_file(
    names: impl Iterator<Item = String>,
    print: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> String {
    let mut attempts = names.map(|name| (File::create_new(&name), name));
    let is_taken =
        |file: &io::Result<File>| file.as_ref().is_err_and(|error| error.kind() == ErrorKind::AlreadyExists);
    let Some((file, name)) = attempts.find(|(file, _)| !is_taken(file)) else { return String::new() };
    match file.and_then(|file| print(&mut BufWriter::new(file))) {
        Ok(()) => format!("Wrote {name}."),
        Err(error) => format!("Cannot write {name}: {error}"),
    }
}
