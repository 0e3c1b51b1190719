//! Builds a JavaScript or TypeScript plugin: esbuild bundles it, and componentize-qjs embeds it in QuickJS.
//!
//! QuickJS frees memory as it goes. StarlingMonkey, the other engine on offer, grows by a payload with every call.

use std::{env, fs, io, path::Path};

use sandpost_core::route::Role;

use super::{BuildError, Job, Language, tool::Tool};

const INSTALL: &str = "npm install --global componentize-qjs@0.5.0 esbuild";
const ESBUILD: Tool = Tool { name: "esbuild", install: INSTALL };
const COMPONENTIZE: Tool = Tool { name: "componentize-qjs", install: INSTALL };
const NPM: Tool = Tool { name: "npm", install: "apt install npm (or see https://nodejs.org/en/download)" };

/// What the SDK's runtime calls.
const WASI_IMPORTS: &str = "import wasi:random/random@0.2.12; import wasi:cli/exit@0.2.12;";

pub fn build(job: &Job, language: Language) -> Result<(), BuildError> {
    let packages = job.folder.join("node_modules");
    if job.folder.join("package.json").is_file() {
        job.install_once(&["package.json", "package-lock.json"], &packages, || {
            // The SDK must stay a link, or the unit tests would go on using an old copy.
            NPM.run(job, |npm| npm.args(["install", "--no-audit", "--no-fund", "--install-links=false"]))
        })?;
    }
    // A plugin may have the tools among its own packages.
    let inherited = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([packages.join(".bin")].into_iter().chain(env::split_paths(&inherited)));
    let path = path.map_err(io::Error::other)?;

    let entry = job.scratch.join("entry.js");
    let bundle = job.scratch.join("bundle.js");
    fs::write(&entry, entry_source(job, language))?;
    ESBUILD.run(job, |esbuild| {
        esbuild.env("PATH", &path).arg(&entry).arg(format!("--outfile={}", bundle.display()));
        esbuild.args(["--bundle", "--format=esm", "--target=es2024", "--log-level=warning"]);
        esbuild.args(["--external:sandpost:*", "--external:wasi:*"]);
        esbuild.arg(format!("--alias:sandpost={}", job.sdks.join("js/src/index.js").display()))
    })?;
    let wit = job.write_world(WASI_IMPORTS, &fs::read_to_string(job.sdks.join("js/src/runtime/wasi.wit"))?)?;
    let progress = COMPONENTIZE.read(job, |command| {
        command.env("PATH", &path).args(["--sync", "--wit"]).arg(&wit).arg("--module-root").arg(&job.scratch);
        command.arg("--js").arg(&bundle).arg("--output").arg(&job.output)
    });
    progress.map(drop)
}

fn entry_source(job: &Job, language: Language) -> String {
    let quoted = |path: &Path| serde_json::Value::from(path.to_string_lossy()).to_string();
    let runtime = |file| quoted(&job.sdks.join("js/src/runtime").join(file));
    let mut source = format!("import {};\nimport * as sdk from {};\n", runtime("globals.js"), runtime("exports.js"));
    for &role in &job.roles {
        let name = role.as_str();
        let file = quoted(&job.folder.join(language.file_for(role)));
        let wrap = if role == Role::Handler { "exportHandler" } else { "exportInterceptor" };
        source += &format!("import * as {name}Module from {file};\nexport const {name} = sdk.{wrap}({name}Module);\n");
    }
    source
}
