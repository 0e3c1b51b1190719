//! CEL expressions: compiled and checked at load.

use std::{
    collections::BTreeSet,
    ops::{Add, Div, Mul, Sub},
    str::FromStr,
    sync::{Arc, LazyLock},
};

use cel::{
    Context, Env, IdedExpr, ResolveResult, RuntimeOptions, Value,
    common::ast::{EntryExpr, Expr, LiteralValue, operators},
};

use crate::text::{nearest, quoted};

pub const MAX_EXPRESSION_BYTES: usize = 4096;
pub const MAX_EXPRESSION_DEPTH: u16 = 32;
/// Expressions run on the thread that serves every route, so none may loop for long.
pub const MAX_ITERATIONS: u64 = 1_000_000;

const VARIABLES: [&str; 4] = ["subject", "tokens", "headers", "data"];
const TYPE_NAMES: [&str; 10] = ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];

const COMMON_FUNCTIONS: [&str; 9] =
    ["contains", "endsWith", "lowerAscii", "matches", "size", "split", "startsWith", "string", "upperAscii"];

type Arithmetic = fn(Value, Value) -> ResolveResult;

/// CEL refuses `19.99 * 2`, but JSON does not tell integers from doubles, so these stand in for its operators.
const ARITHMETIC: [(&str, &str, Arithmetic); 4] = [
    (operators::ADD, "@add", Value::add),
    (operators::SUBSTRACT, "@subtract", Value::sub),
    (operators::MULTIPLY, "@multiply", Value::mul),
    (operators::DIVIDE, "@divide", Value::div),
];

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.add_extension(cel::extensions::strings).expect("the string functions do not clash with the standard ones");
    env.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    Arc::new(env)
});

pub(crate) static FUNCTIONS: LazyLock<Context<'static, 'static>> = LazyLock::new(|| {
    let mut context = Context::with_env(ENV.clone());
    for (_, name, apply) in ARITHMETIC {
        let mixed = move |left: Value, right: Value| match (left, right) {
            (Value::Int(left), right @ Value::Float(_)) => apply(Value::Float(left as f64), right),
            (left @ Value::Float(_), Value::Int(right)) => apply(left, Value::Float(right as f64)),
            (left, right) => apply(left, right),
        };
        context.add_function(name, mixed).expect("no standard function starts with `@`");
    }
    context
});

/// How much of the payload some expressions look at.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reads {
    /// These fields of the top-level object; none if `data` is never named.
    Fields(BTreeSet<String>),
    All,
}

impl Default for Reads {
    fn default() -> Self {
        Self::Fields(BTreeSet::new())
    }
}

