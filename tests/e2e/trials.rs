//! `sandpost test` and `sandpost diff`.

use sandpost_tests::{Message, Mock, Output, Project, Rig, example, guest, repository};

use serde_json::json;

use crate::cast::{cast, cued, event};

const PRICE: &str =
    "name = 'shop'\nroute.price = { subject = 'orders.created', handler = 'price', emits = 'priced.orders' }";
const ROUTE: &str = "route.in = { subject = 'in', handler = 'h', emits = 'out.*' }";

fn price() -> Project {
    Project::new(PRICE).with("price", example("price"))
}

fn order(id: &str, cents: u64) -> Message {
    Message::new("orders.created", format!(r#"{{"id":"{id}","items":[{{"qty":1,"cents":{cents}}}]}}"#))
}

async fn test(project: &Project, cases: &str) -> Output {
    project.write("tests/cases.toml", cases);
    project.sandpost(&["test"]).output().await
}

async fn case(project: &Project, body: &str) -> Output {
    test(project, &format!("[[case]]\nname = 'c'\n{body}")).await
}

#[tokio::test]
async fn the_manuals_cases_pass_and_its_line_is_priced() {
    let manual = std::fs::read_to_string(repository().join("docs/trying.md")).unwrap();
    let block = |language| manual.split(&format!("```{language}\n")).nth(1).unwrap().split("```").next().unwrap();
    let output = test(&price(), block("toml")).await.exits(0);
    assert!(output.stdout.contains("3 passed, 0 failed"), "{output:?}");
    let piped = price().sandpost(&["pipe"]).stdin(block("json")).output().await.exits(0);
    assert_eq!(piped.messages()[0].data()["total"], 10);
}

#[tokio::test]
async fn a_wrong_output_is_shown_as_a_diff() {
    let body = "in = [{ subject = 'orders.created', data = { id = 'a', items = [] } }]\n\
                out = [{ subject = 'priced.orders', data = { total = 1.0, id = 'a' } }]";
    let output = case(&price(), body).await.exits(1);
    let changed: Vec<_> = output.stdout.lines().map(str::trim).filter(|line| line.starts_with(['-', '+'])).collect();
    assert_eq!(changed, ["-     \"total\": 1", "+     \"total\": 0"], "{output:?}");
}

#[tokio::test]
async fn each_unmet_expectation_fails_its_case() {
    let project = cast(ROUTE, "h", "");
    for (body, complaint) in [
        ("in = [{ subject = 'in' }]\nout = []", "+ out.h"),
        ("in = [{ subject = 'in' }]\nout = [{ subject = 'out.h', headers = { A = '1' } }]", "-   A: 1"),
        ("in = [{ subject = 'in' }]\nmax_fuel = 1", "`max_fuel` is 1"),
        ("in = [{ subject = 'in' }]\nfailed = [{ kind = 'trap' }]", "there was none"),
        ("in = [{ subject = 'in', headers = { Cue-h = 'reject' } }]", "h says no"),
        ("in = [{ subject = 'in', headers = { Cue-h = 'reject' } }]\nfailed = [{ kind = 'trap' }]", "of kind `trap`"),
        ("in = [{ subject = 'typo' }]", "no route listens on `typo`"),
        ("in = [{ subject = 'in' }]\nreplace.hh = {}", "did you mean `h`"),
    ] {
        let output = case(&project, body).await.exits(1);
        assert!(
            output.stdout.contains(complaint) && output.stdout.contains("0 passed, 1 failed"),
            "{body}\n{output:?}"
        );
    }
}

#[tokio::test]
async fn a_mistake_in_a_case_file_is_placed_and_no_cases_is_a_failure() {
    let output = case(&price(), "in = [{ subject = 'a', txet = 'b' }]").await.exits(1);
    assert!(output.stderr.contains("cases.toml:3:24") && output.stderr.contains("did you mean `text`"), "{output:?}");
    assert!(test(&price(), "").await.exits(1).stderr.contains("no case"));
}

#[tokio::test]
async fn each_case_has_fresh_instances_and_retries_in_simulated_time() {
    let one = "[[case]]\nname = 'c'\nin = [{ subject = 'in', headers = { Cue-h = 'fail 9' } }]\nout = [{ subject = 'out.h' }]\n";
    let project = cast(ROUTE, "h", "");
    project.write("tests/cases.toml", one.repeat(2));
    let results = project.sandpost(&["test", "--json"]).output().await.exits(0).json_lines();
    assert_eq!(results.len(), 2);
    assert_eq!(results[0]["fuel"], results[1]["fuel"], "the second case found a warm instance");
}

#[tokio::test]
async fn any_plugin_can_be_replaced_even_if_it_is_missing() {
    let routes = "route.in = { subject = 'in', interceptors = ['auth'], steps = ['pay', 'h'], emits = 'out.*' }";
    let project = cast(routes, "h", "auth=reject").with("other", example("hello"));
    for expectation in [
        "replace = { auth = {}, pay = { out = [{ subject = 'out.paid' }] } }\nout = [{ subject = 'out.paid' }, { subject = 'out.h' }]",
        "replace = { auth = {}, pay = { reject = 'declined' } }\nout = []\nfailed = [{ plugin = 'pay', error = 'declined' }]",
        "replace.auth = { out = [] }\nout = []",
        "replace = { auth = {}, pay = { with = 'other' } }\nfailed = [{ plugin = 'pay', error = 'greetings' }]",
    ] {
        case(&project, &format!("in = [{{ subject = 'in' }}]\n{expectation}")).await.exits(0);
    }
    let output = case(&project, "in = [{ subject = 'in' }]\nreplace.auth = {}\nfailed = [{}]").await.exits(1);
    assert!(output.stdout.contains("pay.wasm is missing"), "{output:?}");
}

#[tokio::test]
async fn a_failed_event_becomes_a_case_that_passes_once_it_is_fixed() {
    let rig = Rig::new(cast(ROUTE, "h=reject", "")).await;
    let _host = rig.run().await;
    rig.bus.publish(Message::new("in", &b"\xff\x00"[..]).with_header("A", "1").with_header("A", "\"2\"")).await;
    rig.failed(1).await;
    let written = rig.sandpost(&["failed", "show", "1", "--as-test"]).output().await.exits(0).stdout;
    assert!(test(&rig.project, &written).await.exits(1).stdout.contains("h says no"));
    let expectation = "[[case.out]]\nsubject = 'out.echo'\nbase64 = '/wA='\nheaders = { A = ['1', '\"2\"'] }";
    test(&cast(ROUTE, "h=echo", ""), &format!("{written}{expectation}")).await.exits(0);
}

#[tokio::test]
async fn diff_reports_changes_and_new_failures_from_a_file() {
    let project = price();
    project
        .write("lines", [order("a", 0), order("b", 1000), event("elsewhere")].map(|it| it.to_line() + "\n").concat());
    let diff = async |module: Vec<u8>, options: &[&str]| {
        project.write("new.wasm", module);
        project.sandpost(&["diff", "price", "new.wasm", "--file", "lines"]).args(options).output().await
    };
    assert!(diff(example("price"), &[]).await.exits(0).stdout.contains("2 events: 2 the same"));
    let changed = diff(example("discount"), &[]).await.exits(1);
    assert!(changed.stdout.contains("line-2") && changed.stdout.contains("-     \"total\": 1000"), "{changed:?}");
    let failing = diff(example("hello"), &["--json"]).await.exits(1).json_lines();
    assert_eq!([&failing[0]["change"], &failing[2]["totals"]["new_failures"]], [&"new_failure".into(), &json!(2)]);
    assert!(diff(guest("wrap"), &[]).await.exits(1).stderr.contains("exports an interceptor"));
}

#[tokio::test]
async fn diff_takes_the_latest_events_of_the_stream_and_touches_nothing() {
    let rig = Rig::new(price()).await;
    rig.bus.create_stream("ORDERS", &["orders.>", "priced.>"]).await;
    for index in 0..50 {
        for message in [order(&format!("o{index}"), 100), event("orders.other"), event("orders.other")] {
            rig.bus.publish(message).await;
        }
    }
    rig.project.write("new.wasm", example("discount"));
    let lines =
        rig.sandpost(&["diff", "price", "new.wasm", "--last", "7", "--json"]).output().await.exits(1).json_lines();
    let ids: Vec<_> =
        lines[..7].iter().map(|line| line["event_id"].as_str().unwrap().split('-').nth(1).unwrap()).collect();
    assert_eq!(ids, ["130", "133", "136", "139", "142", "145", "148"]);
    let state = rig.bus.jetstream.get_stream("ORDERS").await.unwrap().cached_info().state.clone();
    assert_eq!((state.messages, state.consumer_count), (150, 0));
}

#[tokio::test]
async fn diff_shows_which_failed_events_a_candidate_fixes_and_leaves_them_there() {
    let rig = Rig::new(cast("route.in = { subject = 'in', handler = 'h', emits = 'greetings' }", "h", "")).await;
    let _host = rig.run().await;
    rig.bus.publish(cued("in", "h", "reject")).await;
    rig.failed(1).await;
    rig.project.write("new.wasm", example("hello"));
    let output = rig.sandpost(&["diff", "h", "new.wasm", "--failed"]).output().await.exits(0);
    assert!(output.stdout.contains("1 fixed"), "{output:?}");
    assert_eq!(rig.failed(1).await.len(), 1);
}

#[tokio::test]
async fn a_case_seeds_state_and_stubs_calls_and_makes_none() {
    let mock = Mock::start().await;
    let grants = format!("{{ state.seen = 'write', request = 'ask.*', http = '{}' }}", mock.origin());
    let manifest = format!("name = 'shop'\n{ROUTE}\nplugin.h.allow = {grants}");
    let (project, url) = (Project::new(&manifest).with("h", guest("errand")), mock.url("/rate"));
    let acts = json!([
        { "increment": ["seen", "n", 1] }, { "request": { "to": "ask.a" } }, { "request": { "to": "ask.b" } },
        { "http": { "to": format!("{url}?q=1") } }, { "http": { "to": mock.url("/other") } },
    ]);
    let body = format!(
        "state.seen.n = 41\nrequest = [{{ subject = 'ask.a', text = 'stubbed reply' }}]\n\
         http = [{{ url = '{url}', method = 'post', status = 418, text = 'stubbed body' }}]\n\
         in = [{{ subject = 'in', text = '{acts}' }}]\nout = []"
    );
    // The diff shows the report, which holds what each act came to.
    let shown = case(&project, &body).await.exits(1).stdout;
    for part in [" 42,", "stubbed reply", "nothing is listening", "418", "stubbed body", "/other has no stub"] {
        assert!(shown.contains(part), "no {part} in {shown}");
    }
    assert!(mock.calls().is_empty());
}

#[tokio::test]
async fn diff_reads_the_servers_state_but_writes_none_and_calls_nothing() {
    let mock = Mock::start().await;
    let grants = format!("{{ state.seen = 'write', http = '{}' }}", mock.origin());
    let project =
        Project::new(&format!("name = 'shop'\n{ROUTE}\nplugin.h.allow = {grants}")).with("h", guest("errand"));
    let rig = Rig::new(project).await;
    rig.bus.create_stream("IN", &["in"]).await;
    rig.bus.create_stream("KV_seen", &["$KV.seen.>"]).await;
    rig.bus.publish(Message::new("$KV.seen.n", "41")).await;
    rig.bus
        .publish(Message::json("in", json!([{ "increment": ["seen", "n", 1] }, { "http": { "to": mock.url("/") } }])))
        .await;
    rig.project.write("new.wasm", example("hello"));
    let shown = rig.sandpost(&["diff", "h", "new.wasm"]).output().await.exits(1).stdout;
    assert!(shown.contains(" 42,") && shown.contains("1 event tried an HTTP call"), "{shown}");
    assert_eq!((rig.bus.count("KV_seen").await, rig.bus.count(Rig::OUTPUTS).await, mock.calls().len()), (1, 0, 0));
}
