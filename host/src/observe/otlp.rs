//! Sets up the export of spans from the standard `OTEL_*` variables.
//!
//! OpenTelemetry's specification treats an empty variable as unset, and ignores case in a choice such as a sampler's
//! name. The variables for which the SDK does not follow those rules are read here.

use std::collections::HashMap;

use opentelemetry::Key;
use opentelemetry_otlp::{ExporterBuildError, SpanExporter, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    resource::{EnvResourceDetector, ResourceDetector},
    trace::{Sampler, SdkTracerProvider, TracerProviderBuilder},
};
use sandpost_core::text::quoted;

#[derive(Debug, thiserror::Error)]
pub enum OtlpError {
    #[error(
        "spans are exported as `http/protobuf`, and the OTLP protocol is set to `{0}`; use the collector's HTTP port, usually 4318"
    )]
    Protocol(String),
    #[error("cannot export spans: {0}")]
    Exporter(#[from] ExporterBuildError),
}

/// None unless the variables name an endpoint or the exporter. It blocks.
pub fn provider(default_service: &str) -> Result<Option<TracerProviderBuilder>, OtlpError> {
    let is_wanted = match choice("TRACES_EXPORTER") {
        Some(exporters) => exporters.split(',').any(|exporter| exporter.trim() == "otlp"),
        None => for_traces(variable, "ENDPOINT").is_some(),
    };
    if !is_wanted || choice("SDK_DISABLED").is_some_and(|disabled| disabled == "true") {
        return Ok(None);
    }
    if let Some(protocol) = for_traces(choice, "PROTOCOL").filter(|protocol| protocol != "http/protobuf") {
        return Err(OtlpError::Protocol(protocol));
    }
    let exporter = SpanExporter::builder().with_http().with_headers(headers()).build()?;
    let provider = SdkTracerProvider::builder().with_batch_exporter(exporter);
    Ok(Some(provider.with_sampler(sampler()).with_resource(resource(default_service))))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(format!("OTEL_{name}")).ok().filter(|value| !value.is_empty())
}

fn choice(name: &str) -> Option<String> {
    variable(name).map(|value| value.to_ascii_lowercase())
}

/// An exporter's setting for traces, or else the one for all signals.
fn for_traces(read: fn(&str) -> Option<String>, name: &str) -> Option<String> {
    read(&format!("EXPORTER_OTLP_TRACES_{name}")).or_else(|| read(&format!("EXPORTER_OTLP_{name}")))
}

/// The values stay percent-encoded, because the exporter decodes them.
fn headers() -> HashMap<String, String> {
    let list = for_traces(variable, "HEADERS").unwrap_or_default();
    let pairs = list.split(',').filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| (name.trim().into(), value.trim().into())).collect()
}

fn sampler() -> Sampler {
    let default = Sampler::ParentBased(Box::new(Sampler::AlwaysOn));
    let Some(name) = choice("TRACES_SAMPLER") else { return default };
    let root_name = name.strip_prefix("parentbased_");
    let root = match root_name.unwrap_or(&name) {
        "always_on" => Sampler::AlwaysOn,
        "always_off" => Sampler::AlwaysOff,
        "traceidratio" => Sampler::TraceIdRatioBased(sampling_ratio()),
        _ => {
            tracing::warn!(
                "ignoring OTEL_TRACES_SAMPLER {}; use `always_on`, `always_off` or `traceidratio`, alone or after `parentbased_`",
                quoted(&name)
            );
            return default;
        }
    };
    if root_name.is_some() { Sampler::ParentBased(Box::new(root)) } else { root }
}

fn sampling_ratio() -> f64 {
    let Some(text) = variable("TRACES_SAMPLER_ARG") else { return 1.0 };
    text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio)).unwrap_or_else(|| {
        tracing::warn!("ignoring OTEL_TRACES_SAMPLER_ARG {}; use a number from 0 to 1", quoted(&text));
        1.0
    })
}

fn resource(default_service: &str) -> Resource {
    let in_attributes = || EnvResourceDetector::new().detect().get(&Key::new("service.name"));
    let service = variable("SERVICE_NAME").map(Into::into).or_else(in_attributes);
    Resource::builder().with_service_name(service.unwrap_or_else(|| default_service.to_owned().into())).build()
}
