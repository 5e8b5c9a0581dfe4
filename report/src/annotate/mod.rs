//! A function's source and instructions, with the samples of each.
