//! Seeded runs that mix faults under load, after which a checker accounts for every event.
//!
//! `SANDPOST_SOAK=1` makes them long. `SANDPOST_SEED` picks the events and the order of the faults, though not how
//! they interleave with the hosts' work.

mod backlog;
mod ledger;
mod traffic;
mod world;

use std::env;

use async_nats::jetstream::consumer::PullConsumer;
use futures_util::StreamExt;
use sandpost_tests::Rig;

use self::ledger::{Breach, Repeats};
use self::traffic::Traffic;
use self::world::Fault::*;
use self::world::{Fault, Servers, World};

/// `short` by default, `long` in a soak.
fn scaled<T>(short: T, long: T) -> T {
    if env::var("SANDPOST_SOAK").is_ok_and(|value| value == "1") { long } else { short }
}

fn seeded() -> fastrand::Rng {
    let seed = env::var("SANDPOST_SEED").map_or(1, |seed| seed.parse().expect("SANDPOST_SEED is a whole number"));
    println!("SANDPOST_SEED={seed}");
    fastrand::Rng::with_seed(seed)
}

/// Deals every fault of `deck`, `deals` times over, each while the hosts work on its share of `events`.
async fn endure(servers: Servers, deck: &[Fault], deals: usize, events: usize) {
    let (mut rng, mut faults) = (seeded(), deck.repeat(deals));
    rng.shuffle(&mut faults);
    let mut world = World::new(servers).await;
    let mut traffic = Traffic::new(world.bus().await, rng.fork());
    let (observer, batch) = (traffic.observer(), events.div_ceil(faults.len()));
    world.start_hosts().await;
    for &fault in &faults {
        let mark = observer.latest_ordered_output().await + rng.u64(1..=batch as u64 / 8);
        let strike = async {
            observer.ordered_output_passes(mark).await;
            println!("{fault:?} at output {mark}");
            world.suffer(fault, &mut rng).await;
        };
        tokio::join!(traffic.send(batch), strike);
    }
    let repeats = if deck.iter().any(|fault| fault.kills_a_server()) { Repeats::Tolerated } else { Repeats::Forbidden };
    let breaches = traffic.account(repeats).await;
    assert!(breaches.is_empty(), "{} breaches, from {:?}", breaches.len(), &breaches[..breaches.len().min(20)]);
}

#[tokio::test]
async fn while_hosts_die_and_change_every_event_ends_exactly_once_and_in_order() {
    let deck = [KillHost, KillHost, KillHost, KillHost, StopHost, Cut, Reload, SwapPlugin, RetryFailed];
    endure(Servers::one().await, &deck, scaled(1, 25), scaled(9_000, 1_000_000)).await;
}

#[tokio::test]
async fn while_the_server_and_the_network_fail_too_nothing_is_lost_or_out_of_order() {
    let deck = [RestartServer, RestartServer, KillHost, Cut, Silence, Reload, RetryFailed];
    endure(Servers::one().await, &deck, scaled(1, 10), scaled(5_000, 200_000)).await;
}

#[tokio::test]
async fn the_checker_notices_one_event_that_is_acknowledged_early() {
    let mut world = World::new(Servers::one().await).await;
    let bus = world.bus().await;
    let mut traffic = Traffic::new(bus.clone(), seeded());
    traffic.send(200).await;
    let consumer: PullConsumer = bus.jetstream.get_consumer_from_stream("shop-plain", Rig::EVENTS).await.unwrap();
    let stolen = consumer.fetch().max_messages(1).messages().await.unwrap().next().await.unwrap().unwrap();
    stolen.double_ack().await.unwrap();

    world.start_hosts().await;
    assert_eq!(traffic.account(Repeats::Forbidden).await, [Breach::Lost(ledger::number(&stolen.message.into()))]);
}

mod since_2_10 {
    use super::*;

    #[tokio::test]
    async fn while_a_cluster_loses_its_leaders_nothing_is_lost_or_out_of_order() {
        let deck = [LoseLeader, KillHost, Cut, Reload, RetryFailed];
        endure(Servers::cluster().await, &deck, scaled(1, 10), scaled(3_000, 100_000)).await;
    }
}
