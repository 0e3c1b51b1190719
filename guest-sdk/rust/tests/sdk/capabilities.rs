//! The capabilities, against the fake host.

use std::collections::HashSet;
use std::time::Duration;

use sandpost_sdk::state::{Bucket, escape};
use sandpost_sdk::{ErrorKind, Failure, Retry, config, http, json, log, request, testing};
use serde::Deserialize;

const BUCKET: Bucket = Bucket::new("bucket");

#[derive(Debug, Deserialize)]
struct Config {
    port: u16,
}

#[test]
fn the_config_is_parsed_once_until_it_is_replaced() {
    testing::set_config(json!({ "port": 1 }));
    assert!(std::ptr::eq(config::get::<Config>().unwrap(), config::get().unwrap()));
    testing::set_config(json!({ "port": 2 }));
    assert_eq!(config::get::<Config>().unwrap().port, 2);
}

#[test]
fn a_config_that_does_not_fit_retries_and_names_the_key_but_not_the_value() {
    let failure = || config::get::<Config>().unwrap_err();
    assert_eq!(failure(), Failure::retry("the config does not fit: missing field `port`"));
    for port in [json!("hunter2, expected secret at line 1"), json!(123_456)] {
        testing::set_config(json!({ "port": port }));
        assert_eq!(failure(), Failure::retry("the config does not fit at `port`: expected u16"));
    }
}

#[test]
fn each_log_macro_has_its_level() {
    log::debug!("{}", 1);
    log::info!("2");
    log::warn!("3");
    log::error!("4");
    let (levels, messages): (Vec<_>, String) = testing::logs().into_iter().unzip();
    assert_eq!(levels, [log::Level::Debug, log::Level::Info, log::Level::Warn, log::Level::Error]);
    assert_eq!(messages, "1234");
}

#[test]
fn state_is_set_listed_and_deleted_within_its_bucket() {
    for key in ["a.2", "b", "a.1"] {
        BUCKET.set_json(key, key).unwrap();
    }
    assert_eq!(BUCKET.list_keys("a.").unwrap(), ["a.1", "a.2"]);
    assert_eq!(BUCKET.get_json("b"), Ok(Some(String::from("b"))));
    assert_eq!(Bucket::new("other").get("b"), Ok(None));
    BUCKET.delete("b").unwrap();
    assert_eq!(BUCKET.get("b"), Ok(None));
}

#[test]
fn compare_and_set_writes_only_at_the_expected_revision() {
    let first = BUCKET.compare_and_set("k", "1", None).unwrap();
    assert_eq!(BUCKET.compare_and_set("k", "2", None), Ok(None));
    assert!(BUCKET.compare_and_set("k", "3", first).unwrap() > first);
    assert_eq!(BUCKET.compare_and_set("k", "4", first), Ok(None));
    assert_eq!(BUCKET.get_json("k"), Ok(Some(3)));
}

#[test]
fn increment_starts_at_zero_and_refuses_text_and_overflow() {
    assert_eq!([BUCKET.increment("n", 5), BUCKET.increment("n", -2)], [Ok(5), Ok(3)]);
    BUCKET.set("text", "x").unwrap();
    for key in ["n", "text"] {
        assert_eq!(BUCKET.increment(key, i64::MAX).unwrap_err().kind, ErrorKind::Invalid);
    }
}

#[test]
fn texts_that_are_not_keys_become_distinct_keys_once_escaped() {
    let texts = ["", " ", "a b", "a..b", ".a", "a.", "é", "*", ">", "=20 ", "  "];
    for text in texts {
        assert_eq!(BUCKET.set(text, "").unwrap_err().kind, ErrorKind::Invalid, "{text:?}");
        BUCKET.set(&escape(text), "").unwrap();
    }
    assert_eq!(texts.map(escape).into_iter().collect::<HashSet<_>>().len(), texts.len());
    assert_eq!(escape("Order-1_a/b"), "Order-1_a/b");
}

#[test]
fn a_request_reaches_the_fake_service_whole() {
    let request =
        request::Request::json("stock", &7).unwrap().with_header("A", "1").with_timeout(Duration::from_secs(1));
    assert_eq!(request.send().unwrap_err().kind, ErrorKind::Unavailable);
    let expected = request.clone();
    testing::on_request(move |request| {
        assert_eq!((request, request.timeout_ms), (&expected, Some(1000)));
        Ok(request::Response::new(BUCKET.increment("calls", 1)?.to_string()))
    });
    assert_eq!(request.send().unwrap().success().unwrap().json(), Ok(1));
}

#[test]
fn a_service_s_error_and_a_status_outside_2xx_retry() {
    let response = request::Response::new("").with_header("Nats-Service-Error", "down");
    assert_eq!(response.success(), Err(Failure::retry("the service failed: down")));
    let retry = |status| http::Response::new(status, "").success().err().map(|failure| failure.retry);
    assert_eq!([204, 302, 500].map(retry), [None, Some(Retry::Backoff), Some(Retry::Backoff)]);
}

#[test]
fn json_goes_out_over_http_with_its_type_and_a_misfit_answer_retries() {
    testing::on_http(|request| {
        assert_eq!((request.method.as_str(), request.header("content-type")), ("POST", Some("application/json")));
        Ok(http::Response::new(200, request.body.clone()))
    });
    let response = http::Request::post("https://api.example").with_json(&[1]).unwrap().send().unwrap();
    assert_eq!(response.json(), Ok([1]));
    assert_eq!(response.json::<bool>().unwrap_err().retry, Retry::Backoff);
}
