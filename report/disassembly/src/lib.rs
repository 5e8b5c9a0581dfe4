//! Turns machine code into text.
