//! kwork
