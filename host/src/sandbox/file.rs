//! Works out what a file in the plugins folder is, and makes a component of it if it can be one.

use std::borrow::Cow;

use bytesize::ByteSize;
use sandpost_core::{route::Role, text::quoted};
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
};
use wasmparser::{Parser, Payload};
use wit_component::{ComponentEncoder, StringEncoding};

use super::proposals;
use crate::observe::panics::Panic;

pub const MAX_MODULE_BYTES: u64 = 128 << 20;

/// A module that ends with more code than this has been cut short: nobody writes so much by hand, and a compiler would
/// have put a data section after it.
const COMPILED_CODE_BYTES: usize = 4096;

const WIT: [(&str, &str); 2] = [
    ("plugin.wit", include_str!("../../wit/plugin.wit")),
    ("capabilities.wit", include_str!("../../wit/capabilities.wit")),
];

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("the file is empty; if it is being written, write it elsewhere and rename it into place")]
    Empty,
    #[error("the file is larger than the limit of {} MiB", MAX_MODULE_BYTES >> 20)]
    TooLarge,
    #[error("the file is {0}, not WebAssembly; {1}")]
    NotWasm(&'static str, &'static str),
    #[error("the file is cut short or corrupt ({0}); build or copy it again")]
    Damaged(String),
    #[error(
        "it is a WASI command with a `main`, not a plugin; build it as a library that exports a handler, with a Sandpost SDK"
    )]
    Command,
    #[error(
        "it exports neither `{}` nor `{}`; build it with a Sandpost SDK",
        interface(Role::Handler),
        interface(Role::Interceptor)
    )]
    NoExport,
    #[error("it uses {0}, and this release has `sandpost:plugin@0.1.0`; build it against that")]
    OtherVersion(String),
    #[error("it imports {0} from WASI 0.3; build it for WASI 0.2")]
    Wasi3(String),
    #[error("it is a core module that does not fit the plugin interface ({0}); build it with a Sandpost SDK")]
    Unwrappable(String),
    #[error("it does not fit the host ({0}); a plugin may import only WASI 0.2 and `sandpost:plugin`")]
    Unlinkable(String),
    #[error("it uses the WebAssembly proposal for {0}, which the host does not support; {1}")]
    Proposal(String, &'static str),
    #[error("{0}")]
    Panicked(#[from] Panic),
    #[error("it starts with {0} of memory, which is more than its limit; raise `memory`")]
    StartsTooLarge(ByteSize),
    #[error("{0:#}")]
    Engine(wasmtime::Error),
}

impl From<wasmtime::Error> for LoadError {
    fn from(error: wasmtime::Error) -> Self {
        Self::Engine(error)
    }
}

pub fn interface(role: Role) -> String {
    format!("sandpost:plugin/{}@0.1.0", role.as_str())
}

pub struct Prepared<'a> {
    pub component: Cow<'a, [u8]>,
    pub roles: Vec<Role>,
}

pub fn prepare(bytes: &[u8]) -> Result<Prepared<'_>, LoadError> {
    check_magic(bytes)?;
    let outline = Outline::read(bytes).map_err(|error| LoadError::Damaged(error.to_string()))?;
    let roles = outline.roles()?;
    let component = if Parser::is_component(bytes) { bytes.into() } else { wrap(bytes, &outline, &roles)?.into() };
    Ok(Prepared { component, roles })
}

fn check_magic(bytes: &[u8]) -> Result<(), LoadError> {
    const BUILD: &str = "build it for a WebAssembly target, as `sandpost build` does";
    let (what, fix) = match bytes {
        [] => return Err(LoadError::Empty),
        _ if b"\0asm".starts_with(&bytes[..bytes.len().min(4)]) => return Ok(()),
        [0x7f, b'E', b'L', b'F', ..] | [0xcf, 0xfa, 0xed, 0xfe, ..] | [b'M', b'Z', ..] => ("native code", BUILD),
        [0x1f, 0x8b, ..] | [b'P', b'K', ..] => ("a compressed archive", "unpack it"),
        _ if bytes.starts_with(b"version https://git-lfs") => ("a Git LFS pointer", "run `git lfs pull`"),
        _ if matches!(bytes.trim_ascii_start(), [b'(', ..] | [b';', b';', ..]) => {
            ("text that looks like WAT", "assemble it with `wasm-tools parse`")
        }
        _ if str::from_utf8(bytes).is_ok() => ("text", BUILD),
        _ => ("of an unknown kind", BUILD),
    };
    Err(LoadError::NotWasm(what, fix))
}

