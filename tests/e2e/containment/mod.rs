//! A plugin harms only itself: limits, fairness, memory, and guests that misbehave.

mod fairness;
mod forgery;
mod limits;
mod memory;
mod misbehaviour;
mod permissions;
mod pools;

use sandpost_tests::{Message, Rig};
use serde_json::{Value, json};

use crate::stage::{Stage, WORK};

/// A route with a plugin of its own, to show that the host carries on.
const HEALTHY_ROUTE: &str = r#"route.healthy = { subject = "healthy", handler = "version", delivery = "core" }"#;

async fn assert_healthy(stage: &Stage) {
    assert_eq!(stage.bus.request(Message::new("healthy", "still here")).await.text(), "still here");
}

/// An act that must fail its event, with the kind of the failure and a word of its error.
type Offence = (Value, &'static str, &'static str);

/// Sends each offence after a valid post. Its event must fail, nothing be posted or purged, and other routes go on.
async fn assert_contained(stage: &Stage, offences: impl IntoIterator<Item = Offence>) {
    stage.bus.publish(Message::new("out.kept", "")).await;
    let (posted, outputs) = (stage.bus.subscribe("out.>").await, stage.bus.count(Rig::OUTPUTS).await);
    for (index, (act, kind, word)) in offences.into_iter().enumerate() {
        stage.send(json!([{"post": {"subject": "out.valid"}}, act])).await;
        stage.expect_failure(index + 1, kind, word).await;
        assert_healthy(stage).await;
    }
    assert_eq!(posted.rest(&stage.bus).await, []);
    assert_eq!([stage.bus.count(Rig::OUTPUTS).await, stage.bus.count(WORK).await], [outputs, 0]);
}
