//! Load over core NATS. It shares the cores with what it measures, so it writes prepared frames straight to a socket.

use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use sandpost_tests::{Server, in_time};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::input::{Input, Ledger};

const INBOX: &str = "_INBOX.bench";
const MOST_OUTPUTS_IN_FLIGHT: usize = 1_000;
/// Far below what the server or the host will queue.
const MOST_BYTES_IN_FLIGHT: usize = 8 << 20;
const READ_BYTES: usize = 256 << 10;

pub struct Generator<'a> {
    socket: TcpStream,
    ledger: Ledger<'a>,
    /// For each subject, all of a frame that comes before the payload.
    heads: Vec<String>,
    window: usize,
    incoming: BytesMut,
    outgoing: Vec<u8>,
    awaits_pong: bool,
}

impl<'a> Generator<'a> {
    /// Publishes events, a thousand in flight, and reads `priced.orders`.
    pub async fn publisher(server: &Server, input: &'a Input) -> Self {
        let window = (MOST_OUTPUTS_IN_FLIGHT / input.outputs).min(MOST_BYTES_IN_FLIGHT / input.bytes());
        Self::connect(server, input, "priced.orders", "", window).await
    }

    /// Sends requests, one at a time.
    pub async fn requester(server: &Server, input: &'a Input) -> Self {
        Self::connect(server, input, INBOX, &format!(" {INBOX}"), 1).await
    }

    async fn connect(server: &Server, input: &'a Input, outputs: &str, reply: &str, window: usize) -> Self {
        let socket = TcpStream::connect(server.address()).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let heads = input.subjects.iter().map(|subject| head(input, &format!("{subject}{reply}"))).collect();
        let outgoing = format!("CONNECT {{\"verbose\":false,\"headers\":true}}\r\nSUB {outputs} 1\r\n").into();
        let ledger = Ledger::new(input);
        let incoming = BytesMut::new();
        let mut generator = Self { socket, ledger, heads, window, incoming, outgoing, awaits_pong: false };
        generator.round_trip().await;
        generator
    }

    /// Keeps the window full for this long, waits for the last output, and returns how many events it sent.
    pub async fn run_for(&mut self, time: Duration) -> usize {
        let deadline = Instant::now() + time;
        self.run(|sent| if sent == 0 || Instant::now() < deadline { usize::MAX } else { 0 }).await
    }

    pub async fn run_events(&mut self, count: usize) {
        self.run(|sent| count - sent).await;
    }

    /// Reads all that the server has for us, so that a late repeat is noticed.
    pub async fn round_trip(&mut self) {
        self.outgoing.extend_from_slice(b"PING\r\n");
        self.awaits_pong = true;
        while self.awaits_pong {
            self.exchange().await;
        }
    }

    /// `wanted` says how many more events to send, given how many have been.
    async fn run(&mut self, wanted: impl Fn(usize) -> usize) -> usize {
        let before = self.ledger.issued();
        loop {
            for _ in 0..wanted(self.ledger.issued() - before).min(self.window - self.ledger.open()) {
                let number = self.ledger.issue();
                self.outgoing.extend_from_slice(self.heads[number % self.heads.len()].as_bytes());
                self.ledger.input.write_payload(number, &mut self.outgoing);
                self.outgoing.extend_from_slice(b"\r\n");
            }
            if self.ledger.open() == 0 {
                return self.ledger.issued() - before;
            }
            self.exchange().await;
        }
    }

    async fn exchange(&mut self) {
        self.socket.write_all(&self.outgoing).await.unwrap();
        self.outgoing.clear();
        self.incoming.reserve(READ_BYTES);
        let read = in_time("an output", self.socket.read_buf(&mut self.incoming)).await.unwrap();
        assert!(read > 0, "the server hung up");
        while let Some(length) = self.take_frame() {
            self.incoming.advance(length);
        }
    }

    /// Acts on the first frame and returns its length, if all of it has come.
    fn take_frame(&mut self) -> Option<usize> {
        let body = self.incoming.iter().position(|&byte| byte == b'\n')? + 1;
        let line = &self.incoming[..body - 2];
        let mut sizes = line.rsplit(|&byte| byte == b' ').map(parse_size);
        let (total, headers) = match &line[..4] {
            b"MSG " => (sizes.next()?, 0),
            b"HMSG" => (sizes.next()?, sizes.next()?),
            other => {
                match other {
                    b"PING" => self.outgoing.extend_from_slice(b"PONG\r\n"),
                    b"PONG" => self.awaits_pong = false,
                    b"INFO" => {}
                    _ => panic!("the server said {}", String::from_utf8_lossy(line)),
                }
                return Some(body);
            }
        };
        let frame = self.incoming.get(..body + total + 2)?;
        self.ledger.check(&frame[body + headers..body + total]);
        Some(frame.len())
    }
}

fn head(input: &Input, address: &str) -> String {
    if input.headers.is_empty() {
        return format!("PUB {address} {}\r\n", input.bytes());
    }
    let lines: String = input.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let block = format!("NATS/1.0\r\n{lines}\r\n");
    format!("HPUB {address} {} {}\r\n{block}", block.len(), block.len() + input.bytes())
}

fn parse_size(digits: &[u8]) -> usize {
    digits.iter().fold(0, |size, digit| size * 10 + usize::from(digit - b'0'))
}
