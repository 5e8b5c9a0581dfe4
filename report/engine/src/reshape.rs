//! Focus, hide, collapse and fold: the ways in which a user can simplify every stack.

use std::hash::BuildHasher;
use std::str::FromStr;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use perfpipe_demangle::{brief, parameters, without_generics};
use regex::Regex;

use crate::frames::{Frame, FrameKind, Module};

/// Names a function, a library, or the functions that match a pattern.
#[derive(Clone, Debug)]
pub struct Selector {
    /// As the user wrote it.
    pub text: String,
    kind: Kind,
}

#[derive(Clone, Debug)]
enum Kind {
    Function,
    Library(String),
    Pattern(Regex),
}

/// How stacks are changed. By default they are not.
#[derive(Clone, Debug, Default)]
pub struct Reshape {
    /// A sample counts only if its stack has a frame for each of these. There are [`Reshape::MOST_FOCUSES`] at most.
    pub focus: Vec<Selector>,
    /// These frames are left out.
    pub hide: Vec<Selector>,
    /// A function takes the place of all that it calls. Of other frames that follow one another, the outermost stays.
    pub collapse: Vec<Selector>,
    /// A function that is called again continues its first call.
    pub folds_recursion: bool,
    /// A sample counts for the inlined function that it hit, and not for the real one.
    pub inlined_self: bool,
}

/// All that a [`Reshape`] needs to know of one frame.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traits {
    /// A bit for each focus that it meets.
    focus: u64,
    is_hidden: bool,
    swallows_callees: bool,
    /// The first library or pattern that collapses it.
    run: Option<u32>,
    /// Code without a name is never known to be the same function.
    function: Option<u64>,
    is_inlined: bool,
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Selector, String> {
        let text = text.trim();
        let pattern = text.strip_prefix('/').and_then(|rest| rest.strip_suffix('/'));
        let is_library = text.ends_with(".so") || text.contains(".so.") && !text.contains('@');
        let kind = match (pattern, text.strip_prefix("dso:")) {
            _ if text.is_empty() => {
                return Err("write a function's name, dso:LIBRARY or /PATTERN/".to_owned());
            }
            (Some(pattern), _) => Kind::Pattern(Regex::new(pattern).map_err(|error| error.to_string())?),
            (_, Some(library)) => Kind::Library(library.trim().to_owned()),
            _ if is_library => Kind::Library(text.to_owned()),
            _ => Kind::Function,
        };
        Ok(Selector { text: text.to_owned(), kind })
    }
}

impl Selector {
    /// A library may be named without its version, and the kernel as `kernel`.
    pub fn matches(&self, frame: &Frame, module: Option<&Module>) -> bool {
        let name = frame.function.as_deref();
        match &self.kind {
            // Nothing may pass a cut stack off as a whole one.
            _ if frame.kind == FrameKind::Marker && module.is_none() => false,
            Kind::Function => {
                let ends_so = |path: &str| {
                    path.strip_suffix(&self.text)
                        .is_some_and(|outer| outer.is_empty() || outer.ends_with("::"))
                };
                frame.label() == Some(&self.text)
                    || name.is_some_and(|name| {
                        ends_so(name) || ends_so(&without_generics(name)) || brief(name) == self.text
                    })
            }
            Kind::Library(library) if library == "kernel" => frame.mode.is_kernel(),
            Kind::Library(library) => module.is_some_and(|module| {
                let rest = module.name.strip_prefix(library);
                module.path == *library
                    || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '-']))
            }),
            Kind::Pattern(pattern) => name.is_some_and(|name| {
                let in_full = || Some(format!("{name}{}", parameters(frame.symbol()?)?));
                pattern.is_match(name)
                    || pattern.is_match(&brief(name))
                    || frame.label().is_some_and(|label| pattern.is_match(label))
                    || in_full().is_some_and(|name| pattern.is_match(&name))
            }),
        }
    }
}

impl Reshape {
    /// So many fit in [`Traits`].
    pub const MOST_FOCUSES: usize = 63;

