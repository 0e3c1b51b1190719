//! Outgoing HTTP. Most tests run twice: through the buffered import, and through `wasi:http`.

use std::collections::HashSet;

use sandpost_tests::{Mock, Port, Server};
use serde_json::{Value, json};

use crate::stage::{HOUR_MS, Stage, assert_refused};

const MAX_BODY: usize = 8 << 20;

#[derive(Clone, Copy)]
enum Way {
    Buffered,
    Wasi,
}

const BOTH: [Way; 2] = [Way::Buffered, Way::Wasi];

impl Way {
    fn act(self, mut exchange: Value) -> Value {
        exchange.as_object_mut().unwrap().entry("timeout_ms").or_insert(HOUR_MS.into());
        match self {
            Self::Buffered => json!({"http": exchange}),
            Self::Wasi => json!({"fetch": exchange}),
        }
    }

    async fn call(self, stage: &Stage, url: &str) -> Value {
        stage.perform(self.act(json!({"to": url}))).await
    }

    /// `wasi:http` has none of our kinds, only the words.
    #[track_caller]
    fn assert_refused(self, result: &Value, kind: &str, words: &str) {
        assert_refused(result, if matches!(self, Self::Wasi) { "wasi" } else { kind }, words);
    }
}

#[tokio::test]
async fn a_call_carries_path_headers_and_body_and_any_status_is_a_response() {
    let (stage, _host) = Stage::running(&[]).await;
    for way in BOTH {
        let exchange =
            json!({"to": stage.mock.url("/status/418?q=a%20b"), "text": "tea", "headers": [["x-tag", "blue"]]});
        let response = stage.perform(way.act(exchange)).await;
        assert_eq!(response, json!({"status": 418, "marked": true, "size": 3, "text": "tea"}));
        let call = stage.mock.calls().pop().unwrap();
        assert_eq!([&call.method, &call.path], ["POST", "/status/418?q=a%20b"]);
        assert_eq!(call.headers["x-tag"], "blue");
    }
}

#[tokio::test]
async fn both_ways_and_all_instances_share_one_pool_of_connections() {
    let (stage, _host) = Stage::running(&["plugin.errand.isolation = 'event'"]).await;
    for way in BOTH.repeat(20) {
        way.call(&stage, &stage.mock.url("/")).await;
    }
    let calls = stage.mock.calls();
    let peers = |first| calls.iter().skip(first).step_by(2).map(|call| call.peer).collect::<HashSet<_>>();
    assert!(peers(0).len() + peers(1).len() < 10 && !peers(0).is_disjoint(&peers(1)), "{:?} {:?}", peers(0), peers(1));
}