/// The top level of a module or component, read without compiling it.
#[derive(Default)]
struct Outline<'a> {
    imports: Vec<&'a str>,
    exports: Vec<&'a str>,
    has_wit: bool,
    /// Such a module keeps its objects in the GC heap, and may well have no data.
    has_gc_types: bool,
    /// The size of the code section, if nothing follows it.
    final_code_bytes: usize,
}

impl<'a> Outline<'a> {
    fn read(bytes: &'a [u8]) -> wasmparser::Result<Self> {
        let mut outline = Self::default();
        let mut depth = 0;
        for payload in Parser::new(0).parse_all(bytes) {
            match payload? {
                Payload::Version { .. } => depth += 1,
                Payload::End(_) => depth -= 1,
                _ if depth > 1 => {}
                Payload::TypeSection(section) => {
                    outline.has_gc_types = section.into_iter_err_on_gc_types().any(|it| it.is_err());
                }
                Payload::ImportSection(section) => {
                    for import in section.into_imports() {
                        outline.imports.push(import?.module);
                    }
                }
                Payload::ExportSection(section) => {
                    for export in section {
                        outline.exports.push(export?.name);
                    }
                }
                Payload::ComponentImportSection(section) => {
                    for import in section {
                        outline.imports.push(import?.name.name);
                    }
                }
                Payload::ComponentExportSection(section) => {
                    for export in section {
                        outline.exports.push(export?.name.name);
                    }
                }
                Payload::CustomSection(section) => outline.has_wit |= section.name().starts_with("component-type"),
                Payload::CodeSectionStart { range, .. } if range.end == bytes.len() => {
                    outline.final_code_bytes = range.len()
                }
                _ => {}
            }
        }
        Ok(outline)
    }

    fn roles(&self) -> Result<Vec<Role>, LoadError> {
        let exports = |name: &str| self.exports.iter().any(|export| export.split('#').next() == Some(name));
        let roles: Vec<_> =
            [Role::Handler, Role::Interceptor].into_iter().filter(|role| exports(&interface(*role))).collect();
        let mut names = self.imports.iter().chain(&self.exports);
        if let Some(name) = names.find(|name| name.starts_with("sandpost:plugin/") && !name.contains("@0.1.0")) {
            Err(LoadError::OtherVersion(quoted(name)))
        } else if let Some(name) = self.imports.iter().find(|name| name.starts_with("wasi:") && name.contains("@0.3")) {
            Err(LoadError::Wasi3(quoted(name)))
        } else if !roles.is_empty() {
            Ok(roles)
        } else if self.exports.iter().any(|name| *name == "_start" || name.starts_with("wasi:cli/run")) {
            Err(LoadError::Command)
        } else {
            Err(LoadError::NoExport)
        }
    }
}

/// Makes a component of a core module, adding our WIT if its toolchain did not, and an adapter if it uses WASI 0.1.
fn wrap(module: &[u8], outline: &Outline<'_>, roles: &[Role]) -> Result<Vec<u8>, LoadError> {
    if !outline.has_wit && !outline.has_gc_types && outline.final_code_bytes > COMPILED_CODE_BYTES {
        return Err(LoadError::Damaged("it ends before its data".into()));
    }
    let encode = || {
        let mut module = module.to_vec();
        if !outline.has_wit {
            let mut sources = wit_parser::SourceMap::new();
            let mut wit = wit_parser::Resolve::new();
            for (name, text) in WIT {
                sources.push_str(name, text);
            }
            let package = wit.push_group(sources.parse().map_err(|(_, error)| error)?)?;
            for role in roles {
                let world = wit.select_world(&[package], Some(&format!("{}-plugin", role.as_str())))?;
                wit_component::embed_component_metadata(&mut module, &wit, world, StringEncoding::UTF8)?;
            }
        }
        let mut encoder = ComponentEncoder::default().module(&module)?;
        if outline.imports.contains(&WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME) {
            encoder = encoder.adapter(WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER)?;
        }
        encoder.encode()
    };
    encode()
        .map_err(|error| proposals::diagnose(module).unwrap_or_else(|| LoadError::Unwrappable(format!("{error:#}"))))
}
