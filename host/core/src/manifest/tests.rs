use super::*;

struct Fixed;

impl Surroundings for Fixed {
    fn variable(&mut self, name: &str) -> Option<String> {
        (name == "KEY").then(|| "hunter2".to_owned())
    }

    fn file(&mut self, path: &str) -> std::io::Result<String> {
        (path == "token").then(|| "from a file\r\n".to_owned()).ok_or(std::io::ErrorKind::NotFound.into())
    }
}

pub fn parse(rest: &str) -> Manifest {
    Manifest::parse(&format!("name = 'n'\n{rest}"), &mut Fixed).unwrap()
}

/// Each problem as the text that it points at, and its message.
fn problems(rest: &str) -> Vec<(String, String)> {
    let text = format!("name = 'n'\n{rest}");
    let problems = Manifest::parse(&text, &mut Fixed).unwrap_err().problems;
    problems.into_iter().map(|problem| (text[problem.span.unwrap()].to_owned(), problem.message)).collect()
}

#[test]
fn every_mistake_is_reported_once_at_its_place() {
    let found = problems(
        "[route.a]\nsubjcet = 'a'\nhandler = 'h'\n\
         [route.b]\nsubject = 'b..c'\nsteps = ['x', ['y', ['z']]]\ndelivery = 'core'\nstart = 'all'\n\
         [plugin.h]\ntimeout = 5\nmemory = '${NOPE}'\nisolation = 'none'",
    );
    let expected = [
        ("subjcet", "did you mean `subject`?"),
        ("'b..c'", "empty token"),
        ("['z']", "one level deep"),
        ("start", "no effect"),
        ("5", "such as \"10s\""),
        ("'${NOPE}'", "`NOPE` is not set"),
        ("'none'", "`none` is not one of `shared`, `event`"),
    ];
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for ((place, message), (expected_place, words)) in found.iter().zip(expected) {
        assert!(place == expected_place && message.contains(words), "{place}: {message}");
    }
}

#[test]
fn expansions_fill_config_and_become_secrets() {
    let manifest = parse(
        "route.r = { subject = 'a', handler = 'h' }\n[plugin.h.config]\n\
         list = ['${KEY}!', '${file:token}', '${NOPE:-plain}', '$${KEY}']\nday = 2027-01-02",
    );
    let config: serde_json::Value = serde_json::from_str(&manifest.plugins[0].config).unwrap();
    assert_eq!(
        config,
        serde_json::json!({ "list": ["hunter2!", "from a file", "plain", "${KEY}"], "day": "2027-01-02" })
    );
    assert_eq!(manifest.secrets.redact("hunter2, from a file, plain"), "[secret], [secret], plain");
}

#[test]
fn a_problem_does_not_repeat_a_secret() {
    let found = problems("[nats]\nreplicas = '${KEY}'");
    assert!(found[0].1.contains("[secret]"), "{found:?}");
}

#[test]
fn nested_routes_inherit_key_by_key() {
    let manifest = parse(
        "interceptors = ['global']\n[route.top]\nsubject = 'a.>'\nemits = 'x'\ninterceptors = ['outer']\n\
         retry = { attempts = 2, first = '2 sec' }\non_error = 'alert'\n\
         route.leaf = { handler = 'h', emits = 'y', interceptors = ['inner'], retry.attempts = 5 }",
    );
    let leaf = manifest.leaves().next().unwrap();
    assert_eq!((leaf.path.as_str(), leaf.subject.as_str()), ("top.leaf", "a.>"));
    assert_eq!((leaf.retry.attempts, leaf.retry.first_ms), (5, 2_000));
    assert!(leaf.may_emit("x") && leaf.may_emit("y"));
    let plugins: Vec<_> = leaf.plugins().map(|(plugin, _)| &manifest.plugins[plugin.index].name).collect();
    assert_eq!(plugins, ["h", "alert", "global", "outer", "inner"]);
}

#[test]
fn doubtful_routes_are_warned_of() {
    let manifest = parse(
        "route.a = { subject = 'a', handler = 'h', emits = 'b.x' }\n\
         route.b = { subject = 'b.*', handler = 'h', emits = ['a', 'c'] }\n\
         [route.c]\nsubject = 'c'\ntype = 'x'\nroute.other = { type = 'y', handler = 'h' }\n\
         route.all = { handler = 'h' }\nroute.rest = { fallback = true, handler = 'h' }",
    );
    let warnings: Vec<_> = manifest.warnings().into_iter().map(|warning| warning.message).collect();
    let expected = ["`c.other` can never match", "`c.rest` can never match", "(a → b.* → a)"];
    assert_eq!(warnings.len(), expected.len(), "{warnings:#?}");
    assert!(warnings.iter().zip(expected).all(|(warning, words)| warning.contains(words)), "{warnings:#?}");
}

#[test]
fn what_word_processors_and_habits_do_is_named() {
    for (typed, complaint) in [
        ("plugins = “a”", "curly quotes"),
        ("plugins\u{a0}= 'a'", "no-break space"),
        ("route.r = { subject = '“a”', handler = 'h' }", "curly quote"),
        ("plugin.h.timeout = '1M'", "minutes or months"),
    ] {
        assert!(problems(typed)[0].1.contains(complaint), "{typed}: {:?}", problems(typed));
    }
    assert_eq!(parse("plugin.h.timeout = '2 Seconds'").unused_plugins[0].timeout, Duration::from_secs(2));
}

#[test]
fn a_variable_in_an_expression_is_a_secret() {
    let manifest = parse("route.r = { subject = 'a', handler = 'h', when = \"headers.key == '${KEY}'\" }");
    assert_eq!(manifest.secrets.redact("hunter2"), "[secret]");
}
