//! Sandpost's subject matching, held against the real server's.

use std::collections::BTreeSet;

use fastrand::Rng;
use sandpost_tests::{Message, Rig, Server};

use crate::cast::{cast, event, seen, sorted};

const LITERALS: [&str; 7] = ["a", "a", "a", "b", "A", "ab", "é"];

/// Which pattern, by its number, takes which subject.
type Deliveries = BTreeSet<(usize, String)>;

fn random_name(rng: &mut Rng, wildcards: bool) -> String {
    let length = rng.usize(1..=4);
    let token = |place: usize| match rng.u8(..3) {
        0 if wildcards => "*",
        1 if wildcards && place == length => ">",
        _ => rng.choice(LITERALS).unwrap(),
    };
    format!("in.{}", (1..=length).map(token).collect::<Vec<_>>().join("."))
}

async fn by_the_server(patterns: &[String], events: &[Message]) -> Deliveries {
    let server = Server::stopped().without_jetstream().started().await;
    let (bus, mut subscriptions, mut deliveries) = (server.bus().await, Vec::new(), Deliveries::new());
    for pattern in patterns {
        subscriptions.push(bus.subscribe(pattern).await);
    }
    for event in events {
        bus.send(event.clone()).await;
    }
    for (number, subscription) in subscriptions.into_iter().enumerate() {
        deliveries.extend(subscription.rest(&bus).await.into_iter().map(|message| (number, message.subject)));
    }
    deliveries
}

/// Gives each pattern a route of its own in `table`, after `preamble`.
async fn by_sandpost(preamble: &str, table: &str, patterns: &[String], events: &[Message]) -> Deliveries {
    let route = |(n, pattern)| format!("[{table}.r{n}]\nsubject = '{pattern}'\nhandler = 'h{n}'\nemits = ['out.*']\n");
    let routes: String = patterns.iter().enumerate().map(route).collect();
    let handlers: String = (0..patterns.len()).map(|n| format!("h{n} ")).collect();
    let reports = cast(&format!("{preamble}\n{routes}"), &handlers, "").pipe(events).await.exits(0).messages();
    reports.iter().map(|report| (report.subject["out.h".len()..].parse().unwrap(), seen(report).subject)).collect()
}

#[tokio::test]
async fn random_patterns_take_the_subjects_that_the_server_gives_them() {
    for seed in 0..3 {
        let mut rng = Rng::with_seed(seed);
        let patterns: Vec<String> = (0..40).map(|_| random_name(&mut rng, true)).collect();
        let events: Vec<Message> = (0..200).map(|_| event(&random_name(&mut rng, false))).collect();
        let expected = by_the_server(&patterns, &events).await;
        assert!(expected.len() > 100, "seed {seed} matches too little to prove anything");
        for (preamble, table) in [("", "route"), ("route.in.subject = 'in.>'", "route.in.route")] {
            let found = by_sandpost(preamble, table, &patterns, &events).await;
            let differences: Vec<_> =
                found.symmetric_difference(&expected).map(|(n, to)| (&patterns[*n], to)).collect();
            assert!(differences.is_empty(), "seed {seed}, in {table}: {differences:?}");
        }
    }
}

#[tokio::test]
async fn a_leading_wildcard_leaves_reserved_subjects_alone() {
    let routes = "route.any = { subject = '*.created', delivery = 'core', handler = 'h', emits = ['out.h'] }";
    let rig = Rig::new(cast(routes, "h", "")).await;
    let events = ["$SYS.created", "_INBOX.created", "sandpost.created", "books.created"].map(event);
    let piped = rig.project.pipe(&events).await.exits(0).messages();

    let mut host = rig.run().await;
    for event in events {
        rig.bus.send(event).await;
    }
    rig.outputs(1).await;
    host.stop().await;
    for reports in [piped, rig.outputs(1).await] {
        assert_eq!(sorted(reports.iter().map(|report| seen(report).subject)), ["books.created"]);
    }
}
