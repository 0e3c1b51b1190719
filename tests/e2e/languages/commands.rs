//! What `init`, `new` and `build` do when things are not as they would like.

use std::fs;

use sandpost_tests::Project;
use serde_json::Value;

use super::workshop::Workshop;

#[tokio::test]
async fn init_names_the_project_after_its_folder_and_overwrites_nothing() {
    let project = Project::new("# mine");
    project.sandpost(&["init", "apps/My shop!"]).output().await.exits(0);
    let read = |file: &str| fs::read_to_string(project.path(file)).unwrap();
    let manifest = read("apps/My shop!/sandpost.toml");
    assert!(manifest.starts_with("#:schema ./sandpost.schema.json\n") && manifest.contains("name = \"My-shop\""));
    let schema: Value = serde_json::from_str(&read("apps/My shop!/sandpost.schema.json")).unwrap();
    assert!(schema["properties"]["route"].is_object());
    project.sandpost(&["check", "--manifest", "apps/My shop!/sandpost.toml"]).output().await.exits(0);

    project.sandpost(&["init"]).output().await.exits(1);
    assert_eq!(read("sandpost.toml"), "# mine");
}

#[tokio::test]
async fn new_keeps_the_manifest_as_written_and_needs_none_of_its_variables() {
    let manifest = "name='shop' # ours\nplugins = 'code'\nnats.token = '${UNSET}'\n\
        route.old = { subject = 'a', handler = 'old' }\n# the end";
    let project = Project::new(manifest);
    project.sandpost(&["new", "fresh", "--lang", "c"]).output().await.exits(0);
    let after = fs::read_to_string(project.path("sandpost.toml")).unwrap();
    assert!(after.starts_with(manifest) && after.ends_with("emits = [\"fresh.out\"]\n"), "{after}");
    assert!(project.path("code/fresh/handler.c").is_file() && project.path("tests/fresh.toml").is_file());
}

#[tokio::test]
async fn new_changes_nothing_if_it_cannot_do_everything() {
    let manifest = "name = 'shop'\nroute = { old = { subject = 'a', handler = 'built' } }\n";
    let project = Project::new(manifest).with("built", "");
    let refusals =
        [("old", 1, "has a route"), ("built", 1, "built.wasm"), ("a", 1, "[route.NAME]"), ("../a", 2, "a-z")];
    for (name, code, words) in refusals {
        let output = project.sandpost(&["new", name, "--lang", "go"]).output().await.exits(code);
        assert!(output.stderr.contains(words), "{output:?}");
    }
    assert_eq!(fs::read_to_string(project.path("sandpost.toml")).unwrap(), manifest);
    assert_eq!(fs::read_dir(project.path("plugins")).unwrap().count(), 1);
}

#[tokio::test]
async fn a_missing_tool_gets_the_command_that_installs_it() {
    let workshop = Workshop::init().await;
    let commands =
        [("rust", "rustup"), ("python", "pip install"), ("js", "install npm"), ("go", "go.dev"), ("c", "lld")];
    for (language, command) in commands {
        workshop.add(language, language, &[]).await;
        let build =
            workshop.project.sandpost(&["build", language]).env("PATH", "/nowhere").env("WASI_SDK_PATH", "/nowhere");
        let output = build.output().await.exits(1);
        assert!(output.stderr.contains("not installed") && output.stderr.contains(command), "{output:?}");
    }
}

#[tokio::test]
async fn a_failed_build_leaves_the_old_module_and_spares_the_other_plugins() {
    let workshop = Workshop::init().await;
    workshop.add("a", "c", &[]).await;
    workshop.add("b", "c", &[]).await;
    workshop.build(&["a"]).await.exits(0);
    let module = |name: &str| fs::read(workshop.project.path(&format!("plugins/{name}.wasm"))).ok();
    let old = module("a");
    assert!(old.is_some() && module("b").is_none());

    // As in a fresh clone, the SDK is not there.
    fs::remove_dir_all(workshop.project.path("plugins/.sandpost")).unwrap();
    workshop.project.write("plugins/a/handler.c", "misspelt");
    let output = workshop.build(&[]).await.exits(1);
    assert!(output.stderr.contains("misspelt") && !output.stderr.contains("not installed"), "{output:?}");
    assert!(module("a") == old && module("b").is_some());

    let output = workshop.build(&["z"]).await.exits(1);
    assert!(output.stderr.contains("[a, b]"), "{output:?}");
}
