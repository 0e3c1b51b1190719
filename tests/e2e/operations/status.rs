//! The NATS services API, and `sandpost status`, which reads it.

use sandpost_tests::{Project, Rig, eventually, module_hash};
use serde_json::json;

use super::{DURABLE, project_with};
use crate::cast::{cued, event, sorted, version};

#[tokio::test]
async fn a_host_answers_each_verb_for_all_services_for_its_name_and_for_its_id() {
    let rig = Rig::new(project_with("")).await;
    let _host = rig.run().await;
    let id = rig.bus.request(event("$SRV.PING")).await.data()["id"].as_str().unwrap().to_owned();
    for verb in ["PING", "INFO", "STATS"] {
        for scope in ["", ".shop", &format!(".shop.{id}")] {
            let answer = rig.bus.request(event(&format!("$SRV.{verb}{scope}"))).await.data();
            assert_eq!(answer["type"], format!("io.nats.micro.v1.{}_response", verb.to_lowercase()));
            assert_eq!(
                json!([answer["name"], answer["id"], answer["version"]]),
                json!(["shop", id, env!("CARGO_PKG_VERSION")])
            );
        }
        assert!(rig.bus.try_request(event(&format!("$SRV.{verb}.other"))).await.is_err());
    }
}

#[tokio::test]
async fn each_route_is_an_endpoint_with_its_counts() {
    let rig = Rig::new(project_with("")).await;
    let _host = rig.run().await;
    for cue in ["reply", "reply", "reject"] {
        rig.bus.request(cued("desk", "desk", cue)).await;
    }
    let info = rig.bus.request(event("$SRV.INFO.shop")).await.data();
    let endpoint =
        json!({"name": "in", "subject": "in", "queue_group": "shop-in", "metadata": {"delivery": "durable"}});
    assert_eq!(info["endpoints"][0], endpoint);
    let desk = eventually("the failure to be counted", async || {
        let desk = rig.bus.request(event("$SRV.STATS.shop")).await.data()["endpoints"][1].take();
        (desk["num_errors"] == 1).then_some(desk)
    })
    .await;
    assert_eq!(json!([desk["name"], desk["num_requests"], desk["last_error"]]), json!(["desk", 3, "failed"]));
    assert_eq!(desk["average_processing_time"], desk["processing_time"].as_u64().unwrap() / 3);
}

fn running(name: &str, number: usize) -> Project {
    Project::new(&format!("name = '{name}'\n{}", DURABLE.replace("'in'", &format!("'{name}'"))))
        .with("h", version(number))
}

#[tokio::test]
async fn status_shows_every_host_of_the_name_and_flags_differing_plugins_until_they_agree() {
    let (rig, newer, unrelated) = (Rig::new(running("shop", 1)).await, running("shop", 2), running("other", 3));
    let start = async |project: &Project| project.sandpost(&["run"]).on(&rig.server).spawn().ready().await;
    let hosts = [rig.run().await, start(&newer).await, start(&unrelated).await];
    rig.bus.publish_all(vec![event("shop"); 20]).await;
    rig.outputs(20).await;

    let table = rig.sandpost(&["status"]).output().await.exits(0).stdout;
    let [old, new] = [1, 2].map(|number| format!("h@{}", module_hash(version(number))));
    assert!([&old, &new, "different versions of plugin `h`"].iter().all(|text| table.contains(text)), "{table}");
    let lines = rig.sandpost(&["status", "--json"]).output().await.exits(0).json_lines();
    assert_eq!(
        sorted(lines.iter().map(|host| json!([host["ready"], host["differing"]]).to_string())),
        [r#"[true,["h"]]"#; 2]
    );
    assert_eq!(lines.iter().map(|host| host["received"].as_u64().unwrap()).sum::<u64>(), 20);

    let hash = rig.project.install("h", version(2));
    hosts[0].wait_for_log(&["loaded plugin", &hash]).await;
    let table = rig.sandpost(&["status"]).output().await.exits(0).stdout;
    assert_eq!(table.lines().count(), 3, "a heading, two hosts and no warning:\n{table}");
}

#[tokio::test]
async fn status_fails_with_no_host_but_keeps_watching_through_that_and_an_outage() {
    let mut rig = Rig::new(project_with("")).await;
    assert!(rig.sandpost(&["status"]).output().await.exits(1).stderr.contains("no host"));
    let watch = rig.sandpost(&["status", "--watch", "--json"]).after_shell("exec >&2").spawn();
    watch.wait_for_log(&["no host"]).await;
    rig.server.kill();
    watch.wait_for_log(&["cannot ask"]).await;
    rig.server.restart().await;
    let _host = rig.run().await;
    watch.wait_for_log(&["\"ready\":true"]).await;
}
