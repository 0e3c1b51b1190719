//! Replacing, adding and removing plugins and routes while a host runs.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs;
use std::time::{Duration, Instant};

use sandpost_tests::{Host, Message, Project, Rig, guest, until};

use crate::brokers::wait_until_idle;
use crate::cast::{cast, cued, event, manifest, sorted, version, version_of};
use crate::gate::{GRANT, Gate};
use crate::handmade;

/// A durable route and a core one on the plugin `v`, and a core one on `beacon`.
pub const MANIFEST: &str = "name = 'shop'
route.in = { subject = 'in', handler = 'v', emits = ['out.*'] }
route.ask = { subject = 'ask', delivery = 'core', handler = 'v' }
route.beacon = { subject = 'beacon', delivery = 'core', handler = 'beacon' }
";

pub async fn rig() -> Rig {
    Rig::new(Project::new(MANIFEST).with("v", version(0)).with("beacon", version(0))).await
}

/// The version of `v` that answers now.
pub async fn serving(rig: &Rig) -> usize {
    version_of(&rig.bus.request(event("ask")).await)
}

/// Replaces a plugin, and waits until the host says that the new one serves.
async fn deploy(rig: &Rig, host: &Host, name: &str, module: Vec<u8>) {
    let words = ["loaded plugin", &format!("plugin={name} "), &sandpost_tests::module_hash(&module)];
    let earlier = host.lines(&words).len();
    rig.project.install(name, module);
    host.wait_for_nth_log(earlier + 1, &words).await;
}

/// Returns once the host has looked at every file again, which it shows by loading another `beacon`.
pub async fn rescan(rig: &Rig, host: &Host) {
    let loads = host.lines(&["loaded plugin", "plugin=beacon "]).len();
    deploy(rig, host, "beacon", version(loads % 2)).await;
}

async fn set_manifest(rig: &Rig, host: &Host, text: &str) {
    let earlier = host.lines(&["loaded manifest"]).len();
    rig.project.set_manifest(text);
    host.wait_for_nth_log(earlier + 1, &["loaded manifest"]).await;
}

/// Sends numbered events and requests while `changes` runs. Asserts one output for each, and returns them.
async fn under_load(rig: &Rig, changes: impl Future<Output = ()>) -> Vec<Message> {
    let (posted, done) = (rig.bus.subscribe("out.version").await, Cell::new(false));
    let load = async {
        let (mut sent, mut pace) = (0, tokio::time::interval(Duration::from_millis(20)));
        while !done.get() && sent < 50_000 {
            rig.bus.publish_all((sent..sent + 10).map(|n| Message::new("in", n.to_string()))).await;
            serving(rig).await;
            sent += 10;
            pace.tick().await;
        }
        sent
    };
    let (sent, ()) = tokio::join!(load, async {
        changes.await;
        done.set(true);
    });
    wait_until_idle(&rig.bus).await;
    // A subscription shows the repeats that the stream would drop.
    let outputs = posted.rest(&rig.bus).await;
    let numbers = sorted(outputs.iter().map(|output| output.text().parse::<usize>().unwrap()));
    assert!(numbers.iter().copied().eq(0..sent), "{sent} events gave {} outputs", numbers.len());
    outputs
}

#[tokio::test]
async fn fifty_swaps_under_load_handle_every_event_once_by_one_version() {
    let rig = rig().await;
    let (host, mut posted) = (rig.run().await, rig.bus.subscribe("out.version").await);
    let outputs = under_load(&rig, async {
        for number in 1..=50 {
            deploy(&rig, &host, "v", version(number)).await;
            assert_eq!(serving(&rig).await, number);
            while version_of(&posted.next().await) != number {}
        }
    });
    let versions: BTreeSet<usize> = outputs.await.iter().map(version_of).collect();
    assert!(versions.is_superset(&(1..=50).collect()), "{versions:?}");
}

