//! What a round measures.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    EventsPerSecond,
    P50Micros,
    P99Micros,
    CpuMicrosPerEvent,
    Millis,
    LateMillis,
    LongestMillis,
    ResidentMib,
    PeakMib,
    MemoryGrowth,
    CpuPercent,
}

impl Metric {
    pub fn unit(self) -> &'static str {
        match self {
            Self::EventsPerSecond => "events/s",
            Self::P50Micros => "µs p50",
            Self::P99Micros => "µs p99",
            Self::CpuMicrosPerEvent => "µs CPU/event",
            Self::Millis => "ms",
            Self::LateMillis => "ms late",
            Self::LongestMillis => "ms at most",
            Self::ResidentMib => "MiB resident",
            Self::PeakMib => "MiB peak",
            Self::MemoryGrowth => "× memory growth",
            Self::CpuPercent => "% CPU",
        }
    }
}

pub type Sample = BTreeMap<Metric, f64>;

pub fn throughput(events: usize, time: Duration, cpu: Duration) -> Sample {
    let rate = events as f64 / time.as_secs_f64();
    let cost = micros(cpu) / events as f64;
    [(Metric::EventsPerSecond, rate), (Metric::CpuMicrosPerEvent, cost)].into()
}

pub fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

pub fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

/// Interpolates between neighbours, so that the median of an even count favours neither.
pub fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = share * (sorted.len() - 1) as f64;
    let below = sorted[rank.floor() as usize];
    let above = sorted[rank.ceil() as usize];
    below + (above - below) * rank.fract()
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Spread {
    pub median: f64,
    pub least: f64,
    pub most: f64,
}

impl Spread {
    pub fn of(values: &[f64]) -> Option<Self> {
        let at = |share| quantile(values, share);
        (!values.is_empty()).then(|| Self { median: at(0.5), least: at(0.0), most: at(1.0) })
    }
}
