//! A report as Prometheus metrics. Every label is a name from the manifest or one of a fixed set.

use std::fmt;

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder, NoLabelSet, text},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge},
    registry::Registry,
};

use sandpost_core::route::DeliveryMode;

use super::{log_queue, report::Report, stats::Distribution};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

pub fn render(report: Report) -> Result<String, fmt::Error> {
    let mut registry = Registry::with_prefix("sandpost");
    let mut page = String::new();
    registry.register_collector(Box::new(report));
    text::encode(&mut page, &registry).map(|()| page)
}

/// The encoder writes values as they are, and a plugin's name may hold a quote.
fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.map(|(name, value)| (name, value.replace('\\', "\\\\").replace('"', "\\\""))).into()
}

struct Page<'a> {
    encoder: DescriptorEncoder<'a>,
    bucket_bounds_s: Vec<f64>,
}

impl Page<'_> {
    fn counter(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (Labels, u64)>) -> fmt::Result {
        self.family(name, help, MetricType::Counter, samples, |count, to| ConstCounter::new(count).encode(to))
    }

    fn gauge(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (Labels, u64)>) -> fmt::Result {
        self.family(name, help, MetricType::Gauge, samples, |level, to| ConstGauge::new(level as i64).encode(to))
    }

    fn histogram<'d>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels, &'d Distribution)>,
    ) -> fmt::Result {
        let bounds: Vec<_> = self.bucket_bounds_s.iter().copied().chain([f64::INFINITY]).collect();
        self.family(name, help, MetricType::Histogram, samples, |durations, mut to| {
            let buckets: Vec<_> = bounds.iter().copied().zip(durations.buckets.iter().copied()).collect();
            to.encode_histogram::<NoLabelSet>(
                durations.total_ns as f64 / 1e9,
                durations.buckets.iter().sum(),
                &buckets,
                None,
            )
        })
    }

    fn family<T>(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        samples: impl IntoIterator<Item = (Labels, T)>,
        encode: impl Fn(T, MetricEncoder<'_>) -> fmt::Result,
    ) -> fmt::Result {
        let mut family = self.encoder.encode_descriptor(name, help, None, kind)?;
        for (labels, value) in samples {
            if labels.is_empty() {
                return encode(value, family);
            }
            encode(value, family.encode_family(&labels)?)?;
        }
        Ok(())
    }
}

impl Collector for Report {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut page = Page { encoder, bucket_bounds_s: self.bucket_bounds_s.clone() };
        self.encode_host(&mut page)?;
        self.encode_routes(&mut page)?;
        self.encode_plugins(&mut page)
    }
}

impl Report {
    fn encode_host(&self, page: &mut Page<'_>) -> fmt::Result {
        let plain = |value: Option<u64>| value.map(|value| (Labels::new(), value));
        page.gauge(
            "host_info",
            "The deployment's name and the host's version",
            [(labels([("name", &self.name), ("version", self.version)]), 1)],
        )?;
        page.gauge("ready", "1 if every route is serving", plain(Some(self.ready.into())))?;
        page.gauge("failed_queue_depth", "Entries in the failed queue", plain(self.failed_depth))?;
        page.gauge("delayed_waiting", "Delayed messages that are not yet posted", plain(self.delayed))?;
        page.gauge("work_records", "Retries, delayed messages and held events together", plain(self.work_records))?;
        page.counter(
            "log_lines_dropped",
            "Log lines that standard error did not take",
            plain(Some(log_queue::dropped_lines())),
        )?;
        let counts = self.reloads;
        let reloads = [
            ("plugin", "loaded", counts.plugins_loaded),
            ("plugin", "refused", counts.plugins_refused),
            ("plugin", "removed", counts.plugins_removed),
            ("manifest", "loaded", counts.manifests_loaded),
            ("manifest", "refused", counts.manifests_refused),
        ];
        let reloads = reloads.map(|(file, outcome, count)| (labels([("file", file), ("outcome", outcome)]), count));
        page.counter("reloads", "Changes to plugins and the manifest since the start", reloads)
    }

    fn encode_routes(&self, page: &mut Page<'_>) -> fmt::Result {
        let all = || self.routes.iter().map(|route| (labels([("route", &route.path)]), route));
        let tops = || all().filter_map(|(labels, route)| Some((labels, route.top.as_ref()?)));
        let leaves = || all().filter(|(_, route)| !route.steps.is_empty());
        let outcomes = self.routes.iter().flat_map(|route| {
            let own =
                [("succeeded", route.succeeded), ("retried", route.retried), ("failed", route.failed.values().sum())];
            let top = route.top.iter().flat_map(|top| [("unmatched", top.unmatched), ("dropped", top.dropped)]);
            own.into_iter()
                .chain(top)
                .map(|(outcome, count)| (labels([("route", &route.path), ("outcome", outcome)]), count))
        });
        let failures = self.routes.iter().flat_map(|route| {
            route
                .failed
                .iter()
                .map(|(kind, count)| (labels([("route", &route.path), ("kind", &kind.to_string())]), *count))
        });
        page.gauge(
            "route_up",
            "1 if the route is serving, standing by or paused",
            all().map(|(labels, it)| (labels, matches!(it.status, "serving" | "standby" | "paused").into())),
        )?;
        let core = tops().filter(|(_, top)| top.delivery == DeliveryMode::Core);
        page.counter(
            "dropped_connections",
            "How often a core route's connection was dropped, with the events that were on their way",
            core.map(|(labels, top)| (labels, top.dropped_connections)),
        )?;
        page.counter(
            "events_received",
            "Events taken from the bus, not counting retries",
            tops().map(|(labels, top)| (labels, top.received)),
        )?;
        page.counter("events", "What came of events", outcomes)?;
        page.counter("failures", "Events that failed for good, by kind", failures)?;
        page.counter("outputs", "Messages posted or delayed", leaves().map(|(labels, route)| (labels, route.posted)))?;
        page.gauge(
            "backlog",
            "Events that are not yet finished",
            tops().filter_map(|(labels, top)| Some((labels, top.backlog?))),
        )?;
        page.gauge(
            "retries_waiting",
            "Events waiting for a retry",
            tops().filter_map(|(labels, top)| Some((labels, top.retries_waiting?))),
        )?;
        page.histogram(
            "call_duration_seconds",
            "How long calls to plugins took",
            leaves().map(|(labels, route)| (labels, &route.calls)),
        )?;
        page.histogram(
            "event_age_seconds",
            "From an event being stored to its first outcome",
            tops().map(|(labels, top)| (labels, &top.ages)),
        )
    }

    fn encode_plugins(&self, page: &mut Page<'_>) -> fmt::Result {
        let plugins = || self.plugins.iter().map(|plugin| (labels([("plugin", &plugin.name)]), plugin));
        let hashes = self
            .plugins
            .iter()
            .filter_map(|plugin| Some((labels([("plugin", &plugin.name), ("hash", plugin.hash.as_ref()?)]), 1)));
        page.gauge("plugin_info", "The SHA-256 of each loaded plugin's file", hashes)?;
        page.counter("plugin_calls", "Calls", plugins().map(|(labels, plugin)| (labels, plugin.calls)))?;
        page.counter("plugin_fuel", "Fuel burnt", plugins().map(|(labels, plugin)| (labels, plugin.fuel)))?;
        page.gauge(
            "plugin_memory_bytes",
            "Memory that the plugin's instances hold",
            plugins().map(|(labels, plugin)| (labels, plugin.memory_bytes)),
        )
    }
}
