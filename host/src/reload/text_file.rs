//! A TOML file that someone typed: reading its text, and saying where in it a problem is.

use std::{
    fmt,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use sandpost_core::{manifest::Problem, text::one_line};

pub fn read_text(path: &Path, limit: usize) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    decode(bytes, limit)
}

pub fn decode(bytes: Vec<u8>, limit: usize) -> io::Result<String> {
    if bytes.len() > limit {
        return Err(io::Error::other(format!("it is larger than the limit of {} MiB", limit >> 20)));
    }
    let text =
        String::from_utf8(bytes).map_err(|error| io::Error::other(format!("it must be saved as UTF-8 ({error})")))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

#[derive(Debug)]
pub struct BadToml {
    pub path: PathBuf,
    pub text: String,
    pub problems: Vec<Problem>,
}

impl BadToml {
    /// Each problem with its place, quoting none of the file, which may hold config.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.problems
            .iter()
            .map(|problem| one_line(&format!("{}: {}", self.place(problem), problem.message)).into_owned())
    }

    /// `path:line:column`, or the path alone.
    pub fn place(&self, problem: &Problem) -> String {
        let Some(before) = problem.span.as_ref().and_then(|span| self.text.get(..span.start)) else {
            return self.path.display().to_string();
        };
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        format!("{}:{}:{column}", self.path.display(), before.matches('\n').count() + 1)
    }
}

/// One line for a log.
impl fmt::Display for BadToml {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.lines().collect::<Vec<_>>().join(" | "))
    }
}

impl std::error::Error for BadToml {}