#[tokio::test]
async fn routes_come_and_go_under_load() {
    let rig = rig().await;
    let host = rig.run().await;
    let added = "route.new = { subject = 'new', delivery = 'core', handler = 'v' }
        route.kept = { subject = 'kept', handler = 'beacon', emits = ['out.*'] }";
    under_load(&rig, async {
        for _ in 0..5 {
            set_manifest(&rig, &host, &format!("{MANIFEST}{added}")).await;
            assert_eq!(rig.bus.request(Message::new("new", "here")).await.text(), "here");
            assert_eq!(rig.bus.owed(Rig::EVENTS, "shop-kept").await, Some(0));
            set_manifest(&rig, &host, MANIFEST).await;
            until("the route to be gone", async || rig.bus.client.request("new", "".into()).await.is_err()).await;
        }
    })
    .await;
}

#[tokio::test]
async fn an_event_in_flight_finishes_on_the_version_that_it_began_with() {
    let route = "route.in = { subject = 'in', steps = ['first', 'second'], emits = ['out.*'] }";
    let rig =
        Rig::new(cast(&format!("{route}\n[plugin.first]\n{GRANT}"), "first", "").with("second", version(1))).await;
    let (host, mut gate) = (rig.run().await, Gate::new(&rig.bus).await);
    rig.bus.publish(cued("in", "first", "ask gate")).await;
    let held = gate.arrival().await;

    deploy(&rig, &host, "second", version(2)).await;
    rig.bus.publish(event("in")).await;
    assert_eq!(version_of(&rig.outputs(2).await[1]), 2);
    gate.release(held).await;
    assert_eq!(version_of(&rig.outputs(4).await[3]), 1);
}

#[tokio::test]
async fn a_bad_module_leaves_the_old_version_serving_with_one_message() {
    let rig = rig().await;
    let (host, whole) = (rig.run().await, version(1));
    let mut corrupt = whole.clone();
    corrupt[2_000..3_000].fill(0xff);
    let bad = [(whole[..whole.len() / 2].to_vec(), "cut short"), (vec![], "empty"), (corrupt, "corrupt")];
    for (earlier, (module, cause)) in bad.into_iter().enumerate() {
        rig.project.install("v", module);
        let line = host.wait_for_nth_log(earlier + 1, &["refused plugin", "plugin=v"]).await;
        assert!(line.contains(cause), "{line}");
        rescan(&rig, &host).await;
        assert_eq!((serving(&rig).await, host.lines(&["refused"]).len()), (0, earlier + 1));
    }
    deploy(&rig, &host, "v", whole).await;
    assert_eq!(serving(&rig).await, 1);
}

#[tokio::test]
async fn a_module_in_the_wrong_role_leaves_the_old_version_serving() {
    let rig = rig().await;
    let host = rig.run().await;
    rig.project.install("v", guest("wrap"));
    host.wait_for_log(&["refused plugin", "plugin=v", "handler"]).await;
    assert_eq!(serving(&rig).await, 0);
}

#[tokio::test]
async fn a_broken_manifest_leaves_the_old_one_serving_with_one_message() {
    let rig = rig().await;
    let host = rig.run().await;
    rig.bus.create_stream("HALF", &["wide.a"]).await;
    let broken = [
        (MANIFEST[..40].to_owned(), "sandpost.toml:2"),
        (MANIFEST.replace("emits", "emitz"), "`emits`"),
        (String::new(), "name"),
        (format!("{MANIFEST}route.wide = {{ subject = 'wide.*', handler = 'v' }}"), "HALF"),
    ];
    for (earlier, (text, cause)) in broken.into_iter().enumerate() {
        rig.project.set_manifest(&text);
        let line = host.wait_for_nth_log(earlier + 1, &["refused manifest"]).await;
        assert!(line.contains(cause), "{line}");
        rescan(&rig, &host).await;
        assert_eq!((serving(&rig).await, host.lines(&["refused"]).len()), (0, earlier + 1));
    }
    set_manifest(&rig, &host, &MANIFEST.replace("'ask'", "'mended'")).await;
    assert_eq!(version_of(&rig.bus.request(event("mended")).await), 0);
}

