//! The smallest handler: text in, one message out.

use sandpost_sdk::{Message, handler};

#[handler]
fn hello(name: &str) -> Message {
    Message::new("greetings", format!("Hello, {name}!"))
}

#[test]
fn it_greets_by_name() {
    assert_eq!(hello("Ada"), Message::new("greetings", "Hello, Ada!"));
}
