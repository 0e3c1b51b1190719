//! Events of about 1 MB, each made to cost its route's expressions as much as it can.

use serde_json::json;

use super::{Claim, Scale, Scenario};
use crate::figures::Metric::LongestMillis;
use crate::setup::Setup;
use crate::trials::{Hostile, Trial};

/// Leaves room below the server's `max_payload` for a record's own headers.
const BYTES: usize = 1_000_000;

pub fn scenario(scale: Scale) -> Scenario {
    let bytes = scale.size(BYTES);
    let mut scenario = Scenario::new("hostile", "the slowest request, beside a route that matches hostile 1 MB events");
    for (name, keys, hostile) in shapes(bytes) {
        let route = format!("[route.hostile]\nsubject = 'hostile'\n{keys}");
        scenario = scenario
            .case(name, Setup::core().workload("reply = true").table(route), Trial::Hostile(hostile))
            .claim(Claim::new(LongestMillis, name).at_most(50.0));
    }
    scenario
}

/// No route takes its event, so that only matching is measured. `bytes` is the size that the events will have.
fn shapes(bytes: usize) -> Vec<(&'static str, String, Hostile)> {
    let when = |expression: &str| format!("handler = 'job'\nwhen = \"{expression}\"\n");
    let ordered = |expression: &str| when("data.a == 1") + &format!("order_by = \"{expression}\"");
    let typed = "handler = 'job'\ntype = 'x'\ntype_from = 'data.items'".to_owned();
    let many = (0..200).map(|n| format!("route.r{n} = {{ when = '-{n} in data.items', handler = 'job' }}\n")).collect();
    let unmatched = |payload| Hostile::Payload { payload, bytes, is_unreadable: false };
    // A quick run's events are too small to be past any limit.
    let refused = |payload| Hostile::Payload { payload, bytes, is_unreadable: bytes == BYTES };
    vec![
        ("deep", when("data.items == 1"), unmatched(deep)),
        ("deep-skipped", when("data.a == 1"), unmatched(deep)),
        ("numbers", when("size(data.items.filter(item, item > 0)) < 0"), unmatched(numbers)),
        ("objects", when("data.items.exists(item, item.qty > 10)"), unmatched(objects)),
        ("keys", when("size(data) < 0"), unmatched(keys)),
        ("digits", when("data.items < 0"), unmatched(digits)),
        ("in", when("data.items.exists(item, item + 1 in data.items)"), unmatched(numbers)),
        ("loop-in-loop", when("data.items.exists(a, data.items.exists(b, a < b))"), refused(long_numbers)),
        ("matches", when("data.items.exists(item, item.matches('^acme-[a-z]+$'))"), unmatched(strings)),
        ("slow-pattern", when("data.text.matches('a[ab]{40}c')"), unmatched(texts)),
        ("own-pattern", when("data.part.matches(data.text)"), refused(texts)),
        ("index-of", when("data.text.indexOf(data.part) > 0"), refused(texts)),
        ("replace", when("data.text.replace('a', data.part) == ''"), refused(texts)),
        ("split", when("size(data.text.split('')) < 0"), unmatched(texts)),
        ("many-routes", many, unmatched(numbers)),
        ("type-from", typed, unmatched(numbers)),
        ("order-by", ordered("data.items"), unmatched(numbers)),
        ("order-by-escapes", ordered("data.items"), Hostile::Payload { payload: escapes, bytes, is_unreadable: true }),
        // A number is no condition, so the event fails, and the error is a reply to wait for.
        ("headers", when("size(headers)") + "delivery = 'core'", Hostile::Headers { bytes }),
    ]
}

fn items(item: &str, bytes: usize) -> String {
    format!(r#"{{"items":[{}]}}"#, vec![item; bytes / (item.len() + 1)].join(","))
}

fn numbers(bytes: usize) -> String {
    items("1", bytes)
}

fn long_numbers(bytes: usize) -> String {
    items("1000000000", bytes)
}

fn objects(bytes: usize) -> String {
    items("{}", bytes)
}

fn strings(bytes: usize) -> String {
    items(r#""""#, bytes)
}

fn deep(bytes: usize) -> String {
    format!(r#"{{"items":{}{}}}"#, "[".repeat(bytes / 2), "]".repeat(bytes / 2))
}

fn digits(bytes: usize) -> String {
    format!(r#"{{"items":{}}}"#, "7".repeat(bytes))
}

/// As a key, each level doubles the backslashes of the one inside it.
fn escapes(bytes: usize) -> String {
    format!(r#"{{"items":{}"{}"{}}}"#, "[".repeat(100), r"\\".repeat(bytes / 2), "]".repeat(100))
}

fn keys(bytes: usize) -> String {
    let fields: Vec<String> = (0..bytes / 10).map(|n| format!(r#""{:05x}":0"#, n * 40_503 % (1 << 20))).collect();
    format!("{{{}}}", fields.join(","))
}

/// Letters with no period, which defeat a pattern's cache of states.
fn texts(bytes: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(1);
    let text: String = (0..bytes * 4 / 5).map(|_| if rng.bool() { 'a' } else { 'b' }).collect();
    json!({"text": text, "part": "a".repeat(bytes / 5)}).to_string()
}
