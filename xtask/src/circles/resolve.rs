//! Finds the module that a path leads to, through imports and re-exports.

use super::modules::{Modules, Segments};

/// Imports can lead to each other, as `use super::*` and `pub use child::*` do.
const MOST_IMPORTS_FOLLOWED: usize = 8;

enum Found {
    Module(Segments),
    ItemOf(Segments),
}

/// The module of this crate that `user` depends on when it mentions `path`.
pub fn module_of(modules: &Modules, user: &[String], path: &[String]) -> Option<Segments> {
    match (Resolver { modules, user }).follow(user, path, 0)? {
        // A lone name in code is a variable, even if a module has the same one.
        Found::Module(_) if path.len() == 1 => None,
        Found::Module(module) | Found::ItemOf(module) => Some(module),
    }
}

struct Resolver<'a> {
    modules: &'a Modules,
    user: &'a [String],
}

impl Resolver<'_> {
    /// Gives nothing for what another crate defines.
    fn follow(&self, from: &[String], path: &[String], depth: usize) -> Option<Found> {
        let mut here = from.to_vec();
        for (index, name) in path.iter().enumerate() {
            match name.as_str() {
                "crate" => here.clear(),
                "self" => {}
                "super" => drop(here.pop()),
                // What a module re-exports is its own affair, unless the user is a part of it.
                _ if index > 0 && !self.user.starts_with(&here) && self.child(&here, name).is_none() => {
                    return Some(Found::ItemOf(here));
                }
                _ => match self.look_up(&here, name, index + 1 == path.len(), depth) {
                    Some(Found::Module(module)) => here = module,
                    Some(item) => return Some(item),
                    // A macro may have defined it.
                    None => return (index > 0).then_some(Found::ItemOf(here)),
                },
            }
        }
        Some(Found::Module(here))
    }

    fn child(&self, parent: &[String], name: &str) -> Option<Segments> {
        Some([parent, &[name.to_owned()]].concat()).filter(|child| self.modules.contains_key(child))
    }

    fn look_up(&self, here: &[String], name: &str, is_last: bool, depth: usize) -> Option<Found> {
        let module = self.modules.get(here).filter(|_| depth < MOST_IMPORTS_FOLLOWED)?;
        let own = || module.items.contains(name).then(|| Found::ItemOf(here.to_vec()));
        let child = || self.child(here, name).map(Found::Module);
        // A function and a module can share a name, and only the module can have more behind it.
        if let Some(found) = if is_last { own().or_else(child) } else { child().or_else(own) } {
            return Some(found);
        }
        if let Some(import) = module.imports.get(name) {
            return self.follow(here, import, depth + 1);
        }
        module.globs.iter().find_map(|glob| match self.follow_glob(here, glob, depth)? {
            Found::Module(source) => self.look_up(&source, name, is_last, depth + 1),
            Found::ItemOf(_) => None,
        })
    }

    fn follow_glob(&self, here: &[String], glob: &[String], depth: usize) -> Option<Found> {
        let first = glob.first()?;
        let is_known = ["crate", "self", "super"].contains(&first.as_str())
            || self.child(here, first).is_some()
            || self.modules.get(here)?.imports.contains_key(first);
        // Otherwise each glob from another crate would be looked for through all the others.
        is_known.then(|| self.follow(here, glob, depth + 1))?
    }
}
