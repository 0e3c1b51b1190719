//! CEL's three kinds of number, and JSON's one.

use std::{cmp::Ordering, fmt, sync::Arc};

use ethnum::I256;

use super::error::Error;

/// Below this, a double holds every integer.
const EXACT_DOUBLES: f64 = (1u64 << 53) as f64;

#[derive(Clone, Debug)]
pub enum Number {
    Int(i64),
    UInt(u64),
    Double(f64),
    /// A JSON number that happens to be whole. Unlike an `Int`, its quotients keep their fractions.
    Whole(i64),
    /// A `Whole` that needs more than 64 bits with its sign.
    Wide(Arc<I256>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Number {
    /// Reads a number that has been checked against JSON's grammar.
    pub fn from_json(text: &str) -> Self {
        if let Ok(whole) = text.parse() {
            return Self::Whole(whole);
        }
        let digits = match text.split_once('.') {
            Some((digits, fraction)) if fraction.bytes().all(|digit| digit == b'0') => digits,
            _ => text,
        };
        if let Ok(whole) = digits.parse::<I256>() {
            return Self::whole(whole);
        }
        let real: f64 = text.parse().expect("Rust reads every number that JSON can write");
        // How the producer happened to spell a whole number must not change a result.
        exactly_whole(real).map_or(Self::Double(real), Self::Whole)
    }

    fn whole(value: I256) -> Self {
        i64::try_from(value).map_or_else(|_| Self::Wide(Arc::new(value)), Self::Whole)
    }

    /// Its value, unless it is a double that has a fraction or may have been rounded.
    pub fn exact(&self) -> Option<I256> {
        match self {
            Self::Double(real) => exactly_whole(*real).map(I256::from),
            integer => integer.integer(),
        }
    }

    fn integer(&self) -> Option<I256> {
        match self {
            Self::Int(value) | Self::Whole(value) => Some((*value).into()),
            Self::UInt(value) => Some((*value).into()),
            Self::Wide(value) => Some(**value),
            Self::Double(_) => None,
        }
    }

    pub fn real(&self) -> f64 {
        match self {
            Self::Int(value) | Self::Whole(value) => *value as f64,
            Self::UInt(value) => *value as f64,
            Self::Double(value) => *value,
            // `I256::as_f64` rounds twice, and so can miss the double that the same digits would give.
            Self::Wide(value) => value.to_string().parse().expect("an integer's digits are a double's too"),
        }
    }

    /// What one operation on it costs, beyond the operator's own step.
    pub fn steps(&self) -> usize {
        if matches!(self, Self::Wide(_)) { 32 } else { 0 }
    }

    /// Integers compare exactly. Beside a double, an integer is rounded to one, as CEL specifies.
    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self.integer(), other.integer()) {
            (Some(left), Some(right)) => Some(left.cmp(&right)),
            _ => self.real().partial_cmp(&other.real()),
        }
    }

    pub fn negate(&self) -> Result<Self, Error> {
        match self {
            Self::Double(real) => Ok(Self::Double(-real)),
            Self::UInt(_) => Err(Error::Type { function: "-", given: "uint" }),
            integer => Self::Int(0).apply(Arithmetic::Subtract, integer),
        }
    }

    /// Two `Int`s or two `UInt`s follow CEL. Other integers give an exact result if it is whole, and else a double.
    pub fn apply(&self, operator: Arithmetic, other: &Self) -> Result<Self, Error> {
        let (Some(left), Some(right)) = (self.integer(), other.integer()) else {
            return operator.on_doubles(self.real(), other.real());
        };
        let result = operator.on_integers(left, right)?;
        match (self, other) {
            (Self::Int(_), Self::Int(_)) => result.try_into().map(Self::Int).map_err(|_| Error::Overflow),
            (Self::UInt(_), Self::UInt(_)) => result.try_into().map(Self::UInt).map_err(|_| Error::Overflow),
            _ if operator == Arithmetic::Divide && result * right != left => {
                operator.on_doubles(self.real(), other.real())
            }
            _ => Ok(Self::whole(result)),
        }
    }
}

impl Arithmetic {
    pub fn verb(self) -> &'static str {
        match self {
            Self::Add => "add",
            Self::Subtract => "subtract",
            Self::Multiply => "multiply",
            Self::Divide | Self::Remainder => "divide",
        }
    }

    fn on_integers(self, left: I256, right: I256) -> Result<I256, Error> {
        let result = match self {
            Self::Add => left.checked_add(right),
            Self::Subtract => left.checked_sub(right),
            Self::Multiply => left.checked_mul(right),
            Self::Divide | Self::Remainder if right == 0 => return Err(Error::DivisionByZero),
            Self::Divide => left.checked_div(right),
            Self::Remainder => left.checked_rem(right),
        };
        result.ok_or(Error::Overflow)
    }

    fn on_doubles(self, left: f64, right: f64) -> Result<Number, Error> {
        Ok(Number::Double(match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
            Self::Remainder if right == 0.0 => return Err(Error::DivisionByZero),
            Self::Remainder => left % right,
        }))
    }
}

/// Ordering keys are made from this text, and stored records depend on them.
impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(value) | Self::Whole(value) => value.fmt(f),
            Self::UInt(value) => value.fmt(f),
            Self::Double(value) => value.fmt(f),
            Self::Wide(value) => value.fmt(f),
        }
    }
}

fn exactly_whole(real: f64) -> Option<i64> {
    (real.fract() == 0.0 && real.abs() < EXACT_DOUBLES).then_some(real as i64)
}
