//! Runs a compiled expression.

use std::{
    cell::RefCell,
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
};

use smallvec::SmallVec;

use super::{
    Expression,
    budget::{ALLOCATION_STEPS, Budget, SCANNED_BYTES, check_size},
    error::Error,
    pattern::Pattern,
    tree::{Element, Loop, LoopKind, Node, Variable},
    value::{Key, List, Map, Value},
};

type Outcome = Result<Value, Error>;

/// What all the expressions of one event share.
pub struct Evaluator {
    pub budget: Budget,
    /// The patterns that came from the event, so that a loop compiles each once.
    patterns: RefCell<BTreeMap<Arc<str>, Result<Pattern, Error>>>,
}

impl Evaluator {
    pub fn new(budget: Budget) -> Self {
        Self { budget, patterns: RefCell::default() }
    }

    pub fn evaluate(&self, expression: &Expression, variables: &dyn Fn(Variable) -> Outcome) -> Outcome {
        Scope { evaluator: self, variables, local: None }.value(&expression.tree)
    }

    fn matches(&self, text: &str, source: &Arc<str>) -> Result<bool, Error> {
        self.budget.spend(ALLOCATION_STEPS + source.len() / SCANNED_BYTES)?;
        let mut patterns = self.patterns.borrow_mut();
        let pattern = match patterns.entry(source.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Pattern::computed(source, &self.budget)),
        };
        pattern.as_ref().map_err(|error| *error)?.is_match(text, &self.budget)
    }
}

#[derive(Clone, Copy)]
struct Scope<'a> {
    evaluator: &'a Evaluator,
    variables: &'a dyn Fn(Variable) -> Outcome,
    /// The innermost loop's variable, and the scope around that loop.
    local: Option<(&'a Value, &'a Scope<'a>)>,
}

