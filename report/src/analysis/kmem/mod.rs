//! `perfpipe kmem`.
