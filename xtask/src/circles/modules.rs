//! Reads the modules of a crate: which names each has, and which paths it mentions.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use proc_macro2::{Ident, TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Item, UseTree};

/// The names between the `::` of a path.
pub type Segments = Vec<String>;
/// The modules by their paths. That of the crate's root is empty.
pub type Modules = BTreeMap<Segments, Module>;

#[derive(Default)]
pub struct Module {
    pub file: PathBuf,
    /// The names of its own items, other than modules.
    pub items: BTreeSet<String>,
    /// What each name that it imports stands for.
    pub imports: BTreeMap<String, Segments>,
    /// The paths before each `::*`.
    pub globs: Vec<Segments>,
    /// Each path in its imports and its code, with the line.
    pub mentions: Vec<(Segments, usize)>,
}

/// `first_file`, and the files of the result, are paths within `root`.
pub fn read(root: &Path, first_file: &Path) -> Result<Modules> {
    let mut modules = Modules::new();
    let mut unread = vec![(Segments::new(), first_file.to_owned())];
    while let Some((path, file)) = unread.pop() {
        let cannot_read = || format!("cannot read {}", file.display());
        let text = fs::read_to_string(root.join(&file)).with_context(cannot_read)?;
        let syntax = syn::parse_file(&text).with_context(cannot_read)?;
        let mut reader =
            Reader { modules: &mut modules, file: &file, path, in_test: false, declared: Vec::new() };
        reader.module();
        reader.visit_file(&syntax);
        for child in reader.declared {
            let folder = first_file.with_file_name(child.join("/"));
            let flat = folder.with_extension("rs");
            unread.push((child, if root.join(&flat).exists() { flat } else { folder.join("mod.rs") }));
        }
    }
    Ok(modules)
}

struct Reader<'a> {
    modules: &'a mut Modules,
    file: &'a Path,
    path: Segments,
    /// Set by an attribute, and cleared at the end of what carries it.
    in_test: bool,
    /// The modules that have files of their own.
    declared: Vec<Segments>,
}

impl Reader<'_> {
    fn module(&mut self) -> &mut Module {
        let empty = || Module { file: self.file.to_owned(), ..Module::default() };
        self.modules.entry(self.path.clone()).or_insert_with(empty)
    }

    fn mention(&mut self, path: Segments, at: &Ident) {
        if !self.in_test {
            self.module().mentions.push((path, at.span().start().line));
        }
    }

    fn import(&mut self, mut path: Segments, tree: &UseTree) {
        let (original, name) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(path, &step.tree);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.import(path.clone(), tree));
            }
            UseTree::Glob(glob) => {
                let module = self.module();
                module.mentions.push((path.clone(), glob.star_token.span.start().line));
                return module.globs.push(path);
            }
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        if original != "self" {
            path.push(original.to_string());
        }
        self.mention(path.clone(), original);
        if let Some(name) = name.or_else(|| path.last().cloned()) {
            self.module().imports.entry(name).or_insert(path);
        }
    }

    fn with_own_attributes(&mut self, visit: impl FnOnce(&mut Self)) {
        let outer = self.in_test;
        visit(self);
        self.in_test = outer;
    }
}

impl Visit<'_> for Reader<'_> {
    fn visit_attribute(&mut self, attribute: &syn::Attribute) {
        let condition = attribute.meta.require_list().ok().filter(|list| list.path.is_ident("cfg"));
        let condition = condition.map(|list| list.tokens.to_string().replace(' ', "")).unwrap_or_default();
        self.in_test |=
            attribute.path().is_ident("test") || condition == "test" || condition.starts_with("all(test,");
        visit::visit_attribute(self, attribute);
    }

    fn visit_item(&mut self, item: &Item) {
        self.module().items.extend(name_of(item).map(Ident::to_string));
        self.with_own_attributes(|reader| visit::visit_item(reader, item));
    }

    fn visit_impl_item(&mut self, item: &syn::ImplItem) {
        self.with_own_attributes(|reader| visit::visit_impl_item(reader, item));
    }

    fn visit_trait_item(&mut self, item: &syn::TraitItem) {
        self.with_own_attributes(|reader| visit::visit_trait_item(reader, item));
    }

    fn visit_field(&mut self, field: &syn::Field) {
        self.with_own_attributes(|reader| visit::visit_field(reader, field));
    }

    fn visit_variant(&mut self, variant: &syn::Variant) {
        self.with_own_attributes(|reader| visit::visit_variant(reader, variant));
    }

    fn visit_field_value(&mut self, value: &syn::FieldValue) {
        self.with_own_attributes(|reader| visit::visit_field_value(reader, value));
    }

    fn visit_arm(&mut self, arm: &syn::Arm) {
        self.with_own_attributes(|reader| visit::visit_arm(reader, arm));
    }

    fn visit_stmt(&mut self, statement: &syn::Stmt) {
        self.with_own_attributes(|reader| visit::visit_stmt(reader, statement));
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        item.attrs.iter().for_each(|attribute| self.visit_attribute(attribute));
        if self.in_test {
            return;
        }
        self.path.push(item.ident.to_string());
        match &item.content {
            Some((_, items)) => items.iter().for_each(|item| self.visit_item(item)),
            None => self.declared.push(self.path.clone()),
        }
        self.path.pop();
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        item.attrs.iter().for_each(|attribute| self.visit_attribute(attribute));
        if !self.in_test && item.leading_colon.is_none() {
            self.import(Segments::new(), &item.tree);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if let (None, Some(first)) = (&path.leading_colon, path.segments.first()) {
            self.mention(path.segments.iter().map(|step| step.ident.to_string()).collect(), &first.ident);
        }
        visit::visit_path(self, path);
    }

    /// The arguments of macros and attributes have no grammar, so any names joined by `::` count as a path.
    fn visit_token_stream(&mut self, stream: &TokenStream) {
        let tokens: Vec<TokenTree> = stream.clone().into_iter().collect();
        let mut rest = &tokens[..];
        while let [first, tail @ ..] = rest {
            rest = tail;
            match first {
                TokenTree::Group(group) => self.visit_token_stream(&group.stream()),
                TokenTree::Ident(start) => {
                    let mut path = vec![start.to_string()];
                    while let [TokenTree::Punct(a), TokenTree::Punct(b), TokenTree::Ident(next), tail @ ..] =
                        rest
                        && (a.as_char(), b.as_char()) == (':', ':')
                    {
                        path.push(next.to_string());
                        rest = tail;
                    }
                    if path.len() > 1 {
                        self.mention(path, start);
                    }
                }
                _ => {}
            }
        }
    }
}

fn name_of(item: &Item) -> Option<&Ident> {
    match item {
        Item::Const(item) => Some(&item.ident),
        Item::Enum(item) => Some(&item.ident),
        Item::Fn(item) => Some(&item.sig.ident),
        Item::Macro(item) => item.ident.as_ref(),
        Item::Static(item) => Some(&item.ident),
        Item::Struct(item) => Some(&item.ident),
        Item::Trait(item) => Some(&item.ident),
        Item::Type(item) => Some(&item.ident),
        Item::Union(item) => Some(&item.ident),
        _ => None,
    }
}
