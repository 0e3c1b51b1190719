//! Expressions on real payloads: numbers, times, unusual JSON, and events that are costly to match.

use sandpost_tests::{Message, Project, Rig, guest};
use serde_json::{Value, json};

/// A project whose route echoes each event that it takes to `out.version`.
fn project(keys: &[(&str, &str)]) -> Project {
    let keys: String = keys.iter().map(|(key, expression)| format!("{key} = '''{expression} '''\n")).collect();
    let manifest =
        format!("name = 'shop'\n[route.main]\nsubject = 'in'\nhandler = 'version'\nemits = ['out.>']\n{keys}");
    Project::new(&manifest).with("version", guest("version"))
}

/// Asserts that `when` takes exactly the payloads that are marked true, and fails none.
async fn assert_takes(when: &str, payloads: &[(&str, bool)]) {
    let project = project(&[("when", when)]);
    for (payload, is_taken) in payloads {
        let line = json!({"subject": "in", "text": payload}).to_string();
        let output = project.sandpost(&["pipe"]).stdin(line).output().await.exits(0);
        assert_eq!(output.stdout.lines().count(), usize::from(*is_taken), "{when} on {payload}");
    }
}

fn numbers(outputs: &[Message]) -> Vec<u64> {
    outputs.iter().map(|output| output.data()["n"].as_u64().unwrap()).collect()
}

