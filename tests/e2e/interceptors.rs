//! Interceptors: their order, what they may change, and how they fail.

use sandpost_tests::{Message, Project, example};
use serde_json::json;

use crate::brokers::{Broker, on_brokers};
use crate::cast::{cued, event, seen};

on_brokers!(
    interceptors_enter_outermost_first_and_leave_innermost_first,
    an_interceptor_changes_the_event_but_not_its_id_or_attempt,
    an_interceptor_that_stops_skips_all_inside_it_and_the_later_steps,
    an_interceptor_can_change_refuse_or_recover_the_outcome,
    an_interceptor_that_traps_fails_the_event,
    what_an_interceptor_posts_is_checked_like_any_output,
    an_interceptor_runs_under_its_own_limits_and_grants,
    only_an_interceptor_can_set_a_local_header,
    the_example_interceptors_check_a_signature_decode_and_time,
);

const ONION: &str = "
    interceptors = ['global']
    [route.in]
    subject = 'in.*'
    interceptors = ['outer']
    route.wrapped = { subject = 'in.wrapped', interceptors = ['inner'], handler = 'h' }
    route.steps = { subject = 'in.steps', steps = ['h', 'next'] }";

fn onion(broker: Broker) -> Project {
    broker.cast(ONION, "h next", "global outer inner")
}

async fn interceptors_enter_outermost_first_and_leave_innermost_first(broker: Broker) {
    let played = broker.play(&onion(broker), &[(event("in.wrapped"), "h"), (event("in.steps"), "h next")]).await;
    assert_eq!(seen(played.only(0)).header_values("Sandpost-Local-Entered"), ["global", "outer", "inner"]);
    assert_eq!(played.only(0).header_values("Left"), ["inner", "outer", "global"]);
    for step in [played.post(1, "h"), played.post(1, "next")] {
        assert_eq!(seen(step).header_values("Sandpost-Local-Entered"), ["global", "outer"]);
        assert_eq!(step.header_values("Left"), ["outer", "global"]);
    }
}

async fn an_interceptor_changes_the_event_but_not_its_id_or_attempt(broker: Broker) {
    let rewritten = cued("in.wrapped", "outer", "rewrite").with_header("Cue-global", "add");
    let played = broker.play(&onion(broker), &[(rewritten, "h global")]).await;
    let (inside, outside) = (played.post(0, "h").data(), played.post(0, "global").data());
    assert_eq!([&inside["subject"], &inside["text"]], ["rewritten", "rewritten"]);
    assert_eq!([&inside["id"], &inside["attempt"]], [&outside["id"], &json!(1)]);
    assert_eq!(outside["subject"], "in.wrapped", "`leave` gets what its own `enter` passed on");
}

async fn an_interceptor_that_stops_skips_all_inside_it_and_the_later_steps(broker: Broker) {
    let cases = [
        (cued("in.wrapped", "outer", "stop"), "outer"),
        (cued("in.steps", "outer", "stop"), "outer"),
        (cued("in.wrapped", "outer", "reject"), "failed:in.wrapped:failed"),
    ];
    let played = broker.play(&onion(broker), &cases).await;
    assert_eq!(played.only(0).header_values("Left"), ["global"]);
    assert_eq!(played.error(2), "outer says no");
    assert!(played.calls().iter().all(|name| ["global", "outer"].contains(name)), "{:?}", played.calls());
}

async fn an_interceptor_can_change_refuse_or_recover_the_outcome(broker: Broker) {
    let recovering = |subject, cue| cued(subject, "h", cue).with_header("Cue-outer", "recover");
    let cases = [
        (recovering("in.wrapped", "reject"), "outer"),
        (recovering("in.wrapped", "panic"), "outer"),
        (recovering("in.steps", "fail"), "outer next"),
        (cued("in.wrapped", "inner", "add"), "h inner"),
        (cued("in.wrapped", "inner", "veto"), "failed:in.wrapped:failed"),
        (cued("in.wrapped", "h", "panic"), "failed:in.wrapped:trap"),
    ];
    let played = broker.play(&onion(broker), &cases).await;
    assert_eq!(played.only(0).header("Recovered"), Some("h says no"));
    assert!(played.only(1).header("Recovered").unwrap().contains("h lost its nerve"));
    assert_eq!(played.error(4), "vetoed");
    assert_eq!(played.only(5).header("Sandpost-Plugin"), Some("h"));
}

