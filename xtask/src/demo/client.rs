//! Just enough of the NATS protocol to post a line of text and read one, so that xtask builds in seconds.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use anyhow::{Context, Result, bail, ensure};

use super::process::PATIENCE;

pub struct Client(BufReader<TcpStream>);

impl Client {
    /// The server reads a connection in order, so the subscription is in place before anything that we publish.
    pub fn subscribe(address: &str, subject: &str) -> Result<Self> {
        let stream = TcpStream::connect(address).with_context(|| format!("cannot connect to {address}"))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let mut client = Self(BufReader::new(stream));
        client.send(&format!("CONNECT {{\"verbose\":false}}\r\nSUB {subject} 1"))?;
        Ok(client)
    }

    pub fn publish(&mut self, subject: &str, payload: &str) -> Result<()> {
        self.send(&format!("PUB {subject} {}\r\n{payload}", payload.len()))
    }

    pub fn next_payload(&mut self) -> Result<String> {
        loop {
            let line = self.line()?;
            match line.split(' ').next() {
                Some("MSG") => return self.line(),
                Some("PING") => self.send("PONG")?,
                Some("-ERR") => bail!("the server said {line}"),
                _ => {}
            }
        }
    }

    fn send(&mut self, text: &str) -> Result<()> {
        self.0.get_mut().write_all(format!("{text}\r\n").as_bytes()).context("cannot write to the server")
    }

    fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(self.0.read_line(&mut line).context("no output came")? > 0, "the server hung up");
        Ok(line.trim_end().to_owned())
    }
}
