//! WASI is linked in full and grants nothing but clocks, random bytes and the log.

use std::time::{Duration, Instant};

use sandpost_tests::Port;
use serde_json::json;

use crate::stage::{Stage, assert_refused};

#[tokio::test]
async fn a_guest_has_no_folders_variables_arguments_or_input() {
    let (stage, _host) = Stage::running(&[]).await;
    let nothing = json!({"folders": [], "variables": [], "arguments": [], "input": []});
    assert_eq!(stage.perform(json!("surroundings")).await, nothing);
}

#[tokio::test]
async fn a_guest_has_no_sockets_even_to_an_origin_that_it_may_call() {
    let (stage, _host) = Stage::running(&[]).await;
    let spare = Port::reserve();
    for act in [json!({"connect": stage.mock.port()}), json!({"bind": spare.address().port()})] {
        assert_refused(&stage.perform(act).await, "wasi", "access-denied");
    }
    assert_refused(&stage.perform(json!({"resolve": "localhost"})).await, "wasi", "permanent-resolver-failure");
}

#[tokio::test]
async fn a_guest_can_sleep_and_fresh_instances_get_different_random_bytes() {
    let (stage, _host) = Stage::running(&["plugin.errand.isolation = 'event'"]).await;
    let began = Instant::now();
    stage.perform(json!({"sleep_ms": 200})).await;
    assert!(began.elapsed() >= Duration::from_millis(200));
    assert_ne!(stage.perform(json!({"random": 16})).await, stage.perform(json!({"random": 16})).await);
}
