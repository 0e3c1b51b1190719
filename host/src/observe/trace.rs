//! Carries the W3C trace context and baggage from an event to all that comes of it, and exports a span for each step if
//! asked.

use std::{cell::Cell, collections::HashMap, time::Duration};

use opentelemetry::{
    Context, KeyValue,
    propagation::TextMapPropagator,
    trace::{Link, SpanId, SpanKind, Status, TraceContextExt, TraceId, Tracer as _, TracerProvider},
};
use opentelemetry_sdk::{
    propagation::TraceContextPropagator,
    trace::{IdGenerator, SdkTracer, SdkTracerProvider},
};
use sandpost_core::{baggage, event::Event, header::Header, ids, outcome::Failure, route::Subscription};

use super::otlp::{self, OtlpError};

/// Exports nothing by default, and then only passes a context on.
#[derive(Clone, Default)]
pub struct Tracer(Option<(SdkTracerProvider, SdkTracer)>);

/// It ends when it is dropped.
#[derive(Default)]
pub struct Span {
    /// What the step's outputs and outgoing calls carry.
    pub headers: Vec<Header>,
    context: Option<Box<Context>>,
}

impl Tracer {
    /// Exports if the standard `OTEL_*` variables name an endpoint or the exporter. It blocks.
    pub fn from_environment(service: &str) -> Result<Self, OtlpError> {
        let Some(provider) = otlp::provider(service)? else { return Ok(Self(None)) };
        let provider = provider.with_id_generator(Ids).build();
        let tracer = provider.tracer("sandpost");
        Ok(Self(Some((provider, tracer))))
    }

    pub fn begin(&self, source: &Subscription, event: &Event, route: &str, step: &str, attempt: u32) -> Span {
        let inherited = event.headers.iter().filter(|header| header.is_trace_context() && header.check().is_ok());
        let inherited = inherited.map(|header| Header::new(header.name.to_ascii_lowercase(), &header.value));
        let baggage = baggage::inherited(&event.headers);
        let Some((_, tracer)) = &self.0 else {
            return Span { headers: inherited.chain(baggage).collect(), context: None };
        };
        let propagator = TraceContextPropagator::new();
        let mut carrier: HashMap<_, _> = inherited.map(|it| (it.name.into_string(), it.value)).collect();
        let parent = propagator.extract_with_context(&Context::new(), &carrier);
        ROOT.set(u128::from_str_radix(&ids::derive(&[&event.id]), 16).unwrap_or(1));
        let attributes = [
            KeyValue::new("messaging.system", "nats"),
            KeyValue::new("messaging.operation.name", "process"),
            KeyValue::new("messaging.operation.type", "process"),
            KeyValue::new("messaging.destination.name", event.subject.clone()),
            KeyValue::new("messaging.destination.template", source.route.subject.to_string()),
            KeyValue::new("messaging.consumer.group.name", source.consumer.clone()),
            KeyValue::new("messaging.message.id", event.id.clone()),
            KeyValue::new("sandpost.route", route.to_owned()),
            KeyValue::new("sandpost.plugin", step.to_owned()),
            KeyValue::new("sandpost.attempt", i64::from(attempt)),
        ];
        // The messaging conventions ask for a link to the message's producer, even where that is the parent.
        let producer = Some(parent.span().span_context().clone()).filter(|producer| producer.is_valid());
        let span = tracer
            .span_builder(format!("{route} {step}"))
            .with_kind(SpanKind::Consumer)
            .with_attributes(attributes)
            .with_links(producer.into_iter().map(Link::with_context).collect());
        let context = parent.with_span(span.start_with_context(tracer, &parent));
        carrier.clear();
        propagator.inject_context(&context, &mut carrier);
        let headers =
            carrier.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| Header::new(name, value));
        Span { headers: headers.chain(baggage).collect(), context: Some(Box::new(context)) }
    }

    /// Sends the spans that are left. It blocks.
    pub fn finish(&self) {
        if let Some(Err(error)) =
            self.0.as_ref().map(|(provider, _)| provider.shutdown_with_timeout(Duration::from_secs(2)))
        {
            tracing::warn!("the last spans were not exported: {error}");
        }
    }
}

impl Span {
    pub fn fail(self, failure: Box<Failure>) -> Box<Failure> {
        if let Some(context) = &self.context {
            context.span().set_attribute(KeyValue::new("error.type", failure.kind.to_string()));
            context.span().set_status(Status::error(failure.reason.clone()));
        }
        failure
    }
}

thread_local! {
    /// The trace that the next span begins, if it has no parent.
    static ROOT: Cell<u128> = const { Cell::new(1) };
}

/// An event that came with no context gets a trace made from its id, so that all its steps and retries share one.
#[derive(Debug)]
struct Ids;

impl IdGenerator for Ids {
    fn new_trace_id(&self) -> TraceId {
        ROOT.get().into()
    }

    fn new_span_id(&self) -> SpanId {
        fastrand::u64(1..).into()
    }
}
