//! A message given on the command line.

use std::io::Read;

use sandpost_core::{event::Post, header::Header, subject};

#[derive(clap::Args)]
pub struct Message {
    /// The subject
    #[arg(value_parser = literal)]
    subject: String,
    /// The payload, or - to read it from standard input
    #[arg(allow_negative_numbers = true)]
    payload: Option<String>,
    /// A header; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME:VALUE", value_parser = header)]
    headers: Vec<Header>,
}

impl Message {
    pub fn read(self) -> std::io::Result<Post> {
        let mut payload = self.payload.unwrap_or_default().into_bytes();
        if payload == b"-" {
            payload.clear();
            std::io::stdin().read_to_end(&mut payload)?;
        }
        Ok(Post { subject: self.subject, headers: self.headers, payload: payload.into() })
    }
}

fn literal(text: &str) -> Result<String, subject::SubjectError> {
    subject::check_literal(text).map(|()| text.to_owned())
}

fn header(text: &str) -> Result<Header, String> {
    let (name, value) = text.split_once(':').ok_or("write a header as NAME:VALUE")?;
    let header = Header::new(name.trim(), value.trim());
    header.check_syntax().map(|()| header).map_err(|error| error.to_string())
}
