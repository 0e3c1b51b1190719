//! Which routes take an event: by subject, type and condition, nested, and as fallbacks.

use sandpost_tests::{Message, Rig, until};
use serde_json::json;

use crate::brokers::{Broker, on_brokers, wait_until_idle};
use crate::cast::{cued, event, seen};

on_brokers!(
    every_route_whose_subject_matches_gets_the_event,
    a_type_or_a_list_of_types_picks_the_route,
    a_type_can_come_from_an_envelope_a_header_or_the_subject,
    conditions_see_the_subject_its_tokens_the_headers_and_the_data,
    numbers_compare_alike_however_they_are_written,
    a_missing_field_is_no_match_but_an_unreadable_payload_fails,
    a_payload_is_not_parsed_unless_an_expression_asks,
    the_narrowest_fallback_takes_what_no_sibling_matched,
    among_fallbacks_the_leftmost_literal_token_wins,
    a_fallback_takes_what_a_group_of_routes_let_pass,
    nested_routes_narrow_their_parent,
    nested_routes_inherit_settings_and_add_to_emits,
    an_event_that_matches_nothing_is_logged_the_first_time,
    one_nested_route_failing_leaves_its_sibling_alone,
);

fn typed(subject: &str, name: &str) -> Message {
    Message::json(subject, json!({ "type": name }))
}

async fn every_route_whose_subject_matches_gets_the_event(broker: Broker) {
    let routes = "
        [route.all]
        subject = 'in.>'
        handler = 'all'
        [route.star]
        subject = 'in.*.created'
        handler = 'star'
        [route.exact]
        subject = 'in.books.created'
        handler = 'exact'";
    let cases = [
        (event("in"), ""),
        (event("in.books"), "all"),
        (event("in.films.created"), "all star"),
        (event("in.Books.created"), "all star"),
        (event("in.books.created.late"), "all"),
        (event("in.books.created"), "all star exact"),
    ];
    broker.play(&broker.cast(routes, "all star exact", ""), &cases).await;
}

async fn a_type_or_a_list_of_types_picks_the_route(broker: Broker) {
    let routes = "
        [route.top]
        subject = 'top'
        type = 'created'
        handler = 'top'
        [route.users]
        subject = 'users'
        route.one = { type = 'created', handler = 'one' }
        route.many = { type = ['created', 'deleted'], handler = 'many' }";
    let cases = [
        (typed("top", "deleted"), ""),
        (typed("top", "created"), "top"),
        (typed("users", "Created"), ""),
        (typed("users", "deleted"), "many"),
        (typed("users", "created"), "one many"),
    ];
    broker.play(&broker.cast(routes, "top one many", ""), &cases).await;
}

async fn a_type_can_come_from_an_envelope_a_header_or_the_subject(broker: Broker) {
    let routes = r#"
        [route.in]
        subject = 'in.*'
        route.envelope = { type_from = 'data.payload._type', type = 'paid', handler = 'envelope' }
        route.header = { type_from = "headers['ce-type']", type = 'paid', handler = 'header' }
        route.token = { type_from = 'tokens[1]', type = 'paid', handler = 'token' }"#;
    let cases = [
        (typed("in.a", "paid"), ""),
        (event("in.a").with_header("Ce-Type", "paid"), ""),
        (Message::json("in.a", json!({ "payload": { "_type": "paid" } })), "envelope"),
        (event("in.a").with_header("ce-type", "paid"), "header"),
        (event("in.paid"), "token"),
    ];
    broker.play(&broker.cast(routes, "envelope header token", ""), &cases).await;
}

async fn conditions_see_the_subject_its_tokens_the_headers_and_the_data(broker: Broker) {
    let routes = r#"
        [route.in]
        subject = 'in.>'
        route.subject = { when = "subject.endsWith('.urgent')", handler = 'subject' }
        route.tokens = { when = "size(tokens) == 3 && tokens[1] in ['eu', 'uk']", handler = 'tokens' }
        route.headers = { when = "headers['Tenant'].matches('^acme-[0-9]+$')", handler = 'headers' }
        route.data = { when = "data.items.exists(item, item.sku == 'x')", handler = 'data' }"#;
    let cases = [
        (event("in.us.a").with_header("Tenant", "acme-"), ""),
        (Message::json("in.a", json!({ "items": [{ "sku": "y" }] })), ""),
        (event("in.urgent"), "subject"),
        (event("in.uk.urgent"), "subject tokens"),
        (event("in.a").with_header("Tenant", "acme-12"), "headers"),
        (Message::json("in.a", json!({ "items": [{ "sku": "y" }, { "sku": "x" }] })), "data"),
    ];
    broker.play(&broker.cast(routes, "subject tokens headers data", ""), &cases).await;
}

