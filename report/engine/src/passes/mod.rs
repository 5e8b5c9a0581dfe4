//! The two passes over a recording, `fold` and `in_order`, and what a command sees during one.

mod crew;
mod engine;
mod fold;
mod in_order;
mod lender;
mod losses;
mod merge;
mod resolver;
mod runs;
mod scene;
mod visit;

pub use crew::{Harvest, Outcome};
pub use engine::Engine;
pub use in_order::{Found, InOrder};
pub use lender::Lender;
pub use losses::Loss;
pub use merge::{Merged, Timed};
pub use resolver::{Piece, Reshaped, Resolved, Resolver};
pub use runs::Run;
pub use scene::{Naming, Needs, Scene};
pub use visit::{ChunkNumber, Visit, Visitor};
