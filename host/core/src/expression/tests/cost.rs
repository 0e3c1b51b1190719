//! What is counted against a budget.

use serde_json::json;

use super::{compile, event, holds, text};
use crate::{
    event::Event,
    facts::{Facts, Parsed},
    header::Header,
};

fn is_brief(source: &str, event: &Event) -> bool {
    let expression = compile(source);
    let facts = Facts::brief(event, &expression.reads, Parsed::default());
    _ = facts.text(&expression);
    !facts.gave_up()
}

#[test]
fn everyday_expressions_are_brief() {
    let items = vec![json!({"sku": "acme-widget", "qty": 2}); 100];
    let order = event(&json!({"type": "placed", "items": items, "note": "x".repeat(100_000)}).to_string());
    for source in ["data.type", "data.items.all(it, it.sku.matches('^acme-[a-z]+$') && it.qty in [1, 2])"] {
        assert!(is_brief(source, &order), "{source}");
    }
}

#[test]
fn whatever_grows_with_the_event_is_counted() {
    let data =
        json!({"list": vec![0; 1_000], "text": "ab".repeat(5_000), "pattern": "a", "maps": vec![json!({}); 1_000]});
    let event = event(&data.to_string());
    assert!(is_brief("data.list.all(x, data.text != '' && data.maps != [])", &event));
    for body in [
        "data.list.all(y, true)",
        "data.list == data.list",
        "[1] in data.maps",
        "data.text == data.text",
        "data.text <= data.text",
        "data.text in {'a': 1}",
        "data.text + 'a' != ''",
        "data.list + data.list != []",
        "size(data.text) > 0",
        "data.text.contains('c')",
        "data.text.startsWith(data.text)",
        "data.text.matches('c')",
        "data.text.lowerAscii() != ''",
        "bytes(data.text) != b''",
        "'%s'.format([data.list]) != ''",
        "int(data.list) > 0",
    ] {
        assert!(!is_brief(&format!("data.list.all(x, ({body}) || true)"), &event), "{body}");
    }
    for source in [
        "data.text.indexOf(data.text)",
        "data.text.replace('a', data.text)",
        "data.text.split('').join(data.text)",
        "data.text.matches('[ab]{500}c')",
        "subject.matches(data.pattern)",
    ] {
        assert!(!is_brief(source, &event), "{source}");
    }
}

#[test]
fn reading_the_event_is_counted() {
    assert!(!is_brief("data.a", &event(&json!({"a": 1, "b": "x".repeat(1_000_000)}).to_string())));
    assert!(!is_brief("size(data)", &event(&json!(vec![0; 20_000]).to_string())));
    assert!(!is_brief("size(data)", &event(&format!("{}{}", "[".repeat(200_000), "]".repeat(200_000)))));
    let headers = (0..20_000).map(|n| Header::new(n.to_string(), "")).collect();
    assert!(!is_brief("size(headers)", &Event { headers, ..Event::default() }));
}

#[test]
fn the_expressions_of_an_event_share_one_budget() {
    let expression = compile("data.all(x, x == 0)");
    let event = event(&json!(vec![0; 1_000]).to_string());
    let facts = Facts::brief(&event, &expression.reads, Parsed::default());
    let answered = (0..1_000).take_while(|_| facts.holds(&expression) == Ok(true)).count();
    assert!((1..1_000).contains(&answered) && facts.gave_up(), "{answered}");
}

#[test]
fn a_million_iterations_of_a_loop_fit() {
    let payload = json!(Vec::from_iter(0..1_000)).to_string();
    assert_eq!(holds("data.all(a, data.all(b, a + b >= 0 && b in data))", &payload), Ok(true));
}

#[test]
fn an_indexed_list_finds_what_a_plain_one_does() {
    let list =
        r#"[1, 2.5, "1", true, null, [1], {"a":1}, 9007199254740993, 1e19, 18446744073709551617, 0, 3, 4, 5, 6, 7]"#;
    let found = r#"[1.0, 2.5, "1", true, null, [1.0], {"a":1}, 9007199254740993, 10000000000000000000, 18446744073709551617, -0.0]"#;
    let absent = r#"[2, 2.25, "2", false, [2], {}, 9007199254740992, 18446744073709551616]"#;
    let payload = format!(r#"{{"list":{list},"found":{found},"absent":{absent}}}"#);
    assert_eq!(
        holds("data.found.all(x, x in data.list) && !data.absent.exists(x, x in data.list)", &payload),
        Ok(true)
    );
}

#[test]
fn a_value_cannot_grow_without_bound() {
    let payload = json!({"list": vec![0; 20_000], "text": "a".repeat(20_000)}).to_string();
    for source in [
        "data.list.map(x, data.text) == []",
        "data.text.replace('', data.text) == ''",
        "data.text.split('').join(data.text) == ''",
    ] {
        assert!(holds(&format!("{source} || true"), &payload).unwrap_err().contains("128 MiB"), "{source}");
    }
}

#[test]
fn a_key_that_doubles_at_each_level_is_stopped() {
    let payload = format!(r#"{}"\""{}"#, "[".repeat(100), "]".repeat(100));
    assert!(text("data", &payload).unwrap_err().contains("128 MiB"));
}

#[test]
fn patterns_from_the_payload_are_compiled_once_and_bounded() {
    let source = "data.texts.all(text, text.matches(data.pattern))";
    let payload = |texts: Vec<&str>, pattern: &str| json!({"texts": texts, "pattern": pattern}).to_string();
    assert_eq!(holds(source, &payload(vec!["a@b"; 20_000], r"^\w+@\w+$")), Ok(true));
    assert!(holds(source, &payload(vec!["a"], r"\w{9999}")).unwrap_err().contains("too large"));
    for (text, pattern) in [("a".repeat(900_000), "a{1000}b".to_owned()), ("a".to_owned(), r"(?i)\pL".repeat(1_000))] {
        assert!(holds(source, &payload(vec![&text], &pattern)).unwrap_err().contains("million steps"));
    }
}
