//! Compares two profiles by function.
