//! A Sandpost project and the way to run it, as data.

use std::fmt::Display;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use sandpost_tests::{Project, example, guest, repository};

/// Stands for the mock's origin in a manifest.
pub const MOCK: &str = "<mock>";

#[derive(Clone, Copy, PartialEq)]
pub enum Module {
    /// `plugins/NAME.wasm`.
    Example(&'static str),
    /// `tests/guests/workload`.
    Workload,
    /// `plugins/price.wasm` under a hash of its own, so that it shares no compiled code.
    Variant(usize),
}

pub const PRICE: Module = Module::Example("price");

impl Module {
    pub fn bytes(self) -> Vec<u8> {
        match self {
            Self::Example(name) => example(name),
            Self::Workload => guest("workload"),
            // A custom section: its id, its size, and a name of eight bytes.
            Self::Variant(number) => [PRICE.bytes(), vec![0, 9, 8], format!("{number:08}").into()].concat(),
        }
    }
}

#[derive(Clone, Default)]
pub struct Setup {
    /// The keys of `[route.main]`, beside its subject and `emits`.
    route: String,
    /// Other tables of the manifest.
    tables: String,
    modules: Vec<(String, Module)>,
    pub cores: Option<usize>,
    pub admin: bool,
    pub tracing: bool,
    /// Starts with an empty compile cache.
    pub cold: bool,
    /// Another build of the host than the usual one.
    pub binary: Option<PathBuf>,
}

impl Setup {
    /// A core route with no handler yet.
    pub fn core() -> Self {
        Self::default().key("delivery = 'core'")
    }

    /// A durable route with no handler yet.
    pub fn durable() -> Self {
        Self::default().key("start = 'all'")
    }

    /// Makes `module` the route's handler, named `job`, with these keys under `[plugin.job]`.
    pub fn handler(self, module: Module, keys: &str) -> Self {
        self.key("handler = 'job'").plugin("job", module, keys)
    }

    pub fn workload(self, config: &str) -> Self {
        self.handler(Module::Workload, &format!("config = {{ {config} }}"))
    }

    /// The workload, with an HTTP call to this path of the mock.
    pub fn calling_mock(self, path: &str) -> Self {
        self.handler(Module::Workload, &format!("config.url = '{MOCK}{path}'\nallow.http = ['{MOCK}']"))
    }

    pub fn on_cores(self, count: usize) -> Self {
        Self { cores: Some(count), ..self }
    }

    pub fn with_admin(self) -> Self {
        Self { admin: true, ..self }
    }

    pub fn with_tracing(self) -> Self {
        Self { tracing: true, ..self }
    }

    pub fn cold(self) -> Self {
        Self { cold: true, ..self }
    }

    pub fn plugin(mut self, name: &str, module: Module, keys: &str) -> Self {
        self.modules.push((name.into(), module));
        if keys.is_empty() { self } else { self.table(format_args!("[plugin.{name}]\n{keys}")) }
    }

    /// Adds a line to `[route.main]`.
    pub fn key(mut self, line: impl Display) -> Self {
        self.route += &format!("{line}\n");
        self
    }

    pub fn table(mut self, text: impl Display) -> Self {
        self.tables += &format!("{text}\n");
        self
    }

    pub fn manifest(&self, subject: &str) -> String {
        let Self { route, tables, .. } = self;
        format!("name = 'bench'\n[route.main]\nsubject = '{subject}'\nemits = ['priced.orders']\n{route}{tables}")
    }

    pub fn project(&self, manifest: &str) -> Project {
        let install = |project: Project, (name, module): &(String, Module)| project.with(name, module.bytes());
        self.modules.iter().fold(Project::new(manifest), install)
    }

    /// Examples in other languages need toolchains that may not be there.
    pub fn check_modules(&self) -> Result<()> {
        for (_, module) in &self.modules {
            if let Module::Example(name) = module {
                let file = format!("plugins/{name}.wasm");
                ensure!(repository().join(&file).exists(), "{file} has not been built");
            }
        }
        Ok(())
    }
}
