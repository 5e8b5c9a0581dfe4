//! The browser on a screen in memory. The suite runs it in a real terminal.

use perfpipe_common::EventIndex;
use perfpipe_engine::{Diagnostic, EventSummary, Filter, Input, Names, Options};
use perfpipe_profile::{Profile, Source};
use perfpipe_views::table_flags::TableArgs;
use proptest::prelude::*;
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;
use ratatui::style::{Color, Modifier};

use super::Setup;
use super::app::Browser;
use super::sheet::Data;
use super::state::State;

const STACKS: &str = "\
app;main;parse;lex 400
app;main;parse 100
app;main;draw;lex 200
app;main;draw;write_[k] 96
app;main;draw;blit 2
app;main;draw;clip 2
tool;start;walk;walk;walk;lex 200
";

/// What the browser is given for some folded stacks and flags.
fn browser_for_test(stacks: &str, flags: &str) -> (Profile, Setup) {
    #[derive(clap::Parser)]
    struct Flags {
        #[arg(short)]
        comms: Vec<String>,
        #[command(flatten)]
        table: TableArgs,
    }
    let Flags { comms, table } =
        clap::Parser::parse_from(["report"].into_iter().chain(flags.split_whitespace()));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, stacks).unwrap();
    let (input, options) = (Input::new(Some(file.path()), false), Options::default());
    let filter = Filter { comms: Names::gather(&comms).unwrap(), ..Filter::default() };
    let source = Source::open(&input, &options).unwrap();
    let table = table.table(source.metadata(), &filter, true, false).unwrap();
    let mut profile = source.profile(&input, super::dimensions(&table), &filter, &options).unwrap();
    profile.filter(&filter, options.workers);
    profile.warnings.extend(profile.is_empty().then_some(Diagnostic::NoneAdmitted));
    (profile, Setup { has_colour: true, ..Setup::new(table, options.workers, String::new()) })
}

/// What a user has in front of them.
struct Desk {
    profile: Profile,
    setup: Setup,
    state: State,
    screen: Terminal<TestBackend>,
}

impl Desk {
    fn new(stacks: &str, flags: &str) -> Desk {
        let (profile, setup) = browser_for_test(stacks, flags);
        let Ok(screen) = Terminal::new(TestBackend::new(80, 16));
        Desk { profile, setup, state: State::default(), screen }
    }

    /// Each call works everything out anew from the state, as a refresh of `top` does.
    fn press(&mut self, keys: &str) -> &mut Desk {
        let data = Data::new(&self.profile, &self.setup);
        let mut browser = Browser::new(&data, std::mem::take(&mut self.state), None);
        let Ok(_) = self.screen.draw(|frame| browser.draw(frame.buffer_mut()));
        for key in keys.chars() {
            browser.press(code(key).into());
            let Ok(_) = self.screen.draw(|frame| browser.draw(frame.buffer_mut()));
        }
        self.state = browser.state;
        self
    }

    fn buffer(&self) -> &Buffer {
        self.screen.backend().buffer()
    }

