//! What a plugin can do besides posting, and that it can do nothing the manifest did not grant.

mod config;
mod http;
mod logs;
mod requests;
mod state;
mod wasi;
