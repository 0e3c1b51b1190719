//! CEL expressions: compiled and checked at load, and evaluated within a budget.
//!
//! The `cel` crate gives the parser and the standard functions. Its interpreter is not used, because it counts only
//! a loop's iterations, copies a value at each use, and cannot tell JSON's numbers from CEL's integers.

pub(crate) mod budget;
mod compile;
mod convert;
pub(crate) mod error;
pub(crate) mod evaluate;
mod functions;
pub(crate) mod json;
mod number;
mod operators;
mod pattern;
#[cfg(test)]
mod tests;
mod tree;
pub(crate) mod value;

use std::{collections::BTreeSet, str::FromStr};

use cel::{Env, IdedExpr, ParseErrors};

pub(crate) use self::tree::Variable;
use self::{compile::Compiler, tree::Node};

const MAX_EXPRESSION_BYTES: usize = 4096;
const MAX_EXPRESSION_DEPTH: u16 = 32;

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
    pub(crate) variables: BTreeSet<Variable>,
    tree: Node,
}

impl FromStr for Expression {
    type Err = String;

    fn from_str(source: &str) -> Result<Self, String> {
        let mut compiler = Compiler::default();
        let tree = compiler.compile(&parse(source)?)?;
        Ok(Self { source: source.to_owned(), reads: compiler.reads, variables: compiler.variables, tree })
    }
}

fn parse(source: &str) -> Result<IdedExpr, String> {
    if source.len() > MAX_EXPRESSION_BYTES {
        return Err(format!("the expression is {} bytes long; the limit is {MAX_EXPRESSION_BYTES}", source.len()));
    }
    // An empty environment expands no macros, so `has` and the loops stay calls.
    let parser = Env::default().parser().enable_ident_escape_syntax(true).max_recursion_depth(MAX_EXPRESSION_DEPTH);
    parser.parse(source).map_err(|failed| syntax_error(source, &failed))
}

fn syntax_error(source: &str, failed: &ParseErrors) -> String {
    match failed.errors.first() {
        Some(error) if error.msg.to_lowercase().contains("recursion") => too_deep(),
        Some(error) if error.pos.1 > source.chars().count() as isize => "the expression ends too soon".to_owned(),
        // What follows is a list of every token in the grammar.
        Some(error) => format!(
            "not a CEL expression, at column {}: {}",
            error.pos.1,
            error.msg.split(" expecting {").next().unwrap_or_default()
        ),
        None => "not a CEL expression".to_owned(),
    }
}

fn too_deep() -> String {
    format!("the expression is nested more than {MAX_EXPRESSION_DEPTH} deep")
}
