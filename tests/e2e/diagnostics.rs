//! What `sandpost check` says of each manifest in `tests/diagnostics`, against the `.txt` file beside it.
//!
//! `SANDPOST_BLESS=1` rewrites those files. Read the difference before you commit it.

use std::fs;
use std::path::Path;

use sandpost_tests::{Project, guest, repository};

/// Every case has the handler `price`, and adds plugins with a first line of `# plugins: NAME…`.
fn project_for(manifest: &str) -> Project {
    let project = Project::new(manifest);
    let listed = manifest.lines().next().and_then(|line| line.strip_prefix("# plugins:")).unwrap_or_default();
    for name in listed.split_whitespace().chain(["price"]) {
        match name {
            "guard" => project.install(name, guest("wrap")),
            "empty" => project.install(name, ""),
            _ => project.install(name, guest("script")),
        };
    }
    project
}

async fn differs(case: &Path) -> Option<String> {
    let output = project_for(&fs::read_to_string(case).unwrap()).sandpost(&["check"]).output().await;
    let (found, snapshot) = (format!("{}\nexit {}\n", output.stdout, output.code.unwrap()), case.with_extension("txt"));
    if std::env::var_os("SANDPOST_BLESS").is_some() {
        fs::write(&snapshot, &found).unwrap();
    }
    let expected = fs::read_to_string(&snapshot).unwrap_or_default();
    (found != expected).then(|| format!("=== {} has\n{expected}=== but check said\n{found}", snapshot.display()))
}

#[tokio::test]
async fn check_says_what_each_snapshot_holds() {
    let files = repository().join("tests/diagnostics").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let cases: Vec<_> = files.filter(|path| path.extension().is_some_and(|extension| extension == "toml")).collect();
    assert!(!cases.is_empty());
    let mut differences = String::new();
    for case in cases {
        differences.extend(differs(&case).await);
    }
    assert!(differences.is_empty(), "{differences}");
}
