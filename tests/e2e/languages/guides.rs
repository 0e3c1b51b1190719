//! The code in each language's guide. Rust's runs as its SDK's documentation tests.

use super::workshop::{Workshop, read};

super::in_each!([python, js, go, c], [the_guide_builds_and_does_what_it_says]);

/// What each guide's `charge` plugin is said to do.
const CASES: &str = r#"
[[case]]
name = "an order is charged, and a reminder follows"
http = [{ url = "https://pay.example/charges", status = 201 }]
in = [{ subject = "charge.in", headers = { Tenant = "acme" }, data = { cents = 5 } }]
out = [{ subject = "charge.out", data = { cents = 5 } }]

[[case]]
name = "an order for nothing is rejected"
in = [{ subject = "charge.in", headers = { Tenant = "acme" }, data = { cents = 0 } }]
failed = [{ kind = "failed", error = "nothing to charge" }]

[[case]]
name = "an order with no tenant is stopped"
in = [{ subject = "charge.in", data = { cents = 5 } }]
failed = [{ kind = "failed", error = "no Tenant header" }]
"#;

const GREETING_AS_TEXT: &str = r#"
[[case]]
name = "greets"
in = [{ subject = "hello.in", text = "Ada" }]
out = [{ subject = "hello.out", text = "Hello, Ada!" }]
"#;

const GRANTS: &str = r#"
[plugin.charge]
config = { url = "https://pay.example/charges" }
allow = { http = ["https://pay.example"], state = { charged = "write" } }
"#;

async fn the_guide_builds_and_does_what_it_says(language: &str) {
    let guide = read(&format!("docs/{}.md", if language == "js" { "javascript" } else { language }));
    let workshop = Workshop::init().await;
    workshop.add("hello", language, &[]).await;
    workshop.add("charge", language, &["--interceptor"]).await;
    let files = files_in(&guide);
    assert!(files.len() >= 3, "the guide has a greeting, a handler and an interceptor");
    for (path, code) in files {
        if path.starts_with("plugins/hello/") {
            assert!(code.lines().filter(|line| !line.is_empty()).count() < 10, "{code}");
        }
        workshop.project.write(path, code);
    }
    workshop.project.write("sandpost.toml", workshop.read("sandpost.toml") + GRANTS);
    workshop.project.write("tests/charge.toml", CASES);
    if matches!(language, "go" | "c") {
        workshop.project.write("tests/hello.toml", GREETING_AS_TEXT);
    }

    workshop.build(&[]).await.exits(0);
    let cases = workshop.project.sandpost(&["test"]).output().await.exits(0);
    assert!(cases.stdout.contains("4 passed"), "{cases:?}");
    if language != "c" {
        workshop.unit_test("charge", language).await;
    }
}

/// Every block of code that is not for the shell. Each comes under a line that names its file.
fn files_in(guide: &str) -> Vec<(&str, &str)> {
    let pieces: Vec<&str> = guide.split("```").collect();
    let blocks = pieces.chunks_exact(2).filter(|pair| !pair[1].starts_with("sh\n"));
    let file = |pair: &[&'_ str]| -> Option<usize> { pair[0].trim_end().strip_suffix("`:")?.rfind('`') };
    let named = blocks.map(|pair| {
        let start = file(pair).unwrap_or_else(|| panic!("no file is named for {}", pair[1]));
        (pair[0][start..].trim_end().trim_matches(['`', ':']), pair[1].split_once('\n').unwrap().1)
    });
    named.collect()
}
