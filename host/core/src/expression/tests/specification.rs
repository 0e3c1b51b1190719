//! Random expressions and payloads, against answers that come from elsewhere.
//!
//! Numbers and strings are checked against what CEL's specification and the manual say of them, worked out here from
//! the values that the payload was written from. The rest is checked against the `cel` crate's own interpreter.

use std::sync::Arc;

use cel::{Context, Env};
use fastrand::Rng;
use serde_json::json;

use super::{holds, text};

const SEEDS: u64 = 400;

/// A number before it is written as JSON.
#[derive(Clone, Copy, Debug)]
enum Model {
    Integer(i128),
    Real(f64),
}

impl Model {
    fn random(rng: &mut Rng) -> Self {
        let sign: i128 = if rng.bool() { 1 } else { -1 };
        match rng.u8(..5) {
            0 | 1 => Self::Integer(rng.i128(-12..=12)),
            2 => Self::Integer(sign * (1 << rng.choice([31, 53, 63, 64, 100]).unwrap()) + rng.i128(-2..=2)),
            3 => Self::Real(rng.i32(-999..999) as f64 / 4.0 + 0.125),
            _ => Self::Real(sign as f64 * (rng.f64() + 0.01) * 10f64.powi(rng.choice([-300, -9, 0, 6, 300]).unwrap())),
        }
    }

    fn near(self, rng: &mut Rng) -> Self {
        match self {
            Self::Integer(value) => Self::Integer(value + rng.i128(-1..=1)),
            Self::Real(value) => Self::Real(rng.choice([value.next_down(), value, value.next_up()]).unwrap()),
        }
    }

    fn spell(self, rng: &mut Rng) -> String {
        match (self, rng.u8(..3)) {
            (Self::Integer(value), 0) if value.abs() < 1 << 40 => format!("{}e-1", value * 10),
            (Self::Integer(value), 1) => format!("{value}.00"),
            (Self::Integer(value), _) => value.to_string(),
            (Self::Real(value), 0) => format!("{value:.25E}"),
            (Self::Real(value), _) => format!("{value:e}"),
        }
    }

    fn rounded(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Real(value) => value,
        }
    }
}

/// None if the answer is an error, or is too large to work out here.
fn arithmetic(left: Model, operator: char, right: Model) -> Option<String> {
    if let (Model::Integer(left), Model::Integer(right)) = (left, right) {
        let exact = match operator {
            '+' => left.checked_add(right),
            '-' => left.checked_sub(right),
            '*' => left.checked_mul(right),
            '%' => left.checked_rem(right),
            _ if left.checked_rem(right)? == 0 => Some(left / right),
            _ => return Some((left as f64 / right as f64).to_string()),
        };
        return exact.map(|value| value.to_string());
    }
    let [left, right] = [left, right].map(Model::rounded);
    let real = match operator {
        '+' => left + right,
        '-' => left - right,
        '*' => left * right,
        '%' if right == 0.0 => return None,
        '%' => left % right,
        _ => left / right,
    };
    Some(real.to_string())
}

#[test]
fn numbers_follow_the_specification() {
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let a = Model::random(rng);
        let b = if rng.bool() { a.near(rng) } else { Model::random(rng) };
        let payload = format!(r#"{{"a":{},"b":{},"again":{}}}"#, a.spell(rng), b.spell(rng), a.spell(rng));
        let expect = |source: &str, answer: String| {
            assert_eq!(text(source, &payload), Ok(Some(answer)), "seed {seed}: {source} on {payload}");
        };
        let order = match (a, b) {
            (Model::Integer(a), Model::Integer(b)) => a.cmp(&b),
            _ => a.rounded().partial_cmp(&b.rounded()).unwrap(),
        };
        let comparisons = [order.is_lt(), order.is_le(), order.is_eq(), order.is_ne(), order.is_ge(), order.is_gt()];
        for (operator, answer) in ["<", "<=", "==", "!=", ">=", ">"].into_iter().zip(comparisons) {
            expect(&format!("data.a {operator} data.b"), answer.to_string());
        }
        for operator in ['+', '-', '*', '/', '%'] {
            if let Some(answer) = arithmetic(a, operator, b) {
                expect(&format!("data.a {operator} data.b"), answer);
            }
        }
        expect("data.a in [data.b]", order.is_eq().to_string());
        expect("-data.a", arithmetic(Model::Integer(0), '-', a).unwrap());
        expect("string(data.a)", arithmetic(Model::Integer(0), '+', a).unwrap());
        expect(&format!("data.a == data.again && data.a == {:e}", a.rounded()), "true".into());
    }
}

