//! How the host is seen from outside: logs, metrics, traces, health and the web console.

pub mod admin;
pub mod hindrances;
pub mod journal;
pub mod log_queue;
pub mod logs;
mod metrics;
pub mod observer;
mod otlp;
pub mod panics;
pub mod repeats;
pub mod report;
pub mod service;
pub mod stats;
pub mod trace;