async fn numbers_compare_alike_however_they_are_written(broker: Broker) {
    let routes = "
        [route.in]
        subject = 'in'
        route.whole = { when = 'data.n == 100', handler = 'whole' }
        route.real = { when = 'data.n == 100.0', handler = 'real' }
        route.listed = { when = 'data.n in [100.0, 7]', handler = 'listed' }
        route.above = { when = 'data.n > 100', handler = 'above' }
        route.below = { when = 'data.n < 99.5', handler = 'below' }";
    let number = |text: &str| Message::new("in", format!(r#"{{"n": {text}}}"#));
    let cases = [
        (number("100"), "whole real listed"),
        (number("100.0"), "whole real listed"),
        (number("1e2"), "whole real listed"),
        (number("100.5"), "above"),
        (number("18446744073709551615"), "above"),
        (number("7.0"), "listed below"),
        (number("-1"), "below"),
    ];
    broker.play(&broker.cast(routes, "whole real listed above below", ""), &cases).await;
}

async fn a_missing_field_is_no_match_but_an_unreadable_payload_fails(broker: Broker) {
    let routes = "
        [route.in]
        subject = 'in'
        route.big = { when = 'data.order.total > 100', handler = 'big' }
        route.rest = { fallback = true, handler = 'rest' }";
    let cases = [
        (Message::json("in", json!({ "order": { "total": 101 } })), "big"),
        (Message::json("in", json!({ "order": {} })), "rest"),
        (Message::json("in", json!({ "order": null })), "rest"),
        (event("in"), "rest"),
        (Message::new("in", "{not json"), "failed:in.big:unreadable"),
        (Message::json("in", json!({ "order": { "total": "lots" } })), "failed:in.big:unreadable"),
    ];
    let played = broker.play(&broker.cast(routes, "big rest", ""), &cases).await;
    assert!(played.error(4).contains("not JSON"), "{}", played.error(4));
    assert_eq!(played.only(4).text(), "{not json");
    assert!(played.error(5).contains("data.order.total > 100"), "{}", played.error(5));
}

async fn a_payload_is_not_parsed_unless_an_expression_asks(broker: Broker) {
    let routes = r#"
        [route.in]
        subject = 'in.*'
        route.json = { subject = 'in.json', type = 'a', handler = 'json' }
        route.raw = { subject = 'in.raw', when = "!('Skip' in headers)", handler = 'raw' }"#;
    let cases = [(Message::new("in.raw", *b"\xff{"), "raw"), (typed("in.json", "a"), "json")];
    broker.play(&broker.cast(routes, "json raw", ""), &cases).await;
}

async fn the_narrowest_fallback_takes_what_no_sibling_matched(broker: Broker) {
    let routes = "
        [route.shop]
        subject = 'shop.>'
        route.rest = { fallback = true, handler = 'third' }
        route.books = { subject = 'shop.books.*', fallback = true, handler = 'second' }
        route.created = { subject = 'shop.books.created', handler = 'first' }";
    let cases = [
        (event("shop.books.created"), "first"),
        (event("shop.books.updated"), "second"),
        (event("shop.films.new"), "third"),
    ];
    broker.play(&broker.cast(routes, "first second third", ""), &cases).await;
}

async fn among_fallbacks_the_leftmost_literal_token_wins(broker: Broker) {
    let routes = "
        [route.shop]
        subject = 'shop.>'
        route.late = { subject = 'shop.*.new.eu', fallback = true, handler = 'late' }
        route.early = { subject = 'shop.books.>', fallback = true, handler = 'early' }";
    let cases = [(event("shop.books.new.eu"), "early"), (event("shop.films.new.eu"), "late")];
    broker.play(&broker.cast(routes, "early late", ""), &cases).await;
}

async fn a_fallback_takes_what_a_group_of_routes_let_pass(broker: Broker) {
    let routes = "
        [route.shop]
        subject = 'shop.>'
        route.books.subject = 'shop.books.>'
        route.books.route.created = { subject = 'shop.books.created', handler = 'created' }
        route.rest = { fallback = true, handler = 'rest' }";
    let cases = [(event("shop.books.created"), "created"), (event("shop.books.burnt"), "rest")];
    broker.play(&broker.cast(routes, "created rest", ""), &cases).await;
}

async fn nested_routes_narrow_their_parent(broker: Broker) {
    let routes = "
        [route.orders]
        subject = 'orders.>'
        when = 'data.live'
        [route.orders.route.eu]
        subject = 'orders.eu.*'
        type = ['placed', 'paid']
        route.big = { type = 'paid', when = 'data.total >= 100', handler = 'big' }
        route.any = { handler = 'any' }";
    let order =
        |subject, name, live, total| Message::json(subject, json!({"type": name, "live": live, "total": total}));
    let cases = [
        (order("orders.eu.a", "paid", false, 100), ""),
        (order("orders.us.a", "paid", true, 100), ""),
        (order("orders.eu.a", "lost", true, 100), ""),
        (order("orders.eu.a", "placed", true, 100), "any"),
        (order("orders.eu.a", "paid", true, 99), "any"),
        (order("orders.eu.a", "paid", true, 100), "any big"),
    ];
    broker.play(&broker.cast(routes, "any big", ""), &cases).await;
}

async fn nested_routes_inherit_settings_and_add_to_emits(broker: Broker) {
    let routes = "
        [route.in]
        subject = 'in'
        type_from = 'data.kind'
        on_error = 'alarm'
        route.wide = { type = 'wide', handler = 'h', emits = ['extra'] }
        route.plain = { type = 'plain', handler = 'h' }
        route.own = { type = 'own', handler = 'h', on_error = 'siren' }";
    let kind = |kind: &str, cue| Message::json("in", json!({ "kind": kind })).with_header("Cue-h", cue);
    let cases = [
        (kind("wide", "post extra out.h"), "extra h"),
        (kind("plain", "post extra out.h"), "failed:in.plain:output alarm"),
        (kind("own", "reject"), "failed:in.own:failed siren"),
    ];
    broker.play(&broker.cast(routes, "h alarm siren", ""), &cases).await;
}

async fn an_event_that_matches_nothing_is_logged_the_first_time(broker: Broker) {
    let project = broker.cast("[route.in]\nsubject = 'in'\ntype = 'a'\nhandler = 'h'", "h", "");
    let played =
        broker.play(&project, &[(typed("in", "b"), ""), (typed("in", "b"), ""), (typed("in", "a"), "h")]).await;
    assert_eq!(played.log.matches("matched no route").count(), 1, "{}", played.log);
}

async fn one_nested_route_failing_leaves_its_sibling_alone(broker: Broker) {
    let routes = "[route.in]\nsubject = 'in'\nroute.a.handler = 'a'\nroute.b.handler = 'b'";
    let cases = [(cued("in", "a", "panic"), "failed:in.a:trap b"), (cued("in", "b", "fail"), "a failed:in.b:failed")];
    broker.play(&broker.cast(routes, "a b", ""), &cases).await;
}

#[tokio::test]
async fn a_nested_route_without_its_plugin_parks_its_own_events_only() {
    let routes = "
        [route.in]
        subject = 'in.*'
        route.here = { handler = 'here' }
        route.late = { subject = 'in.both', handler = 'late' }";
    let rig = Rig::new(Broker::JetStream.cast(routes, "here late", "")).await;
    std::fs::rename(rig.project.path("plugins/late.wasm"), rig.project.path("late.wasm")).unwrap();
    let host = rig.start();
    host.wait_for_log(&["route is waiting", "late"]).await;
    until("the consumer", async || rig.bus.owed(Rig::EVENTS, "shop-in").await.is_some()).await;

    rig.bus.publish_all([event("in.both"), event("in.one")]).await;
    assert!(rig.outputs(2).await.iter().all(|output| output.subject == "out.here"));
    assert!(!host.is_ready());

    std::fs::rename(rig.project.path("late.wasm"), rig.project.path("plugins/late.wasm")).unwrap();
    let _host = host.ready().await;
    wait_until_idle(&rig.bus).await;
    let [_, _, late] = &rig.outputs(3).await[..] else { panic!("more than three outputs") };
    assert_eq!((late.subject.as_str(), seen(late).subject.as_str()), ("out.late", "in.both"));
    assert_eq!(late.data()["attempt"], 1);
}
