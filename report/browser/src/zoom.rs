//! A part of a profile that the user has narrowed the view to.

use std::fmt;

use perfpipe_common::abi::CpuMode;
use perfpipe_engine::Frame;
use perfpipe_profile::{Context, Profile};
use perfpipe_views::keys::Key;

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
            Zoom::Tasks(Key::COMM, name) => write!(out, "command {name}"),
            Zoom::Tasks(Key::TGID, name) => write!(out, "process {name}"),
            Zoom::Tasks(_, name) => write!(out, "thread {name}"),
            Zoom::Library(name) => write!(out, "library {name}"),
            Zoom::Kernel => write!(out, "the kernel"),
        }
    }
}