#[tokio::test]
async fn a_key_that_cannot_change_is_named_as_needing_a_restart() {
    let rig = rig().await;
    let (host, moved) = (rig.run().await, MANIFEST.replace("'ask'", "'moved'"));
    let edits = [
        ("name", moved.replace("'shop'", "'store'")),
        ("plugins", format!("plugins = 'wasm'\n{moved}")),
        ("nats", format!("{moved}[nats]\ninbox_prefix = '_MINE'")),
    ];
    for (earlier, (key, text)) in edits.into_iter().enumerate() {
        rig.project.set_manifest(&text);
        let line = host.wait_for_nth_log(earlier + 1, &["needs a restart"]).await;
        assert!(line.contains(key), "{line}");
        assert_eq!(serving(&rig).await, 0);
    }
}

#[tokio::test]
async fn new_settings_reach_the_next_event() {
    let route = "route.in = { subject = 'in', handler = 'h', emits = ['out.*'] }";
    let rig = Rig::new(cast(route, "h", "")).await;
    let host = rig.run().await;
    rig.bus.publish(event("in")).await;
    rig.outputs(1).await;
    set_manifest(&rig, &host, &manifest(route, "h=echo")).await;
    rig.bus.publish(event("in")).await;
    assert_eq!(rig.outputs(2).await[1].subject, "out.echo");
}

/// Shows that `in` keeps its events while `beacon` serves, and takes them up once `v` arrives.
async fn waits_for_its_plugin(rig: &Rig, host: &Host) {
    host.wait_for_log(&["route is waiting", "route=in", "v"]).await;
    host.wait_for_log(&["route is serving", "route=beacon"]).await;
    until("the consumer", async || rig.bus.owed(Rig::EVENTS, "shop-in").await.is_some()).await;
    rig.bus.publish_all(vec![event("in"); 3]).await;
    rescan(rig, host).await;
    assert_eq!(rig.bus.request(Message::new("beacon", "alive")).await.text(), "alive");
    assert_eq!((rig.bus.count(Rig::EVENTS).await, rig.bus.count(Rig::OUTPUTS).await), (3, 0));

    rig.project.install("v", version(1));
    assert_eq!(rig.outputs(3).await.iter().map(version_of).collect::<Vec<_>>(), [1, 1, 1]);
}

#[tokio::test]
async fn a_route_whose_plugin_is_missing_at_start_waits_while_the_others_run() {
    let rig = rig().await;
    fs::remove_file(rig.project.path("plugins/v.wasm")).unwrap();
    let host = rig.start();
    waits_for_its_plugin(&rig, &host).await;
    let log = host.ready().await.log();
    assert!(log.find("ready") > log.rfind("route is serving"), "ready came before all routes served:\n{log}");
}

#[tokio::test]
async fn a_route_whose_plugin_is_broken_at_start_waits_while_the_others_run() {
    let rig = rig().await;
    rig.project.install("v", "not a module");
    let host = rig.start();
    host.wait_for_log(&["refused plugin", "plugin=v"]).await;
    waits_for_its_plugin(&rig, &host).await;
}

#[tokio::test]
async fn deleting_a_plugin_pauses_its_routes() {
    let rig = rig().await;
    let host = rig.run().await;
    fs::remove_file(rig.project.path("plugins/v.wasm")).unwrap();
    host.wait_for_log(&["removed plugin", "plugin=v"]).await;
    waits_for_its_plugin(&rig, &host).await;
}

#[tokio::test]
async fn compiling_never_holds_up_events() {
    let rig = rig().await;
    let cold_cache = rig.project.path("cache");
    let host = rig.sandpost(&["run"]).env("XDG_CACHE_HOME", cold_cache.to_str().unwrap()).spawn().ready().await;
    let hash = rig.project.install("beacon", handmade::slow_to_compile());
    let mut answers = vec![Instant::now()];
    until("the slow module to load", async || {
        serving(&rig).await;
        answers.push(Instant::now());
        !host.lines(&["loaded plugin", &hash]).is_empty()
    })
    .await;
    // A host that compiled where it serves would be silent for nearly the whole time, however fast the machine.
    let longest_silence = answers.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap();
    assert!(longest_silence < answers[0].elapsed() / 2, "{longest_silence:?} of {:?}", answers[0].elapsed());
}
