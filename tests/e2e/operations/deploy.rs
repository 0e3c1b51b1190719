//! The files in `deploy/`, against real hosts.

use sandpost_tests::{Port, Project, Rig, repository};

use super::admin::Admin;
use super::prometheus::Prometheus;
use super::{CORE, project_with};
use crate::cast::version;

#[tokio::test]
async fn alerts_tell_deployments_and_other_programs_apart_in_one_job() {
    let deployment = async |name: &str, number| {
        let rig = Rig::new(Project::new(&format!("name = '{name}'\n{CORE}")).with("desk", version(number))).await;
        let (host, admin) = Admin::run(rig.sandpost(&["run"])).await;
        (rig, host, admin.address)
    };
    let (rig, _shop, shop) = deployment("shop", 1).await;
    let (_rig, mut till_host, till) = deployment("till", 2).await;
    let (_rig, _till_ahead, till_ahead) = deployment("till", 3).await;
    let other_program = Port::reserve();
    let targets = [&shop, &till, &till_ahead, &other_program.address().to_string()];
    let prometheus = Prometheus::scraping(&targets.map(String::as_str), &rig.project).await;
    prometheus.value("count(up) == 4 and sum(up) == 3").await;
    prometheus.value("ALERTS{alertname='SandpostVersionsDiffer', name='till', plugin='desk'}").await;
    assert_eq!(prometheus.value("count(ALERTS)").await, 1.0);

    till_host.kill();
    prometheus.value(&format!("ALERTS{{alertname='SandpostDown', instance='{till}'}}")).await;
    assert_eq!(prometheus.value("count(ALERTS{alertname='SandpostDown'})").await, 1.0);
}

#[tokio::test]
async fn the_sidecar_starts_and_lives_by_paths_that_a_host_serves_and_never_makes_its_pod_unready() {
    let file = std::fs::read_to_string(repository().join("deploy/kubernetes.yaml")).unwrap();
    let words: Vec<_> = file.split([' ', '\n', ':', ',']).collect();
    let probes = words.iter().enumerate().filter(|(_, word)| word.ends_with("Probe"));
    let probes: Vec<_> =
        probes.map(|(at, probe)| (*probe, *words[at..].iter().find(|word| word.starts_with('/')).unwrap())).collect();
    assert_eq!(probes, [("startupProbe", "/startedz"), ("livenessProbe", "/healthz")]);

    let rig = Rig::new(project_with("")).await;
    let (_host, admin) = Admin::run(rig.sandpost(&["run"])).await;
    for (_, path) in probes {
        assert_eq!(admin.get(path).await.status, 200, "{path}");
    }
}
