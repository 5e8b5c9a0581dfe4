//! The views of one profile, and which of them a key goes to.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::feed::Feed;
use super::flame::Flame;
use super::keys::Motion;
use super::overlay::{Answer, Choice, Overlay, Question};
use super::search::Search;
use super::sheet::{Data, Sheet, Tables};
use super::state::{Place, State};
use super::table::Table;
use super::zoom::Zoom;

/// How far one key scrolls sideways.
pub const SCROLL_STEP: u16 = 16;

/// What only the owner of the terminal can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Quit,
    Stop,
    Redraw,
}

pub struct Browser<'a, 'f> {
    pub data: &'a Data<'a>,
    pub state: State,
    pub feed: Option<&'f mut Feed>,
    pub tables: Tables,
    /// Those of all tasks, while some are zoomed into.
    unzoomed: Option<Tables>,
    pub table: Table<'a>,
    /// Only while it is shown.
    pub flame: Option<Flame<'a>>,
}

impl<'a, 'f> Browser<'a, 'f> {
    pub fn new(data: &'a Data<'a>, mut state: State, feed: Option<&'f mut Feed>) -> Self {
        let tables = Tables::new(data, &state.zooms);
        let table = Table::new(data, Sheet::new(data, &tables, &state), &mut state);
        let mut browser = Browser { data, state, feed, tables, unzoomed: None, table, flame: None };
        browser.rebuild_flame();
        browser.reweigh_listing();
        browser
    }

    pub fn sheet(&self) -> &Sheet {
        &self.table.outline.sheet
    }

    pub fn rebuild(&mut self) {
        self.rebuild_table();
        self.rebuild_flame();
    }

    fn rebuild_table(&mut self) {
        self.table = Table::new(self.data, Sheet::new(self.data, &self.tables, &self.state), &mut self.state);
    }

    pub fn rebuild_flame(&mut self) {
        let sheet = &self.table.outline.sheet;
        self.flame = self.state.shows_flame.then(|| Flame::new(self.data, sheet, &mut self.state));
    }

    /// Zooms in, or out of a zoom that is there already.
    pub fn toggle_zoom(&mut self, zoom: Zoom) {
        let (is_about_tasks, zooms) = (zoom.is_about_tasks(), &mut self.state.zooms);
        match zooms.iter().position(|known| *known == zoom) {
            Some(known) => _ = zooms.remove(known),
            None => {
                zooms.retain(|known| !zoom.replaces(known));
                zooms.push(zoom);
            }
        }
        if is_about_tasks {
            let known = self.unzoomed.take_if(|_| !self.state.zooms.iter().any(Zoom::is_about_tasks));
            let tables = known.unwrap_or_else(|| Tables::new(self.data, &self.state.zooms));
            let left = std::mem::replace(&mut self.tables, tables);
            self.unzoomed = self.unzoomed.take().or((!left.contexts.contains(&false)).then_some(left));
        }
        self.rebuild();
    }

    pub fn say(&mut self, message: impl Into<String>) {
        self.state.message = Some(message.into());
    }

    pub fn press(&mut self, key: KeyEvent) -> Option<Request> {
        self.state.message = None;
        let has_control = key.modifiers.contains(KeyModifiers::CONTROL);
        match key.code {
            KeyCode::Char('c') if has_control => return Some(Request::Quit),
            KeyCode::Char('z') if has_control => return Some(Request::Stop),
            KeyCode::Char('l') if has_control => return Some(Request::Redraw),
            // Typed ahead, before raw mode, Enter has become a line feed.
            KeyCode::Char('j') if has_control => return self.press(KeyCode::Enter.into()),
            // Esc and the next key came together.
            code if key.modifiers.contains(KeyModifiers::ALT) => {
                return self.press(KeyCode::Esc.into()).or_else(|| self.press(code.into()));
            }
            _ => {}
        }
        if let Some(mut overlay) = self.state.overlay.take() {
            let answer = overlay.press(key, self.state.page);
            self.state.overlay = matches!(answer, Answer::Pending | Answer::Typed(..)).then_some(overlay);
            return self.follow(answer);
        }
        match key.code {
            _ if has_control => {}
            KeyCode::Char('h' | '?') | KeyCode::F(1) => self.open_help(),
            KeyCode::Char('w') => self.open_warnings(),
            KeyCode::Char('/') => self.ask(Question::Search),
            KeyCode::Char('f') if self.feed.is_some() => {
                self.feed.iter_mut().for_each(|feed| feed.is_frozen ^= true)
            }
            KeyCode::Char('z') if self.feed.is_some() => {
                self.feed.iter().for_each(|feed| feed.toggle_zeroing())
            }
            _ if !self.state.listings.is_empty() => self.press_in_listing(key),
            KeyCode::Char('q') => return Some(Request::Quit),
            _ if self.flame.is_some() => self.press_in_flame(key),
            _ => self.press_in_table(key),
        }
        None
    }

