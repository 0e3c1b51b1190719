//! What the host promises about reloads, waiting events, many routes and bad neighbours.

use super::{Claim, Scale, Scenario, by_subject, by_type, hostile, nested, order, rate};
use crate::figures::Metric::{CpuMicrosPerEvent, LateMillis, MemoryGrowth, Millis, P99Micros};
use crate::input::Input;
use crate::setup::{Module, PRICE, Setup};
use crate::trials::Trial;

pub fn all(scale: Scale) -> Vec<Scenario> {
    let core = Setup::core().handler(PRICE, "");
    let thousand = scale.size(1_000);
    let patient = Setup::durable().workload("").key("retry = { first = '1h', max = '1h' }");
    let backoff = |waiting| Trial::Backoff { waiting, events: scale.events(60_000) };
    let waiting = Setup::durable().calling_mock("/wait/50");
    let burst = |spinning| Trial::Burst { events: thousand, spinning };
    let replying = Setup::core().workload("reply = true");
    let python = Setup::durable().handler(Module::Example("price-py"), "");
    let endurance = Trial::Endurance { events: scale.size(1_000_000), reloads: scale.size(200) };
    vec![
        Scenario::new("reload", "from writing an uncached `price.wasm` until it serves")
            .case("sandpost", core.clone().cold(), Trial::Reload)
            .claim(Claim::new(Millis, "sandpost").at_most(500.0)),
        Scenario::new("backoff", "fresh events and due retries, on a route with 50,000 events in backoff")
            .case("none-waiting", patient.clone(), backoff(0))
            .case("many-waiting", patient, backoff(scale.size(50_000)))
            .claim(rate("many-waiting").over("none-waiting").at_least(0.8))
            .claim(Claim::new(LateMillis, "many-waiting").at_most(1_000.0)),
        routes("subjects", "1,000 nested routes by subject, all busy", thousand, by_subject, Input::over_subjects),
        routes("types", "1,000 nested routes by type, all busy", thousand, by_type, Input::over_types),
        Scenario::new("overlap", "1,000 events that each wait 50 ms on HTTP, alone and beside 1,000 that spin")
            .case("alone", waiting.clone(), burst(0))
            .case("beside-spinner", with_spinner(waiting), burst(thousand))
            .claim(Claim::new(Millis, "alone").at_most(1_000.0))
            .claim(Claim::new(Millis, "beside-spinner").at_most(1_000.0)),
        Scenario::new("spinner", "requests, beside a route whose plugin spins without pause")
            .case("alone", replying.clone(), Trial::Requests { spinning: 0 })
            .case("beside-spinner", with_spinner(replying), Trial::Requests { spinning: thousand })
            .claim(Claim::new(P99Micros, "beside-spinner").at_most(5_000.0)),
        hostile::scenario(scale),
        Scenario {
            once: true,
            ..Scenario::new("endurance", "a million events and 200 reloads: the last quarter against the second")
                .case("sandpost", core.cold(), endurance)
                .claim(Claim::new(MemoryGrowth, "sandpost").at_most(1.1))
        },
        Scenario::new("restart", "ready, with a Python plugin in the compile cache")
            .case("python", python, Trial::Idle { routes: 1, rest: scale.round })
            .claim(Claim::new(Millis, "python").at_most(1_000.0)),
    ]
}

fn routes(
    name: &'static str,
    about: &'static str,
    many: usize,
    matcher: fn(usize) -> String,
    spread: fn(Input, usize) -> Input,
) -> Scenario {
    let add = |scenario: Scenario, (case, count)| {
        scenario.case_on(spread(order(), count), case, nested(Setup::core(), count, matcher), Trial::Flood)
    };
    let scenario = [("one", 1), ("many", many)].into_iter().fold(Scenario::new(name, about), add);
    scenario.claim(Claim::new(CpuMicrosPerEvent, "many").over("one").at_most(1.2)).against_first()
}

/// Adds a durable route on `spin` whose calls end only when their fuel does.
fn with_spinner(setup: Setup) -> Setup {
    let setup = setup.plugin("spinner", Module::Workload, &format!("config = {{ compute = {} }}", 1_u64 << 50));
    setup.table("[route.spin]\nsubject = 'spin'\nhandler = 'spinner'")
}