fn random_string(rng: &mut Rng, longest: usize) -> Vec<char> {
    let length = rng.usize(..=longest);
    (0..length).map(|_| rng.choice(['a', 'a', 'b', '"', '\\', '\0', 'é', '\u{ff5e}', '🦀']).unwrap()).collect()
}

/// Writes each character as it is or as UTF-16 escapes.
fn spell_string(characters: &[char], rng: &mut Rng) -> String {
    let spell = |character: &char| match character {
        'a'.. if rng.bool() => character.to_string(),
        _ => character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
    };
    format!("\"{}\"", characters.iter().map(spell).collect::<String>())
}

#[test]
fn strings_follow_the_specification() {
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let a = random_string(rng, 6);
        let b = random_string(rng, 2);
        let payload = format!(
            r#"{{"a":{},"b":{},"map":{{{}:1}}}}"#,
            spell_string(&a, rng),
            spell_string(&b, rng),
            spell_string(&a, rng)
        );
        let position = (0..=a.len()).find(|&at| a[at..].starts_with(&b));
        let literal: String = b.iter().map(|&character| format!("\\U{:08x}", u32::from(character))).collect();
        let pattern: String = b.iter().map(|&character| format!("\\x{{{:x}}}", u32::from(character))).collect();
        for (source, answer) in [
            ("size(data.a)", a.len().to_string()),
            ("data.a + data.b", a.iter().chain(&b).collect()),
            ("data.a < data.b", (a < b).to_string()),
            ("data.b in data.map", (a == b).to_string()),
            (&format!("data.a == '{literal}'"), (a == b).to_string()),
            ("data.a.startsWith(data.b)", a.starts_with(&b).to_string()),
            ("data.a.endsWith(data.b)", a.ends_with(&b).to_string()),
            ("data.a.contains(data.b)", position.is_some().to_string()),
            ("data.a.indexOf(data.b)", position.map_or("-1".into(), |at| at.to_string())),
            (&format!("data.a.matches(r'{pattern}')"), position.is_some().to_string()),
            (&format!("data.a.matches(r'{pattern}' + '$')"), a.ends_with(&b).to_string()),
        ] {
            assert_eq!(text(source, &payload), Ok(Some(answer)), "seed {seed}: {source} on {payload}");
        }
    }
}

fn random_document(depth: u8, rng: &mut Rng) -> serde_json::Value {
    let word = |rng: &mut Rng| rng.choice(["", "a", "[", "]}", ":{", "\"[", ","]).unwrap().to_owned();
    let length = rng.usize(..4);
    match rng.u8(..if depth == 0 { 3 } else { 8 }) {
        0 => word(rng).into(),
        1 => rng.i64(-9..9).into(),
        2 => rng.choice([Some(true), Some(false), None]).unwrap().into(),
        3..6 => (0..length).map(|_| random_document(depth - 1, rng)).collect(),
        _ => (0..length).map(|_| (word(rng), random_document(depth - 1, rng))).collect(),
    }
}

#[test]
fn a_document_equals_itself_written_as_a_cel_literal() {
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let kept = random_document(3, rng);
        let whole = json!({"before": random_document(2, rng), "kept": kept, "last": random_document(2, rng)});
        for payload in [format!("{whole}"), format!("{whole:#}")] {
            assert_eq!(holds(&format!("data == {whole}"), &payload), Ok(true), "seed {seed}: {payload}");
            assert_eq!(holds(&format!("data.kept == {kept}"), &payload), Ok(true), "seed {seed}: {payload}");
        }
    }
}

