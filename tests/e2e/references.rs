//! Holds the manual's references against the binary: every key and option that one has, the other has too.

use std::collections::{BTreeMap, BTreeSet};

use sandpost_tests::{Project, repository};
use serde_json::Value;

fn page(name: &str) -> String {
    std::fs::read_to_string(repository().join("docs").join(name)).unwrap()
}

fn code_spans(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

/// The keys in the first column of the tables under a heading, without what follows a dot.
fn documented_keys(page: &str, heading: &str) -> BTreeSet<String> {
    let section = page.split_once(&format!("## {heading}\n")).unwrap().1.split("\n## ").next().unwrap();
    let cells = section.lines().filter_map(|line| line.strip_prefix('|')?.split('|').next());
    cells.flat_map(code_spans).map(|key| key.trim_end_matches(".NAME").to_owned()).collect()
}

/// A table's keys, with those of the tables in `opened` written out with dots.
fn schema_keys(schema: &Value, table: &Value, opened: &[(&str, &str)]) -> BTreeSet<String> {
    let keys = table["properties"].as_object().unwrap().keys();
    let expand = |key: &String| match opened.iter().find(|(opened, _)| opened == key) {
        Some((_, name)) => schema_keys(schema, &schema["definitions"][name], &[])
            .iter()
            .map(|inner| format!("{key}.{inner}"))
            .collect(),
        None => vec![key.clone()],
    };
    keys.flat_map(expand).collect()
}

async fn print(arguments: &[&str]) -> String {
    Project::new("").sandpost(arguments).output().await.exits(0).stdout
}

#[tokio::test]
async fn the_manual_has_exactly_the_manifests_keys() {
    let schema: Value = serde_json::from_str(&print(&["schema"]).await).unwrap();
    let (manifest, tables) = (page("manifest.md"), &schema["definitions"]);
    assert_eq!(documented_keys(&manifest, "Top level"), schema_keys(&schema, &schema, &[]));
    assert_eq!(
        documented_keys(&manifest, "`[plugin.NAME]`"),
        schema_keys(&schema, &tables["Plugin"], &[("allow", "Allow")])
    );
    assert_eq!(documented_keys(&manifest, "`[nats]`"), schema_keys(&schema, &tables["Nats"], &[("tls", "Tls")]));
    assert_eq!(documented_keys(&page("routing.md"), "Keys"), schema_keys(&schema, &tables["Route"], &[]));
    assert!(
        tables
            .as_object()
            .unwrap()
            .values()
            .all(|it| it["properties"].is_null() || it["additionalProperties"] == false)
    );
}

/// The first words of the indented lines under a heading of a help text.
fn listed<'a>(help: &'a str, heading: &str) -> impl Iterator<Item = &'a str> {
    let section =
        help.split_once(&format!("\n{heading}:\n")).map_or("", |(_, rest)| rest).split("\n\n").next().unwrap();
    let names = section.lines().filter(|line| !line.starts_with("        "));
    names
        .filter_map(|line| line.split_whitespace().find(|word| !word.ends_with(',')))
        .filter(|word| !["help", "--help", "--version"].contains(word))
}

#[tokio::test]
async fn the_manual_has_exactly_the_commands_and_their_options() {
    let (mut actual, mut unread) = (BTreeMap::new(), vec![String::new()]);
    while let Some(command) = unread.pop() {
        let help = print(&command.split_whitespace().chain(["-h"]).collect::<Vec<_>>()).await;
        let before = unread.len();
        unread.extend(listed(&help, "Commands").map(|inner| format!("{command} {inner}").trim().to_owned()));
        if unread.len() == before {
            actual.insert(command, listed(&help, "Options").map(str::to_owned).collect::<BTreeSet<_>>());
        }
    }
    let manual = page("commands.md");
    let rows = manual
        .lines()
        .map(|line| line.split(" | ").collect::<Vec<_>>())
        .filter(|cells| cells[0].starts_with("| `") && !cells[0].starts_with("| `--"));
    let row = |cells: Vec<&str>| {
        let words =
            code_spans(cells[0]).next().unwrap().split(' ').take_while(|word| word.starts_with(char::is_lowercase));
        (
            words.collect::<Vec<_>>().join(" "),
            code_spans(cells[1]).filter(|it| it.starts_with("--")).map(str::to_owned).collect(),
        )
    };
    assert_eq!(rows.map(row).collect::<BTreeMap<_, BTreeSet<_>>>(), actual);
}

#[tokio::test]
async fn the_completion_script_is_valid_bash_and_knows_the_options() {
    let script = print(&["completions", "bash"]).await;
    let completing = format!(
        "{script}\nCOMP_WORDS=(sandpost failed show --as); COMP_CWORD=3; _sandpost sandpost --as show; echo $COMPREPLY"
    );
    let project = Project::new("");
    project.write("complete.sh", completing);
    let output = std::process::Command::new("bash").arg(project.path("complete.sh")).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout).trim(), "--as-test");
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let pages = std::fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    for path in pages.chain([repository().join("README.md")]).filter(|path| path.extension().unwrap() == "md") {
        let text = std::fs::read_to_string(&path).unwrap();
        let prose: String = text.split("```").step_by(2).collect();
        for link in
            prose.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|link| !link.contains("://"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            assert!(target.exists(), "{} links to {link}", path.display());
            let slug = |heading: &str| {
                heading
                    .trim_start_matches(['#', ' '])
                    .to_lowercase()
                    .replace(' ', "-")
                    .replace(|c: char| c != '-' && !c.is_alphanumeric(), "")
            };
            let has_heading = || {
                std::fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && slug(line) == anchor)
            };
            assert!(anchor.is_empty() || has_heading(), "{} links to {link}", path.display());
        }
    }
}
