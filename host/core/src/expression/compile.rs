//! Turns the parser's tree into one that is ready to run, and finds the mistakes that need no event to show.

use std::{cmp::Ordering, collections::BTreeSet, sync::Arc};

use cel::{
    IdedExpr,
    common::{
        ast::{CallExpr, EntryExpr, Expr, ListExpr, MapExpr, operators},
        types::CelType,
    },
};

use super::{
    MAX_EXPRESSION_DEPTH, Reads,
    budget::Budget,
    convert::from_cel,
    functions::{self, ENV, Function},
    number::Arithmetic,
    operators::Operator,
    pattern::Pattern,
    too_deep,
    tree::{Element, Loop, LoopKind, Node, Variable},
    value::Value,
};
use crate::text::{nearest, quoted};

const VARIABLES: [(&str, Variable); 4] = [
    ("subject", Variable::Subject),
    ("tokens", Variable::Tokens),
    ("headers", Variable::Headers),
    ("data", Variable::Data),
];

const LOOPS: [(&str, LoopKind); 8] = [
    ("all", LoopKind::All),
    ("exists", LoopKind::Exists),
    ("exists_one", LoopKind::ExistsOne),
    ("existsOne", LoopKind::ExistsOne),
    ("filter", LoopKind::Collect),
    ("map", LoopKind::Collect),
    ("optMap", LoopKind::OptMap),
    ("optFlatMap", LoopKind::OptFlatMap),
];

#[derive(Default)]
pub struct Compiler {
    pub reads: Reads,
    pub variables: BTreeSet<Variable>,
    /// The variables of the enclosing loops, outermost first.
    locals: Vec<String>,
    depth: u16,
}

type Compiled = Result<Node, String>;

impl Compiler {
    pub fn compile(&mut self, syntax: &IdedExpr) -> Compiled {
        let node = self.container(syntax)?;
        if matches!(node, Node::Variable(Variable::Data)) {
            self.reads = Reads::All;
        }
        Ok(node)
    }

    /// Compiles what a field is taken from. If that is `data`, the caller notes how much of it is read.
    fn container(&mut self, syntax: &IdedExpr) -> Compiled {
        // A field of a variable counts as one level.
        if self.depth > MAX_EXPRESSION_DEPTH && !matches!(syntax.expr, Expr::Ident(_) | Expr::Literal(_)) {
            return Err(too_deep());
        }
        self.depth += 1;
        let node = match &syntax.expr {
            Expr::Literal(literal) => Ok(Node::Constant(from_cel(&*literal.to_val()))),
            Expr::Ident(name) => self.name(name),
            Expr::Select(select) => match self.qualified_name(syntax).and_then(|name| type_named(&name)) {
                Some(node) => Ok(node),
                None => self.field(Operator::Index, &select.operand, Node::Constant(select.field.as_str().into())),
            },
            Expr::List(list) => self.list(list),
            Expr::Map(map) => self.map(map),
            Expr::Call(call) => self.call(call),
            _ => Err(no_messages()),
        };
        self.depth -= 1;
        node
    }

    fn name(&mut self, name: &str) -> Compiled {
        if let Some(distance) = self.locals.iter().rev().position(|local| local == name) {
            return Ok(Node::Local(distance));
        }
        let name = name.trim_start_matches('.');
        if let Some((_, variable)) = VARIABLES.into_iter().find(|(known, _)| *known == name) {
            self.variables.insert(variable);
            return Ok(Node::Variable(variable));
        }
        type_named(name).ok_or_else(|| {
            let guess = nearest(name, VARIABLES.map(|(known, _)| known));
            let guess = guess.map_or_else(|| format!("data.{name}"), str::to_owned);
            format!(
                "unknown name {}; did you mean `{guess}`? Expressions see `subject`, `tokens`, `headers` and `data`",
                quoted(name)
            )
        })
    }

    /// The dotted name that `syntax` spells, unless it starts with a loop's variable.
    fn qualified_name(&self, syntax: &IdedExpr) -> Option<String> {
        match &syntax.expr {
            Expr::Ident(name) if !self.locals.contains(name) => Some(name.trim_start_matches('.').to_owned()),
            Expr::Select(select) => Some(format!("{}.{}", self.qualified_name(&select.operand)?, select.field)),
            _ => None,
        }
    }