#[tokio::test]
async fn scheme_host_and_port_must_all_be_granted_and_a_refusal_names_the_line() {
    let (stage, _host) = Stage::running(&[]).await;
    let (other, port) = (Mock::start().await, stage.mock.port());
    for way in BOTH {
        for origin in [other.origin(), format!("https://127.0.0.1:{port}"), format!("http://localhost:{port}")] {
            let line = format!(r#"`allow.http = ["{origin}"]` under `[plugin.errand]`"#);
            way.assert_refused(&way.call(&stage, &format!("{origin}/")).await, "denied", &line);
        }
    }
    assert_eq!([stage.mock.calls().len(), other.calls().len()], [0, 0]);
}

#[tokio::test]
async fn origins_are_compared_parsed_and_user_info_is_refused() {
    let (stage, host) = Stage::running(&[]).await;
    let (other, port) = (Mock::start().await, stage.mock.port());
    stage.reload(&host, &[&format!("plugin.errand.allow.http = ['HTTP://LocalHost:{port}/']")]).await;
    for way in BOTH {
        assert_eq!(way.call(&stage, &format!("http://localHOST:{port}/")).await["status"], 200);
        for authority in [format!("me:pw@localhost:{port}"), format!("localhost:{port}@127.0.0.1:{}", other.port())] {
            let result = way.call(&stage, &format!("http://{authority}/")).await;
            assert!(result["error"] == "invalid" || result["error"] == "wasi", "{result}");
        }
    }
    assert_eq!([stage.mock.calls().len(), other.calls().len()], [2, 0]);
}

#[tokio::test]
async fn a_redirect_is_returned_and_not_followed() {
    let (stage, _host) = Stage::running(&[]).await;
    let other = Mock::start().await;
    for way in BOTH {
        assert_eq!(way.call(&stage, &stage.mock.url(&format!("/redirect/{}", other.port()))).await["status"], 302);
    }
    assert_eq!(other.calls().len(), 0);
}

#[tokio::test]
async fn a_guest_can_neither_choose_the_host_header_nor_break_a_header_line() {
    let (stage, _host) = Stage::running(&[]).await;
    let with_header = |name, value| Way::Buffered.act(json!({"to": stage.mock.url("/"), "headers": [[name, value]]}));
    assert_refused(&stage.perform(with_header("x-tag", "a\r\nx-more: b")).await, "invalid", "x-tag");
    stage.perform(with_header("Host", "other.test")).await;
    assert_eq!(stage.mock.calls()[0].headers["host"], format!("127.0.0.1:{}", stage.mock.port()));
}

#[tokio::test]
async fn bodies_are_capped_in_both_directions() {
    let (stage, _host) = Stage::running(&[]).await;
    for way in BOTH {
        let full = stage.perform(way.act(json!({"to": stage.mock.url("/"), "padding": MAX_BODY}))).await;
        assert_eq!(full["size"], MAX_BODY);
        let too_large = [
            json!({"to": stage.mock.url("/bytes/0"), "padding": MAX_BODY + 1}),
            json!({"to": stage.mock.url(&format!("/bytes/{}", MAX_BODY + 1))}),
            json!({"to": stage.mock.url("/endless")}),
        ];
        for exchange in too_large {
            way.assert_refused(&stage.perform(way.act(exchange)).await, "invalid", "8 MiB");
        }
    }
}

#[tokio::test]
async fn a_stalled_server_is_a_timeout_and_an_absent_one_is_unavailable() {
    let closed = Port::reserve();
    let absent = format!("http://{}", closed.address());
    let (stage, _host) = Stage::running(&[&format!("plugin.errand.allow.http = ['MOCK', '{absent}']")]).await;
    for path in ["/hold", "/stall"] {
        let act = Way::Buffered.act(json!({"to": stage.mock.url(path), "timeout_ms": 100}));
        assert_refused(&stage.perform(act).await, "timeout", "timed out");
    }
    for way in BOTH {
        way.assert_refused(&way.call(&stage, &format!("{absent}/")).await, "unavailable", "refused");
    }
}

/// `SSL_CERT_FILE` stands in for the system's roots, which only Linux lets a process replace.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn https_trusts_the_systems_roots_and_no_others() {
    let identities = [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    let port = Port::reserve();
    let origin = format!("https://{}", port.address());
    let stage = Stage::new(&[&format!("plugin.errand.allow.http = ['{origin}']")]).await;
    stage.project.write("key.pem", identities[0].signing_key.serialize_pem());
    stage.project.write("right.pem", identities[0].cert.pem());
    stage.project.write("wrong.pem", identities[1].cert.pem());
    // A second nats-server's monitoring port is the HTTPS server.
    let (cert, key) = (stage.project.path("right.pem"), stage.project.path("key.pem"));
    let config = format!("https: \"{}\"\ntls {{ cert_file: {cert:?}, key_file: {key:?} }}", port.address());
    let _site = Server::stopped().without_jetstream().config(&config).started().await;

    for roots in ["right.pem", "wrong.pem"] {
        let mut host = stage.sandpost(&["run"]).env("SSL_CERT_FILE", roots).spawn().ready().await;
        for way in BOTH {
            let result = way.call(&stage, &format!("{origin}/varz")).await;
            match roots {
                "right.pem" => assert_eq!(result["status"], 200, "{result}"),
                _ => way.assert_refused(&result, "unavailable", "certificate"),
            }
        }
        host.stop().await;
    }
}
