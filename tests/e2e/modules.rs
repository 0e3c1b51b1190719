//! Which files load as plugins, and what is said of those that do not.

use sandpost_tests::{Message, Output, Project, example, guest};

use crate::cast::{cast, event};
use crate::handmade::{self, assemble};

const ROUTE: &str = "route.in = { subject = 'in', handler = 'h', emits = ['out.*'] }";

fn project_with(module: impl AsRef<[u8]>) -> Project {
    cast(ROUTE, "h", "").with("h", module)
}

async fn pipe_through(module: impl AsRef<[u8]>) -> (Message, Output) {
    let output = project_with(module).pipe(&[event("in")]).await.exits(0);
    (output.messages().remove(0), output)
}

#[tokio::test]
async fn a_component_runs() {
    let component = wit_component::ComponentEncoder::default().module(&guest("script")).unwrap().encode().unwrap();
    assert_eq!(pipe_through(component).await.0.data()["subject"], "in");
}

#[tokio::test]
async fn a_core_module_without_wit_is_wrapped() {
    let (posted, _) = pipe_through(handmade::handler("", "", "")).await;
    assert_eq!((posted.subject.as_str(), posted.text()), ("out.wat", "wat"));
}

#[tokio::test]
async fn a_wasi_module_prints_to_the_log_but_has_no_variables_arguments_or_folders() {
    const BAD_DESCRIPTOR: u8 = 8;
    let (posted, output) = pipe_through(handmade::wasi_prober()).await;
    assert_eq!(posted.payload, [0, 0, BAD_DESCRIPTOR]);
    assert!(output.stderr.contains("printed a line"), "{output:?}");
}

#[tokio::test]
async fn a_guests_log_line_names_its_plugin_route_and_event() {
    let (report, output) = pipe_through(guest("script")).await;
    let line = output.stderr.lines().find(|line| line.contains("<called h>")).unwrap();
    for field in ["plugin=h", "route=in", report.data()["id"].as_str().unwrap()] {
        assert!(line.contains(field), "no {field} in {line}");
    }
}

#[tokio::test]
async fn any_other_file_is_refused_with_what_it_is_and_what_to_do() {
    let price = example("price");
    let files: [(Vec<u8>, [&str; 2]); 12] = [
        (vec![], ["empty", "rename"]),
        (b"\x7fELF\x02\x01\x01".into(), ["native code", "WebAssembly target"]),
        (b"(module)".into(), ["WAT", "assemble"]),
        (b"version https://git-lfs.github.com/spec/v1\n".into(), ["Git LFS", "git lfs pull"]),
        (price[..price.len() / 2].into(), ["cut short", "again"]),
        (assemble("(module)"), ["exports neither", "SDK"]),
        (assemble("(component)"), ["exports neither", "SDK"]),
        (assemble(r#"(module (func (export "_start")))"#), ["command", "library"]),
        (assemble(r#"(module (func (export "sandpost:plugin/handler@0.1.0#handle")))"#), ["does not fit", "SDK"]),
        (assemble(r#"(module (func (export "sandpost:plugin/handler@9.0.0#handle")))"#), ["@9.0.0", "@0.1.0"]),
        (assemble(r#"(component (import "wasi:clocks/system-clock@0.3.0" (instance)))"#), ["WASI 0.3", "WASI 0.2"]),
        (handmade::handler(r#"(import "env" "not_provided" (func))"#, "", ""), ["not_provided", "SDK"]),
    ];
    for (file, words) in files {
        let output = project_with(file).sandpost(&["check"]).output().await.exits(1);
        assert!(words.iter().chain(&["h.wasm"]).all(|word| output.stdout.contains(word)), "{words:?}: {output:?}");
    }
}