/// `C`, `N`, `S` and `L` stand for a condition, a number, a string and a list. The first `leaves` forms hold none.
#[rustfmt::skip]
fn forms(kind: char) -> (usize, &'static [&'static str]) {
    match kind {
        'C' => (6, &[
            "true", "false", "data.flag", "has(data.map.a)", "has(data.absent)", "data.absent",
            "(C && C)", "(C || C)", "!(C)", "(C ? C : C)", "(N < N)", "(N == N)", "(S <= S)", "(L == L)", "(N != S)",
            "(N in L)", "(S in data.map)", "L.all(x, C)", "L.exists(x, C)", "L.exists_one(x, x > N)", "({S: N} == {S: N})",
            "L.all(y, L.exists(x, x < y))", "data.map.exists(k, k == S)", "S.matches('^a|b$')", "data.map[?S].hasValue()",
            "(type(N) == int)", "(bytes(S) < b'b')",
        ]),
        'N' => (5, &[
            "0", "2", "x", "data.n", "data.map.a",
            "(N + N)", "(N - N)", "(N * N)", "(int(N) / int(N))", "(N % N)", "(-(N))", "size(L)", "S.size()", "L[N]",
            "data.map[S]", "data.?map.?b.orValue(N)", "L[?N].optMap(x, x + N).or(data.map.?a).value()", "(C ? N : S)",
        ]),
        'S' => (3, &[
            "'a'", "'b'", "data.text",
            "(S + S)", "string(N)", "S.replace(S, S)", "S.split(S).join('-')", "S.substring(N)", "'%s'.format([L])",
        ]),
        _ => (2, &[
            "[]", "data.list",
            "[N, N]", "[?data.map[?S], N]", "(L + L)", "L.map(x, N)", "L.map(x, C, N)", "L.filter(x, C)",
        ]),
    }
}

fn random_source(kind: char, depth: u8, rng: &mut Rng) -> String {
    let (leaves, all) = forms(kind);
    let form = rng.choice(if depth == 0 { &all[..leaves] } else { all }).unwrap();
    let mut source = String::new();
    let mut previous = ' ';
    for character in form.chars() {
        if "CNSL".contains(character) && !previous.is_alphabetic() {
            source += &random_source(character, depth - 1, rng);
        } else {
            source.push(character);
        }
        previous = character;
    }
    source
}

#[test]
fn the_rest_agrees_with_another_interpreter() {
    let mut env = Env::stdlib();
    env.add_extension(cel::extensions::strings).unwrap();
    let env = Arc::new(env);
    let mut held = 0;
    for seed in 0..5 * SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let list: Vec<i64> = (0..rng.u8(..4)).map(|_| rng.i64(-1..3)).collect();
        let word = String::from_iter(random_string(rng, 3));
        let data = json!({"flag": rng.bool(), "n": rng.i64(-2..3), "text": word, "list": list, "map": {"a": 1}});
        let condition = random_source('C', 3, rng);
        let mut context = Context::with_env(env.clone());
        context.add_variable_from_value("data", with_signed_integers(&data));
        // Missing fields and other errors differ only in what the host then does, so each counts as not holding.
        for source in [format!("[1].all(x, {condition})"), format!("[1].all(x, !({condition}))")] {
            let theirs = env.compile(&source).unwrap().execute(&context) == Ok(true.into());
            assert_eq!(holds(&source, &data.to_string()) == Ok(true), theirs, "seed {seed}: {source} on {data}");
            held += u64::from(theirs);
        }
    }
    assert!(held > 2 * SEEDS, "only {held} conditions had an answer");
}

fn with_signed_integers(json: &serde_json::Value) -> cel::Value {
    match json {
        serde_json::Value::Number(number) => number.as_i64().into(),
        serde_json::Value::Array(items) => items.iter().map(with_signed_integers).collect::<Vec<_>>().into(),
        serde_json::Value::Object(fields) => {
            let entries = fields.iter().map(|(name, value)| (name.clone(), with_signed_integers(value)));
            entries.collect::<std::collections::HashMap<_, _>>().into()
        }
        other => cel::to_value(other).unwrap(),
    }
}
