//! off_cpu
