//! One suite for every SDK, run on the guests in `tests/conformance`.

use std::collections::BTreeSet;
use std::time::{Duration, Instant, SystemTime};

use sandpost_tests::{Host, Message, Mock, Project, Rig, conformance_guest, example, until};
use serde_json::json;

super::in_each!(
    [rust, python, js, go, c],
    [
        payloads_and_headers_cross_unchanged,
        json_is_read_and_written_and_what_is_not_json_is_rejected,
        unusual_json_is_read,
        a_handler_knows_its_event_and_can_reply_delay_and_wait,
        each_kind_of_failure_is_told_apart,
        an_interceptor_changes_stops_and_recovers,
        every_capability_works,
        twenty_thousand_large_events_pass_under_default_limits,
    ]
);

const MANIFEST: &str = r#"
name = "shop"

[plugin]
guest.config = { greeting = "¡hola!", rate = -0.25, on = true }
guest.allow = { state = { notes = "write" }, request = ["ask.reply"], http = ["ORIGIN"] }
gate = { file = "guest.wasm" }
fresh = { file = "guest.wasm", isolation = "event" }
frugal = { file = "guest.wasm", fuel = 200_000_000 }
hasty = { file = "guest.wasm", fuel = 1_000_000_000_000, timeout = "200ms" }

[route.all]
subject = "in.>"
emits = ["out.x"]
retry = { attempts = 2, first = "10ms" }
route.plain = { subject = "in.*", handler = "guest" }
route.gated = { subject = "in.gated.*", handler = "guest", interceptors = ["gate"] }
route.fresh = { subject = "in.fresh.*", handler = "fresh" }
route.frugal = { subject = "in.frugal.*", handler = "frugal" }
route.hasty = { subject = "in.hasty.*", handler = "hasty" }

[route.ask]
subject = "ask.*"
delivery = "core"
handler = "guest"

[route.ask-gated]
subject = "ask.gated.*"
delivery = "core"
interceptors = ["gate"]
handler = "guest"
"#;

struct Guest {
    host: Host,
    rig: Rig,
    mock: Mock,
}

impl Guest {
    async fn start(language: &str) -> Self {
        let mock = Mock::start().await;
        let project = Project::new(&MANIFEST.replace("ORIGIN", &mock.origin()));
        let rig = Rig::new(project.with("guest", conformance_guest(language))).await;
        Self { host: rig.run().await, rig, mock }
    }

    /// Publishes an event, and returns the next `count` outputs or entries in the failed queue.
    async fn results(&self, event: Message, count: usize) -> Vec<Message> {
        let mut results = self.rig.bus.subscribe_all(&["out.>", "sandpost.shop.failed.>"]).await;
        self.rig.bus.publish(event).await;
        results.take(count).await
    }

    async fn output(&self, event: Message) -> Message {
        let result = self.results(event, 1).await.remove(0);
        assert_eq!(result.subject, "out.x", "{result:?}");
        result
    }

    async fn text(&self, action: &str, payload: &str) -> String {
        self.output(Message::new(format!("in.{action}"), payload)).await.text().to_owned()
    }

    /// Asserts how an event fails for good, and returns its error.
    async fn fails(&self, event: Message, kind: &str, attempts: &str) -> String {
        let entry = self.results(event, 1).await.remove(0);
        let facts = (entry.header("Sandpost-Error-Kind"), entry.header("Sandpost-Attempts"));
        assert_eq!(facts, (Some(kind), Some(attempts)), "{entry:?}");
        entry.header("Sandpost-Error").unwrap().to_owned()
    }

    /// `in.several` posts a delayed message, then two others.
    async fn posts_in_order_and_late(&self, subject: &str) {
        let began = Instant::now();
        let outputs = self.results(act(subject), 3).await;
        assert!(began.elapsed() >= Duration::from_millis(300));
        let texts: Vec<_> = outputs.iter().map(Message::text).collect();
        assert_eq!(texts, ["first", "second", "late"]);
    }

    /// `in.later` asks three times for a wait, which is more than the route has attempts.
    async fn waits_without_using_attempts(&self, subject: &str) {
        let began = Instant::now();
        assert_eq!(self.text(subject, "").await, "at last");
        assert!(began.elapsed() >= Duration::from_millis(300));
    }
}

fn act(action: &str) -> Message {
    Message::new(format!("in.{action}"), "")
}

fn now_ms() -> u128 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis()
}

async fn payloads_and_headers_cross_unchanged(language: &str) {
    let (guest, mut random) = (Guest::start(language).await, fastrand::Rng::with_seed(6));
    for size in [0, 1, 256, 1_000_000, 3] {
        let payload: Vec<u8> = (0..size).map(|_| random.u8(..)).collect();
        let output = guest.output(Message::new("in.echo", payload.clone())).await;
        assert!(output.payload == payload, "{size} bytes came back as {output:?}");
    }
    for text in ["naïve 世界 🦀 %41".to_owned(), "é🦀".repeat(160_000)] {
        assert!(guest.text("text", &text).await == format!("«{text}»"));
    }
    let repeated = act("echo").with_header("X-A", "2").with_header("X-B", "é").with_header("X-A", "1");
    let output = guest.output(repeated).await;
    assert_eq!([output.header_values("X-A"), output.header_values("X-B")], [vec!["2", "1"], vec!["é"]]);
}

