//! How the host uses more cores, keeps order, rests, and holds many plugins.

use super::{Claim, Scale, Scenario, rate, route_table};
use crate::figures::Metric::{CpuPercent, Millis, ResidentMib};
use crate::setup::{Module, PRICE, Setup};
use crate::trials::{Backlog, Trial};

/// About 200 µs on a current server core. The report's CPU per event shows what it came to.
const COMPUTE_ROUNDS: u64 = 110_000;

pub fn all(scale: Scale) -> Vec<Scenario> {
    let core = Setup::core().handler(PRICE, "");
    let durable = Setup::durable().handler(PRICE, "");
    let backlog = scale.backlog(60_000);
    let computing = Setup::core().workload(&format!("compute = {COMPUTE_ROUNDS}"));
    let plugins = scale.size(200);
    // Long enough to take in the host's periodic rescans.
    let idle = Trial::Idle { routes: 1, rest: 4 * scale.round };
    vec![
        Scenario::new("compute", "a handler that computes for about 200 µs, with the host held to one core or two")
            .case("one-core", computing.clone().on_cores(1), Trial::Flood)
            .case("two-cores", computing.on_cores(2), Trial::Flood)
            .claim(rate("two-cores").over("one-core").at_least(1.7)),
        Scenario::new("ordered", "`order_by` over 1,000 keys")
            .case("unordered", durable.clone(), Trial::Backlog(backlog))
            .case(
                "ordered",
                durable.clone().key("order_by = 'data.customer'"),
                Trial::Backlog(Backlog { ordered: true, ..backlog }),
            )
            .claim(rate("ordered").over("unordered").at_least(0.7)),
        Scenario::new(
            "idle",
            "ready with a warm cache, then at rest after one event a route; the crowd is 200 plugins",
        )
        .case("one", durable.clone(), idle)
        .case("crowd", crowd(durable, plugins), Trial::Idle { routes: plugins, rest: scale.round })
        .claim(Claim::new(ResidentMib, "one").at_most(30.0))
        .claim(Claim::new(CpuPercent, "one").at_most(0.5))
        .claim(Claim::new(Millis, "one").at_most(100.0))
        .claim(Claim::new(ResidentMib, "crowd").beyond("one", plugins - 1).at_most(1.0)),
        Scenario::new("crowd", "one busy core route among 200 plugins on 200 routes")
            .case("alone", core.clone(), Trial::Flood)
            .case("crowd", crowd(core, plugins), Trial::Flood)
            .claim(rate("crowd").over("alone").at_least(0.9)),
    ]
}

/// Adds durable routes, each with a module of its own, until there are `count` routes in all.
fn crowd(setup: Setup, count: usize) -> Setup {
    (1..count).fold(setup, |setup, index| {
        let name = format!("p{index}");
        setup.plugin(&name, Module::Variant(index), "").table(route_table(index, &name))
    })
}
