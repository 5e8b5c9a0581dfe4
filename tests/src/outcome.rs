//! How a command ended, and what it printed.

use std::fmt;
use std::process::ExitStatus;

/// What a command that has ended left behind.
pub struct Outcome {
    pub(crate) line: String,
    /// How it ended.
    pub status: ExitStatus,
    /// Its output, unless that was sent elsewhere.
    pub stdout: Vec<u8>,
    /// Its messages.
    pub stderr: String,
}

impl Outcome {
    /// The output as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    /// Asserts the exit status 0.
    #[track_caller]
    pub fn assert_success(self) -> Outcome {
        assert!(self.status.success(), "{self}");
        self
    }

    /// Asserts an orderly failure with no output and one message, which holds each of `words`.
    #[track_caller]
    pub fn assert_refusal(&self, words: &[&str]) {
        assert!(matches!(self.status.code(), Some(1 | 2)), "expected status 1 or 2: {self}");
        assert!(self.stdout.is_empty(), "expected no output: {self}");
        assert!(self.stderr.starts_with("perfpipe"), "expected a message that names its source: {self}");
        // Advice may follow on lines of its own, but no second message.
        let messages = self.stderr.lines().filter(|line| line.starts_with("perfpipe"));
        assert_eq!(messages.count(), 1, "expected one message: {self}");
        for word in words {
            assert!(self.stderr.contains(word), "expected `{word}` in the message: {self}");
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` ended with {} and said:\n{}", self.line, self.status, self.stderr)
    }
}
