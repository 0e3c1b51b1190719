//! Manifests, test cases and `pipe` input as people save and type them: each works, or is told what is wrong.

use sandpost_tests::{Output, Project, example};

const MANIFEST: &str = r#"name = "shop"

[route.hello]
subject = "café.in"
handler = "hello"
emits = ["greetings"]

[plugin.hello]
memory = "64MiB"
timeout = "10s"
"#;

const CASE: &str = r#"[[case]]
name = "Zoë is greeted"
in = [{ subject = "café.in", text = "Zoë" }]
out = [{ subject = "greetings", text = "Hello, Zoë!" }]
"#;

const LINE: &str = "{\"subject\": \"café.in\", \"text\": \"Zoë\"}\n";

const CASE_FILE: &str = "my tests/première.toml";

/// How an editor turns text into a file.
type Save = fn(&str) -> Vec<u8>;

fn project(manifest: impl AsRef<[u8]>) -> Project {
    let project = Project::new("").with("hello", example("hello"));
    project.write("sandpost.toml", manifest);
    project
}

async fn pipe(project: &Project, input: impl Into<Vec<u8>>) -> Output {
    project.sandpost(&["pipe"]).stdin(input).output().await
}

async fn test(project: &Project, case: Vec<u8>) -> Output {
    project.write(CASE_FILE, case);
    project.sandpost(&["test", CASE_FILE]).output().await
}

fn assert_greets(output: Output) {
    let messages = output.exits(0).messages();
    assert_eq!(messages.iter().map(|message| message.text()).collect::<Vec<_>>(), ["Hello, Zoë!"]);
}

fn assert_refused(output: Output, cause: &str) {
    let output = output.exits(1);
    assert!(output.stdout.contains(cause) || output.stderr.contains(cause), "no `{cause}` in {output:?}");
}

#[tokio::test]
async fn a_byte_order_mark_crlf_and_spacing_change_nothing() {
    let ways: [Save; 4] = [
        |text| format!("\u{feff}{text}").into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| text.replace(' ', "\t ").replace(",\t Z", ", Z").replace('\n', " \n\n\t").into(),
        |text| text.trim_end().into(),
    ];
    for save in ways {
        let project = project(save(MANIFEST));
        assert_greets(pipe(&project, save(LINE)).await);
        assert!(test(&project, save(CASE)).await.exits(0).stdout.contains("1 passed"));
    }
}

#[tokio::test]
async fn utf_16_and_latin_1_are_told_to_be_utf_8() {
    let ways: [Save; 2] = [
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| text.chars().map(|letter| u8::try_from(letter).unwrap()).collect(),
    ];
    for save in ways {
        assert_refused(project(save(MANIFEST)).sandpost(&["check"]).output().await, "UTF-8");
        assert_refused(test(&project(MANIFEST), save(CASE)).await, "UTF-8");
        assert_refused(pipe(&project(MANIFEST), save(LINE)).await, "UTF-8");
    }
}

#[tokio::test]
async fn sizes_and_durations_may_be_spelled_in_several_ways() {
    for (size, duration) in [("64MB", "10 sec"), ("64 MiB", "10.5s"), ("64mb", "10 seconds"), ("0.5GB", "1m30s")] {
        let project = project(MANIFEST.replace("64MiB", size).replace("10s", duration));
        assert_greets(pipe(&project, LINE).await);
    }
}

#[tokio::test]
async fn a_value_that_is_mistyped_is_refused_with_its_cause() {
    for (clean, typed, cause) in [
        ("64MiB", "64", "unit"),
        ("64MiB", "1,5GB", "not a size"),
        ("10s", "10", "not a duration"),
        ("10s", "1,5s", "not a duration"),
        ("\"shop\"", "“shop”", "quote"),
        ("shop", "café", "a-z"),
        ("café.in", "café.in ", "space"),
    ] {
        assert_refused(project(MANIFEST.replace(clean, typed)).sandpost(&["check"]).output().await, cause);
    }
}

#[tokio::test]
async fn a_project_may_lie_in_a_folder_with_spaces_and_accents() {
    let project = Project::new("");
    project.write("mon café/sandpost.toml", MANIFEST);
    project.write("mon café/plugins/hello.wasm", example("hello"));
    assert_greets(project.sandpost(&["pipe", "--manifest", "mon café/sandpost.toml"]).stdin(LINE).output().await);
}
