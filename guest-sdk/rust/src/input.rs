//! Makes a handler's arguments from the event.

use std::mem;

use serde::Deserialize;

use crate::{Event, Result};

/// What a handler can take by reference.
#[diagnostic::on_unimplemented(
    message = "a handler cannot take `{Self}`",
    note = "a reference is `&Event`, `&[u8]` or `&str`; take a JSON type by value"
)]
pub trait View<'a>: Sized {
    /// Borrows from the event.
    fn view(event: &'a Event) -> Result<Self>;
}

impl<'a> View<'a> for &'a Event {
    fn view(event: &'a Event) -> Result<Self> {
        Ok(event)
    }
}

impl<'a> View<'a> for &'a [u8] {
    fn view(event: &'a Event) -> Result<Self> {
        Ok(&event.payload)
    }
}

impl<'a> View<'a> for &'a str {
    fn view(event: &'a Event) -> Result<Self> {
        event.text()
    }
}

/// What a handler can take by value.
#[diagnostic::on_unimplemented(
    message = "a handler cannot take `{Self}`",
    note = "add `#[derive(serde::Deserialize)]` to read the payload as JSON"
)]
pub trait Input<'a>: Sized {
    /// Makes one of several arguments.
    fn read(event: &'a Event) -> Result<Self>;

    /// Makes the only argument, and so may empty the event.
    fn take(event: &'a mut Event) -> Result<Self> {
        Self::read(event)
    }
}

impl<'a, T: Deserialize<'a>> Input<'a> for T {
    fn read(event: &'a Event) -> Result<Self> {
        event.json()
    }
}

impl Input<'_> for Event {
    fn read(event: &Event) -> Result<Self> {
        Ok(event.clone())
    }

    fn take(event: &mut Event) -> Result<Self> {
        Ok(mem::take(event))
    }
}