    fn follow(&mut self, answer: Answer) -> Option<Request> {
        match answer {
            Answer::Pending | Answer::Dismissed | Answer::Typed(Question::Limit, _) => {}
            Answer::Chosen(Choice::Press(key)) => return self.press(KeyCode::Char(key).into()),
            Answer::Chosen(Choice::Zoom(zoom)) => self.toggle_zoom(zoom),
            Answer::Typed(Question::Search, _) if !self.state.listings.is_empty() => {}
            Answer::Entered(Question::Search, text) if !self.state.listings.is_empty() => {
                self.search_listing(&text)
            }
            Answer::Typed(Question::Search, text) | Answer::Entered(Question::Search, text) => {
                self.search(&text)
            }
            Answer::Entered(Question::Limit, text) => match text.trim().trim_end_matches('%').parse() {
                Ok(limit @ 0.0..=100.0) => {
                    self.state.percent_limit = Some(limit);
                    self.rebuild_table();
                }
                _ if text.is_empty() => {}
                _ => self.say("Give a percentage from 0 to 100."),
            },
        }
        None
    }

    fn ask(&mut self, question: Question) {
        self.state.overlay = Some(Overlay::Prompt { question, text: String::new() });
    }

    pub fn search(&mut self, text: &str) {
        if self.state.search.as_ref().map_or("", |search| &search.text) == text {
            return;
        }
        self.state.search = Search::new(text);
        match self.table.cursor {
            // What was found stays under the cursor when the other rows come back.
            Some(item) if text.is_empty() => self.table.select(item, &mut self.state),
            _ => self.state.place = Place::default(),
        }
        self.rebuild_table();
        self.flame.iter_mut().for_each(|flame| flame.search(self.state.search.as_ref()));
    }

    fn press_in_table(&mut self, key: KeyEvent) {
        let (table, state) = (&mut self.table, &mut self.state);
        if let Some(motion) = Motion::of(key, state.page) {
            return table.step(motion, state);
        }
        match key.code {
            KeyCode::Left => state.scroll = state.scroll.saturating_sub(SCROLL_STEP),
            KeyCode::Right if table.overflows => state.scroll = state.scroll.saturating_add(SCROLL_STEP),
            KeyCode::Char('+' | '=') => table.fold(None, false, state),
            KeyCode::Char('-') => table.fold(Some(false), false, state),
            KeyCode::Char('e') => table.fold(None, true, state),
            KeyCode::Char('c') => table.fold(Some(false), true, state),
            KeyCode::Char('E') => table.fold_everything(true, state),
            KeyCode::Char('C') => table.fold_everything(false, state),
            KeyCode::Char('H') => state.hides_headings ^= true,
            KeyCode::Char('V') => state.names_libraries ^= true,
            KeyCode::Char('o') => {
                state.orders_by_self ^= true;
                state.place = Place::default();
                self.rebuild_table();
            }
            KeyCode::Char('L') => self.ask(Question::Limit),
            KeyCode::Char('P') => self.print_table(),
            KeyCode::Enter => self.open_menu(),
            _ => self.press_in_either(key),
        }
    }

    fn press_in_flame(&mut self, key: KeyEvent) {
        let (Some(flame), page, place) = (&mut self.flame, self.state.page, &mut self.state.flame) else {
            return;
        };
        if let Some(motion) = Motion::of(key, page) {
            return flame.step(motion, place);
        }
        match key.code {
            KeyCode::Left => flame.step_sideways(-1, place),
            KeyCode::Right => flame.step_sideways(1, place),
            KeyCode::Enter | KeyCode::Char('+' | '=') => flame.zoom_in(place),
            KeyCode::Char('-') => place.zoom = place.zoom.saturating_sub(1),
            KeyCode::Esc | KeyCode::Backspace if place.zoom > 0 => (place.zoom, place.top) = (0, 0),
            KeyCode::Char('r') => {
                place.starts_from_leaves ^= true;
                place.trail.clear();
                self.rebuild_flame();
            }
            _ => self.press_in_either(key),
        }
    }

    fn press_in_either(&mut self, key: KeyEvent) {
        match key.code {
            KeyCode::Esc | KeyCode::Backspace => self.go_back(),
            KeyCode::Tab => self.switch_event(1),
            KeyCode::BackTab => self.switch_event(-1),
            KeyCode::Char(digit @ '0'..='9') => self.choose_member(digit as usize - '0' as usize),
            KeyCode::Char('a') => self.annotate(),
            KeyCode::Char('d') => self.zoom_or_say(self.library_zoom(), "This line is in no one library."),
            KeyCode::Char('k') => self.zoom_into_kernel(),
            KeyCode::Char('t') => match self.task_zoom() {
                Some(zoom) => self.toggle_zoom(zoom),
                None => self.open_threads(),
            },
            KeyCode::Char('T') => self.open_threads(),
            KeyCode::Char('g') => self.go_to_row(),
            KeyCode::Char('n') => self.open_full_name(),
            KeyCode::Char('i') => self.open_header(),
            KeyCode::Char('m') => self.open_menu(),
            KeyCode::Char('v') => {
                self.state.shows_flame ^= true;
                self.rebuild_flame();
            }
            KeyCode::Char('F') => {
                self.state.is_relative ^= true;
                self.rebuild_table();
                let whole = if self.state.is_relative { "what the zoom leaves" } else { "all samples" };
                self.say(format!("Percentages are now of {whole}."));
            }
            KeyCode::Char(_) => self.say("That key does nothing here: h lists those that do."),
            _ => {}
        }
    }
}
