//! Each feature beside the plain job, and each command at a usual size and at ten times that.

use super::{Claim, NATIVE, Scale, Scenario, by_type, nested, order, rate, route_table};
use crate::baseline::Baseline;
use crate::figures::Metric::{Millis, PeakMib};
use crate::input::Input;
use crate::native::Form;
use crate::setup::{Module, PRICE, Setup};
use crate::trials::commands::Command;
use crate::trials::{Backlog, Trial, Trial::Flood};

/// About 10 µs of work, which is worth another core only when one cannot keep up.
const MIDDLING: &str = "compute = 5_500";

pub fn all(scale: Scale) -> Vec<Scenario> {
    let core = Setup::core().handler(PRICE, "");
    let durable = Setup::durable().handler(PRICE, "");
    let sizes = [("16B", 16), ("1kB", 1_000), ("64kB", 64_000), ("1MB", 1_000_000)];
    let blobs = sizes.map(|(name, bytes)| (name, Input::blob(bytes)));
    let orders = [sizes[2], sizes[3]].map(|(name, bytes)| (name, Input::order(bytes)));
    let echo = (Baseline::Native(Form::Echo), Setup::core().workload("echo = true"));
    let price = (NATIVE, core.clone());
    let routes = |count| (1..count).fold(durable.clone(), |setup, index| setup.table(route_table(index, "job")));
    let same = |_| durable.clone();
    let one_attempt = |_| durable.clone().key("retry = { attempts = 1 }");
    vec![
        beside_native(Scenario::new("payloads", "payloads posted back as they came"), &echo, blobs),
        beside_native(Scenario::new("large-orders", "the reference job on orders with many items"), &price, orders),
        beside_native(Scenario::new("headers", "events with 20 headers"), &price, [("20", order().with_headers(20))]),
        core_features(&core),
        observers("observed-core", "metrics and tracing, on a core route", &core, Flood),
        observers("observed-durable", "the same on a durable route", &durable, Trial::Backlog(scale.backlog(40_000))),
        durable_features(scale),
        growth("pipe", "`pipe` on 10,000 lines and 100,000", Command::Pipe, scale.size(10_000), same),
        growth("check", "`check` on 100 routes and 1,000", Command::Check, scale.size(100), routes),
        growth(
            "failed-retry",
            "`failed retry` on 1,000 entries and 10,000",
            Command::FailedRetry,
            scale.size(1_000),
            one_attempt,
        ),
        growth("test", "`test` on 100 cases and 1,000", Command::Test, scale.size(100), same),
        growth("diff", "`diff` on 5,000 events and 50,000", Command::Diff, scale.size(5_000), same),
    ]
}

fn beside_native(
    scenario: Scenario,
    (baseline, setup): &(Baseline, Setup),
    inputs: impl IntoIterator<Item = (&'static str, Input)>,
) -> Scenario {
    inputs.into_iter().fold(scenario, |scenario, (size, input)| {
        let native = format!("native-{size}");
        let sandpost = format!("sandpost-{size}");
        let scenario = scenario.case_on(input.clone(), &native, *baseline, Flood);
        scenario.case_on(input, &sandpost, setup.clone(), Flood).claim(rate(&sandpost).over(&native))
    })
}

fn core_features(plain: &Setup) -> Scenario {
    let wrapped = plain.clone().key("interceptors = ['a', 'b', 'c']");
    let when = "when = \"data.currency == 'EUR' && data.items.exists(item, item.qty > 2)\"";
    Scenario::new("core-features", "routing, interceptors and fan-out on a core route; rates count input events")
        .case("plain", plain.clone(), Flood)
        .case_on(order().over_types(10), "ten-types", nested(Setup::core(), 10, by_type), Flood)
        .case("when", plain.clone().key(when), Flood)
        .case("computing-10us", Setup::core().workload(MIDDLING), Flood)
        .case("three-interceptors", three(wrapped, Module::Example("timer")), Flood)
        .case_on(order().with_outputs(100), "fan-out-100", Setup::core().workload("extra_copies = 99"), Flood)
        .against_first()
}

fn durable_features(scale: Scale) -> Scenario {
    let durable = Setup::durable;
    let backlog = |per_second| Trial::Backlog(scale.backlog(per_second));
    let own_stream = Trial::Backlog(Backlog { own_stream: true, ..scale.backlog(50_000) });
    let steps = three(durable().key("steps = ['a', ['b', 'c']]"), Module::Workload);
    let retrying = durable().workload("fail_every = 10").key("retry = { first = '10ms' }");
    let stateful = durable().handler(Module::Workload, "config.bucket = 'totals'\nallow.state.totals = 'write'");
    Scenario::new("durable-features", "features of a durable route; rates count input events")
        .case("plain", durable().workload(""), backlog(50_000))
        .case("own-stream", durable().workload(""), own_stream)
        .case("computing-10us", durable().workload(MIDDLING), backlog(40_000))
        .case("live-to-core", durable().workload(""), Flood)
        .case_on(order().with_outputs(3), "three-steps", steps, backlog(20_000))
        .case_on(order().with_outputs(100), "fan-out-100", durable().workload("extra_copies = 99"), backlog(1_000))
        .case("tenth-retrying", retrying, backlog(40_000))
        .case("delayed-50ms", durable().workload("delay_ms = 50"), backlog(15_000))
        .case("state-set-get", stateful, backlog(15_000))
        .case("http", durable().calling_mock("/echo"), backlog(10_000))
        .case_on(Input::blob(1_000_000), "echo-1MB", durable().workload("echo = true"), backlog(150))
        .against_first()
}

/// Installs one module as `a`, `b` and `c`.
fn three(setup: Setup, module: Module) -> Setup {
    ["a", "b", "c"].into_iter().fold(setup, |setup, name| setup.plugin(name, module, ""))
}

fn observers(name: &'static str, about: &'static str, plain: &Setup, trial: Trial) -> Scenario {
    Scenario::new(name, about)
        .case("plain", plain.clone(), trial)
        .case("admin", plain.clone().with_admin(), trial)
        .case("tracing", plain.clone().with_tracing(), trial)
        .against_first()
}

fn growth(
    name: &'static str,
    about: &'static str,
    command: Command,
    usual: usize,
    setup: impl Fn(usize) -> Setup,
) -> Scenario {
    Scenario::new(name, about)
        .case("usual", setup(usual), Trial::Command(command, usual))
        .case("tenfold", setup(10 * usual), Trial::Command(command, 10 * usual))
        .claim(Claim::new(Millis, "tenfold").over("usual").at_most(10.0))
        .claim(Claim::new(PeakMib, "tenfold").over("usual").at_most(10.0))
}
