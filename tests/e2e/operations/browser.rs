//! The console in headless Chromium, which `tests/console/browser.js` drives.

use std::process::Stdio;

use sandpost_tests::{eventually, in_time, repository};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use super::admin::Admin;
use super::tool;

/// The driver closes the browser and exits when its input ends.
pub struct Browser {
    orders: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
    _driver: Child,
}

impl Browser {
    pub fn open(admin: &Admin) -> Self {
        let mut node = Command::new("node");
        node.arg(repository().join("tests/console/browser.js"))
            .arg(tool("CHROMIUM"))
            .arg(format!("http://{}/", admin.address));
        let mut driver = node.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (orders, answers) = (driver.stdin.take().unwrap(), BufReader::new(driver.stdout.take().unwrap()).lines());
        Self { orders, answers, _driver: driver }
    }

    pub async fn order(&mut self, verb: &str, argument: &str) -> Value {
        self.orders.write_all(format!("{}\n", json!([verb, argument])).as_bytes()).await.unwrap();
        let answer = in_time("the browser", self.answers.next_line()).await.unwrap();
        serde_json::from_str(&answer.expect("the browser's driver has exited")).unwrap()
    }

    /// The text of each visible element that `selector` matches.
    pub async fn texts(&mut self, selector: &str) -> Vec<String> {
        serde_json::from_value(self.order("texts", selector).await).unwrap()
    }

    /// Waits for such an element to contain `text`, and returns the texts of all.
    pub async fn shows(&mut self, selector: &str, text: &str) -> Vec<String> {
        let found = |texts: &Vec<String>| texts.iter().any(|shown| shown.contains(text));
        eventually(&format!("{selector} to show {text}"), async || Some(self.texts(selector).await).filter(found)).await
    }

    /// Asserts that the page has thrown nothing, broken no policy, opened no dialog and asked no other origin.
    pub async fn has_behaved(&mut self) {
        assert_eq!(self.order("problems", "").await, json!([]));
    }
}
