//! The real binary, driven as a user would drive it.

mod bad_input;
mod census;
mod commands;
mod devices;
mod explain;
mod gates;
mod models;
mod onnx;
mod pipelines;
mod reports;
#[path = "../support/mod.rs"]
mod support;
mod survival;
mod tuning;