async fn json_is_read_and_written_and_what_is_not_json_is_rejected(language: &str) {
    let guest = Guest::start(language).await;
    let order = r#" { "skip": [{"name": "}"}, [], null, true, -1.5e+3], "amounts" : [ 40, -3,5 ],
        "n\u0061me": "\"é\\\/\n\u0001\u00e9\u4e16\ud83e\udd80" } "#;
    let output = guest.output(Message::new("in.json", order)).await;
    assert_eq!(output.data(), json!({ "name": "\"é\\/\n\u{1}é世🦀", "total": 42 }));

    let large = json!({ "name": "", "amounts": vec![1234; 200_000] });
    assert_eq!(guest.output(Message::json("in.json", large)).await.data()["total"], 1234 * 200_000);

    let whole = r#"{"amounts":[1],"name":"a"}"#;
    let cut = (0..whole.len()).step_by(3).map(|length| whole[..length].to_owned());
    let edits = [("1", "01"), ("1", "1,"), ("}", "}x"), ("}", ",}"), ("\"a\"", "\"\\q\""), ("\"a\"", "\"\n\"")];
    for broken in cut.chain(edits.map(|(from, to)| whole.replace(from, to))) {
        let error = guest.fails(Message::new("in.json", broken), "failed", "1").await;
        assert!(error.contains("payload"), "{error}");
    }
}