impl Scope<'_> {
    fn value(&self, node: &Node) -> Outcome {
        let budget = &self.evaluator.budget;
        budget.spend(1)?;
        match node {
            Node::Constant(value) => Ok(value.clone()),
            Node::Variable(variable) => (self.variables)(*variable),
            Node::Local(distance) => Ok(self.local(*distance).clone()),
            Node::List(elements) => self.list(elements),
            Node::Map(entries) => self.map(entries),
            Node::Binary(operator, operands) => {
                operator.apply(&self.value(&operands[0])?, &self.value(&operands[1])?, budget)
            }
            Node::Logic { settled_by, operands } => {
                let name = if *settled_by { "||" } else { "&&" };
                settle(*settled_by, operands.iter().map(|operand| self.flag(operand, name)))
            }
            Node::Conditional(parts) => self.value(if self.flag(&parts[0], "?")? { &parts[1] } else { &parts[2] }),
            Node::Call(function, arguments) => {
                let values: SmallVec<[Value; 4]> =
                    arguments.iter().map(|it| self.value(it)).collect::<Result<_, _>>()?;
                function.call(&values, budget)
            }
            Node::Matches(text, pattern) => pattern.is_match(&self.match_operand(text)?, budget).map(Value::Bool),
            Node::MatchesComputed(operands) => {
                let text = self.match_operand(&operands[0])?;
                self.evaluator.matches(&text, &self.match_operand(&operands[1])?).map(Value::Bool)
            }
            Node::Loop(it) => self.run(it),
        }
    }

    fn local(&self, distance: usize) -> &Value {
        let (value, outer) = self.local.expect("the compiler counted the enclosing loops");
        if distance == 0 { value } else { outer.local(distance - 1) }
    }

    fn with<'a>(&'a self, local: &'a Value) -> Scope<'a> {
        Scope { local: Some((local, self)), ..*self }
    }

    fn flag(&self, node: &Node, function: &'static str) -> Result<bool, Error> {
        match self.value(node)? {
            Value::Bool(flag) => Ok(flag),
            other => Err(Error::Type { function, given: other.type_name() }),
        }
    }

    fn match_operand(&self, node: &Node) -> Result<Arc<str>, Error> {
        match self.value(node)? {
            Value::String(text) => Ok(text),
            other => Err(Error::Type { function: "matches", given: other.type_name() }),
        }
    }

    fn element(&self, element: &Element) -> Result<Option<Value>, Error> {
        Ok(match self.value(&element.value)? {
            Value::Optional(inner) if element.is_optional => inner.map(Arc::unwrap_or_clone),
            value => Some(value),
        })
    }

    fn list(&self, elements: &[Element]) -> Outcome {
        self.evaluator.budget.spend(2 * ALLOCATION_STEPS)?;
        let mut list = List::default();
        for element in elements {
            if let Some(item) = self.element(element)? {
                list.push(item)?;
            }
        }
        Ok(list.into())
    }

    fn map(&self, written: &[(Node, Element)]) -> Outcome {
        let mut entries: Vec<(Key, Value)> = Vec::with_capacity(written.len());
        let mut bytes = 0;
        for (key, element) in written {
            let key = self.value(key)?;
            let usable = key.key().filter(|key| !matches!(key, Key::Fraction(_)));
            let usable = usable.ok_or(Error::Type { function: "{}", given: key.type_name() })?;
            if let Some(value) = self.element(element)? {
                bytes += key.bytes() + value.bytes();
                check_size(bytes)?;
                entries.push((usable, value));
            }
        }
        let count = entries.len();
        let map = Map::within(&self.evaluator.budget, entries)?;
        if map.entries().len() < count { Err(Error::DuplicateKey) } else { Ok(map.into()) }
    }

    fn run(&self, it: &Loop) -> Outcome {
        let is_on_optional = matches!(it.kind, LoopKind::OptMap | LoopKind::OptFlatMap);
        match (self.value(&it.range)?, is_on_optional) {
            (Value::List(list), false) => self.run_over(it, list.items().iter().cloned()),
            (Value::Map(map), false) => self.run_over(it, map.entries().iter().map(|(key, _)| key.into())),
            (Value::Optional(None), true) => Ok(Value::Optional(None)),
            (Value::Optional(Some(inner)), true) => {
                let result = self.with(&inner).value(&it.transform)?;
                Ok(if it.kind == LoopKind::OptMap { Value::Optional(Some(Arc::new(result))) } else { result })
            }
            (other, _) => Err(Error::Type { function: it.name, given: other.type_name() }),
        }
    }

    fn run_over(&self, it: &Loop, items: impl Iterator<Item = Value>) -> Outcome {
        let holds = |item: &Value| self.with(item).flag(&it.condition, it.name);
        match it.kind {
            LoopKind::All => settle(false, items.map(|item| holds(&item))),
            LoopKind::Exists => settle(true, items.map(|item| holds(&item))),
            LoopKind::ExistsOne => {
                let count: usize = items.map(|item| holds(&item).map(usize::from)).sum::<Result<_, _>>()?;
                Ok(Value::Bool(count == 1))
            }
            _ => {
                self.evaluator.budget.spend(2 * ALLOCATION_STEPS)?;
                let mut list = List::default();
                for item in items {
                    if holds(&item)? {
                        list.push(self.with(&item).value(&it.transform)?)?;
                    }
                }
                Ok(list.into())
            }
        }
    }
}

/// CEL's logic: one operand that settles the answer does so even if another has failed.
fn settle(settled_by: bool, operands: impl Iterator<Item = Result<bool, Error>>) -> Outcome {
    let mut unsettled = Ok(Value::Bool(!settled_by));
    for operand in operands {
        match operand {
            Ok(flag) if flag == settled_by => return Ok(Value::Bool(flag)),
            Ok(_) => {}
            Err(error) if error.is_fatal() => return Err(error),
            Err(error) => unsettled = Err(error),
        }
    }
    unsettled
}