    fn field(&mut self, operator: Operator, container: &IdedExpr, key: Node) -> Compiled {
        let container = self.container(container)?;
        match (&container, &key) {
            (Node::Variable(Variable::Data), Node::Constant(Value::String(name))) => {
                self.reads.include(&Reads::Fields([name.to_string()].into()));
            }
            (Node::Variable(Variable::Data), _) => self.reads = Reads::All,
            _ => {}
        }
        Ok(Node::Binary(operator, Box::new([container, key])))
    }

    fn list(&mut self, list: &ListExpr) -> Compiled {
        let values = self.each(&list.elements)?;
        if let Some(items) = constants(&values).filter(|_| list.optional_indices.is_empty()) {
            return Ok(Node::Constant(items.into()));
        }
        let element = |(at, value)| Element { value, is_optional: list.optional_indices.contains(&at) };
        Ok(Node::List(values.into_iter().enumerate().map(element).collect()))
    }

    fn map(&mut self, map: &MapExpr) -> Compiled {
        let mut entries = Vec::new();
        for entry in &map.entries {
            let EntryExpr::MapEntry(entry) = &entry.expr else { return Err(no_messages()) };
            let key = self.compile(&entry.key)?;
            entries.push((key, Element { value: self.compile(&entry.value)?, is_optional: entry.optional }));
        }
        Ok(Node::Map(entries))
    }

    fn call(&mut self, call: &CallExpr) -> Compiled {
        let name = call.func_name.trim_start_matches('.');
        let Some(target) = &call.target else { return self.global_call(name, &call.args) };
        if let Some((name, kind)) = LOOPS.into_iter().find(|(known, _)| *known == name) {
            return self.looping(name, kind, target, &call.args);
        }
        match self.qualified_name(target).map(|prefix| format!("{prefix}.{name}")) {
            Some(name) if functions::NAMES.contains(&name.as_str()) => self.global_call(&name, &call.args),
            _ => function(name, true, self.each([&**target].into_iter().chain(&call.args))?),
        }
    }

    fn global_call(&mut self, name: &str, arguments: &[IdedExpr]) -> Compiled {
        match (name, arguments) {
            (operators::HAS, [IdedExpr { expr: Expr::Select(select), .. }]) => {
                self.field(Operator::Has, &select.operand, Node::Constant(select.field.as_str().into()))
            }
            (operators::HAS, _) => Err("`has` takes a field, as in `has(data.total)`".into()),
            (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, [container, key]) => {
                let key = self.compile(key)?;
                self.field(
                    if name == operators::INDEX { Operator::Index } else { Operator::OptionalIndex },
                    container,
                    key,
                )
            }
            (operators::CONDITIONAL, [condition, then, otherwise]) => Ok(Node::Conditional(Box::new([
                self.compile(condition)?,
                self.compile(then)?,
                self.compile(otherwise)?,
            ]))),
            (operators::LOGICAL_OR | operators::LOGICAL_AND, [left, right]) => {
                let operands = Box::new([self.compile(left)?, self.compile(right)?]);
                Ok(Node::Logic { settled_by: name == operators::LOGICAL_OR, operands })
            }
            (operators::LOGICAL_NOT, [_]) => Ok(Node::Call(Function::Not, self.each(arguments)?)),
            (operators::NEGATE, [_]) => Ok(Node::Call(Function::Negate, self.each(arguments)?)),
            (_, [left, right]) if let Some(operator) = self.operator(name) => {
                Ok(Node::Binary(operator, Box::new([self.compile(left)?, self.compile(right)?])))
            }
            _ => function(name, false, self.each(arguments)?),
        }
    }

