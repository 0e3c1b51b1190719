//! Runs the worked examples of `docs/routing.md`, with stand-ins for their plugins.

use sandpost_tests::{Message, Project, guest, repository};

use crate::cast::{calls, configs, sorted};

fn manual() -> String {
    std::fs::read_to_string(repository().join("docs/routing.md")).unwrap()
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    text.split_once(start)
        .and_then(|(_, rest)| rest.split_once(end))
        .unwrap_or_else(|| panic!("no {start} in {text}"))
        .0
}

fn code_spans(text: &str) -> Vec<&str> {
    text.split('`').skip(1).step_by(2).collect()
}

/// A row of an example's table.
struct Row<'a> {
    event: Message,
    calls: Vec<&'a str>,
    failed: Vec<&'a str>,
}

impl<'a> Row<'a> {
    fn read(line: &'a str) -> Self {
        let [_, event, suppose, calls, failed, _] = line.split('|').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let parts = code_spans(event);
        let mut event = Message::new(parts[0], *parts.get(1).unwrap_or(&""));
        if let Some((plugin, verb)) = suppose.trim().split_once(' ') {
            event = event.with_header(&format!("Cue-{}", plugin.trim_matches('`')), verb.trim_end_matches('s'));
        }
        Self { event, calls: sorted(code_spans(calls)), failed: code_spans(failed) }
    }
}

/// The example's manifest as it stands, and a silent plugin for each name that its table calls.
fn stand_in(manifest: &str, rows: &[Row]) -> Project {
    let mut names = sorted(rows.iter().flat_map(|row| &row.calls));
    names.dedup();
    let silent: String = names.iter().map(|name| format!("{name}=nothing ")).collect();
    let project = Project::new(&format!("{manifest}\n{}", configs(&silent)));
    for name in names {
        let intercepts = manifest.lines().any(|line| line.starts_with("interceptors") && line.contains(name));
        project.install(name, guest(if intercepts { "wrap" } else { "script" }));
    }
    project
}

#[tokio::test]
async fn each_worked_example_does_what_its_table_says() {
    let manual = manual();
    let examples: Vec<&str> = between(&manual, "\n## Worked examples", "\n## ").split("\n### ").skip(1).collect();
    assert_eq!(examples.len(), 5);
    for example in examples {
        let rows: Vec<Row> = example.lines().filter(|line| line.starts_with("| `")).map(Row::read).collect();
        let project = stand_in(between(example, "```toml\n", "```"), &rows);
        let checked = project.sandpost(&["check"]).output().await.exits(0);
        assert!(!checked.stdout.contains("warning"), "{checked:?}");
        for Row { event, calls: expected, failed } in rows {
            let output = project.pipe(std::slice::from_ref(&event)).await;
            assert_eq!(sorted(calls(&output.stderr)), expected, "{event:?}: {output:?}");
            assert_eq!(sorted(output.messages().into_iter().map(|entry| entry.subject)), failed, "{event:?}");
        }
    }
}

#[tokio::test]
async fn explain_prints_what_the_manual_shows() {
    let manual = manual();
    let (arguments, shown) = between(&manual, "$ sandpost explain ", "```").split_once('\n').unwrap();
    let (subject, payload) = arguments.split_once(' ').unwrap();
    let project = Project::new(between(&manual, "```toml\n", "```"));
    let output = project.sandpost(&["explain", subject, payload.trim_matches('\'')]).output().await;
    assert_eq!(output.exits(0).stdout, shown);
}
