//! Evaluates expressions over one event, parsing its payload at most once and only as far as they read.

use std::{cell::OnceCell, sync::Arc};

use crate::{
    event::Event,
    expression::{
        Expression, Reads, Variable,
        budget::{ALLOCATION_STEPS, BULK_BYTES, Budget},
        error::Error,
        evaluate::Evaluator,
        json,
        value::{Key, Map, Value},
    },
    header::{self, Header},
    text::quoted,
};

/// A parse can be many times the size of its payload. A larger one is cheaper to make again than to keep.
const MOST_KEPT_BYTES: usize = 4 << 10;

pub struct Facts<'a> {
    event: &'a Event,
    reads: &'a Reads,
    evaluator: Evaluator,
    subject: OnceCell<Value>,
    tokens: OnceCell<Result<Value, Error>>,
    headers: OnceCell<Result<Value, Error>>,
    data: OnceCell<serde_json::Result<Value>>,
}

/// A payload that has been parsed already, for an event that waits between getting its key and being matched.
#[derive(Default)]
pub struct Parsed(Option<(Arc<Reads>, Value)>);

impl Parsed {
    pub fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |(_, data)| data.bytes())
    }
}

impl<'a> Facts<'a> {
    /// Facts that may take seconds. `reads` must include those of every expression that will be evaluated.
    pub fn new(event: &'a Event, reads: &'a Reads) -> Self {
        Self::within(Budget::full(), event, reads)
    }

    /// Facts that give up after a millisecond or two. They reuse a parse, unless a reload has changed what is read.
    pub fn brief(event: &'a Event, reads: &'a Reads, Parsed(parsed): Parsed) -> Self {
        let data = parsed.filter(|(earlier, _)| std::ptr::eq(&**earlier, reads)).map(|(_, data)| Ok(data).into());
        Self { data: data.unwrap_or_default(), ..Self::within(Budget::brief(), event, reads) }
    }

    fn within(budget: Budget, event: &'a Event, reads: &'a Reads) -> Self {
        Self {
            event,
            reads,
            evaluator: Evaluator::new(budget),
            subject: OnceCell::new(),
            tokens: OnceCell::new(),
            headers: OnceCell::new(),
            data: OnceCell::new(),
        }
    }

    /// Whether the budget ran out. What brief facts have said is then void, and [`Self::new`] must be asked.
    pub fn gave_up(&self) -> bool {
        self.evaluator.budget.is_overdrawn()
    }

    /// `reads` is the one that these facts were made with.
    pub fn suspend(self, reads: &Arc<Reads>) -> Parsed {
        let data = self.data.into_inner().and_then(Result::ok).filter(|data| data.bytes() <= MOST_KEPT_BYTES);
        Parsed(data.map(|data| (reads.clone(), data)))
    }

    pub fn subject(&self) -> &'a str {
        &self.event.subject
    }

    /// Whether a condition holds. It does not if a field that it needs is missing.
    pub fn holds(&self, condition: &Expression) -> Result<bool, String> {
        match self.evaluate(condition)? {
            Value::Null => Ok(false),
            Value::Bool(holds) => Ok(holds),
            other => Err(wrong_result(condition, &other, "true or false")),
        }
    }

    /// A value as text, to be a type or an ordering key. None if it is missing or null.
    pub fn text(&self, expression: &Expression) -> Result<Option<String>, String> {
        let value = self.evaluate(expression)?;
        match value.to_text(&self.evaluator.budget).map_err(|error| failure(expression, error))? {
            None if !matches!(value, Value::Null) => Err(wrong_result(expression, &value, "a string or a number")),
            text => Ok(text),
        }
    }

    /// Null if a field that it needs is missing.
    fn evaluate(&self, expression: &Expression) -> Result<Value, String> {
        self.evaluator.evaluate(expression, &|variable| self.variable(variable)).or_else(|error| {
            match (error, self.data.get()) {
                _ if self.gave_up() => Err(failure(expression, Error::TooManySteps)),
                (_, Some(Err(why))) if expression.variables.contains(&Variable::Data) => {
                    Err(format!("{}: {why}", Error::NotJson))
                }
                (Error::Missing, _) => Ok(Value::Null),
                _ => Err(failure(expression, error)),
            }
        })
    }

    fn variable(&self, variable: Variable) -> Result<Value, Error> {
        let budget = &self.evaluator.budget;
        match variable {
            Variable::Subject => Ok(self.subject.get_or_init(|| self.subject().into()).clone()),
            Variable::Tokens => self.tokens.get_or_init(|| tokens(self.subject(), budget)).clone(),
            Variable::Headers => self.headers.get_or_init(|| headers(&self.event.headers, budget)).clone(),
            Variable::Data => {
                let data = self.data.get_or_init(|| json::read(&self.event.payload, self.reads, budget));
                data.as_ref().cloned().map_err(|_| Error::NotJson)
            }
        }
    }
}

fn tokens(subject: &str, budget: &Budget) -> Result<Value, Error> {
    budget.spend(subject.len() * ALLOCATION_STEPS / 2)?;
    Ok(subject.split('.').map(Value::from).collect::<Vec<_>>().into())
}

fn headers(headers: &[Header], budget: &Budget) -> Result<Value, Error> {
    budget.spend(headers.len() * 2 * ALLOCATION_STEPS)?;
    budget.spend(header::wire_size(headers) / BULK_BYTES)?;
    // Reversed, so that the first of a repeated name is the one that stays.
    let entries = headers.iter().rev().map(|it| (Key::String(it.name.as_str().into()), it.value.as_str().into()));
    Map::within(budget, entries.collect()).map(Value::from)
}

fn failure(expression: &Expression, error: Error) -> String {
    format!("{} failed: {error}", quoted(&expression.source))
}

fn wrong_result(expression: &Expression, result: &Value, wanted: &str) -> String {
    format!("{} gave a value of type {}, not {wanted}", quoted(&expression.source), result.type_name())
}
