//! merge on parts that are built here, record by record.

#![allow(clippy::unwrap_used)]

mod damage;
mod forms;
mod order;
mod parts;
mod refusals;
mod safety;
mod uniting;
mod workshop;
