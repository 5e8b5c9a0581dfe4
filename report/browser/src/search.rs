//! What the user looks for.

use regex::{Regex, RegexBuilder};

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

    pub fn matches_full_name(&self, frame: &perfpipe_engine::Frame) -> bool {
        frame.label().is_some() && frame.function.as_ref().is_some_and(|name| self.matches(name))
    }
}
