//! Finds plugins' sources and builds them, each with its own language's tools.

mod c;
mod carried;
mod go;
mod javascript;
mod python;
mod rust;
mod tool;

use std::{
    ffi::OsStr,
    fs::{self, File},
    io,
    path::{self, Path, PathBuf},
    process::ExitStatus,
};

use sandpost_core::route::Role;

pub use self::carried::{Template, unpack_sdk};

/// In the plugins folder, beside the sources: the SDKs, and whatever builds leave behind. It can always be deleted.
const HOME: &str = ".sandpost";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Language {
    Rust,
    #[value(alias = "py")]
    Python,
    #[value(alias = "javascript")]
    Js,
    #[value(alias = "typescript")]
    Ts,
    Go,
    C,
}

impl Language {
    /// Rust is known by a Cargo.toml that makes a `cdylib`, and the others by a file that is named after the plugin's role.
    fn of(folder: &Path) -> Option<Self> {
        if fs::read_to_string(folder.join("Cargo.toml")).is_ok_and(|manifest| manifest.contains("cdylib")) {
            return Some(Self::Rust);
        }
        [Self::Python, Self::Ts, Self::Js, Self::Go, Self::C].into_iter().find(|it| !it.roles(folder).is_empty())
    }

    fn roles(self, folder: &Path) -> Vec<Role> {
        let roles = [Role::Handler, Role::Interceptor].into_iter();
        roles.filter(|role| folder.join(self.file_for(*role)).is_file()).collect()
    }

    fn file_for(self, role: Role) -> String {
        format!("{}.{}", role.as_str(), self.extension())
    }

