//! Starting, resting and reloading.

use std::time::{Duration, Instant};

use crate::figures::{Metric, Sample, millis, quantile};
use crate::generator::Generator;
use crate::input::{Input, Ledger};
use crate::setup::Module;
use crate::stage::{Runner, Stage};
use crate::usage::resident_mib;

/// Lets the last acknowledgements pass before the rest is measured.
const SETTLING: Duration = Duration::from_millis(200);

/// `routes` counts `main` too. The others take `orders.r0001` and up.
pub async fn idle(runner: &Runner, input: &Input, routes: usize, rest: Duration) -> Sample {
    let mut stage = Stage::with_streams(runner, input).await;
    stage.start().await;
    stage.host().stop().await;
    let ready = stage.start().await;
    let mut ledger = Ledger::new(input);
    let mut events = ledger.issue_messages(routes);
    for (index, event) in events.iter_mut().enumerate().skip(1) {
        event.subject = format!("orders.r{index:04}");
    }
    stage.bus.publish_all(events).await;
    stage.stored(&ledger).await;
    stage.audit(&mut ledger).await;
    tokio::time::sleep(SETTLING).await;
    let started = Instant::now();
    let cpu = stage.cpu_time();
    tokio::time::sleep(rest).await;
    let busy = 100.0 * (stage.cpu_time() - cpu).div_duration_f64(started.elapsed());
    let resident = resident_mib(stage.pid());
    [(Metric::Millis, millis(ready)), (Metric::ResidentMib, resident), (Metric::CpuPercent, busy)].into()
}

pub async fn reload(runner: &Runner, input: &Input) -> Sample {
    let mut stage = Stage::new(runner, input).await;
    stage.start().await;
    let mut generator = Generator::publisher(&stage.server, input).await;
    let took = replace_plugin(&mut stage, 0).await;
    generator.run_events(1).await;
    [(Metric::Millis, millis(took))].into()
}

/// Growth compares the last quarter of the run with the second, which is past the warm-up.
pub async fn endurance(runner: &Runner, input: &Input, events: usize, reloads: usize) -> Sample {
    let mut stage = Stage::new(runner, input).await;
    stage.start().await;
    let mut generator = Generator::publisher(&stage.server, input).await;
    let mut resident = Vec::new();
    for version in 0..reloads {
        tokio::join!(generator.run_events(events / reloads), replace_plugin(&mut stage, version));
        resident.push(resident_mib(stage.pid()));
    }
    generator.round_trip().await;
    let median_of_quarter = |index: usize| quantile(&resident[index * reloads / 4..][..reloads / 4], 0.5);
    let second = median_of_quarter(1);
    let last = median_of_quarter(3);
    [(Metric::ResidentMib, last), (Metric::MemoryGrowth, last / second)].into()
}

async fn replace_plugin(stage: &mut Stage<'_>, version: usize) -> Duration {
    let module = Module::Variant(version).bytes();
    let started = Instant::now();
    let hash = stage.project().install("job", module);
    stage.host().wait_for_log(&["loaded plugin", &hash]).await;
    started.elapsed()
}
