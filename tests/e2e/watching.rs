//! The ways in which a file can change, and the ways in which it only seems to.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::time::{SystemTime, UNIX_EPOCH};

use sandpost_tests::{Rig, Signal, until};

use crate::cast::{event, version};
use crate::reload::{MANIFEST, rescan, rig, serving};

async fn wait_for_version(rig: &Rig, number: usize) {
    // While its folder is gone, nobody may answer.
    let answer = async || rig.bus.client.request("ask", "".into()).await.ok().map(Into::into);
    let mark = format!("version-{number:04}");
    let is_new = |answer: sandpost_tests::Message| answer.header("Version") == Some(&mark);
    until(&mark, async || answer().await.is_some_and(is_new)).await;
}

async fn wait_for_route(rig: &Rig, subject: &str) {
    until(subject, async || rig.bus.try_request(event(subject)).await.is_ok()).await;
}

#[tokio::test]
async fn rename_on_save_reloads_time_after_time() {
    let rig = rig().await;
    let _host = rig.run().await;
    let save = |name: &str, contents: &[u8]| {
        let [path, draft, backup] = ["", ".swp", "~"].map(|suffix| rig.project.path(&format!("{name}{suffix}")));
        fs::write(&draft, contents).unwrap();
        fs::rename(&path, &backup).unwrap();
        fs::rename(draft, path).unwrap();
        fs::remove_file(backup).unwrap();
    };
    for number in 1..=3 {
        save("plugins/v.wasm", &version(number));
        wait_for_version(&rig, number).await;
        save("sandpost.toml", MANIFEST.replace("subject = 'beacon'", &format!("subject = 'b{number}'")).as_bytes());
        wait_for_route(&rig, &format!("b{number}")).await;
    }
}

#[tokio::test]
async fn a_module_written_in_place_loads_once_it_is_whole() {
    let rig = rig().await;
    let (host, module) = (rig.run().await, version(1));
    let (head, tail) = module.split_at(module.len() / 2);
    let mut file = File::create(rig.project.path("plugins/v.wasm")).unwrap();
    file.write_all(head).unwrap();
    host.wait_for_log(&["refused plugin", "plugin=v"]).await;
    assert_eq!(serving(&rig).await, 0);
    file.write_all(tail).unwrap();
    wait_for_version(&rig, 1).await;
}

#[tokio::test]
async fn a_recreated_folder_reloads_and_is_watched_again() {
    let rig = rig().await;
    let host = rig.run().await;
    fs::remove_dir_all(rig.project.path("plugins")).unwrap();
    host.wait_for_log(&["removed plugin", "plugin=v"]).await;
    for number in 1..=2 {
        rig.project.install("v", version(number));
        wait_for_version(&rig, number).await;
    }
}

/// Publishes a generation of files as the kubelet does: into a new folder, then by renaming a link over `..data`.
fn mount(rig: &Rig, folder: &str, generation: usize, name: &str, contents: &[u8]) {
    let (target, path) = (format!("..{generation}"), |name: &str| rig.project.path(&format!("{folder}/{name}")));
    rig.project.write(&format!("{folder}/{target}/{name}"), contents);
    File::open(path(&format!("{target}/{name}"))).unwrap().set_modified(UNIX_EPOCH).unwrap();
    symlink(&target, path("..data_tmp")).unwrap();
    fs::rename(path("..data_tmp"), path("..data")).unwrap();
    if generation == 0 {
        fs::remove_file(path(name)).unwrap();
        symlink(format!("..data/{name}"), path(name)).unwrap();
    } else {
        fs::remove_dir_all(path(&format!("..{}", generation - 1))).unwrap();
    }
}

#[tokio::test]
async fn a_kubernetes_symlink_swap_with_equal_size_and_time_reloads() {
    let rig = rig().await;
    let manifest = |number| MANIFEST.replace("subject = 'beacon'", &format!("subject = 'b{number}'"));
    mount(&rig, "plugins", 0, "v.wasm", &version(0));
    mount(&rig, ".", 0, "sandpost.toml", manifest(0).as_bytes());
    let _host = rig.run().await;
    for number in 1..=2 {
        mount(&rig, "plugins", number, "v.wasm", &version(number));
        wait_for_version(&rig, number).await;
        mount(&rig, ".", number, "sandpost.toml", manifest(number).as_bytes());
        wait_for_route(&rig, &format!("b{number}")).await;
    }
}

/// Overwrites `v` through a hard link in an unwatched folder, keeping its size and time.
fn change_without_a_file_event(rig: &Rig, link: &std::path::Path, number: usize) {
    let modified = rig.project.path("plugins/v.wasm").metadata().unwrap().modified().unwrap();
    let mut file = File::options().write(true).open(link).unwrap();
    file.write_all(&version(number)).unwrap();
    file.set_modified(modified).unwrap();
}

#[tokio::test]
async fn a_change_that_raises_no_file_event_reloads_by_itself_and_on_sighup() {
    let (rig, elsewhere) = (rig().await, tempfile::tempdir().unwrap());
    let link = elsewhere.path().join("v.wasm");
    fs::hard_link(rig.project.path("plugins/v.wasm"), &link).unwrap();
    let mut host = rig.run().await;
    change_without_a_file_event(&rig, &link, 1);
    wait_for_version(&rig, 1).await;

    change_without_a_file_event(&rig, &link, 2);
    host.signal(Signal::HUP);
    wait_for_version(&rig, 2).await;
    host.stop().await;
}

#[tokio::test]
async fn reading_touching_or_rewriting_the_same_bytes_reloads_nothing() {
    let rig = rig().await;
    let host = rig.run().await;
    let reloads = || host.lines(&["loaded plugin", "plugin=v "]).len() + host.lines(&["loaded manifest"]).len();
    let at_start = reloads();
    for name in ["plugins/v.wasm", "sandpost.toml"] {
        let contents = fs::read(rig.project.path(name)).unwrap();
        File::open(rig.project.path(name)).unwrap().set_modified(SystemTime::now()).unwrap();
        rescan(&rig, &host).await;
        rig.project.write(name, contents);
        rescan(&rig, &host).await;
    }
    assert_eq!(reloads(), at_start);
}

#[tokio::test]
async fn only_modules_at_the_top_of_the_folder_are_looked_at() {
    let rig = rig().await;
    let host = rig.run().await;
    rig.project.write("plugins/v/target/v.wasm", version(1));
    rig.project.write("plugins/v.wasm.tmp", "half");
    rig.project.write("plugins/README.md", "text");
    rescan(&rig, &host).await;
    assert_eq!((serving(&rig).await, host.lines(&["refused"])), (0, vec![]));
}
