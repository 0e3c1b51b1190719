//! The trace context, and the spans that reach an OTLP receiver.

use std::collections::BTreeSet;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, Span, status::StatusCode};
use prost::Message as _;
use sandpost_tests::{Message, Mock, Rig, guest};
use serde_json::json;

use crate::cast::{cast, event, sorted};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALLER: &str = "00f067aa0ba902b7";

/// `first` fails once, calls a web server and `desk`, and posts to `second` after a delay.
struct Journey {
    rig: Rig,
    web: Mock,
    receiver: Mock,
}

impl Journey {
    async fn new() -> Self {
        let (web, receiver) = (Mock::start().await, Mock::start().await);
        let routes = format!(
            "[route.first]\nsubject = 'first'\nhandler = 'errand'\nemits = ['second', 'out.*']\nretry.first = '10ms'\n\
             [route.second]\nsubject = 'second'\nhandler = 'h'\nemits = ['out.*']\n\
             [plugin.errand]\nallow = {{ request = ['desk'], http = ['{}'] }}\n{}",
            web.origin(),
            super::CORE
        );
        Self { rig: Rig::new(cast(&routes, "h desk=reply", "").with("errand", guest("errand"))).await, web, receiver }
    }

    /// Runs one event to its end, stops the host, and returns the output of `second`.
    async fn run(&self, start: Message, variables: &[(&str, &str)]) -> Message {
        let command = self.rig.sandpost(&["run"]).env("OTEL_EXPORTER_OTLP_ENDPOINT", &self.receiver.origin());
        let mut host = variables.iter().fold(command, |it, (name, value)| it.env(name, value)).spawn().ready().await;
        let acts = json!([
            {"fail": {"until": 2}},
            {"must": {"http": {"to": self.web.url("/")}}},
            {"must": {"request": {"to": "desk"}}},
            {"post": {"subject": "second", "delay_ms": 50}},
        ]);
        self.rig.bus.publish(Message { payload: acts.to_string().into(), ..start }).await;
        let outputs = self.rig.outputs(2).await;
        host.stop().await;
        outputs.into_iter().find(|output| output.subject == "out.h").unwrap()
    }

    fn exports(&self) -> Vec<ResourceSpans> {
        let calls = self.receiver.calls().into_iter().inspect(|call| assert_eq!(call.path, "/v1/traces"));
        calls.flat_map(|call| ExportTraceServiceRequest::decode(call.body).unwrap().resource_spans).collect()
    }

    /// In the order that they began.
    fn spans(&self) -> Vec<Span> {
        let mut spans: Vec<_> =
            self.exports().into_iter().flat_map(|it| it.scope_spans).flat_map(|it| it.spans).collect();
        spans.sort_by_key(|span| span.start_time_unix_nano);
        spans
    }

    fn web_context(&self) -> String {
        self.web.calls()[0].headers["traceparent"].to_str().unwrap().to_owned()
    }
}

fn context(span: &str, flags: &str) -> String {
    format!("00-{TRACE}-{span}-{flags}")
}

fn traced(flags: &str) -> Message {
    event("first").with_header("traceparent", &context(CALLER, flags)).with_header("tracestate", "shop=1")
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[tokio::test]
async fn two_hops_a_retry_a_delay_and_outgoing_calls_arrive_as_one_trace() {
    let journey = Journey::new().await;
    let output = journey.run(traced("01"), &[]).await;
    let spans = journey.spans();
    let [failed, retried, desk, second] = &spans[..] else { panic!("{spans:#?}") };
    let id = |span: &Span| hex(&span.span_id);
    let lineage: Vec<_> = spans.iter().map(|span| (span.name.as_str(), hex(&span.parent_span_id))).collect();
    let (first, caller) = ("first errand", || CALLER.to_owned());
    assert_eq!(lineage, [(first, caller()), (first, caller()), ("desk desk", id(retried)), ("second h", id(retried))]);
    assert!(spans.iter().all(|span| hex(&span.trace_id) == TRACE));
    let erred = |span: &Span| span.status.as_ref().is_some_and(|status| status.code() == StatusCode::Error);
    assert_eq!([failed, retried, desk, second].map(erred), [true, false, false, false]);
    assert_eq!(journey.web_context(), context(&id(retried), "01"));
    assert_eq!(output.header_values("traceparent"), [context(&id(second), "01")]);
    assert_eq!(output.header("tracestate"), Some("shop=1"));
    assert!(format!("{:?}", journey.exports()[0].resource).contains("\"shop\""));
}

#[tokio::test]
async fn an_event_with_no_context_or_a_broken_one_starts_one_trace_for_all_its_attempts() {
    for start in [event("first"), event("first").with_header("traceparent", "nonsense")] {
        let journey = Journey::new().await;
        journey.run(start, &[]).await;
        let traces = sorted(journey.spans().iter().map(|span| hex(&span.trace_id)));
        assert_eq!((traces.len(), BTreeSet::from_iter(&traces).len()), (4, 1), "{traces:?}");
    }
}

#[tokio::test]
async fn with_export_off_the_context_is_passed_on_as_it_came() {
    for off in [("OTEL_EXPORTER_OTLP_ENDPOINT", ""), ("OTEL_SDK_DISABLED", "true"), ("OTEL_TRACES_EXPORTER", "none")] {
        let journey = Journey::new().await;
        let output = journey.run(traced("01"), &[off]).await;
        assert_eq!(output.header_values("traceparent"), [context(CALLER, "01")]);
        assert_eq!(journey.web_context(), context(CALLER, "01"));
        assert!(journey.receiver.calls().is_empty());
    }
}

#[tokio::test]
async fn a_trace_that_is_not_sampled_is_carried_but_not_exported() {
    for (flags, variables) in [("00", &[][..]), ("01", &[("OTEL_TRACES_SAMPLER", "always_off")])] {
        let journey = Journey::new().await;
        let output = journey.run(traced(flags), variables).await;
        assert!(output.header("traceparent").unwrap().contains(TRACE));
        assert_eq!(journey.spans(), []);
    }
}

#[tokio::test]
async fn the_standard_variables_name_the_service_and_add_headers() {
    let journey = Journey::new().await;
    journey.run(traced("01"), &[("OTEL_SERVICE_NAME", "till"), ("OTEL_EXPORTER_OTLP_HEADERS", "x-team=blue")]).await;
    assert!(format!("{:?}", journey.exports()[0].resource).contains("\"till\""));
    assert_eq!(journey.receiver.calls()[0].headers["x-team"], "blue");
}

#[tokio::test]
async fn a_receiver_that_never_answers_holds_up_neither_events_nor_stopping() {
    let journey = Journey::new().await;
    let stuck = journey.receiver.url("/hold");
    let variables = [("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", stuck.as_str()), ("OTEL_EXPORTER_OTLP_TIMEOUT", "600000")];
    journey.run(traced("01"), &variables).await;
    assert_eq!(journey.receiver.wait_for_calls(1).await[0].path, "/hold");
}

#[tokio::test]
async fn a_protocol_that_the_host_does_not_speak_stops_the_start() {
    let (project, receiver) = (super::project_with(""), Mock::start().await);
    let run = project.sandpost(&["run"]).env("OTEL_EXPORTER_OTLP_ENDPOINT", &receiver.origin());
    let output = run.env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc").output().await.exits(1);
    assert!(output.stderr.contains("http/protobuf"), "{output:?}");
}