#[tokio::test]
async fn a_quotient_of_json_numbers_keeps_its_fraction() {
    let payloads = [
        (r#"{"used":95,"total":100}"#, true),
        (r#"{"used":95.0,"total":1e2}"#, true),
        (r#"{"used":90,"total":100}"#, false),
    ];
    assert_takes("data.used / data.total > 0.9", &payloads).await;
}

#[tokio::test]
async fn large_ids_stay_exact() {
    let payloads = [
        (r#"{"id":9007199254740993,"previous":9007199254740992}"#, true),
        (r#"{"id":9223372036854775808,"previous":9223372036854775807}"#, true),
        (r#"{"id":18446744073709551617,"previous":18446744073709551616}"#, true),
        (r#"{"id":18446744073709551618,"previous":18446744073709551616}"#, false),
    ];
    assert_takes("data.id == data.previous + 1", &payloads).await;
}

#[tokio::test]
async fn a_json_number_equals_the_literal_with_its_digits() {
    for number in ["0.9238829120510785", "2.2250738585072011e-308", "123456789012345678901234567890.0"] {
        assert_takes(&format!("data.n == {number}"), &[(&format!(r#"{{"n":{number}}}"#), true)]).await;
    }
}

#[tokio::test]
async fn times_and_durations_can_be_compared() {
    let when = "timestamp(data.at) + duration(data.ttl) > timestamp('2025-01-01T12:00:00Z') \
                && timestamp(data.at).getHours() == 10 && type(duration('1s')) == google.protobuf.Duration";
    let payloads = [
        (r#"{"at":"2025-01-01T12:30:00+02:00","ttl":"1h31m"}"#, true),
        (r#"{"at":"2025-01-01T10:30:00Z","ttl":"90m"}"#, false),
    ];
    assert_takes(when, &payloads).await;
}

#[tokio::test]
async fn unusual_json_is_read() {
    let deep = format!(r#"{{"n":1,"other":{}{}}}"#, "[".repeat(5_000), "]".repeat(5_000));
    let payloads = [
        ("\u{feff}{\"n\":1,\"other\":0}", true),
        ("\u{feff}{\"n\":2,\"other\":0}", false),
        (r#"{"n":1,"other":"cut \ud83e"}"#, true),
        (r#"{"n":1,"other":1e400}"#, true),
        (r#"{"n":2,"n":1,"other":0}"#, true),
        (&deep, true),
    ];
    assert_takes("data.n == 1 && data.other == data.other", &payloads).await;
}

#[tokio::test]
async fn a_bad_pattern_fails_check() {
    let output = project(&[("when", "subject.matches('(in')")]).sandpost(&["check"]).output().await.exits(1);
    assert!(format!("{output:?}").contains("not a regular expression: unclosed group"), "{output:?}");
}

#[tokio::test]
async fn a_long_search_in_a_loop_is_answered() {
    let rig = Rig::new(project(&[("when", "data.items.exists(item, item in data.blocked)")])).await;
    let _host = rig.run().await;
    let event = |n: u64, last: u64| {
        let items = [vec![1; 240_000], vec![last]].concat();
        Message::json("in", json!({"n": n, "items": items, "blocked": vec![2; 240_000]}))
    };
    rig.bus.publish_all([event(0, 3), event(1, 2)]).await;
    rig.outputs(1).await;
    rig.bus.wait_until_settled(Rig::EVENTS, "shop-main").await;
    assert_eq!(numbers(&rig.outputs(1).await), [1]);
    assert_eq!(rig.bus.count(Rig::FAILED).await, 0);
}

#[tokio::test]
async fn costly_events_keep_their_place_and_the_route_its_lease() {
    let costly = r"data.to.all(address, address.matches(r'^\w+@\w+$'))";
    for keys in [[("order_by", "data.key"), ("when", costly)], [("order_by", costly), ("when", "data.key == 0")]] {
        let rig = Rig::new(project(&keys)).await;
        let host = rig.run().await;
        let addresses = |n: u64| vec!["a@b"; if n.is_multiple_of(10) { 50_000 } else { 1 }];
        rig.bus.publish_all((0..30).map(|n| Message::json("in", json!({"n": n, "key": 0, "to": addresses(n)})))).await;
        assert_eq!(numbers(&rig.outputs(30).await), Vec::from_iter(0..30));
        assert_eq!(host.lines(&["lost the lease"]), [""; 0]);
    }
}

#[tokio::test]
async fn an_event_past_the_limits_fails_alone() {
    let search = "data.text.indexOf(data.part) < 0";
    let keys = [("order_by", search), ("when", "data.text.replace('b', data.part) != ''")];
    let rig = Rig::new(project(&keys)).await;
    let _host = rig.run().await;
    let event = |text: String, part: String| -> Value { json!({"n": 0, "text": text, "part": part}) };
    let slow = event("a".repeat(600_000), "a".repeat(300_000) + "z");
    let large = event("b".repeat(20_000), "z".repeat(10_000));
    let ordinary = json!({"n": 1, "text": "b", "part": "z"});
    rig.bus.publish_all([slow, large, ordinary].map(|data| Message::json("in", data))).await;

    assert_eq!(numbers(&rig.outputs(1).await), [1]);
    rig.bus.wait_until_settled(Rig::EVENTS, "shop-main").await;
    let mut failed = rig.bus.read(Rig::FAILED).await;
    // The large event's entry is stored in parts.
    failed.retain(|entry| !entry.subject.contains("failed-parts"));
    assert_eq!(failed.len(), 2);
    for cause in ["more than 500 million steps", "more than 128 MiB"] {
        let entry = failed.iter().find(|entry| entry.header("Sandpost-Error").unwrap().contains(cause));
        assert_eq!(entry.and_then(|entry| entry.header("Sandpost-Error-Kind")), Some("unreadable"), "{cause}");
    }
}

#[tokio::test]
async fn a_large_event_reaches_the_nested_routes_that_take_it() {
    let manifest = r#"
        name = "shop"
        [route.main]
        subject = "in"
        order_by = "size(data.items)"
        emits = ["out.>"]
        route.taker = { when = "data.items.all(item, item / 2 == 0.5)", handler = "version" }
        route.other = { when = "2 in data.items", handler = "version" }
        route.broken = { when = "data.items > 1", handler = "version" }
    "#;
    let project = Project::new(manifest).with("version", guest("version"));
    let output = project.pipe(&[Message::json("in", json!({"items": vec![1; 100_000]}))]).await.exits(1);
    let subjects: Vec<String> = output.messages().into_iter().map(|message| message.subject).collect();
    assert_eq!(subjects, ["out.version", "sandpost.shop.failed.main.broken"]);
}
