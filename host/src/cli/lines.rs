//! The JSON lines that `pipe` and `diff` read.

use std::io::{self, BufRead, BufReader, Read};

use sandpost_core::{event::Post, line::Line, output::check_size};

use crate::adapters::memory::MAX_PAYLOAD;

/// Room for the largest message, however it is escaped.
const MAX_LINE_BYTES: usize = 8 * MAX_PAYLOAD;

/// Reads messages from JSON lines.
pub struct Lines<R> {
    input: BufReader<R>,
    pub number: usize,
}

impl<R: Read> Lines<R> {
    pub fn new(input: R) -> Self {
        Self { input: BufReader::with_capacity(64 << 10, input), number: 0 }
    }

    /// The next line that is not blank, as a message or as what is wrong with it.
    pub fn next(&mut self) -> io::Result<Option<Result<Post, String>>> {
        let mut bytes = Vec::new();
        while (&mut self.input).take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut bytes)? > 0 {
            self.number += 1;
            if bytes.len() == MAX_LINE_BYTES && !bytes.ends_with(b"\n") {
                self.input.skip_until(b'\n')?;
                return Ok(Some(Err(format!("it is longer than the limit of {} MiB", MAX_LINE_BYTES >> 20))));
            }
            match str::from_utf8(&bytes).map(|text| text.trim_start_matches('\u{feff}').trim()) {
                Ok("") => bytes.clear(),
                Ok(text) => return Ok(Some(parse(text))),
                Err(error) => return Ok(Some(Err(format!("it must be UTF-8 ({error})")))),
            }
        }
        Ok(None)
    }

    pub fn would_block(&self) -> bool {
        !self.input.buffer().contains(&b'\n')
    }
}

fn parse(text: &str) -> Result<Post, String> {
    let line: Line = serde_json::from_str(text).map_err(|error| {
        let why =
            sandpost_core::text::one_line(&error.to_string().replace(" at line 1 column", " at column")).into_owned();
        let hint = if error.is_syntax() { sandpost_core::text::typography_hint(text) } else { "" };
        format!("{why}{hint}; a line looks like {{\"subject\": \"orders.created\", \"data\": {{…}}}}")
    })?;
    let post = Post::try_from(line)?;
    check_size(&post, MAX_PAYLOAD).map_err(|error| error.to_string())?;
    Ok(post)
}