    /// With one space between words.
    fn lines(&self) -> Vec<String> {
        let rows = self.buffer().content.chunks(self.buffer().area.width.into());
        let texts = rows.map(|cells| cells.iter().map(|cell| cell.symbol()).collect::<String>());
        texts.map(|text| text.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    }

    fn cursor(&self) -> String {
        let is_marked = |&y: &u16| self.buffer()[(0, y)].modifier.contains(Modifier::REVERSED);
        self.lines().swap_remove((1..self.buffer().area.height).find(is_marked).expect("a cursor").into())
    }

    #[track_caller]
    fn shows(&mut self, wanted: &[&str]) -> &mut Desk {
        let lines = self.lines();
        let is_there = |run: &[String]| run.iter().zip(wanted).all(|(line, wanted)| line.contains(wanted));
        assert!(lines.windows(wanted.len()).any(is_there), "no {wanted:#?} in {lines:#?}");
        self
    }

    #[track_caller]
    fn lacks(&mut self, text: &str) -> &mut Desk {
        assert!(!self.lines().concat().contains(text), "{text} is in {:#?}", self.lines());
        self
    }
}

fn code(key: char) -> KeyCode {
    match key {
        '↑' => KeyCode::Up,
        '↓' => KeyCode::Down,
        '←' => KeyCode::Left,
        '→' => KeyCode::Right,
        '⇞' => KeyCode::PageUp,
        '⇱' => KeyCode::Home,
        '⇲' => KeyCode::End,
        '\n' => KeyCode::Enter,
        '\t' => KeyCode::Tab,
        '⎋' => KeyCode::Esc,
        _ => KeyCode::Char(key),
    }
}

#[test]
fn a_row_opens_into_its_callees_and_callers() {
    let mut desk = Desk::new(STACKS, "-s sym");
    desk.press("/draw\n+").shows(&[
        "- 30.00% 0.00% [.] draw",
        "- calls",
        "20.00% lex",
        "9.60% write",
        "+ 0.40% in 2 more",
        "- called by",
        "30.00% main",
    ]);
    desk.press("↓↓↓↓+").shows(&["- 0.40% in 2 more", "0.20% blit", "0.20% clip"]);
    desk.press("C").lacks("calls");
    assert_eq!(desk.cursor(), "+ 30.00% 0.00% [.] draw");
}

#[test]
fn opening_the_last_line_in_view_scrolls() {
    let mut desk = Desk::new(STACKS, "-s sym");
    desk.screen.backend_mut().resize(80, 9);
    desk.press("↓↓↓↓↓+").shows(&["- 20.00%", "calls", "20.00% walk"]);
}

#[test]
fn recursion_counts_once() {
    let mut desk = Desk::new(STACKS, "-s sym");
    desk.press("/walk\ne").shows(&[
        "20.00% 0.00% [.] walk",
        "calls",
        "20.00% walk",
        "walk",
        "lex",
        "called by",
    ]);
}

#[test]
fn call_graph_options_hold() {
    let opened = |flags, wanted: &[&str]| _ = Desk::new(STACKS, flags).press("/lex\n+").shows(wanted);
    opened("-s sym --no-children", &["80.00% [.] lex", "called by", "+ 40.00% parse", "+ 20.00% draw"]);
    opened("-s sym --no-children -g fractal", &["+ 50.00% parse", "+ 25.00% draw"]);
    opened("-s sym --no-children -g count", &["+ 400 parse", "+ 200 draw"]);
    opened("-s sym --no-children -g graph,30", &["+ 40.00% parse", "+ 40.00% in 2 more"]);
    opened("-s sym --no-children -g caller", &["callers first", "+ 60.00% main", "+ 20.00% start"]);
    opened("-s sym --no-children -g folded,caller", &["40.00% main;parse;lex", "20.00% main;draw;lex"]);
    opened("-s sym -g none", &["no callchains"]);
}

#[test]
fn zooms_stack_up_and_come_off_in_turn() {
    let mut desk = Desk::new(STACKS, "--no-children");
    desk.press("t").shows(&["all › command app 80.00%"]).lacks("tool");
    desk.press("F").shows(&["75.00% app"]);
    desk.press("Fk").shows(&["all › command app › the kernel 9.60%"]).lacks("lex");
    desk.press("⎋").shows(&["60.00% app"]).lacks("kernel").lacks("tool");
    desk.press("⎋").shows(&["20.00% tool"]);
    desk.press("/nothing").shows(&["Nothing matches"]);
    desk.press("⎋L15\n").shows(&["4 rows hidden"]).lacks("parse");
}

#[test]
fn a_hierarchy_opens_level_by_level() {
    let mut desk = Desk::new(STACKS, "-H -s comm,sym");
    desk.press("").shows(&["+ 80.00% app", "+ 20.00% tool"]);
    desk.press("+").shows(&["- 80.00% app", "+ 60.00% [.] lex", "+ 10.00% [.] parse"]);
}

#[test]
fn the_cursor_keeps_its_line_when_the_profile_changes() {
    let mut desk = Desk::new(STACKS, "-s sym --no-children");
    assert_eq!(desk.press("↓+↓↓").cursor(), "10.00% main");
    desk.profile = browser_for_test(&format!("app;new 2000\n{STACKS}app;main;parse 1000\n"), "").0;
    assert_eq!(desk.press("").cursor(), "27.50% main");
    desk.shows(&["Overhead", "50.00% [.] new", "- 27.50% [.] parse"]);
}

#[test]
fn a_refresh_without_samples_of_one_event_does_not_switch_to_another() {
    let sampled_only = |sampled: u32| {
        let mut profile = browser_for_test(STACKS, "").0;
        profile.events =
            ["first", "second"].map(|name| EventSummary { name: name.into(), ..Default::default() }).into();
        profile.contexts.iter_mut().for_each(|context| context.event = EventIndex(sampled));
        profile.recount();
        profile
    };
    let mut desk = Desk::new(STACKS, "");
    (desk.setup.is_live, desk.profile) = (true, sampled_only(0));
    desk.press("").shows(&["1,000 samples of event 'first'"]);
    desk.profile = sampled_only(1);
    desk.press("").shows(&["0 samples of event 'first'"]).shows(&["no samples now"]);
    desk.press("\t").shows(&["1,000 samples of event 'second'"]);
}

#[test]
fn flames_are_as_wide_as_their_share() {
    let mut desk = Desk::new(STACKS, "-s sym");
    let starts = |desk: &Desk, y| Vec::from_iter((0..80).filter(|&x| desk.buffer()[(x, y)].symbol() == "▏"));
    desk.press("v").shows(&["▏all", "▏main ▏start", "▏parse ▏draw ▏walk"]);
    assert_eq!((starts(&desk, 2), starts(&desk, 3)), (vec![0, 64], vec![0, 40, 64]));
    desk.press("↓↓→\n").shows(&["30.00% 0.00% ends here 300 samples draw"]).lacks("parse");
    assert_eq!(starts(&desk, 3)[..2], [0, 53]);
    desk.press("⎋/lex\n").shows(&["80.00% of samples pass through"]);
    assert_eq!(desk.press("⎋g").cursor(), "+ 30.00% 0.00% [.] draw");
    desk.press("vr").shows(&["▏all", "▏lex"]);
}

#[test]
fn long_names_scroll_and_the_figures_stay() {
    let mut desk = Desk::new(&format!("app;start_{}_end 1\n", "宽".repeat(60)), "-s sym");
    desk.press("").shows(&["start_宽"]).lacks("_end");
    assert!(desk.press(&"→".repeat(20)).cursor().starts_with("+ 100.00% 100.00%"));
    desk.shows(&["_end"]).lacks("start_");
}

#[test]
fn control_codes_stay_text() {
    let mut desk = Desk::new("\x1b[2J;\x1b]0:title\x07;#hash 1\n", "");
    desk.press("E").shows(&["\\x1b[2J"]).shows(&["\\x1b]0:title\\x07"]).lacks("\x1b");
    desk.press("v").shows(&["\\x1b]0:title\\x07", "#hash"]).lacks("\x1b");
}

#[test]
fn an_empty_profile_says_why() {
    Desk::new(STACKS, "-c nobody").press("").shows(&["no sample passes the filters"]);
}

#[test]
fn without_colour_no_cell_has_one() {
    let has_colour = |desk: &Desk| {
        desk.buffer().content.iter().any(|cell| (cell.fg, cell.bg) != (Color::Reset, Color::Reset))
    };
    for keys in ["E", "v"] {
        let mut desk = Desk::new(STACKS, "");
        assert!(has_colour(desk.press(keys)));
        desk.setup.has_colour = false;
        assert!(!has_colour(desk.press("")));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 20,
        rng_seed: proptest::test_runner::RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_keys_on_no_screen_panic(
        flags in prop::sample::select(&["", "-H", "-s comm", "-g flat", "-g folded -n", "-c nobody"][..]),
        rounds in prop::collection::vec((0..50_u16, 0..9_u16, "[↑↓←→⇞⇱⇲\n\t⎋ +\\-/01aCcdEeFgHhikLmorTtVvw]{12}"), 5),
    ) {
        let mut desk = Desk::new(STACKS, flags);
        for (width, height, keys) in rounds {
            desk.screen.backend_mut().resize(width, height);
            desk.press(&keys);
        }
    }
}