    fn operator(&self, name: &str) -> Option<Operator> {
        Some(match name {
            operators::ADD => Operator::Arithmetic(Arithmetic::Add),
            operators::SUBSTRACT => Operator::Arithmetic(Arithmetic::Subtract),
            operators::MULTIPLY => Operator::Arithmetic(Arithmetic::Multiply),
            operators::DIVIDE => Operator::Arithmetic(Arithmetic::Divide),
            operators::MODULO => Operator::Arithmetic(Arithmetic::Remainder),
            operators::EQUALS => Operator::Equal,
            operators::NOT_EQUALS => Operator::NotEqual,
            operators::LESS => Operator::Order(Ordering::is_lt),
            operators::LESS_EQUALS => Operator::Order(Ordering::is_le),
            operators::GREATER => Operator::Order(Ordering::is_gt),
            operators::GREATER_EQUALS => Operator::Order(Ordering::is_ge),
            operators::IN => Operator::In { is_in_loop: !self.locals.is_empty() },
            _ => return None,
        })
    }

    fn looping(&mut self, name: &'static str, kind: LoopKind, range: &IdedExpr, arguments: &[IdedExpr]) -> Compiled {
        let misuse = || format!("`{name}` takes a name and an expression, as in `data.items.{name}(item, …)`");
        let [IdedExpr { expr: Expr::Ident(variable), .. }, body @ ..] = arguments else { return Err(misuse()) };
        let (condition, transform) = match (name, body) {
            ("map", [condition, transform]) => (Some(condition), Some(transform)),
            ("map" | "optMap" | "optFlatMap", [transform]) => (None, Some(transform)),
            (_, [condition]) => (Some(condition), None),
            _ => return Err(misuse()),
        };
        let range = self.compile(range)?;
        self.locals.push(variable.clone());
        let condition = condition.map_or(Ok(Node::Constant(Value::Bool(true))), |it| self.compile(it))?;
        let transform = transform.map_or(Ok(Node::Local(0)), |it| self.compile(it))?;
        self.locals.pop();
        Ok(Node::Loop(Box::new(Loop { name, kind, range, condition, transform })))
    }

    fn each<'a>(&mut self, syntax: impl IntoIterator<Item = &'a IdedExpr>) -> Result<Vec<Node>, String> {
        syntax.into_iter().map(|it| self.compile(it)).collect()
    }
}

fn function(name: &str, has_receiver: bool, arguments: Vec<Node>) -> Compiled {
    if name == "matches" {
        return matches(arguments);
    }
    let Some(name) = functions::NAMES.into_iter().find(|known| *known == name) else {
        let guess = nearest(name, functions::NAMES.into_iter().chain(["matches"]));
        let hint = guess.map(|guess| format!("; did you mean `{guess}`?"));
        return Err(format!("unknown function {}{}", quoted(name), hint.unwrap_or_default()));
    };
    let function = Function::Named { name, has_receiver };
    match constants(&arguments).filter(|_| matches!(name, "timestamp" | "duration")) {
        Some(literals) => function.call(&literals, &Budget::full()).map(Node::Constant).map_err(|_| {
            let example = if name == "duration" { "1h30m" } else { "2025-01-31T09:00:00Z" };
            format!("`{name}` cannot take that value; write it like `{name}('{example}')`")
        }),
        None => Ok(Node::Call(function, arguments)),
    }
}

fn matches(arguments: Vec<Node>) -> Compiled {
    match <[Node; 2]>::try_from(arguments) {
        Ok([text, Node::Constant(Value::String(source))]) => match Pattern::literal(&source) {
            Ok(pattern) => Ok(Node::Matches(Box::new(text), Arc::new(pattern))),
            Err(why) => Err(format!("{} is not a regular expression: {why}", quoted(&source))),
        },
        Ok(operands) => Ok(Node::MatchesComputed(Box::new(operands))),
        Err(_) => Err("`matches` takes a string and a pattern, as in `subject.matches('^a')`".into()),
    }
}

fn constants(nodes: &[Node]) -> Option<Vec<Value>> {
    nodes.iter().map(|node| if let Node::Constant(value) = node { Some(value.clone()) } else { None }).collect()
}

fn type_named(name: &str) -> Option<Node> {
    ENV.types().find_type(name).map(|found| Node::Constant(Value::Opaque(Arc::new(CelType::from(found)))))
}

fn no_messages() -> String {
    "there are no protobuf messages to build; a map is written `{'name': value}`".into()
}
