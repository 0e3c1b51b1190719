//! The trace context and baggage, and the spans that reach an OTLP receiver.

use std::collections::BTreeSet;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value::Value};
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, Span, status::StatusCode};
use prost::Message as _;
use sandpost_tests::{Message, Mock, Rig, guest};
use serde_json::json;

use crate::cast::{cast, event, sorted};
use crate::stage::Stage;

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

/// The text of an attribute.
fn attribute<'a>(attributes: &'a [KeyValue], key: &str) -> Option<&'a str> {
    match attributes.iter().find(|it| it.key == key)?.value.as_ref()?.value.as_ref()? {
        Value::StringValue(text) => Some(text),
        _ => None,
    }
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

#[tokio::test]
async fn a_span_has_what_the_messaging_conventions_ask_for() {
    let journey = Journey::new().await;
    journey.run(traced("01"), &[]).await;
    let span = journey.spans().remove(0);
    for (key, value) in [
        ("messaging.system", "nats"),
        ("messaging.operation.name", "process"),
        ("messaging.operation.type", "process"),
        ("messaging.destination.name", "first"),
        ("messaging.destination.template", "first"),
        ("messaging.consumer.group.name", "shop-first"),
        ("error.type", "failed"),
    ] {
        assert_eq!(attribute(&span.attributes, key), Some(value), "{key}");
    }
    assert_eq!(span.links.iter().map(|link| hex(&link.span_id)).collect::<Vec<_>>(), [CALLER]);
}

#[tokio::test]
async fn a_choice_is_read_in_any_case() {
    let journey = Journey::new().await;
    let variables = [
        ("OTEL_TRACES_EXPORTER", "OTLP"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "HTTP/Protobuf"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "None"),
        ("OTEL_TRACES_SAMPLER", "Always_On"),
    ];
    journey.run(traced("00"), &variables).await;
    assert_eq!(journey.spans().len(), 4);
}

#[tokio::test]
async fn a_ratio_samples_new_traces_and_follows_a_caller_if_it_is_parent_based() {
    for (start, spans) in [(event("first"), 0), (traced("01"), 4)] {
        let journey = Journey::new().await;
        let variables = [("OTEL_TRACES_SAMPLER", "ParentBased_TraceIdRatio"), ("OTEL_TRACES_SAMPLER_ARG", "0")];
        journey.run(start, &variables).await;
        assert_eq!(journey.spans().len(), spans);
    }
}

#[tokio::test]
async fn an_empty_variable_is_unset() {
    let journey = Journey::new().await;
    let empty = [
        "OTEL_TRACES_EXPORTER",
        "OTEL_TRACES_SAMPLER",
        "OTEL_SERVICE_NAME",
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
        "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL",
        "OTEL_EXPORTER_OTLP_TRACES_HEADERS",
        "OTEL_EXPORTER_OTLP_TRACES_COMPRESSION",
    ];
    let set = [("OTEL_EXPORTER_OTLP_HEADERS", "x-team=deep%20blue"), ("OTEL_EXPORTER_OTLP_COMPRESSION", "GZIP")];
    journey.run(traced("01"), &[&empty.map(|name| (name, ""))[..], &set].concat()).await;
    let export = journey.receiver.wait_for_calls(1).await.remove(0);
    assert_eq!(export.headers["x-team"], "deep blue");
    assert_eq!(export.headers["content-encoding"], "gzip");
    assert!(export.body.starts_with(b"\x1f\x8b"), "the body is not gzip");
}

#[tokio::test]
async fn the_service_is_named_by_its_own_variable_then_by_the_attributes_then_by_the_manifest() {
    for (own, attributes, name) in [
        ("till", "service.name=desk", "till"),
        ("", "service.name=desk", "desk"),
        ("", "peer.service.name=desk", "shop"),
    ] {
        let journey = Journey::new().await;
        journey.run(traced("01"), &[("OTEL_SERVICE_NAME", own), ("OTEL_RESOURCE_ATTRIBUTES", attributes)]).await;
        let resource = journey.exports().remove(0).resource.unwrap();
        assert_eq!(attribute(&resource.attributes, "service.name"), Some(name));
    }
}

#[tokio::test]
async fn baggage_follows_a_retry_a_delay_and_outgoing_calls_with_or_without_export() {
    const BAGGAGE: &str = "user=J%C3%BCrgen;ttl=1,tenant=acme";
    for exporter in ["otlp", "none"] {
        let journey = Journey::new().await;
        let mut requests = journey.rig.bus.subscribe("desk").await;
        let start = traced("01").with_header("baggage", "user=J%C3%BCrgen;ttl=1").with_header("baggage", "tenant=acme");
        let output = journey.run(start, &[("OTEL_TRACES_EXPORTER", exporter)]).await;
        assert_eq!(output.header_values("baggage"), [BAGGAGE]);
        assert_eq!(requests.next().await.header_values("baggage"), [BAGGAGE]);
        assert_eq!(journey.web.calls()[0].headers["baggage"], BAGGAGE);
    }
}

#[tokio::test]
async fn a_plugins_own_baggage_and_context_are_kept_beside_the_events_baggage() {
    const MERGED: &str = "tenant=own,step=1,user=ann";
    let (stage, _host) = Stage::running(&["plugin.errand.allow.request = ['desk']"]).await;
    let mut requests = stage.bus.subscribe("desk").await;
    let own = json!([["Baggage", "tenant=own"], ["baggage", "step=1"], ["traceparent", context(CALLER, "01")]]);
    let acts = json!([
        {"post": {"subject": "out.own", "headers": own}},
        {"must": {"request": {"to": "desk", "text": "[]", "headers": own}}},
        {"must": {"http": {"to": stage.mock.url("/"), "headers": own}}},
        {"must": {"fetch": {"to": stage.mock.url("/"), "headers": own}}},
    ]);
    stage.bus.publish(Message::json("in.a", acts).with_header("baggage", "user=ann,tenant=acme")).await;
    for message in [stage.outputs(2).await.remove(0), requests.next().await] {
        assert_eq!(message.header_values("baggage"), [MERGED]);
        assert_eq!(message.header("Baggage"), None);
        assert_eq!(message.header_values("traceparent"), [context(CALLER, "01")]);
    }
    let sent: Vec<_> = stage.mock.calls().iter().flat_map(|call| call.headers.get_all("baggage")).cloned().collect();
    assert_eq!(sent, [MERGED; 2]);
}
