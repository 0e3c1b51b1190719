//! Several handlers for one event, side by side and in order, and where they resume after a failure.

use sandpost_tests::{Host, Message, Rig};

use crate::brokers::{Broker, on_brokers, wait_until_idle};
use crate::cast::{calls, cast, cued, event, manifest, seen, sorted};
use crate::gate::{GRANT, Gate};

on_brokers!(
    handlers_of_one_event_fail_independently,
    steps_run_in_order_and_each_gets_the_original_event,
    a_failed_step_stops_those_after_it_but_not_those_beside_it,
    on_error_is_told_which_step_failed,
    an_event_is_kept_even_if_on_error_fails,
);

mod retried {
    use super::{a_nested_route_inherits_retry_key_by_key, only_the_failed_step_is_retried};

    crate::brokers::on_brokers!([memory: Memory, jetstream: JetStream] [
        only_the_failed_step_is_retried,
        a_nested_route_inherits_retry_key_by_key,
    ]);
}

const ORDER: &str = "
    [route.order]
    subject = 'in'
    steps = ['db', 'payment', ['email', 'driver']]";
const STEPS: &str = "db payment email driver";

async fn handlers_of_one_event_fail_independently(broker: Broker) {
    let project = broker.cast("[route.in]\nsubject = 'in'\nhandler = ['a', 'b', 'c']", "a b c", "");
    let cases = [
        (event("in"), "a b c"),
        (cued("in", "a", "panic"), "failed:in:trap b c"),
        (cued("in", "b", "reject").with_header("Cue-c", "panic"), "a failed:in:failed failed:in:trap"),
    ];
    let played = broker.play(&project, &cases).await;
    assert_eq!(played.failure(1).header("Sandpost-Plugin"), Some("a"));
}

async fn steps_run_in_order_and_each_gets_the_original_event(broker: Broker) {
    let played = broker.play(&broker.cast(ORDER, STEPS, ""), &[(Message::new("in", "order 7"), STEPS)]).await;
    assert_eq!(played.calls()[..2], ["db", "payment"]);
    assert_eq!(sorted(&played.calls()[2..]), [&"driver", &"email"]);
    for step in STEPS.split(' ') {
        assert_eq!(seen(played.post(0, step)).text(), "order 7");
        assert_eq!(played.post(0, step).data()["id"], played.post(0, "db").data()["id"]);
    }
}

async fn a_failed_step_stops_those_after_it_but_not_those_beside_it(broker: Broker) {
    let cases = [
        (cued("in", "payment", "fail"), "db failed:order:failed"),
        (cued("in", "email", "fail"), "db payment failed:order:failed driver"),
    ];
    let played = broker.play(&broker.cast(ORDER, STEPS, ""), &cases).await;
    assert_eq!(sorted(played.calls()), ["db", "db", "driver", "email", "payment", "payment"]);
}

async fn on_error_is_told_which_step_failed(broker: Broker) {
    let routes = format!("{ORDER}\non_error = 'alarm'\ninterceptors = ['guard']");
    let project = broker.cast(&routes, &format!("{STEPS} alarm"), "guard");
    let order = Message::new("in", "order 7").with_header("Cue-payment", "reject");
    let played = broker.play(&project, &[(order, "db failed:order:failed alarm")]).await;
    let told = seen(played.post(0, "alarm"));
    assert_eq!((told.subject.as_str(), told.text()), ("in", "order 7"));
    assert_eq!(told.header("Sandpost-Plugin"), Some("payment"));
    assert_eq!(told.header("Sandpost-Error"), Some("payment says no"));
    assert_eq!(told.header("Sandpost-Error-Kind"), Some("failed"));
    assert_eq!(played.calls(), ["guard", "db", "guard", "payment", "alarm"]);
}

async fn an_event_is_kept_even_if_on_error_fails(broker: Broker) {
    let project =
        broker.cast("[route.in]\nsubject = 'in'\nhandler = 'h'\non_error = 'alarm'", "h=reject alarm=panic", "");
    let played = broker.play(&project, &[(event("in"), "failed:in:failed")]).await;
    assert_eq!(played.error(0), "h says no");
    assert_eq!(played.calls(), ["h", "alarm"]);
}

