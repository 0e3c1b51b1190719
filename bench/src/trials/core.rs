//! Throughput and latency over core NATS.

use std::time::{Duration, Instant};

use super::durable::queue_spinners;
use crate::figures::{Metric, Sample, micros, quantile, throughput};
use crate::generator::Generator;
use crate::input::Input;
use crate::stage::{Runner, Stage};

const LONGEST_WARM_UP: Duration = Duration::from_millis(250);

pub async fn flood(runner: &Runner, input: &Input, round: Duration) -> Sample {
    let mut stage = Stage::new(runner, input).await;
    stage.start_subscribed().await;
    let mut generator = Generator::publisher(&stage.server, input).await;
    generator.run_for(round.min(LONGEST_WARM_UP)).await;
    let started = Instant::now();
    let cpu = stage.cpu_time();
    let events = generator.run_for(round).await;
    let sample = throughput(events, started.elapsed(), stage.cpu_time() - cpu);
    stage.check_observers().await;
    generator.round_trip().await;
    sample
}

pub async fn requests(runner: &Runner, input: &Input, round: Duration, spinning: usize) -> Sample {
    let mut stage = Stage::new(runner, input).await;
    stage.start_subscribed().await;
    queue_spinners(&stage, spinning).await;
    let mut generator = Generator::requester(&stage.server, input).await;
    generator.run_for(round.min(LONGEST_WARM_UP)).await;
    let started = Instant::now();
    let cpu = stage.cpu_time();
    let mut latencies = Vec::new();
    while started.elapsed() < round {
        let sent = Instant::now();
        generator.run_events(1).await;
        latencies.push(micros(sent.elapsed()));
    }
    let cpu = micros(stage.cpu_time() - cpu);
    let cost = match spinning {
        0 => (Metric::CpuMicrosPerEvent, cpu / latencies.len() as f64),
        _ => (Metric::CpuPercent, 100.0 * cpu / micros(started.elapsed())),
    };
    generator.round_trip().await;
    [(Metric::P50Micros, quantile(&latencies, 0.5)), (Metric::P99Micros, quantile(&latencies, 0.99)), cost].into()
}
