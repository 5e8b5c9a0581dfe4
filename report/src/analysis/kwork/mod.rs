//! `perfpipe kwork`.
