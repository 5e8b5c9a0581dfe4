//! tracepoints
