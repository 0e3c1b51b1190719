//! The checker that holds the output stream and the failed queue to what was sent.

use std::collections::HashMap;

use sandpost_tests::Message;

use super::breach::Breach;
use super::sent::{Fate, SentEvent, number};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeats {
    Forbidden,
    /// A server that restarts forgets ids and recent acknowledgements.
    Tolerated,
}

/// Accounts for every event, given all of the output stream and all of the failed queue.
pub fn check(sent: &[SentEvent], outputs: &[Message], failed: &[Message], repeats: Repeats) -> Vec<Breach> {
    let (asides, outputs): (Vec<_>, Vec<_>) = outputs.iter().partition(|output| output.subject == "out.aside");
    let numbers = |messages: Vec<&Message>| messages.into_iter().map(number).collect::<Vec<_>>();
    let [asides, outputs, failed] = [asides, outputs, failed.iter().collect()].map(numbers);
    let mut tallies = vec![[0; 3]; sent.len()];
    for (column, numbers) in [&outputs, &failed, &asides].into_iter().enumerate() {
        numbers.iter().for_each(|&number| tallies[number][column] += 1);
    }
    let miscounted = sent.iter().zip(tallies).filter_map(|(event, tally)| judge(event, tally, repeats));
    miscounted.chain(out_of_order(sent, &outputs)).collect()
}

fn judge(event: &SentEvent, tally: [usize; 3], repeats: Repeats) -> Option<Breach> {
    let [outputs, entries, _] = tally;
    let ended_wrongly = match event.fate {
        // Run twice across a crash, it may end both ways.
        Fate::Fickle => false,
        Fate::Doomed => outputs > 0,
        _ => entries > 0,
    };
    if outputs + entries == 0 {
        Some(Breach::Lost(event.number))
    } else if repeats == Repeats::Forbidden && tally.iter().any(|&count| count > 1) {
        Some(Breach::Repeated(event.number))
    } else {
        ended_wrongly.then_some(Breach::WrongEnd(event.number))
    }
}

fn out_of_order(sent: &[SentEvent], outputs: &[usize]) -> Vec<Breach> {
    let (mut seen, mut latest, mut breaches) = (vec![false; sent.len()], HashMap::new(), Vec::new());
    for event in outputs.iter().map(|&number| &sent[number]).filter(|event| event.fate.keeps_its_place()) {
        let (Some(key), false) = (event.key, std::mem::replace(&mut seen[event.number], true)) else { continue };
        let latest = latest.entry(key).or_insert(0);
        if event.sequence < *latest {
            breaches.push(Breach::OutOfOrder(event.number));
        }
        *latest = event.sequence.max(*latest);
    }
    breaches
}

#[test]
fn the_checker_names_each_kind_of_breach() {
    let event = |number, fate| SentEvent { number, fate, key: Some(0), sequence: number as u64 };
    let sent = [event(0, Fate::Passes), event(1, Fate::FailsTwice), event(2, Fate::Doomed)];
    let messages = |numbers: &[usize]| numbers.iter().map(|&number| sent[number].message()).collect::<Vec<_>>();
    let verdict = |outputs, failed, repeats| check(&sent, &messages(outputs), &messages(failed), repeats);

    assert_eq!(verdict(&[0, 1], &[2], Repeats::Forbidden), []);
    assert_eq!(verdict(&[0, 1, 0], &[2, 2], Repeats::Tolerated), []);
    assert_eq!(verdict(&[0, 1, 0], &[2, 2], Repeats::Forbidden), [Breach::Repeated(0), Breach::Repeated(2)]);
    assert_eq!(verdict(&[0], &[], Repeats::Tolerated), [Breach::Lost(1), Breach::Lost(2)]);
    assert_eq!(verdict(&[0, 2], &[1], Repeats::Tolerated), [Breach::WrongEnd(1), Breach::WrongEnd(2)]);
    assert_eq!(verdict(&[1, 0, 1], &[2], Repeats::Tolerated), [Breach::OutOfOrder(0)]);
}
