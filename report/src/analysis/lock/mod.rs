//! `perfpipe lock`.
