//! The reference job beside its baselines.

use super::{Claim, NATIVE, Scale, Scenario, rate};
use crate::baseline::Baseline;
use crate::figures::Metric::{P50Micros, P99Micros};
use crate::native::Form;
use crate::setup::{Module, PRICE, Setup};
use crate::trials::Trial;

pub fn all(scale: Scale) -> Vec<Scenario> {
    let core = Setup::core().handler(PRICE, "");
    let durable = Setup::durable().handler(PRICE, "");
    let backlog = scale.backlog(150_000);
    let requests = Trial::Requests { spinning: 0 };
    vec![
        Scenario::new("core", "core NATS, 1,000 events in flight")
            .case("native", NATIVE, Trial::Flood)
            .case("sandpost", core, Trial::Flood)
            .case("native-no-header", Baseline::Native(Form::Bare), Trial::Flood)
            .case("extism", Baseline::Extism, Trial::Flood)
            .claim(rate("sandpost").over("native").at_least(0.7).charted("Core, to native Rust"))
            .claim(rate("sandpost").over("native-no-header"))
            .claim(rate("sandpost").over("extism").at_least(2.0).charted("Core, to Extism")),
        Scenario::new("durable", "stream to stream on file storage, from a backlog")
            .case("native-pipelined", Baseline::Native(Form::Pipelined), Trial::Backlog(backlog))
            .case("sandpost", durable, Trial::Backlog(backlog))
            .case("native-one-reply", Baseline::Native(Form::OneReplySubject), Trial::Backlog(backlog))
            .case("native-await", Baseline::Native(Form::OneByOne), Trial::Backlog(scale.backlog(8_000)))
            .claim(rate("sandpost").over("native-pipelined").at_least(0.95).charted("Durable, to pipelined Rust"))
            .claim(rate("sandpost").over("native-one-reply"))
            .claim(rate("sandpost").over("native-await").at_least(5.0).charted("Durable, to publish-await-ack")),
        Scenario::new("isolation", "a fresh instance for each event, on core NATS")
            .case("native", NATIVE, Trial::Flood)
            .case("sandpost", Setup::core().handler(PRICE, "isolation = 'event'"), Trial::Flood)
            .claim(rate("sandpost").over("native").at_least(0.2).charted("Instance per event, to native Rust")),
        Scenario::new("request", "request/reply, one at a time")
            .case("native", NATIVE, requests)
            .case("sandpost", Setup::core().workload("reply = true"), requests)
            .claim(Claim::new(P50Micros, "sandpost").over("native").at_most(1.2))
            .claim(Claim::new(P99Micros, "sandpost").over("native").at_most(1.5)),
        Scenario::new("python", "a Python handler on core NATS")
            .case("faststream", Baseline::FastStream, Trial::Flood)
            .case("sandpost", Setup::core().handler(Module::Example("price-py"), ""), Trial::Flood)
            .claim(rate("sandpost").over("faststream").at_least(2.0).charted("Python, to FastStream")),
        Scenario::new("javascript", "a JavaScript handler on core NATS")
            .case("nats.js", Baseline::NatsJs, Trial::Flood)
            .case("sandpost", Setup::core().handler(Module::Example("price-js"), ""), Trial::Flood)
            .claim(rate("sandpost").over("nats.js").charted("JavaScript, to nats.js")),
    ]
}
