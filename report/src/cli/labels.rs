//! `KEY=VALUE` on the command line.

use perfpipe_common::profile::Text;

pub type Label = (Text, Text);

/// A key must be able to stand in a list of sort keys.
pub fn parse(text: &str) -> Result<Label, &'static str> {
    let is_key = |key: &str| {
        !key.is_empty() && key.chars().all(|letter| letter.is_alphanumeric() || "_-.".contains(letter))
    };
    let label =
        text.split_once('=').map(|(key, value)| (key.trim(), value.trim())).filter(|(key, _)| is_key(key));
    label
        .map(|(key, value)| (key.into(), value.into()))
        .ok_or("write KEY=VALUE, with a key of letters, digits, _, - and .")
}

/// An empty value takes a label away.
pub fn set(labels: &mut Vec<Label>, changes: &[Label]) {
    for change in changes {
        labels.retain(|(key, _)| *key != change.0);
        labels.extend((!change.1.is_empty()).then(|| change.clone()));
    }
    labels.sort();
}
