//! A function's source and instructions, with the samples of each.
//!
//! It needs a profile that was built with [`Dimensions::addresses`](perfpipe_profile::Dimensions), and reads
//! code, debug information and source only when a listing is asked for.

mod choice;
pub mod document;
mod function;
mod json;
mod lines_only;
mod listing;
mod make;
mod sources;
pub mod text;

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
pub use choice::{Sampled, choose};
pub use function::Function;
pub use listing::{Inlined, Instruction, Line, LineIndex, Listing, Row, Target};

pub use perfpipe_disassembly::{Syntax, Use};
use perfpipe_engine::Frame;
use perfpipe_profile::{Addresses, Profile};

use sources::Sources;

/// Makes listings. It remembers the source files that it has read, and belongs to no one profile.
#[derive(Debug, Default)]
pub struct Annotator {
    syntax: Syntax,
    sources: Sources,
}

impl Annotator {
    /// Source files are looked for beneath `prefix`, without the first `strip` folders of their paths.
    pub fn new(syntax: Syntax, prefix: Option<PathBuf>, strip: usize) -> Annotator {
        Annotator { syntax, sources: Sources::new(prefix, strip) }
    }

    /// Where a source file is looked for.
    pub(crate) fn place_of(&self, path: &str) -> PathBuf {
        self.sources.moved(Path::new(path))
    }

    /// The text of a line, and a sentence on what is wrong with its file.
    pub(crate) fn line(
        &self,
        path: &str,
        number: u32,
        built_at: Option<SystemTime>,
    ) -> (Option<String>, Option<String>) {
        self.sources.line(path.as_bytes(), number, built_at)
    }

    /// The listing of a function, with its samples whose context is marked in `contexts`. An error, shown
    /// with `{:#}`, is a sentence for the user.
    pub fn listing(&self, profile: &Profile, function: &Function, contexts: &[bool]) -> Result<Listing> {
        let addresses = addresses(profile)?;
        let code = function.code(addresses);
        code.check().with_context(|| function.refusal(profile))?;
        let samples = addresses.sampled.iter().filter(|sample| {
            contexts[sample.context.0 as usize] && function.holds(profile.frame(sample.leaf), code)
        });
        let samples = samples.map(|sample| (sample.offset, sample.weight)).collect();
        self.listing_of(profile, &Sampled::new(function.clone(), samples))
    }

    /// The listing of a function whose samples [`choose`] has gathered.
    pub fn listing_of(&self, profile: &Profile, sampled: &Sampled) -> Result<Listing> {
        let code = sampled.function.code(addresses(profile)?);
        make::listing(self, profile, code, sampled).with_context(|| sampled.function.refusal(profile))
    }
}

/// The function to annotate for a frame.
pub fn function_of(profile: &Profile, frame: &Frame) -> Result<Function> {
    let addresses = addresses(profile)?;
    ensure!(!frame.is_inlined(), "it was inlined, so it has no code of its own: annotate its caller");
    Function::of(frame, addresses).context("that address lies in no binary, so there is no code to annotate")
}

fn addresses(profile: &Profile) -> Result<&Addresses> {
    profile.addresses.as_ref().context(
        "this profile has no sampled addresses to annotate; open the perf.data recording itself, without --branch-stack",
    )
}
