//! The annotate screen: the keys that open, follow and print listings.

use std::io::Write;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use perfpipe_engine::{Frame, FrameId};
use perfpipe_profile::Weight;
use perfpipe_views::annotate::{Function, Listing, Row, Target, function_of};
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{KeyCode, KeyEvent};
use ratatui::layout::Rect;

use super::app::{Browser, SCROLL_STEP};
use super::commands::print_to_new_file;
use super::keys::Motion;
use super::listing::ListingView;
use super::overlay::Overlay;
use super::paint;
use super::search::Search;
use super::state::Identity;

const LONGEST_FILE_NAME: usize = 100;

impl<'a> Browser<'a, '_> {
    pub fn annotate(&mut self) {
        let Some(mut frame) = self.function_at_cursor() else {
            return self.say("Only a function can be annotated: choose one, or sort by sym.");
        };
        if let Some(host) = frame.is_inlined().then(|| self.heaviest_host(frame)).flatten() {
            let [inlined, name] = [frame, host].map(paint::function_name);
            self.say(format!("{inlined} is inlined. Most of its samples are in {name}."));
            frame = host;
        }
        self.open_listing(function_of(self.data.profile, frame));
    }

    /// The real function that holds the most of an inlined one.
    fn heaviest_host(&self, inlined: &Frame) -> Option<&'a Frame> {
        let (profile, contexts) = (self.data.profile, &self.sheet().contexts);
        let wanted = Identity::of_function(inlined, profile);
        let is_it = |frame: &Frame| frame.is_inlined() && Identity::of_function(frame, profile) == wanted;
        let is_wanted: Vec<bool> = profile.frames.iter().map(is_it).collect();
        let mut hosts: HashMap<u32, Weight> = HashMap::default();
        for (stack, chain) in profile.stacks().filter(|(stack, _)| contexts[stack.context.0 as usize]) {
            let mut outward = chain.iter().skip_while(|frame| !is_wanted[frame.0 as usize]);
            if let Some(host) = outward.find(|&&frame| !profile.frame(frame).is_inlined()) {
                *hosts.entry(self.data.functions.of[host.0 as usize]).or_default() += stack.weight;
            }
        }
        let (host, _) = hosts.into_iter().max_by_key(|&(host, weight)| (weight, host))?;
        Some(profile.frame(FrameId(self.data.functions.examples[host as usize])))
    }

    fn listing(&self, function: &Function) -> Result<Listing> {
        ensure!(self.sheet().event.is_some(), "no samples are shown");
        self.state.annotator.listing(self.data.profile, function, &self.sheet().contexts)
    }

    fn open_listing(&mut self, function: Result<Function>) {
        match function.and_then(|function| self.listing(&function)) {
            Ok(listing) => self.state.listings.push(ListingView::new(listing, self.state.listing_style)),
            Err(error) => {
                self.state.overlay =
                    Some(Overlay::page("No listing", [(String::new(), format!("{error:#}"))]));
            }
        }
    }

    /// Gives the listing that is shown the samples of the present profile.
    pub fn reweigh_listing(&mut self) {
        let Some(mut view) = self.state.listings.pop_if(|view| !view.listing.is_of_inlined) else { return };
        if let Ok(listing) = self.listing(&view.listing.function) {
            view.replace(listing, self.state.listing_style);
        }
        self.state.listings.push(view);
    }

    pub fn search_listing(&mut self, text: &str) {
        self.state.listing_search = Search::new(text);
        if !text.is_empty() {
            self.find_in_listing(1);
        }
    }

    fn find_in_listing(&mut self, direction: isize) {
        let (Some(view), Some(search)) = (self.state.listings.last_mut(), &self.state.listing_search) else {
            return self.say("Search with / first.");
        };
        if !view.find(search, direction, self.state.listing_style) {
            self.say("No line has that text.");
        }
    }

    pub fn press_in_listing(&mut self, key: KeyEvent) {
        let (Some(view), style) = (self.state.listings.last_mut(), &mut self.state.listing_style) else {
            return;
        };
        if let Some(motion) = Motion::of(key, self.state.page) {
            return view.step(motion);
        }
        match key.code {
            KeyCode::Left => view.scroll = view.scroll.saturating_sub(SCROLL_STEP),
            KeyCode::Right if view.overflows => view.scroll = view.scroll.saturating_add(SCROLL_STEP),
            KeyCode::Char('H') => view.go_to_hot(0),
            KeyCode::Tab => view.go_to_hot(1),
            KeyCode::BackTab => view.go_to_hot(-1),
            KeyCode::Char('s') => {
                style.content = style.content.next();
                view.arrange(*style);
            }
            KeyCode::Char('j') => style.hides_arrow ^= true,
            KeyCode::Char('k') => style.hides_numbers ^= true,
            KeyCode::Char('l') => style.full_paths ^= true,
            KeyCode::Char('o') => style.is_raw ^= true,
            KeyCode::Char('p') => style.is_global ^= true,
            KeyCode::Char('t') => style.next_column(),
            KeyCode::Char('n') => self.find_in_listing(1),
            KeyCode::Char('N') => self.find_in_listing(-1),
            KeyCode::Char('P') => self.print_listing(),
            KeyCode::Enter => self.follow_instruction(),
            KeyCode::Char('q') | KeyCode::Esc | KeyCode::Backspace => self.close_listing(),
            KeyCode::Char(_) => self.say("That key does nothing here: h lists those that do."),
            _ => {}
        }
    }

    fn close_listing(&mut self) {
        self.state.listings.pop();
        self.reweigh_listing();
    }

    fn follow_instruction(&mut self) {
        let Some(view) = self.state.listings.last_mut() else { return };
        let Some(&Row::Instruction(at)) = view.entry() else {
            return self.say("Enter follows a jump or a call.");
        };
        let instruction = &view.listing.instructions[at];
        match instruction.target.clone() {
            Some(Target { instruction: Some(to), .. }) => view.go_to(Row::Instruction(to)),
            Some(Target { function: Some(function), .. }) => self.open_listing(Ok(function)),
            None if instruction.text().starts_with("ret") => self.close_listing(),
            _ => self.say("This leads to no code that is known in this binary."),
        }
    }

    fn print_listing(&mut self) {
        let Some(view) = self.state.listings.last() else { return };
        let safe = |character: char| if character.is_ascii_alphanumeric() { character } else { '_' };
        let stem: String = view.listing.name.chars().take(LONGEST_FILE_NAME).map(safe).collect();
        let names = [format!("{stem}.annotation")]
            .into_iter()
            .chain((1..).map(|number| format!("{stem}.{number}.annotation")));
        let mut lines = view.text(self.state.listing_style, self.whole());
        self.state.message = Some(print_to_new_file(names, |out| {
            lines.try_for_each(|line| writeln!(out, "{}", line.trim_end()))?;
            out.flush()
        }));
    }

    pub fn draw_listing(&mut self, area: Rect, buffer: &mut Buffer) {
        let whole = self.whole();
        if let Some(view) = self.state.listings.last_mut() {
            let module = self.data.profile.modules.get(view.listing.function.module.0 as usize);
            let library = module.map_or("", |module| &module.name);
            self.state.page = view.draw(library, self.state.listing_style, whole, area, buffer);
        }
    }
}
