//! Seeded runs that mix faults under load, after which checkers account for every event and every ordered call.
//!
//! `SANDPOST_SOAK=1` makes them long. `SANDPOST_SEED` picks the events and the order of the faults, though not how
//! they interleave with the hosts' work.

mod backlog;
mod breach;
mod call_log;
mod calls;
mod outputs;
mod sent;
mod traffic;
mod world;

use std::env;

use async_nats::jetstream::consumer::PullConsumer;
use futures_util::StreamExt;
use sandpost_tests::Rig;

use self::breach::Breach;
use self::outputs::Repeats;
use self::sent::Fate;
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
    let restarts_a_server = deck.iter().any(|fault| fault.restarts_a_server());
    let repeats = if restarts_a_server { Repeats::Tolerated } else { Repeats::Forbidden };
    let mut traffic = Traffic::new(world.bus().await, rng.fork(), repeats);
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
    let breaches = traffic.account(&mut world.call_log).await;
    assert!(breaches.is_empty(), "{} breaches, from {:?}", breaches.len(), &breaches[..breaches.len().min(20)]);
}

#[tokio::test]
async fn while_hosts_die_and_change_every_event_ends_exactly_once_and_in_order() {
    let deck = [KillHost, KillHost, KillHost, KillHost, StopHost, Cut, LoseAcks, Reload, SwapPlugin, RetryFailed];
    endure(Servers::one().await, &deck, scaled(1, 25), scaled(9_000, 1_000_000)).await;
}

#[tokio::test]
async fn while_the_server_and_the_network_fail_too_nothing_is_lost_or_out_of_order() {
    let deck = [RestartServer, RestartServer, KillHost, Cut, Silence, LoseAcks, Reload, RetryFailed];
    endure(Servers::one().await, &deck, scaled(1, 10), scaled(5_000, 200_000)).await;
}

#[tokio::test]
async fn the_checker_notices_one_event_that_is_acknowledged_early() {
    let mut world = World::new(Servers::one().await).await;
    let bus = world.bus().await;
    let mut traffic = Traffic::new(bus.clone(), seeded(), Repeats::Forbidden);
    traffic.send(200).await;
    let consumer: PullConsumer = bus.jetstream.get_consumer_from_stream("shop-plain", Rig::EVENTS).await.unwrap();
    let stolen = consumer.fetch().max_messages(1).messages().await.unwrap().next().await.unwrap().unwrap();
    stolen.double_ack().await.unwrap();

    world.start_hosts().await;
    assert_eq!(traffic.account(&mut world.call_log).await, [Breach::Lost(sent::number(&stolen.message.into()))]);
}

#[tokio::test]
async fn the_checker_notices_one_old_event_that_is_called_again_though_its_output_is_dropped() {
    let mut world = World::new(Servers::one().await).await;
    let bus = world.bus().await;
    let mut traffic = Traffic::new(bus.clone(), seeded(), Repeats::Forbidden);
    let mut parked = bus.subscribe("sandpost.shop.work.held.*.*.front").await;
    world.start_hosts().await;
    for fate in [Fate::Passes, Fate::AsksToWait, Fate::Passes] {
        traffic.send_keyed(0, fate).await;
    }
    let mut record = parked.next().await;
    assert_eq!(traffic.account(&mut world.call_log).await, []);

    // The second event's retry comes again, long after it was finished.
    record.subject = "sandpost.shop.work.retry.shop-keyed".into();
    record.headers.retain(|(name, _)| name != "Nats-Msg-Id");
    bus.publish(record).await;
    assert_eq!(traffic.account(&mut world.call_log).await, [Breach::NotCalledLast(2)]);
}

mod since_2_10 {
    use super::*;

    #[tokio::test]
    async fn while_a_cluster_loses_its_leaders_nothing_is_lost_or_out_of_order() {
        let deck = [LoseLeader, KillHost, Cut, Reload, RetryFailed];
        endure(Servers::cluster().await, &deck, scaled(1, 10), scaled(3_000, 100_000)).await;
    }

    /// No server is killed here or below, since that would excuse calls out of order.
    #[tokio::test]
    async fn while_a_clusters_leaders_step_down_every_event_ends_exactly_once_and_in_order() {
        let deck = [DeposeStreamLeader, DeposeConsumerLeaders, LoseAcks];
        endure(Servers::cluster().await, &deck, scaled(1, 20), scaled(2_000, 100_000)).await;
    }

    #[tokio::test]
    async fn while_a_clusters_nodes_leave_as_lame_ducks_nothing_is_lost_or_out_of_order() {
        endure(Servers::cluster().await, &[LameDuck, Reload], scaled(1, 10), scaled(2_000, 50_000)).await;
    }
}
