mod cost;
mod specification;

use crate::{
    event::Event,
    expression::{Expression, Reads},
    facts::Facts,
};

fn event(payload: &str) -> Event {
    Event { subject: "a.b".into(), payload: payload.to_owned().into(), ..Event::default() }
}

fn compile(source: &str) -> Expression {
    source.parse().unwrap_or_else(|why| panic!("{source}: {why}"))
}

fn holds(source: &str, payload: &str) -> Result<bool, String> {
    let expression = compile(source);
    Facts::new(&event(payload), &expression.reads).holds(&expression)
}

fn text(source: &str, payload: &str) -> Result<Option<String>, String> {
    let expression = compile(source);
    Facts::new(&event(payload), &expression.reads).text(&expression)
}

#[track_caller]
fn assert_all_hold(payload: &str, sources: &[&str]) {
    for source in sources {
        assert_eq!(holds(source, payload), Ok(true), "{source} on {payload}");
    }
}

#[test]
fn mistakes_are_found_at_load() {
    for (source, complaint) in [
        ("date.total > 1", "did you mean `data`"),
        ("amount > 1", "did you mean `data.amount`"),
        ("data.a.all(x, true) && x", "unknown name `x`"),
        ("subject.beginsWith('a')", "unknown function `beginsWith`"),
        ("data.a = 1", "column 8"),
        ("data.a >", "ends too soon"),
        ("subject.startswith('a')", "did you mean `startsWith`"),
        ("subject.matches('(')", "unclosed group"),
        ("matches(subject, r'\\w{9999}')", "too large"),
        ("timestamp('2025-01-31') < timestamp(data.at)", "`timestamp` cannot take"),
        ("duration('1h30') < duration(data.age)", "`duration` cannot take"),
        ("has(data)", "takes a field"),
        ("data.a.map(1, 2)", "takes a name"),
        ("Order{id: 1} == data", "no protobuf messages"),
        (&format!("{}1{}", "(".repeat(500), ")".repeat(500)), "32 deep"),
        (&format!("1{}", "+1".repeat(2000)), "32 deep"),
        (&format!("data{}", ".a".repeat(2000)), "32 deep"),
        (&"1".repeat(5000), "limit is 4096"),
    ] {
        let error = source.parse::<Expression>().unwrap_err();
        assert!(error.contains(complaint), "{error}");
    }
}

#[test]
fn only_the_fields_that_are_named_are_read() {
    let reads = |source: &str| compile(source).reads;
    assert_eq!(reads("has(data.a) && data['b'].c > 1"), Reads::Fields(["a".into(), "b".into()].into()));
    assert_eq!(reads("data.?a.hasValue()"), Reads::Fields(["a".into()].into()));
    assert_eq!(reads("tokens.all(data, data == 'a')"), Reads::default());
    for source in ["data[tokens[0]] == 1", "'a' in data", "data.all(key, true)", "[data][0].a"] {
        assert_eq!(reads(source), Reads::All, "{source}");
    }
}

#[test]
fn numbers_behave_alike_however_they_are_written() {
    for payload in [r#"{"n":100}"#, r#"{"n":100.0}"#, r#"{"n":1e2}"#, r#"{"n":1000E-1}"#] {
        assert_all_hold(
            payload,
            &[
                "data.n == 100 && data.n == 100u && data.n == 100.0 && data.n > 99.5",
                "data.n in [100.0] && data.n in {100u: 0} && {100: true}[data.n]",
                "data.n * 1.5 == 150 && data.n + 1u == 101 && data.n % 7 == 2 && data.n % 7.5 == 2.5",
                "data.n / 8 == 12.5 && 10 / data.n == 0.1 && -data.n / 8 == -12.5 && (data.n + 1) / 2 == 50.5",
                "dyn(data.n) / 8 == 12.5 && data.?n.orValue(0) / 8 == 12.5 && [data.n].map(n, n / 8) == [12.5]",
                "['a', 'b', 'c'][data.n / 50] == 'c' && 'abc'.substring(data.n / 50) == 'c'",
                "string(data.n) == '100' && type(data.n) == int",
            ],
        );
    }
}