async fn only_the_failed_step_is_retried(broker: Broker) {
    for order_by in ["", "order_by = 'subject'"] {
        let project = broker.cast(&format!("{ORDER}\nretry.first = '10ms'\n{order_by}"), STEPS, "");
        let order = cued("in", "payment", "fail 1").with_header("Cue-email", "fail 2");
        let played = broker.play(&project, &[(order, STEPS)]).await;
        assert_eq!(sorted(played.calls()), ["db", "driver", "email", "email", "email", "payment", "payment"]);
        let attempts = ["db", "payment", "email", "driver"].map(|step| played.post(0, step).data()["attempt"].clone());
        assert_eq!(attempts, [1, 2, 3, 1]);
    }
}

async fn a_nested_route_inherits_retry_key_by_key(broker: Broker) {
    let routes = "
        [route.in]
        subject = 'in.*'
        retry = { attempts = 3, first = '10ms' }
        route.a = { subject = 'in.a', handler = 'h', retry = { max = '20ms' } }
        route.b = { subject = 'in.b', handler = 'h', retry = { attempts = 2 } }";
    let cases = [(event("in.a"), "failed:in.a:failed"), (event("in.b"), "failed:in.b:failed")];
    let played = broker.play(&broker.cast(routes, "h=fail", ""), &cases).await;
    assert_eq!([0, 1].map(|case| played.only(case).header("Sandpost-Attempts")), [Some("3"), Some("2")]);
}

/// Lets one event fail for good on one host, which then stops, and retries it on a host with another manifest.
async fn retried_on_another_host(before: (&str, &str), after: (&str, &str)) -> Host {
    let durable = |routes| format!("{routes}\nemits = ['out.*']\nretry = {{ attempts = 2, first = '10ms' }}");
    let rig = Rig::new(cast("", &format!("{STEPS} fraud"), "")).await;
    rig.project.set_manifest(&manifest(&durable(before.0), before.1));
    let mut first = rig.run().await;
    rig.bus.publish(event("in")).await;
    rig.failed(1).await;
    wait_until_idle(&rig.bus).await;
    first.stop().await;

    rig.project.set_manifest(&manifest(&durable(after.0), after.1));
    let mut second = rig.run().await;
    rig.sandpost(&["failed", "retry", "--all"]).output().await.exits(0);
    wait_until_idle(&rig.bus).await;
    second.stop().await;
    assert_eq!(rig.bus.count(Rig::FAILED).await, 0);
    second
}

#[tokio::test]
async fn failed_retry_runs_the_failed_step_alone_on_any_host() {
    let host = retried_on_another_host((ORDER, "db payment email=fail driver"), (ORDER, STEPS)).await;
    assert_eq!(calls(&host.log()), ["email"]);
}

#[tokio::test]
async fn failed_retry_runs_the_failed_step_alone_on_an_ordered_route() {
    let ordered = format!("{ORDER}\norder_by = 'subject'");
    let host = retried_on_another_host((&ordered, "db payment email=fail driver"), (&ordered, STEPS)).await;
    assert_eq!(calls(&host.log()), ["email"]);
}

#[tokio::test]
async fn a_record_from_before_a_manifest_change_resumes_by_step_name() {
    let changed = "[route.order]\nsubject = 'in'\nsteps = ['fraud', 'db', 'payment', 'driver', 'email']";
    let after = (changed, "fraud db payment email driver");
    let host = retried_on_another_host((ORDER, "db payment=fail email driver"), after).await;
    assert_eq!(calls(&host.log()), ["payment", "driver", "email"]);
}

#[tokio::test]
async fn steps_in_one_list_run_at_the_same_time() {
    let route = "route.in = { subject = 'in', steps = [['a', 'b']], emits = ['out.*'] }";
    let rig = Rig::new(cast(&format!("{route}\n[plugin.a]\n{GRANT}\n[plugin.b]\n{GRANT}"), "a b", "")).await;
    let (_host, mut gate) = (rig.run().await, Gate::new(&rig.bus).await);
    rig.bus.publish(cued("in", "a", "ask gate").with_header("Cue-b", "ask gate")).await;
    for call in [gate.arrival().await, gate.arrival().await] {
        gate.release(call).await;
    }
    assert!(rig.outputs(2).await.iter().all(|report| report.data()["attempt"] == 1));
}
