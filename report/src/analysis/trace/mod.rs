//! `perfpipe trace`.