#[test]
fn cels_own_integers_truncate_and_overflow() {
    assert_all_hold(r#"{"n":7}"#, &["7 / 2 == 3", "-7 / 2 == -3", "7u / 2u == 3u", "int(data.n) / 2 == 3"]);
    for source in ["9223372036854775807 + 1 > 0", "0u - 1u > 0", "-(-9223372036854775807 - 1) > 0"] {
        assert!(holds(source, "").unwrap_err().contains("overflows"), "{source}");
    }
    for source in ["data.n / 0 > 0", "data.n % 0 > 0", "data.n % 0.0 > 0"] {
        assert!(holds(source, r#"{"n":7}"#).unwrap_err().contains("division by zero"), "{source}");
    }
}

#[test]
fn numbers_at_the_edges_are_read() {
    let nines = "9".repeat(400);
    assert_all_hold(
        &format!(r#"{{"zero":-0,"tiny":1e-400,"huge":1e400,"long":{nines},"uuid":{}}}"#, u128::MAX),
        &[
            "data.zero == 0 && string(data.zero) == '0' && data.tiny == 0",
            "data.huge == data.huge && data.huge > 1e308 && data.huge in [data.huge] && data.long == data.long",
            "data.uuid != data.uuid - 1 && data.uuid % 10 == 5 && data.uuid / 5 * 5 == data.uuid",
        ],
    );
}

/// Stored records hold hashes of these, and manifests name them as types.
#[test]
fn keys_and_types_have_a_fixed_form() {
    for (json, key) in [
        (r#""é\n""#, "é\n"),
        ("true", "true"),
        ("-0.0", "0"),
        ("1e2", "100"),
        ("1.50", "1.5"),
        ("1e-7", "0.0000001"),
        ("1e21", "1000000000000000000000"),
        ("9007199254740993", "9007199254740993"),
        ("18446744073709551615", "18446744073709551615"),
        ("18446744073709551617", "18446744073709551617"),
        (r#"["a",1.0,[2,"\""]]"#, r#"["a","1","[\"2\",\"\\\"\"]"]"#),
    ] {
        assert_eq!(text("data.k", &format!(r#"{{"k":{json}}}"#)), Ok(Some(key.into())));
    }
    assert_eq!(text("data.k / 4", r#"{"k":8}"#), Ok(Some("2".into())));
    assert_eq!(text("type(data.k)", r#"{"k":8.0}"#), Ok(Some("int".into())));
    assert_eq!(text("data.k", r#"{"k":null}"#), Ok(None));
    assert!(text("data.k", r#"{"k":[null]}"#).unwrap_err().contains("not a string or a number"));
}

#[test]
fn times_follow_the_standard() {
    assert_all_hold(
        r#"{"at":"2024-03-01T01:30:15.250+02:00","unix":1709249415,"ttl":"1h30m"}"#,
        &[
            "timestamp(data.at).getHours() == 23 && timestamp(data.at).getDate() == 29",
            "timestamp(data.at).getHours('Asia/Tokyo') == 8 && timestamp(data.at).getMinutes('+05:30') == 0",
            "timestamp(data.at).getDayOfWeek() == 4 && timestamp(data.at).getDayOfYear() == 59",
            "timestamp(data.at) - timestamp(data.unix) == duration('250ms') && int(timestamp(data.at)) == data.unix",
            "string(timestamp(data.at) + duration(data.ttl)) == '2024-03-01T01:00:15.25Z'",
            "duration(data.ttl).getMinutes() == 90 && duration(data.ttl) > duration('-1.5h')",
            "type(timestamp(data.at)) == google.protobuf.Timestamp",
        ],
    );
    assert!(holds("duration(data) > duration('0')", r#""1h30""#).unwrap_err().contains("`duration` cannot take"));
    assert!(holds("timestamp('9999-12-31T23:59:59Z') + duration('1s') > timestamp(0)", "").is_err());
}

#[test]
fn names_with_dots_and_dashes_are_reached() {
    assert_all_hold(
        r#"{"content-type":"a"}"#,
        &["data.`content-type` == 'a'", "optional.of(1).hasValue()", r#"strings.quote('a') == '"a"'"#, ".data != {}"],
    );
}

#[test]
fn unusual_json_is_read() {
    assert_all_hold("\u{feff} {\"a\":1}", &["data.a == 1", "size(data) == 1"]);
    assert_all_hold("\u{feff}[1]", &["data == [1]"]);
    assert_all_hold("\u{feff}", &["data == null"]);
    assert_all_hold(r#"{"a":1,"\u0061":2}"#, &["data.a == 2", "data == {'a': 2}"]);
    assert_all_hold(
        r#"{"\udc00":"\ud83e\ud83e\udd80\ud83e\n\ud83e"}"#,
        &[r"data['\ufffd'] == '\ufffd🦀\ufffd\n\ufffd'"],
    );
    let deep = format!("{}{}", "[".repeat(10_000), "]".repeat(10_000));
    assert_all_hold(&format!(r#"{{"a":{deep},"b":[{deep}]}}"#), &["data.a == data.a && size(data.a[0]) == 1"]);
}

#[test]
fn a_missing_field_is_no_match() {
    for payload in ["", "null", "{}", "[]", "7", r#"{"a":null}"#, r#"{"a":{}}"#] {
        assert_eq!(holds("data.a.b == 1", payload), Ok(false), "{payload}");
        assert_eq!(holds("data['a']['b'] == 1", payload), Ok(false), "{payload}");
    }
    assert_eq!(holds("tokens[5] == 'x' || headers['x'] == 'y'", ""), Ok(false));
}

#[test]
fn a_payload_that_is_not_json_is_an_error_only_if_it_is_needed() {
    for payload in ["nonsense", " ", r#"{"a":1} trailing"#, r#"{"a":1,"b":}"#, r#"{"a":01}"#, r#"{"a":NaN}"#, "{1:1}"] {
        assert!(holds("data.a == 1", payload).unwrap_err().contains("not JSON"), "{payload}");
        assert_eq!(holds("subject == 'x' && data.a == 1", payload), Ok(false));
    }
}

#[test]
fn an_error_does_not_quote_the_payload() {
    for source in ["data.a > 1", "data.a * 2 > 1", "int(data.a) > 1", "subject.matches(data.a)"] {
        let error = holds(source, r#"{"a":"(card-4111"}"#).unwrap_err();
        assert!(!error.contains("4111") && error.contains("failed"), "{source}: {error}");
    }
}
