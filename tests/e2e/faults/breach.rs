//! What the checkers can find.

/// A broken promise, with the event's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breach {
    Lost(usize),
    Repeated(usize),
    /// It has an output where its fate is a failed entry, or the reverse.
    WrongEnd(usize),
    /// Its first output came after that of a later event with its key.
    OutOfOrder(usize),
    /// It was called in the place of an earlier event with its key.
    CalledTooSoon(usize),
    /// It is its key's last event, and the key's last call was for another.
    NotCalledLast(usize),
}

impl Breach {
    pub fn number(self) -> usize {
        match self {
            Self::Lost(number)
            | Self::Repeated(number)
            | Self::WrongEnd(number)
            | Self::OutOfOrder(number)
            | Self::CalledTooSoon(number)
            | Self::NotCalledLast(number) => number,
        }
    }
}