    /// Whether it leaves every stack as it is.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.focus.is_empty()
            && self.hide.is_empty()
            && self.collapse.is_empty()
            && !self.folds_recursion
            && !self.inlined_self
    }

    /// Each selector, with its flag.
    pub fn selectors(&self) -> impl Iterator<Item = (&'static str, &Selector)> {
        let lists = [("--focus", &self.focus), ("--hide", &self.hide), ("--collapse", &self.collapse)];
        lists.into_iter().flat_map(|(flag, list)| list.iter().map(move |selector| (flag, selector)))
    }

    /// It is slow, so ask once for each frame.
    pub fn traits(&self, frame: &Frame, module: Option<&Module>) -> Traits {
        let matches = |selector: &Selector| selector.matches(frame, module);
        let collapsing = || (0..).zip(&self.collapse).filter(|(_, selector)| matches(selector));
        let identity = |name| (name, module.map(|module| &module.name), frame.address, frame.is_inlined());
        Traits {
            focus: self.focus.iter().fold(0, |bits, selector| bits << 1 | u64::from(matches(selector))),
            is_hidden: self.hide.iter().any(matches),
            swallows_callees: collapsing().any(|(_, selector)| matches!(selector.kind, Kind::Function)),
            run: collapsing().next().map(|(number, _)| number),
            function: frame.function.as_ref().map(|name| FixedState::default().hash_one(identity(name))),
            is_inlined: frame.is_inlined(),
        }
    }

    /// Whether a sample with these frames counts.
    pub fn is_in_focus(&self, stack: impl Iterator<Item = Traits>) -> bool {
        stack.fold(0, |bits, traits| bits | traits.focus).count_ones() as usize == self.focus.len()
    }

    /// Takes a stack from its innermost frame outward, whose samples count for the frame at `own`. Leaves the
    /// positions of the frames that stay in `kept`, and gives the position of the one that they count for now.
    pub fn apply(&self, stack: &[Traits], own: usize, kept: &mut Vec<usize>) -> Option<usize> {
        let mut depths: HashMap<u64, usize> = HashMap::default();
        kept.clear();
        for (position, traits) in stack.iter().enumerate().rev().filter(|(_, traits)| !traits.is_hidden) {
            if traits.run.is_some() && kept.last().is_some_and(|&caller| stack[caller].run == traits.run) {
                continue;
            }
            if let Some(function) = traits.function.filter(|_| self.folds_recursion) {
                let is_there =
                    |depth: &usize| kept.get(*depth).is_some_and(|&at| stack[at].function == Some(function));
                kept.truncate(depths.get(&function).copied().filter(is_there).unwrap_or(kept.len()));
                depths.insert(function, kept.len());
            }
            kept.push(position);
            if traits.swallows_callees {
                break;
            }
        }
        kept.reverse();
        let may_be_own = |&at: &usize| at == own || (at > own && !stack[at].is_inlined);
        let real = kept.iter().position(may_be_own).or(kept.len().checked_sub(1))?;
        let inlined = kept[..real].iter().rev().take_while(|&&at| self.inlined_self && stack[at].is_inlined);
        Some(kept[real - inlined.count()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Frames are from the root inward. `l` begins those of a library and `i` inlined ones, and `*` marks the own one.
    fn reshaped(reshape: &Reshape, stack: &str) -> String {
        let names = Vec::from_iter(stack.split(' ').rev());
        let traits = |name: &&str| {
            let kind = if name.starts_with('i') { FrameKind::Inlined } else { FrameKind::Native };
            let module = Module::made_up(if name.starts_with('l') { "libz.so.1" } else { "app" });
            reshape.traits(&Frame::named(kind, None, (*name).to_owned()), Some(&module))
        };
        let (traits, mut kept) = (Vec::from_iter(names.iter().map(traits)), Vec::new());
        if !reshape.is_in_focus(traits.iter().copied()) {
            return "out".to_owned();
        }
        let own =
            reshape.apply(&traits, names.iter().position(|name| !name.starts_with('i')).unwrap(), &mut kept);
        let spell = |&at: &usize| format!("{}{}", names[at], if Some(at) == own { "*" } else { "" });
        Vec::from_iter(kept.iter().rev().map(spell)).join(" ")
    }

    fn list(texts: &str) -> Vec<Selector> {
        texts.split(' ').map(|text| text.parse().unwrap()).collect()
    }

    #[test]
    fn a_function_is_named_by_the_end_of_its_path_and_a_pattern_sees_its_parameters() {
        let mut frame = Frame::named(FrameKind::Native, None, "db::store::Table<int>::insert".to_owned());
        frame.spellings = Some(crate::Spellings::of_symbol((*b"_ZN2db5store5TableIiE6insertEd").into()));
        let matches = |text: &str| text.parse::<Selector>().unwrap().matches(&frame, None);
        for text in ["insert", "Table::insert", "store::Table::insert", "Table<int>::insert", r"/\(double/"] {
            assert!(matches(text), "{text}");
        }
        for text in ["sert", "Table", "ore::Table::insert", r"/\(int/"] {
            assert!(!matches(text), "{text}");
        }
    }

    #[test]
    fn each_way_does_what_it_says() {
        let none = Reshape::default;
        for (reshape, stack, expected) in [
            (Reshape { focus: list("a b"), ..none() }, "a b c", "a b c*"),
            (Reshape { focus: list("a b"), ..none() }, "a c", "out"),
            (Reshape { hide: list("dso:libz"), ..none() }, "a l1 b i1 l2", "a b* i1"),
            (Reshape { hide: list("/./"), ..none() }, "a b", ""),
            (Reshape { collapse: list("b"), ..none() }, "a b c b d", "a b*"),
            (Reshape { collapse: list("libz.so"), ..none() }, "a l1 l2 b l3 l4", "a l1 b l3*"),
            (Reshape { folds_recursion: true, ..none() }, "a b c b c d c e", "a b c e*"),
            (Reshape { folds_recursion: true, ..none() }, "a b c a d e c", "a d e c*"),
            (Reshape { inlined_self: true, ..none() }, "a i1 b i2 i3", "a i1 b i2 i3*"),
        ] {
            assert_eq!(reshaped(&reshape, stack), expected, "{reshape:?}");
        }
    }
}