impl Reads {
    pub fn include(&mut self, other: &Reads) {
        match (&mut *self, other) {
            (Self::Fields(ours), Self::Fields(theirs)) => ours.extend(theirs.iter().cloned()),
            _ => *self = Self::All,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Expression {
    pub source: String,
    pub reads: Reads,
    pub(crate) variables: Vec<&'static str>,
    pub(crate) tree: IdedExpr,
}

impl FromStr for Expression {
    type Err = String;

    fn from_str(source: &str) -> Result<Self, String> {
        if source.len() > MAX_EXPRESSION_BYTES {
            return Err(format!("the expression is {} bytes long; the limit is {MAX_EXPRESSION_BYTES}", source.len()));
        }
        let mut tree = ENV.parser().max_recursion_depth(MAX_EXPRESSION_DEPTH).parse(source).map_err(|failed| {
            match failed.errors.first() {
                Some(error) if error.msg.to_lowercase().contains("recursion") => too_deep(),
                Some(error) if error.pos.1 > source.chars().count() as isize => {
                    "the expression ends too soon".to_owned()
                }
                // What follows is a list of every token in the grammar.
                Some(error) => format!(
                    "not a CEL expression, at column {}: {}",
                    error.pos.1,
                    error.msg.split(" expecting {").next().unwrap_or_default()
                ),
                None => "not a CEL expression".to_owned(),
            }
        })?;
        let variables = check_names(&tree)?;
        let mut reads = Reads::default();
        prepare(&mut tree, 0, &mut reads)?;
        Ok(Self { source: source.to_owned(), reads, variables, tree })
    }
}

fn too_deep() -> String {
    format!("the expression is nested more than {MAX_EXPRESSION_DEPTH} deep")
}

/// Returns the variables that the expression uses.
fn check_names(tree: &IdedExpr) -> Result<Vec<&'static str>, String> {
    let references = tree.references();
    let known = |name: &&str| VARIABLES.contains(name) || TYPE_NAMES.contains(name);
    if let Some(name) = references.variables().into_iter().filter(|name| !known(name)).min() {
        let guess = nearest(name, VARIABLES).map_or_else(|| format!("data.{name}"), str::to_owned);
        return Err(format!(
            "unknown name {}; did you mean `{guess}`? Expressions see `subject`, `tokens`, `headers` and `data`",
            quoted(name)
        ));
    }
    let is_operator = |name: &str| !name.starts_with(|c: char| c.is_ascii_alphabetic());
    match references.functions().into_iter().filter(|name| !is_operator(name) && ENV.function(name).is_none()).min() {
        Some(name) => {
            let guess = nearest(name, COMMON_FUNCTIONS).map(|guess| format!("; did you mean `{guess}`?"));
            Err(format!("unknown function {}{}", quoted(name), guess.unwrap_or_default()))
        }
        None => Ok(VARIABLES.into_iter().filter(|name| references.has_variable(name)).collect()),
    }
}

/// Bounds the depth, notes what is read of `data`, and swaps in the arithmetic above.
fn prepare(tree: &mut IdedExpr, depth: u16, reads: &mut Reads) -> Result<(), String> {
    if depth > MAX_EXPRESSION_DEPTH {
        return Err(too_deep());
    }
    if let Some(read) = read_of_data(&tree.expr) {
        reads.include(&read);
        return Ok(());
    }
    if let Expr::Call(call) = &mut tree.expr
        && let Some((_, name, _)) = ARITHMETIC.iter().find(|(operator, ..)| *operator == call.func_name)
        // `map` and `filter` build their result with `+`, which the interpreter does in place.
        && !matches!(call.args.get(1), Some(IdedExpr { expr: Expr::List(_), .. }))
    {
        call.func_name = (*name).to_owned();
    }
    children(&mut tree.expr).into_iter().try_for_each(|child| prepare(child, depth + 1, reads))
}

fn read_of_data(expr: &Expr) -> Option<Reads> {
    let is_data = |expr: &Expr| matches!(expr, Expr::Ident(name) if name.trim_start_matches('.') == "data");
    let field = match expr {
        Expr::Select(select) if is_data(&select.operand.expr) => select.field.as_str(),
        Expr::Call(call) if call.func_name == operators::INDEX && is_data(&call.args[0].expr) => {
            let Expr::Literal(LiteralValue::String(field)) = &call.args[1].expr else { return None };
            field.inner()
        }
        other => return is_data(other).then_some(Reads::All),
    };
    Some(Reads::Fields([field.to_owned()].into()))
}

fn children(expr: &mut Expr) -> Vec<&mut IdedExpr> {
    let entries = match expr {
        Expr::Call(call) => return call.target.as_deref_mut().into_iter().chain(&mut call.args).collect(),
        Expr::Select(select) => return vec![&mut select.operand],
        Expr::List(list) => return list.elements.iter_mut().collect(),
        Expr::Comprehension(it) => {
            return vec![&mut it.iter_range, &mut it.accu_init, &mut it.loop_cond, &mut it.loop_step, &mut it.result];
        }
        Expr::Map(map) => &mut map.entries,
        Expr::Struct(fields) => &mut fields.entries,
        _ => return Vec::new(),
    };
    let parts = entries.iter_mut().flat_map(|entry| match &mut entry.expr {
        EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
        EntryExpr::StructField(field) => vec![&mut field.value],
    });
    parts.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mistakes_are_found_at_load() {
        for (source, complaint) in [
            ("date.total > 1", "did you mean `data`"),
            ("amount > 1", "did you mean `data.amount`"),
            ("subject.beginsWith('a')", "unknown function `beginsWith`"),
            ("data.a = 1", "column 8"),
            ("data.a >", "ends too soon"),
            ("subject.startswith('a')", "did you mean `startsWith`"),
            (&format!("{}1{}", "(".repeat(500), ")".repeat(500)), "32 deep"),
            (&format!("1{}", "+1".repeat(2000)), "32 deep"),
            (&"1".repeat(5000), "limit is 4096"),
        ] {
            let error = source.parse::<Expression>().unwrap_err();
            assert!(error.contains(complaint), "{error}");
        }
    }

    #[test]
    fn only_the_fields_that_are_named_are_read() {
        let reads = |source: &str| source.parse::<Expression>().unwrap().reads;
        assert_eq!(reads("has(data.a) && data['b'].c > 1"), Reads::Fields(["a".into(), "b".into()].into()));
        assert_eq!(reads("data[tokens[0]] == 1"), Reads::All);
        assert_eq!(reads("'a' in data"), Reads::All);
    }
}