async fn an_interceptor_that_traps_fails_the_event(broker: Broker) {
    let cases = [
        (cued("in.wrapped", "outer", "panic"), "failed:in.wrapped:trap"),
        (cued("in.wrapped", "outer", "panic-leaving"), "failed:in.wrapped:trap"),
        (event("in.wrapped"), "h"),
    ];
    let played = broker.play(&onion(broker), &cases).await;
    assert!(played.error(0).contains("outer lost its nerve"), "{}", played.error(0));
    assert!(played.error(1).contains("outer tripped"), "{}", played.error(1));
    assert_eq!(played.calls().iter().filter(|name| **name == "h").count(), 2);
}

async fn what_an_interceptor_posts_is_checked_like_any_output(broker: Broker) {
    let played =
        broker.play(&onion(broker), &[(cued("in.wrapped", "global", "stray"), "failed:in.wrapped:output")]).await;
    assert!(played.error(0).contains("emits"), "{}", played.error(0));
}

async fn an_interceptor_runs_under_its_own_limits_and_grants(broker: Broker) {
    let routes = "
        [route.in]
        subject = 'in'
        interceptors = ['guard']
        handler = 'h'
        [plugin.guard]
        fuel = 5_000_000
        [plugin.h]
        fuel = 1_000_000_000_000_000
        allow.request = ['service']";
    let cases =
        [(cued("in", "guard", "spin"), "failed:in:fuel"), (cued("in", "guard", "ask service"), "failed:in:failed")];
    let played = broker.play(&broker.cast(routes, "h", "guard"), &cases).await;
    assert!(
        played.error(1).contains("plugin.guard") && played.error(1).contains("allow.request"),
        "{}",
        played.error(1)
    );
}

async fn only_an_interceptor_can_set_a_local_header(broker: Broker) {
    let forged = event("in.steps").with_header("Sandpost-Local-Entered", "forged");
    let played = broker.play(&onion(broker), &[(forged, "h next")]).await;
    assert_eq!(seen(played.post(0, "h")).header_values("Sandpost-Local-Entered"), ["global", "outer"]);
}

async fn the_example_interceptors_check_a_signature_decode_and_time(broker: Broker) {
    let routes = "
        [route.in]
        subject = 'in'
        interceptors = ['timer', 'signature', 'decoder']
        handler = 'h'
        [plugin.signature]
        config.key = 'swordfish'";
    let project = broker.cast(routes, "h", "");
    ["timer", "signature", "decoder"].iter().for_each(|name| _ = project.install(name, example(name)));
    // printf aGVsbG8= | openssl dgst -sha256 -hmac swordfish
    let signature = "1ca03a23c6d2294ba19781179abd6917280c07614d11df9a03ddd67b855dbac9";
    let signed = |payload| {
        Message::new("in", payload).with_header("Content-Encoding", "base64").with_header("Signature", signature)
    };
    let played = broker.play(&project, &[(signed("aGVsbG8="), "h"), (signed("aGVsbG9v"), "failed:in:failed")]).await;
    assert_eq!(seen(played.only(0)).text(), "hello");
    assert!(played.only(0).header("Elapsed-Micros").unwrap().parse::<u64>().is_ok());
    assert!(played.error(1).contains("signature is wrong"), "{}", played.error(1));
}

#[tokio::test]
async fn every_attempt_starts_from_the_original_event() {
    let routes = "[route.in]\nsubject = 'in'\ninterceptors = ['more']\nhandler = 'h'\nretry.first = '10ms'";
    for broker in [Broker::Memory, Broker::JetStream] {
        let case = (Message::new("in", "body").with_header("Cue-h", "fail 2"), "h");
        let played = broker.play(&broker.cast(routes, "h", "more=append"), &[case]).await;
        assert_eq!(seen(played.only(0)).text(), "body+");
        assert_eq!(played.calls(), ["more", "h"].repeat(3));
    }
}
