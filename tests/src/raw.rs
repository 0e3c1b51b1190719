//! Publishing over a bare socket, for what async-nats refuses to send.

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::{Server, in_time};

pub struct RawClient(BufReader<TcpStream>);

impl RawClient {
    pub async fn connect(server: &Server) -> Self {
        let mut client = Self(BufReader::new(TcpStream::connect(server.address()).await.unwrap()));
        client.send(b"CONNECT {\"verbose\":false,\"headers\":true}\r\n").await;
        client
    }

    /// Publishes with each of `header_lines` exactly as given, such as `b"Odd Name: caf\xe9"`.
    pub async fn publish(&mut self, subject: &str, header_lines: &[&[u8]], payload: &[u8]) {
        let headers = [&[b"NATS/1.0".as_slice()], header_lines, &[b"\r\n"]].concat().join(b"\r\n".as_slice());
        let control = format!("HPUB {subject} {} {}\r\n", headers.len(), headers.len() + payload.len());
        self.send(&[control.as_bytes(), &headers, payload, b"\r\n"].concat()).await;
    }

    /// Writes protocol bytes, and waits until the server has read them.
    pub async fn send(&mut self, bytes: &[u8]) {
        self.0.write_all(&[bytes, b"PING\r\n"].concat()).await.unwrap();
        let mut line = String::new();
        while line != "PONG\r\n" {
            line.clear();
            in_time("the server's PONG", self.0.read_line(&mut line)).await.unwrap();
            assert!(!line.is_empty() && !line.starts_with("-ERR"), "the server refused: {line}");
        }
    }
}
