//! Projects whose plugins are the `script`, `wrap` and `version` guests, under the names that a test gives them.

use sandpost_tests::{Message, Project, guest};

/// A project named `shop`. Handlers and interceptors are listed with spaces between, as `NAME` or `NAME=CUE`.
pub fn cast(routes: &str, handlers: &str, interceptors: &str) -> Project {
    let project = Project::new(&manifest(routes, &format!("{handlers} {interceptors}")));
    for (plugins, module) in [(handlers, guest("script")), (interceptors, guest("wrap"))] {
        names_and_cues(plugins).for_each(|(name, _)| _ = project.install(name, &module));
    }
    project
}

/// The manifest that [`cast`] writes.
pub fn manifest(routes: &str, plugins: &str) -> String {
    format!("name = 'shop'\n{routes}\n{}", configs(plugins))
}

/// The tables that tell each plugin its name and its cue.
pub fn configs(plugins: &str) -> String {
    let config = |(name, cue)| format!("[plugin.{name}.config]\nname = '{name}'\ncue = '{cue}'\n");
    names_and_cues(plugins).map(config).collect()
}

fn names_and_cues(plugins: &str) -> impl Iterator<Item = (&str, &str)> {
    plugins.split_whitespace().map(|plugin| plugin.split_once('=').unwrap_or((plugin, "")))
}

/// The `version` guest, marked with a number below 10,000.
pub fn version(number: usize) -> Vec<u8> {
    let (mut module, mark) = (guest("version"), b"version-0000");
    let at = module.windows(mark.len()).position(|window| window == mark).expect("the guest holds its mark");
    module[at..][..mark.len()].copy_from_slice(format!("version-{number:04}").as_bytes());
    module
}

/// Which [`version`] made a message.
pub fn version_of(message: &Message) -> usize {
    let mark = message.header("Version").unwrap_or_else(|| panic!("no version made {message:?}"));
    mark.trim_start_matches("version-").parse().unwrap()
}

/// An empty event.
pub fn event(subject: &str) -> Message {
    Message::new(subject, "")
}

/// An empty event that cues one plugin.
pub fn cued(subject: &str, plugin: &str, cue: &str) -> Message {
    event(subject).with_header(&format!("Cue-{plugin}"), cue)
}

/// The event that a plugin's report describes.
pub fn seen(report: &Message) -> Message {
    let report = report.data();
    let headers = serde_json::from_value(report["headers"].clone()).unwrap();
    Message { headers, ..Message::new(report["subject"].as_str().unwrap(), report["text"].as_str().unwrap()) }
}

/// The plugins that a log shows being called, in order.
pub fn calls(log: &str) -> Vec<&str> {
    log.split("<called ").skip(1).filter_map(|rest| Some(rest.split_once('>')?.0)).collect()
}

pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}
