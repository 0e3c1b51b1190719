use sandpost_sdk::{Message, Result, handler, json};

#[derive(serde::Deserialize)]
struct Person {
    name: String,
}

#[handler]
fn greet(person: Person) -> Result<Message> {
    Message::json("{{name}}.out", &json!({ "greeting": format!("Hello, {}!", person.name) }))
}

#[test]
fn greets_by_name() {
    let message = greet(Person { name: "Ada".into() }).unwrap();
    assert_eq!(message.payload, br#"{"greeting":"Hello, Ada!"}"#);
}
