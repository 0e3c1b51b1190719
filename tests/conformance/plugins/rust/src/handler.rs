use std::hint::black_box;
use std::time::{Duration, UNIX_EPOCH};

use sandpost_sdk::request::Request;
use sandpost_sdk::state::{Bucket, escape};
use sandpost_sdk::{
    CallError, ErrorKind, Event, Failure, Message, Outcome, clock, config, handler, http, json, log, random,
};

use crate::out;

const NOTES: Bucket = Bucket::new("notes");
const MINUTE: Duration = Duration::from_secs(60);

#[derive(serde::Deserialize)]
struct Order {
    name: String,
    amounts: Vec<i64>,
}

#[derive(serde::Deserialize)]
struct Config {
    greeting: String,
}

fn use_state() -> Outcome {
    let key = format!("k.{}", escape("é 1"));
    assert_eq!(NOTES.get(&key)?, None);
    let revision = NOTES.set(&key, "one")?;
    assert_eq!(NOTES.compare_and_set(&key, "two", None)?, None);
    let written = NOTES.compare_and_set(&key, "three", Some(revision))?;
    let entry = NOTES.get(&key)?.ok_or("it was written")?;
    assert_eq!(Some(entry.revision), written);
    NOTES.increment("k.n", 5_000_000_000)?;
    let (total, keys) = (NOTES.increment("k.n", -2)?, NOTES.list_keys("k.")?);
    NOTES.delete(&key)?;
    out(format!("{} {total} {} {}", str::from_utf8(&entry.value)?, keys.join(","), NOTES.list_keys("k.")?[0]))
}

#[handler]
fn handle(event: &Event) -> Outcome {
    let Event { id, subject, timestamp_ms, attempt, .. } = event;
    match subject.rsplit('.').next().unwrap_or_default() {
        "echo" => {
            let headers = event.headers.iter().filter(|header| header.name.starts_with("X-")).cloned().collect();
            Ok(vec![Message { headers, ..Message::new("out.x", event.payload.clone()) }])
        }
        "text" => out(format!("«{}»", event.text()?)),
        "json" => {
            let Order { name, amounts } = event.json()?;
            Ok(vec![Message::json("out.x", &json!({ "name": name, "total": amounts.iter().sum::<i64>() }))?])
        }
        "facts" => out(format!("{id} {subject} {timestamp_ms} {} {attempt}", event.sequence.unwrap_or_default())),
        "several" => {
            let late = Message::new("out.x", "late").with_delay(Duration::from_millis(300));
            Ok([vec![late], out("first")?, out("second")?].concat())
        }
        "reply" => {
            let tag = event.header("X-Tag").unwrap_or_default();
            Ok(vec![Message::reply(event.payload.clone()).with_header("X-Tag", tag)])
        }
        "stray" => Ok(vec![Message::new("elsewhere", "")]),
        "retry" => Err(Failure::retry("not yet")),
        "later" if *attempt < 4 => Err(Failure::retry_after(Duration::from_millis(100), "not now")),
        "later" => out("at last"),
        "reject" => Err(Failure::reject("never, señor")),
        "crash" => panic!("boom"),
        "spin" => loop {
            black_box(());
        },
        "hog" => out(vec![1; 512 << 20]),
        "config" => out(config::get::<Config>()?.greeting.as_str()),
        "log" => {
            log::warn!("logged é");
            log::info!("printed é");
            out("")
        }
        "state" => use_state(),
        "request" => {
            let request = Request::new("ask.reply", event.payload.clone()).with_header("X-Tag", "t");
            let answer = request.with_timeout(MINUTE).send()?.success()?;
            out(format!("{} {}", answer.header("X-Tag").unwrap_or_default(), str::from_utf8(&answer.payload)?))
        }
        "http" => {
            let request = http::Request::post(event.text()?).with_header("x-tag", "t").with_body("é");
            let response = request.with_timeout(MINUTE).send()?;
            let mock = response.header("x-mock").unwrap_or_default();
            out(format!("{} {mock} {}", response.status, str::from_utf8(&response.body)?))
        }
        "denied" => match Bucket::new("other").get("k") {
            Err(CallError { kind: ErrorKind::Denied, message }) => out(format!("denied: {message}")),
            other => panic!("{other:?}"),
        },
        "invalid" => NOTES.delete("no spaces").map(|()| Vec::new()).map_err(Into::into),
        "random" => out(random::number().to_string()),
        "clock" => out(clock::now().duration_since(UNIX_EPOCH)?.as_millis().to_string()),
        _ => Ok(Vec::new()),
    }
}
