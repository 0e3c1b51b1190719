//! What was sent, and the checker that holds the streams to it.

use std::collections::HashMap;

use sandpost_tests::Message;
use serde_json::json;

/// How the `flaky` guest treats an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Passes,
    FailsTwice,
    TrapsOnce,
    AsksToWait,
    /// Its output is a delayed message.
    Delays,
    /// Every attempt fails.
    Doomed,
    /// Any run may pass or fail for good.
    Fickle,
}

impl Fate {
    pub fn draw(rng: &mut fastrand::Rng) -> Self {
        let rare = [Self::FailsTwice, Self::TrapsOnce, Self::AsksToWait, Self::Delays, Self::Doomed, Self::Fickle];
        rare.get(rng.usize(..200)).copied().unwrap_or(Self::Passes)
    }

    /// An event that fails for good gives up its place in its key's order, and a delay is meant to.
    fn keeps_its_place(self) -> bool {
        !matches!(self, Self::Delays | Self::Doomed | Self::Fickle)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Trial {
    /// Its index in the ledger.
    pub number: usize,
    pub fate: Fate,
    /// Only on the ordered route.
    pub key: Option<u32>,
    /// Where the server stored it, which is what "in order" refers to.
    pub sequence: u64,
}

impl Trial {
    pub fn message(&self) -> Message {
        let subject = if self.key.is_some() { "in.keyed" } else { "in.plain" };
        Message::json(subject, json!({"number": self.number, "fate": format!("{:?}", self.fate), "key": self.key}))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeats {
    Forbidden,
    /// A server that restarts forgets ids and recent acknowledgements.
    Tolerated,
}

/// A broken promise, with the event's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breach {
    Lost(usize),
    Repeated(usize),
    /// It has an output where its fate is a failed entry, or the reverse.
    WrongEnd(usize),
    /// Its first output came after that of a later event with its key.
    OutOfOrder(usize),
}

/// Accounts for every event, given all of the output stream and all of the failed queue.
pub fn check(sent: &[Trial], outputs: &[Message], failed: &[Message], repeats: Repeats) -> Vec<Breach> {
    let (asides, outputs): (Vec<_>, Vec<_>) = outputs.iter().partition(|output| output.subject == "out.aside");
    let numbers = |messages: Vec<&Message>| messages.into_iter().map(number).collect::<Vec<_>>();
    let [asides, outputs, failed] = [asides, outputs, failed.iter().collect()].map(numbers);
    let mut tallies = vec![[0; 3]; sent.len()];
    for (column, numbers) in [&outputs, &failed, &asides].into_iter().enumerate() {
        numbers.iter().for_each(|&number| tallies[number][column] += 1);
    }
    let miscounted = sent.iter().zip(tallies).filter_map(|(trial, tally)| judge(trial, tally, repeats));
    miscounted.chain(out_of_order(sent, &outputs)).collect()
}

/// The number of the event that an input, an output or a failed entry belongs to.
pub fn number(message: &Message) -> usize {
    message.data()["number"].as_u64().unwrap() as usize
}

fn judge(trial: &Trial, tally: [usize; 3], repeats: Repeats) -> Option<Breach> {
    let [outputs, entries, _] = tally;
    let ended_wrongly = match trial.fate {
        // Run twice across a crash, it may end both ways.
        Fate::Fickle => false,
        Fate::Doomed => outputs > 0,
        _ => entries > 0,
    };
    if outputs + entries == 0 {
        Some(Breach::Lost(trial.number))
    } else if repeats == Repeats::Forbidden && tally.iter().any(|&count| count > 1) {
        Some(Breach::Repeated(trial.number))
    } else {
        ended_wrongly.then_some(Breach::WrongEnd(trial.number))
    }
}

fn out_of_order(sent: &[Trial], outputs: &[usize]) -> Vec<Breach> {
    let (mut seen, mut latest, mut breaches) = (vec![false; sent.len()], HashMap::new(), Vec::new());
    for trial in outputs.iter().map(|&number| &sent[number]).filter(|trial| trial.fate.keeps_its_place()) {
        let (Some(key), false) = (trial.key, std::mem::replace(&mut seen[trial.number], true)) else { continue };
        let latest = latest.entry(key).or_insert(0);
        if trial.sequence < *latest {
            breaches.push(Breach::OutOfOrder(trial.number));
        }
        *latest = trial.sequence.max(*latest);
    }
    breaches
}

#[test]
fn the_checker_names_each_kind_of_breach() {
    let trial = |number, fate| Trial { number, fate, key: Some(0), sequence: number as u64 };
    let sent = [trial(0, Fate::Passes), trial(1, Fate::FailsTwice), trial(2, Fate::Doomed)];
    let messages = |numbers: &[usize]| numbers.iter().map(|&number| sent[number].message()).collect::<Vec<_>>();
    let verdict = |outputs, failed, repeats| check(&sent, &messages(outputs), &messages(failed), repeats);

    assert_eq!(verdict(&[0, 1], &[2], Repeats::Forbidden), []);
    assert_eq!(verdict(&[0, 1, 0], &[2, 2], Repeats::Tolerated), []);
    assert_eq!(verdict(&[0, 1, 0], &[2, 2], Repeats::Forbidden), [Breach::Repeated(0), Breach::Repeated(2)]);
    assert_eq!(verdict(&[0], &[], Repeats::Tolerated), [Breach::Lost(1), Breach::Lost(2)]);
    assert_eq!(verdict(&[0, 2], &[1], Repeats::Tolerated), [Breach::WrongEnd(1), Breach::WrongEnd(2)]);
    assert_eq!(verdict(&[1, 0, 1], &[2], Repeats::Tolerated), [Breach::OutOfOrder(0)]);
}
