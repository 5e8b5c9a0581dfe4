//! The flags that simplify stacks.

use anyhow::{Result, ensure};
use clap::Args;
use perfpipe_engine::{Reshape, Selector};

#[derive(Args, Debug)]
#[command(next_help_heading = "Stacks")]
pub struct ReshapeArgs {
    /// Only samples that have this in their stack: a function's name, dso:LIBRARY, or /PATTERN/. Each one that is given must be there
    #[arg(long, value_name = "WHAT")]
    focus: Vec<Selector>,
    /// Leave these frames out, and count their own samples for their callers
    #[arg(long, value_name = "WHAT")]
    hide: Vec<Selector>,
    /// Let a function take the place of all that it calls. Of a library or a pattern, keep only the frame by which it was entered
    #[arg(long, value_name = "WHAT")]
    collapse: Vec<Selector>,
    /// Show a function that is called again, directly or not, only once in a stack
    #[arg(long)]
    fold_recursion: bool,
    /// Count a sample for the inlined function that it hit, and not for the real one
    #[arg(long)]
    inlined_self: bool,
}

impl ReshapeArgs {
    pub fn reshape(&self) -> Result<Reshape> {
        let most = Reshape::MOST_FOCUSES;
        ensure!(self.focus.len() <= most, "--focus can be given {most} times at most");
        Ok(Reshape {
            focus: self.focus.clone(),
            hide: self.hide.clone(),
            collapse: self.collapse.clone(),
            folds_recursion: self.fold_recursion,
            inlined_self: self.inlined_self,
        })
    }

    /// Those that are given, as they would be typed.
    pub fn given(&self) -> Vec<String> {
        let reshape = self.reshape().unwrap_or_default();
        let switches = [("--fold-recursion", self.fold_recursion), ("--inlined-self", self.inlined_self)];
        let switches = switches.into_iter().filter(|switch| switch.1).map(|switch| switch.0.to_owned());
        reshape
            .selectors()
            .map(|(flag, selector)| format!("{flag} {}", selector.text))
            .chain(switches)
            .collect()
    }
}