async fn unusual_json_is_read(language: &str) {
    let guest = Guest::start(language).await;
    let order = r#"{"amounts":[40,2],"name":"a"}"#;
    let beside = |field: &str| order.replacen('{', &format!("{{{field},"), 1);
    for unusual in [
        format!("\u{feff}{order}"),
        format!("\u{feff}\r\n{order}\r\n"),
        beside(r#""other":["\ud83e",1e400,-0,123456789012345678901234567890]"#),
        beside(r#""other":1,"other":2"#),
        beside(&format!(r#""other":{}{}"#, "[".repeat(200), "]".repeat(200))),
    ] {
        assert_eq!(guest.text("json", &unusual).await, r#"{"name":"a","total":42}"#, "{unusual}");
    }
    guest.fails(Message::new("in.json", format!("\u{feff}\u{feff}{order}")), "failed", "1").await;

    // Strings of these two can hold a lone surrogate.
    let lone = if matches!(language, "python" | "js") { r"\ud83e" } else { "\u{fffd}" };
    let cut = order.replace(r#""a""#, r#""\\ud83e \ud83e\udd80 \ud83e""#);
    assert_eq!(guest.text("json", &cut).await, format!(r#"{{"name":"\\ud83e 🦀 {lone}","total":42}}"#));

    // Serde's derived types refuse a field that comes twice.
    if language != "rust" {
        assert_eq!(guest.text("json", &beside(r#""name":"b""#)).await, r#"{"name":"a","total":42}"#);
    }
}

async fn a_handler_knows_its_event_and_can_reply_delay_and_wait(language: &str) {
    let (guest, began) = (Guest::start(language).await, now_ms());
    guest.rig.bus.publish(act("nothing")).await;
    let facts = guest.text("facts", "").await;
    let [id, "in.facts", stored_ms, "2", "1"] = facts.split(' ').collect::<Vec<_>>()[..] else { panic!("{facts}") };
    assert!(!id.is_empty() && (began..=now_ms()).contains(&stored_ms.parse().unwrap()), "{facts}");

    let reply = guest.rig.bus.request(Message::new("ask.reply", "é").with_header("X-Tag", "t")).await;
    assert_eq!((reply.text(), reply.header("X-Tag")), ("é", Some("t")));
    guest.posts_in_order_and_late("several").await;
    guest.waits_without_using_attempts("later").await;
    assert_eq!(guest.rig.bus.count(Rig::FAILED).await, 0);
}

async fn each_kind_of_failure_is_told_apart(language: &str) {
    let guest = Guest::start(language).await;
    assert_eq!(guest.fails(act("retry"), "failed", "2").await, "not yet");
    assert_eq!(guest.fails(act("reject"), "failed", "1").await, "never, señor");
    assert!(guest.fails(act("invalid"), "failed", "1").await.contains("key"));
    for (action, kind) in [("stray", "output"), ("frugal.spin", "fuel"), ("hasty.spin", "timeout"), ("hog", "memory")] {
        guest.fails(act(action), kind, "2").await;
    }
    let error = guest.fails(act("crash"), "trap", "2").await;
    let place = if language == "rust" { "handler.rs" } else { "explode" };
    assert!(error.contains("boom") && error.contains(place), "{error}");

    let refusal = guest.rig.bus.request(Message::new("ask.crash", "")).await;
    assert!(!refusal.header("Nats-Service-Error").unwrap().contains("boom"), "a requester learnt of {refusal:?}");
    assert_eq!(guest.text("text", "still here").await, "«still here»");
}

async fn an_interceptor_changes_stops_and_recovers(language: &str) {
    let guest = Guest::start(language).await;
    let gated = |action: &str, gate: &str| act(&format!("gated.{action}")).with_header("Gate", gate);
    let output = guest.output(Message::new("in.gated.echo", "é").with_header("X-Seen", "forged")).await;
    assert_eq!((output.text(), output.header_values("X-Seen")), (">é", vec!["yes"]));
    assert_eq!(output.header("X-Left"), Some("yes"));

    assert_eq!(guest.output(gated("crash", "done")).await.text(), "stopped");
    assert_eq!(guest.output(gated("reject", "recover")).await.text(), "never, señor");
    assert_eq!(guest.fails(gated("echo", "reject"), "failed", "1").await, "barred");
    assert!(guest.fails(gated("echo", "crash"), "trap", "2").await.contains("boom"));

    // What `leave` does not touch keeps its meaning.
    assert_eq!(guest.fails(act("gated.retry"), "failed", "2").await, "not yet");
    assert_eq!(guest.fails(act("gated.reject"), "failed", "1").await, "never, señor");
    guest.waits_without_using_attempts("gated.later").await;
    guest.posts_in_order_and_late("gated.several").await;
    assert_eq!(guest.rig.bus.request(Message::new("ask.gated.reply", "a")).await.text(), ">a");
}

async fn every_capability_works(language: &str) {
    let guest = Guest::start(language).await;
    assert_eq!([guest.text("config", "").await, guest.text("config", "").await], ["¡hola!"; 2]);
    assert_eq!(guest.text("state", "").await, "three 4999999998 k.=C3=A9=201,k.n k.n");
    let large = "é".repeat(200_000);
    assert!(guest.text("request", &large).await == format!("t {large}"));
    let denial = guest.text("denied", "").await;
    assert!(denial.starts_with("denied: ") && denial.contains("allow.state"), "{denial}");

    assert_eq!(guest.text("http", &guest.mock.url("/status/418")).await, "418 yes é");
    let call = guest.mock.calls().remove(0);
    assert_eq!((call.method.as_str(), call.headers["x-tag"].as_bytes()), ("POST", &b"t"[..]));

    guest.text("log", "").await;
    guest.host.wait_for_log(&["WARN", "logged é", "plugin=guest"]).await;
    guest.host.wait_for_log(&["INFO", "printed é", "plugin=guest"]).await;

    // C's clock counts whole seconds.
    let (earliest, clock) = (now_ms() - 1000, guest.text("clock", "").await);
    assert!((earliest..=now_ms()).contains(&clock.parse().unwrap()), "{clock}");

    let mut numbers = BTreeSet::new();
    for _ in 0..5 {
        assert!(numbers.insert(guest.text("fresh.random", "").await), "a new instance repeated one of {numbers:?}");
    }
}

async fn twenty_thousand_large_events_pass_under_default_limits(language: &str) {
    const BATCH: usize = 1_000;
    let guest = Guest::start(language).await;
    let event = Message::json("in.json", json!({ "name": "a", "amounts": [1, 2], "note": "x".repeat(16 << 10) }));
    let bus = &guest.rig.bus;
    for sent in (BATCH..=20_000).step_by(BATCH) {
        bus.publish_all(vec![event.clone(); BATCH]).await;
        until("a batch", async || bus.count(Rig::OUTPUTS).await + bus.count(Rig::FAILED).await >= sent).await;
    }
    let outputs = guest.rig.outputs(0).await;
    assert_eq!(outputs.iter().filter(|output| output.data()["total"] == 3).count(), 20_000);
    assert_eq!(guest.host.lines(&["will retry"]), [""; 0]);
}

#[tokio::test]
async fn packages_from_the_registries_work_even_if_imported_inside_a_function() {
    for language in ["python", "js"] {
        assert_eq!(Guest::start(language).await.text("package", "HelloWorld").await, "hello-world");
    }
}

#[tokio::test]
async fn the_reference_job_gives_the_same_in_every_language() {
    let order = json!({ "id": "é", "items": [{ "sku": "a", "qty": 2, "cents": 1999 }, { "qty": 1, "cents": 2 }] });
    let events = [Message::json("orders", order), Message::json("orders", json!({ "id": "a", "items": [{}] }))];
    for name in ["price", "price-py", "price-js"] {
        let manifest = "name = 'shop'\nroute.a = { subject = 'orders', handler = 'a', emits = ['priced.orders'] }";
        let posted = Project::new(manifest).with("a", example(name)).pipe(&events).await.messages();
        let [priced, failed] = ["priced.orders", "sandpost.shop.failed.a"]
            .map(|subject| posted.iter().find(|message| message.subject == subject).expect(name));
        assert_eq!(priced.text(), r#"{"id":"é","total":4000}"#, "{name}");
        assert_eq!(failed.header("Sandpost-Attempts"), Some("1"), "{name}");
    }
}