    fn extension(self) -> &'static str {
        match self {
            Self::Rust => "rs",
            Self::Python => "py",
            Self::Js => "js",
            Self::Ts => "ts",
            Self::Go => "go",
            Self::C => "c",
        }
    }

    /// The name of its folder of templates.
    fn name(self) -> &'static str {
        match self {
            Self::Rust => "rust",
            Self::Python => "python",
            other => other.extension(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum BuildError {
    #[error("{tool} is not installed; get it with: {install}")]
    Missing { tool: &'static str, install: &'static str },
    #[error("{tool} failed ({status})")]
    Failed { tool: &'static str, status: ExitStatus },
    #[error("cargo built no module; set `crate-type = [\"cdylib\"]` under `[lib]` in Cargo.toml")]
    NoModule,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A folder that holds one plugin's source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub name: String,
    pub folder: PathBuf,
    language: Language,
}

/// Sorted by name. A folder that holds no plugin, such as a shared library's, is left out.
pub fn sources(plugins_folder: &Path) -> io::Result<Vec<Source>> {
    let mut sources = Vec::new();
    for entry in fs::read_dir(plugins_folder).map_err(about(plugins_folder))? {
        let entry = entry?;
        let folder = entry.path();
        let name = entry.file_name().to_string_lossy().into_owned();
        if let Some(language) = Language::of(&folder).filter(|_| !name.starts_with('.')) {
            sources.push(Source { name, folder, language });
        }
    }
    sources.sort_by(|left, right| left.name.cmp(&right.name));
    Ok(sources)
}

impl Source {
    /// The file that `build` makes.
    pub fn module(&self) -> PathBuf {
        self.folder.with_added_extension("wasm")
    }

    /// Blocks. The tools' output goes to standard error, and the module is replaced only if they succeed.
    pub fn build(&self) -> Result<(), BuildError> {
        let folder = path::absolute(&self.folder)?;
        let plugins_folder = folder.parent().expect("a source is in the plugins folder");
        let sdks = unpack_sdk(plugins_folder, self.language)?;
        let scratch = sdks.join("build").join(&self.name);
        let _one_at_a_time = lock(&scratch)?;
        let roles = self.language.roles(&folder);
        let output = scratch.join("module");
        let job = Job { folder, roles, sdks, scratch, output };
        match self.language {
            Language::Rust => rust::build(&job),
            Language::Python => python::build(&job),
            Language::Js | Language::Ts => javascript::build(&job, self.language),
            Language::Go => go::build(&job),
            Language::C => c::build(&job),
        }?;
        Ok(fs::rename(&job.output, self.module()).map_err(about(&self.module()))?)
    }
}

/// One build. Its paths are absolute, because tools run in the source's folder.
struct Job {
    folder: PathBuf,
    roles: Vec<Role>,
    sdks: PathBuf,
    /// A folder for this plugin's intermediate files, kept between builds.
    scratch: PathBuf,
    output: PathBuf,
}

impl Job {
    /// Writes a WIT folder whose one world has the plugin's roles, and these further `imports` from these `packages`.
    fn write_world(&self, imports: &str, packages: &str) -> io::Result<PathBuf> {
        let wit = self.scratch.join("wit");
        for file in ["plugin.wit", "capabilities.wit"] {
            carried::write(&wit.join("deps/sandpost").join(file), &fs::read(self.sdks.join("wit").join(file))?)?;
        }
        let include = |role: &Role| format!("include sandpost:plugin/{}-plugin@0.1.0; ", role.as_str());
        let roles: String = self.roles.iter().map(include).collect();
        fs::write(
            wit.join("world.wit"),
            format!("package local:build;\nworld plugin {{ {roles}{imports} }}\n{packages}"),
        )?;
        Ok(wit)
    }

    /// Runs `install`, unless `into` exists and the package `lists` are unchanged since the last successful install.
    fn install_once(
        &self,
        lists: &[&str],
        into: &Path,
        install: impl FnOnce() -> Result<(), BuildError>,
    ) -> Result<(), BuildError> {
        let stamp = self.scratch.join("installed");
        let read = |list: &&str| fs::read(self.folder.join(list)).unwrap_or_default();
        let contents = || lists.iter().flat_map(read).collect::<Vec<u8>>();
        if into.is_dir() && fs::read(&stamp).is_ok_and(|installed| installed == contents()) {
            return Ok(());
        }
        fs::write(&stamp, "unfinished")?;
        install()?;
        // Read again, since an installer may write its lock file.
        Ok(fs::write(&stamp, contents())?)
    }
}

/// Whether builds, test runners or editors write this path by themselves, so that its change calls for no rebuild.
pub fn is_build_output(path: &Path) -> bool {
    const FOLDERS: [&str; 7] =
        [HOME, "node_modules", "__pycache__", ".venv", ".mypy_cache", ".pytest_cache", ".ruff_cache"];
    const ENDINGS: [&str; 7] = [".wasm", "Cargo.lock", "package-lock.json", "go.sum", ".swp", ".tmp", "~"];
    let is_output_folder = |folder: &Path| match folder.file_name().and_then(OsStr::to_str) {
        // The whole project may lie under a folder named `target`, so only a plugin crate's own counts.
        Some("target") => folder.ancestors().skip(1).take(2).any(|above| above.join(HOME).is_dir()),
        name => name.is_some_and(|name| FOLDERS.contains(&name)),
    };
    ENDINGS.iter().any(|ending| path.to_string_lossy().ends_with(ending)) || path.ancestors().any(is_output_folder)
}

/// Makes the folder, and waits until no other process is working in it.
fn lock(folder: &Path) -> io::Result<File> {
    let file = fs::create_dir_all(folder).and_then(|()| File::create(folder.join("lock"))).map_err(about(folder))?;
    file.lock()?;
    Ok(file)
}

/// Adds the path to an error.
pub fn about(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_builds_write_is_output_and_sources_are_not_even_under_a_folder_named_target() {
        let scratch = tempfile::tempdir().unwrap();
        let plugins = scratch.path().join("target/shop/plugins");
        fs::create_dir_all(plugins.join(HOME)).unwrap();
        for output in ["a.wasm", ".sandpost/go/go.mod", "a/node_modules/b/c.js", "a/target/x", "a/Cargo.lock"] {
            assert!(is_build_output(&plugins.join(output)), "{output}");
        }
        for source in ["a/handler.py", "a/package.json", "a/src/lib.rs", "a/src/deep/target/mod.rs"] {
            assert!(!is_build_output(&plugins.join(source)), "{source}");
        }
    }
}
