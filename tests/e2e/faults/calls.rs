//! The checker that holds the ordered route's calls to the promise on order.
//!
//! A key may go back and repeat its latest events (1 2 3 2 3 4). But it never skips forward (1 2 3 1 4), and its last
//! call is for its last event (not 1 2 3 4 2).
//!
//! The promise also excepts calls that a former lease holder had begun. They need no allowance here, because a call is
//! recorded as it begins.

use std::collections::BTreeMap;
use std::ops::Range;

use super::breach::Breach;
use super::sent::{Fate, SentEvent};

/// How many of a key's calls are shown on either side of a breach.
const CALLS_SHOWN: usize = 12;

#[derive(Clone, Copy)]
pub struct Call {
    pub host: usize,
    /// The event's.
    pub number: usize,
}

/// What lets an event that has had its turn be called again, alone.
#[derive(Clone, Copy)]
pub enum Exception {
    /// It may lose any ack that it had confirmed. An event behind a retry is parked and acked before its first call.
    ServerKilled,
    /// It sends failed events to the end of their keys' lines.
    FailedRetry,
}

#[derive(Default)]
pub struct History {
    pub calls: Vec<Call>,
    /// Each with the indices of the calls that began while its cause lasted.
    pub exceptions: Vec<(Exception, Range<usize>)>,
}

/// One key's events in stream order, and how far its calls have come.
#[derive(Default)]
struct Line<'a> {
    events: Vec<&'a SentEvent>,
    /// The position after that of the latest call, leaving aside those that an exception covers.
    next: usize,
    /// The index of the first call for an event that can be retried. From then on, events can be parked.
    parks_from: Option<usize>,
}

pub fn check(sent: &[SentEvent], history: &History) -> Vec<Breach> {
    let mut lines = lines(sent);
    let mut first_calls = vec![None; sent.len()];
    let mut breaches = Vec::new();
    for (now, call) in history.calls.iter().enumerate() {
        let event = &sent[call.number];
        let line = lines.get_mut(&event.key.expect("only events with a key report their calls")).unwrap();
        let is_excepted = |event: &SentEvent| history.excepts(event, first_calls[event.number], line.parks_from, now);
        if is_excepted(event) {
            continue;
        }
        let position = line.events.partition_point(|earlier| earlier.sequence < event.sequence);
        let skipped = line.events.get(line.next..position).unwrap_or_default();
        if !skipped.iter().copied().all(is_excepted) {
            breaches.push(Breach::CalledTooSoon(event.number));
        }
        line.next = position + 1;
        first_calls[event.number].get_or_insert(now);
        if !matches!(event.fate, Fate::Passes) {
            line.parks_from.get_or_insert(now);
        }
    }
    let end = history.calls.len();
    for line in lines.values() {
        let is_excepted = |event: &SentEvent| history.excepts(event, first_calls[event.number], line.parks_from, end);
        if !line.events[line.next..].iter().copied().all(is_excepted) {
            breaches.push(Breach::NotCalledLast(line.events.last().unwrap().number));
        }
    }
    breaches
}

/// The calls of an event's key that are near a call for that event.
pub fn describe_around(event: &SentEvent, sent: &[SentEvent], history: &History) -> String {
    let calls: Vec<_> = history.calls.iter().filter(|call| sent[call.number].key == event.key).collect();
    let is_near = |index: usize| {
        let mut around = calls[index.saturating_sub(CALLS_SHOWN)..].iter().take(2 * CALLS_SHOWN + 1);
        around.any(|call| call.number == event.number)
    };
    let show = |index: usize| format!("{}@{}", sent[calls[index].number].sequence, calls[index].host);
    (0..calls.len()).filter(|&index| is_near(index)).map(show).collect::<Vec<_>>().join(" ")
}

impl History {
    /// Whether, at the call with index `now`, an event may be called out of its place or be passed over.
    fn excepts(&self, event: &SentEvent, first_call: Option<usize>, parks_from: Option<usize>, now: usize) -> bool {
        let Some(first_call) = first_call else { return false };
        self.exceptions.iter().any(|(exception, during)| {
            let applies = match exception {
                Exception::ServerKilled => first_call.min(parks_from.unwrap_or(first_call)) < during.end,
                Exception::FailedRetry => event.fate.may_fail_for_good() && first_call < during.end,
            };
            applies && during.start <= now
        })
    }
}

fn lines(sent: &[SentEvent]) -> BTreeMap<u32, Line<'_>> {
    let mut lines = BTreeMap::<u32, Line>::new();
    for event in sent {
        if let Some(key) = event.key {
            lines.entry(key).or_default().events.push(event);
        }
    }
    for line in lines.values_mut() {
        line.events.sort_by_key(|event| event.sequence);
    }
    lines
}

/// Checks calls for four events with one key, of which the second fails for good.
fn verdict(numbers: &[usize], exceptions: &[(Exception, Range<usize>)]) -> Vec<Breach> {
    let event = |(number, fate)| SentEvent { number, fate, key: Some(0), sequence: number as u64 };
    let fates = [Fate::Passes, Fate::Doomed, Fate::Passes, Fate::Passes];
    let sent: Vec<_> = fates.into_iter().enumerate().map(event).collect();
    let calls = numbers.iter().map(|&number| Call { host: 0, number }).collect();
    check(&sent, &History { calls, exceptions: exceptions.to_vec() })
}

#[test]
fn the_checker_lets_a_key_repeat_its_latest_events_and_no_old_one_alone() {
    assert_eq!(verdict(&[0, 1, 1, 2, 1, 2, 3], &[]), []);
    assert_eq!(verdict(&[0, 1, 2, 3, 1], &[]), [Breach::NotCalledLast(3)]);
    assert_eq!(verdict(&[0, 1, 2, 0, 3], &[]), [Breach::CalledTooSoon(3)]);
    assert_eq!(verdict(&[1, 2, 3], &[]), [Breach::CalledTooSoon(1)]);
    assert_eq!(verdict(&[], &[]), [Breach::NotCalledLast(3)]);
}

#[test]
fn a_killed_server_excuses_only_later_repeats_of_what_it_can_have_had_an_ack_for() {
    let killed_after = |calls| [(Exception::ServerKilled, calls..calls)];
    assert_eq!(verdict(&[0, 1, 2, 3, 0], &killed_after(2)), []);
    assert_eq!(verdict(&[0, 1, 2, 3, 2], &killed_after(2)), []);
    assert_eq!(verdict(&[0, 1, 2, 3, 2], &killed_after(1)), [Breach::NotCalledLast(3)]);
    assert_eq!(verdict(&[0, 1, 3], &killed_after(2)), [Breach::CalledTooSoon(3)]);
    assert_eq!(verdict(&[0, 1, 2, 0, 3], &killed_after(5)), [Breach::CalledTooSoon(3)]);
}

#[test]
fn failed_retry_excuses_only_events_that_can_have_failed() {
    let retried = [(Exception::FailedRetry, 3..3)];
    assert_eq!(verdict(&[0, 1, 2, 3, 1], &retried), []);
    assert_eq!(verdict(&[0, 1, 2, 3, 2], &retried), [Breach::NotCalledLast(3)]);
}
