//! The host's modules import only downwards, in the order of the table in `docs/architecture.md`.

use std::fs;
use std::path::{Path, PathBuf};

use sandpost_tests::repository;

/// Each of the host's top-level modules, with the number of its row.
fn layers() -> Vec<(String, usize)> {
    let page = fs::read_to_string(repository().join("docs/architecture.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with("The code")).unwrap();
    let mut layers = Vec::new();
    for (row, line) in section.lines().filter(|line| line.starts_with("| `")).enumerate() {
        let paths = line.split('|').nth(1).unwrap().split('`').skip(1).step_by(2);
        layers.extend(paths.map(|path| (path.trim_end_matches('/').trim_end_matches(".rs").to_owned(), row)));
    }
    layers
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().is_some_and(|it| it == "rs").then(|| path.to_owned())),
    }
}

/// The first name of each path that begins with `crate::`, also within braces.
fn imports(source: &str) -> Vec<String> {
    let name = |text: &str| text.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    let mut names = Vec::new();
    for rest in source.split("crate::").skip(1) {
        names.push(name(rest));
        let mut depth = 0;
        for (at, character) in rest.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (..=0, _) => break,
                (1, '{' | ',') => names.push(name(&rest[at + 1..])),
                _ => {}
            }
        }
    }
    names.retain(|name: &String| !name.is_empty());
    names
}

#[test]
fn imports_are_read_in_every_form() {
    let source = "use crate::a::B; use crate::{\n c::{D, e},\n f,\n}; fn g() { crate::h::i(j, k) }";
    assert_eq!(imports(source), ["a", "c", "f", "h"]);
}

#[test]
fn no_import_runs_upwards() {
    let layers = layers();
    let row = |module: &str| layers.iter().find(|(name, _)| name == module).map(|(_, row)| *row);
    let root = repository().join("host/src");
    let mut upwards = Vec::new();
    for file in files_under(&root).into_iter().filter(|file| !file.ends_with("src/main.rs")) {
        let relative = file.strip_prefix(&root).unwrap();
        let module = relative.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        let own = row(module).unwrap_or_else(|| panic!("docs/architecture.md does not list `{module}`"));
        for import in imports(&fs::read_to_string(&file).unwrap()) {
            if row(&import).is_none_or(|theirs| theirs > own) {
                upwards.push(format!("{} imports {import}", relative.display()));
            }
        }
    }
    assert_eq!(upwards, [""; 0]);
}
