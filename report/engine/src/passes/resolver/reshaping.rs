//! Reshapes the stacks of single samples, for the commands that do not add them up.

use super::Resolver;
use crate::frames::{FrameId, Module};
use crate::reshape::Traits;
use crate::resolve::{CodeAddress, Hit};

/// One frame of a stack.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    /// Where it is.
    pub code: CodeAddress,
    /// Which of the frames there it is, from the innermost.
    pub within: usize,
    /// Its number.
    pub frame: FrameId,
}

/// A sample's stack as the user wants it.
pub struct Reshaped<'a> {
    /// What the sample counts for.
    pub own: Piece,
    /// From the innermost frame outward. It is never empty.
    pub stack: &'a [Piece],
}

/// What a worker remembers for it.
#[derive(Default)]
pub(super) struct Reshaping {
    /// Indexed by [`FrameId`].
    known: Vec<Option<Traits>>,
    pieces: Vec<Piece>,
    traits: Vec<Traits>,
    kept: Vec<usize>,
}

impl Resolver<'_> {
    /// `None` if the user leaves stacks as they are.
    #[inline]
    pub fn reshaped(&mut self, hit: &Hit<'_>) -> Option<Reshaped<'_>> {
        if self.scene.filter.reshape.is_idle() { None } else { Some(self.reshape(hit)) }
    }

    #[inline(never)]
    fn reshape(&mut self, hit: &Hit<'_>) -> Reshaped<'_> {
        self.find_pieces(hit);
        let hidden = Piece { code: CodeAddress::HIDDEN, within: 0, frame: self.leaf(CodeAddress::HIDDEN) };
        let Reshaping { pieces, traits, kept, .. } = &mut self.memory.reshaping;
        let real = pieces.iter().take_while(|piece| piece.code == pieces[0].code).enumerate();
        let real = real.take_while(|(at, piece)| piece.within == *at).count() - 1;
        let own = self.scene.filter.reshape.apply(traits, real, kept).map(|at| pieces[at]);
        kept.iter().enumerate().for_each(|(to, &from)| pieces[to] = pieces[from]);
        pieces.truncate(kept.len());
        pieces.extend(own.is_none().then_some(hidden));
        Reshaped { own: own.unwrap_or(hidden), stack: pieces }
    }

    /// The frame that a sample counts for, if its stack has what the user has focused on. It adds to no count.
    pub(super) fn own_if_in_focus(&mut self, hit: &Hit<'_>) -> Option<FrameId> {
        let ends = std::mem::take(&mut self.memory.walker.ends);
        let own = self.reshape(hit).own.frame;
        self.memory.walker.ends = ends;
        self.scene.filter.reshape.is_in_focus(self.memory.reshaping.traits.iter().copied()).then_some(own)
    }

    /// Whether these frames have what the user has focused on.
    pub fn is_in_focus(&mut self, stack: &[FrameId]) -> bool {
        let reshape = &self.scene.filter.reshape;
        reshape.is_in_focus(stack.iter().map(|&frame| self.traits_of(frame)))
    }

    fn find_pieces(&mut self, hit: &Hit<'_>) {
        let (mut addresses, mut frames) = (Vec::new(), Vec::new());
        self.walk(hit, self.scene.max_stack, |code| addresses.push(code));
        addresses.extend(addresses.is_empty().then(|| self.leaf_of(hit)));
        self.memory.reshaping.pieces.clear();
        self.memory.reshaping.traits.clear();
        for code in addresses {
            self.extend(code, &mut frames);
            for (within, frame) in frames.drain(..).enumerate() {
                let traits = self.traits_of(frame);
                self.memory.reshaping.traits.push(traits);
                self.memory.reshaping.pieces.push(Piece { code, within, frame });
            }
        }
    }

    fn traits_of(&mut self, id: FrameId) -> Traits {
        let (scene, known) = (self.scene, &mut self.memory.reshaping.known);
        known.resize(known.len().max(id.0 as usize + 1), None);
        *known[id.0 as usize].get_or_insert_with(|| {
            let frame = scene.frames.get(id);
            let module = frame.binary().map(|binary| Module::of(scene.index.model.binary(binary)));
            scene.filter.reshape.traits(frame, module.as_ref())
        })
    }
}
