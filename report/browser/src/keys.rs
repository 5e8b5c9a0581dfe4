//! The keys that move a cursor, and what the help and the bottom line say of the others.

use ratatui::crossterm::event::{KeyCode, KeyEvent};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Motion {
    By(isize),
    Start,
    End,
}

impl Motion {
    pub fn of(key: KeyEvent, page: usize) -> Option<Motion> {
        let page = page.max(1) as isize;
        Some(match key.code {
            KeyCode::Up => Motion::By(-1),
            KeyCode::Down => Motion::By(1),
            KeyCode::PageUp => Motion::By(-page),
            KeyCode::PageDown | KeyCode::Char(' ') => Motion::By(page),
            KeyCode::Home => Motion::Start,
            KeyCode::End => Motion::End,
            _ => return None,
        })
    }

    /// The new position in a list.
    pub fn apply(self, position: usize, length: usize) -> usize {
        let wanted = match self {
            Motion::By(lines) => position.saturating_add_signed(lines),
            Motion::Start => 0,
            Motion::End => usize::MAX,
        };
        wanted.min(length.saturating_sub(1))
    }
}

/// Keys, and what they do.
pub type Legend = &'static [(&'static str, &'static str)];

pub const TABLE_HINTS: Legend = &[
    ("h", "help"),
    ("+", "expand"),
    ("a", "annotate"),
    ("v", "flame"),
    ("/", "search"),
    ("Enter", "menu"),
    ("q", "quit"),
];

pub const FLAME_HINTS: Legend = &[
    ("h", "help"),
    ("Enter", "zoom"),
    ("Esc", "back"),
    ("a", "annotate"),
    ("v", "table"),
    ("/", "search"),
    ("r", "reverse"),
    ("q", "quit"),
];

pub const LISTING_HINTS: Legend = &[
    ("h", "help"),
    ("H", "hottest"),
    ("Tab", "next hot"),
    ("s", "source"),
    ("Enter", "follow"),
    ("/", "search"),
    ("q", "back"),
];

pub const TABLE_HELP: Legend = &[
    ("↑ ↓ PgUp PgDn", "Move; also Space, Home and End"),
    ("← →", "Scroll long names"),
    ("Enter m", "Menu for this line"),
    ("+ -", "Expand or collapse one level; close the branch"),
    ("e c", "Expand or collapse all beneath this line"),
    ("E C", "Expand or collapse everything"),
    ("v", "Flame view"),
    ("o", "Order by Self, or by Children"),
    ("L", "Hide rows and branches below a percentage"),
    ("H", "Show or hide the headings"),
    ("V", "Name the library of each call"),
    ("P", "Print the table to perf.hist.N"),
];

pub const FLAME_HELP: Legend = &[
    ("↑ ↓", "To the frame above; to the heaviest below"),
    ("← →", "To the frame beside"),
    ("Home End", "To the root; to the end of the heaviest path"),
    ("Enter", "Zoom into this frame"),
    ("m", "Menu for this frame"),
    ("r", "Start from the leaves, or from the root"),
    ("v", "Table"),
    ("Colours", "Warm: user code. Green: inlined. Blue: kernel. Grey: no name"),
];

/// For the table and the flame view.
pub const SHARED_HELP: Legend = &[
    ("a", "Annotate this function"),
    ("g", "Go to this function's row"),
    ("n", "Show this function's full name"),
    ("/", "Search for a function"),
    ("t T", "Zoom into this row's thread; choose a thread"),
    ("d k", "Zoom into this library; into the kernel"),
    ("Esc", "Zoom out"),
    ("F", "Percentages of the zoom, or of everything"),
    ("Tab Shift-Tab", "Switch events; 0 to 9 choose one of a group"),
    ("w i", "Warnings; the recording's header"),
    ("q Ctrl-C", "Quit"),
];

pub const LIVE_HELP: Legend = &[
    ("f", "Freeze the picture, or let it run"),
    ("z", "Start from zero at each refresh, or let old samples fade"),
];

pub const LISTING_HELP: Legend = &[
    ("↑ ↓ PgUp PgDn", "Move; also Space, Home and End"),
    ("← →", "Scroll long lines"),
    ("H", "Go to the hottest instruction"),
    ("Tab Shift-Tab", "Go to the next hottest; to the one before"),
    ("Enter", "Follow a jump or a call; on a return, go back"),
    ("s", "Source and instructions, instructions only, source only"),
    ("j", "Show or hide the arrow of a jump"),
    ("k l", "Show or hide line numbers; the file of each line"),
    ("o", "Offsets, or full addresses"),
    ("t", "Percent, period or samples"),
    ("p", "Percentages of this function, or of everything"),
    ("/ n N", "Search; next match; previous match"),
    ("P", "Print to FUNCTION.annotation"),
    ("q Esc", "Go back"),
];
