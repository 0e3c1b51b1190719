//! An expression with its names resolved and its literal patterns compiled.

use std::sync::Arc;

use super::{functions::Function, operators::Operator, pattern::Pattern, value::Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Variable {
    Subject,
    Tokens,
    Headers,
    Data,
}

#[derive(Clone, Debug)]
pub enum Node {
    Constant(Value),
    Variable(Variable),
    /// The variable of an enclosing loop; 0 is the innermost.
    Local(usize),
    List(Vec<Element>),
    Map(Vec<(Node, Element)>),
    Binary(Operator, Box<[Node; 2]>),
    /// `||` is settled by a true operand, and `&&` by a false one.
    Logic {
        settled_by: bool,
        operands: Box<[Node; 2]>,
    },
    Conditional(Box<[Node; 3]>),
    /// A receiver is the first argument.
    Call(Function, Vec<Node>),
    Matches(Box<Node>, Arc<Pattern>),
    /// `matches` with a pattern that depends on the event.
    MatchesComputed(Box<[Node; 2]>),
    Loop(Box<Loop>),
}

#[derive(Clone, Debug)]
pub struct Element {
    pub value: Node,
    /// Written with `?`, so that an empty optional is left out.
    pub is_optional: bool,
}

#[derive(Clone, Debug)]
pub struct Loop {
    pub name: &'static str,
    pub kind: LoopKind,
    pub range: Node,
    /// The constant `true` if the loop was written without a condition.
    pub condition: Node,
    /// The loop's variable if the loop was written without a transform.
    pub transform: Node,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoopKind {
    All,
    Exists,
    ExistsOne,
    /// `map` and `filter`.
    Collect,
    OptMap,
    OptFlatMap,
}
