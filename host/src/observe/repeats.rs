//! Keeps a flood of similar log lines down to a few and a count.

use std::{
    collections::HashMap,
    sync::LazyLock,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use sandpost_core::text::one_line;

#[derive(Clone, Copy)]
pub struct Quota {
    lines: u64,
    per: Duration,
}

pub const GUEST: Quota = Quota { lines: 200, per: Duration::from_secs(2) };
pub const EVENTS: Quota = Quota { lines: 10, per: Duration::from_secs(10) };
/// For a condition that is met again and again while it lasts.
pub const ONCE: Quota = Quota { lines: 1, per: Duration::from_secs(30) };

struct Window {
    ends: Instant,
    shown: u64,
    hidden: u64,
}

static WINDOWS: LazyLock<Mutex<HashMap<String, Window>>> = LazyLock::new(Mutex::default);

/// Whether another line on `topic` may be logged. The topic must complete the sentence "left out N more …".
pub fn allow(topic: &str, quota: Quota) -> bool {
    let mut windows = WINDOWS.lock();
    let now = Instant::now();
    match windows.get_mut(topic) {
        Some(window) if now < window.ends => {
            let allowed = window.shown < quota.lines;
            if allowed {
                window.shown += 1;
            } else {
                window.hidden += 1;
            }
            allowed
        }
        _ => {
            let ended = windows.insert(topic.to_owned(), Window { ends: now + quota.per, shown: 1, hidden: 0 });
            if let Some(ended) = ended {
                report(topic, &ended);
            }
            true
        }
    }
}

/// Reports what was left out in the windows that have ended, or in all of them when the host stops.
pub fn summarise(all: bool) {
    let now = Instant::now();
    for (topic, window) in WINDOWS.lock().extract_if(|_, window| all || window.ends <= now) {
        report(&topic, &window);
    }
}

fn report(topic: &str, window: &Window) {
    if window.hidden > 0 {
        tracing::warn!(count = window.hidden, "left out {} more {topic}", window.hidden);
    }
}

/// Warns of a lasting condition that can have several causes at once, each worth knowing.
pub fn warn_of_each(what: &str, cause: &str) {
    if allow(&format!("of: {what}"), EVENTS) {
        warn(&format!("{what}: {}", one_line(cause)), "see docs/security.md for what a host needs");
    }
}

/// Warns of a lasting condition, at most once in a while.
pub fn warn(what: &str, cause: impl std::fmt::Display) {
    if allow(&format!("of: {what}"), ONCE) {
        tracing::warn!("{what}: {}", one_line(&cause.to_string()));
    }
}
