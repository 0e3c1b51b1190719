//! Runs test cases through the real manifest and modules, each on fresh instances and an empty broker.

use std::{
    cell::RefCell,
    collections::HashMap,
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
};

use sandpost_core::{
    event::Post,
    grants,
    manifest::Manifest,
    outcome::{Destination, Failure, Kind, Message, Retry},
    subject,
    text::{nearest, toml_as_json},
};

use super::{
    Case, REPLIES, Setting, Simulation,
    canned::Canned,
    case::{Replacement, Written},
    expect,
    recorder::Recorder,
    stubs::Stubs,
};
use crate::{adapters::memory::Buckets, capabilities::State, clock::Clock, engine::StandIn, reload::Library};

/// Past this many retries and delays, a case is taken to go on for ever.
const MOST_WAITS: usize = 10_000;

pub struct Runner {
    pub clock: Clock,
    pub manifest: Arc<Manifest>,
    pub library: Library,
}

#[derive(Default)]
pub struct Verdict {
    /// Empty if the case passed.
    pub complaints: Vec<String>,
    pub fuel: u64,
}

/// By the name of the plugin that each replaces.
struct Replacements {
    modules: HashMap<String, PathBuf>,
    stand_ins: HashMap<String, Rc<dyn StandIn>>,
}

impl Runner {
    /// `folder` is that of the case's file.
    pub async fn run(&mut self, case: &Case, folder: &Path) -> Verdict {
        self.try_run(case, folder).await.unwrap_or_else(|why| Verdict { complaints: vec![why], fuel: 0 })
    }

    async fn try_run(&mut self, case: &Case, folder: &Path) -> Result<Verdict, String> {
        let Replacements { modules, stand_ins } = self.replacements(case, folder)?;
        let snapshot = self.library.trial(&self.manifest, &modules)?;
        let is_absent = |name: &String| self.library.trouble(name).filter(|_| !case.replace.contains_key(name));
        let stubs = Arc::new(Stubs::new(&case.http)?);
        let recorder = Rc::new(Recorder::default());
        let posted = Rc::new(RefCell::new(Vec::new()));
        let setting = Setting {
            clock: self.clock.clone(),
            state: seeded(case).await.map_err(|error| error.message)?,
            web: stubs,
            replies: case.request.iter().map(Written::to_post).collect::<Result<_, _>>()?,
            observers: vec![recorder.clone()],
            stand_ins,
        };
        let kept = posted.clone();
        let keep =
            move |post: &Post| kept.borrow_mut().extend((!subject::is_ours(&post.subject)).then(|| post.clone()));
        let mut complaints = play(&Simulation::new(snapshot, setting, keep), case, &self.clock).await?;
        let notes = recorder.0.take();
        if let Some((name, why)) = notes.fuel.keys().find_map(|name| Some((name, is_absent(name)?))) {
            return Err(format!("plugin `{name}`: {why}; build it, or replace it in this case"));
        }
        let fuel = notes.fuel.values().sum();
        complaints.extend(expect::failures(&case.failed, &notes.failed));
        complaints.extend(case.out.as_ref().and_then(|expected| expect::outputs(expected, &posted.borrow()).err()));
        complaints.extend(
            case.max_fuel
                .filter(|most| fuel > *most)
                .map(|most| format!("it burnt {fuel} fuel, and `max_fuel` is {most}")),
        );
        Ok(Verdict { complaints, fuel })
    }

    fn replacements(&self, case: &Case, folder: &Path) -> Result<Replacements, String> {
        let mut modules = HashMap::new();
        let mut stand_ins = HashMap::<_, Rc<dyn StandIn>>::new();
        for (name, replacement) in &case.replace {
            let used = || self.manifest.plugins.iter().map(|plugin| plugin.name.as_str());
            if !used().any(|used| used == name) {
                let guess = nearest(name, used()).map(|guess| format!("; did you mean `{guess}`?")).unwrap_or_default();
                return Err(format!("`replace.{name}`: no route uses a plugin of that name{guess}"));
            }
            match replacement {
                Replacement { with: Some(other), out: None, fail: None, reject: None } => {
                    let path = if other.ends_with(".wasm") {
                        folder.join(other)
                    } else {
                        self.library.path_of(&self.manifest, other)
                    };
                    modules.insert(name.clone(), path);
                }
                canned => {
                    let canned = stand_in(name, canned).map_err(|why| format!("`replace.{name}`: {why}"))?;
                    stand_ins.insert(name.clone(), Rc::new(canned));
                }
            }
        }
        Ok(Replacements { modules, stand_ins })
    }
}

async fn play(simulation: &Simulation, case: &Case, clock: &Clock) -> Result<Vec<String>, String> {
    let latest_ms = case.wait.map_or(u64::MAX, |wait| clock.now_ms() + wait.ms());
    let mut complaints = Vec::new();
    for input in &case.inputs {
        if !simulation.publish(input.to_post()?).await {
            complaints.push(format!("no route listens on `{}`", input.subject));
        }
    }
    // An input that is meant to reach nothing is said so with `out = []`.
    if case.out.as_ref().is_some_and(Vec::is_empty) {
        complaints.clear();
    }
    for _ in 0..MOST_WAITS {
        if !simulation.advance(latest_ms).await {
            let unproven = case.out.is_none() && simulation.has_unfinished_events();
            complaints.extend(unproven.then(|| "an event is still being retried when `wait` is up".to_owned()));
            return Ok(complaints);
        }
    }
    Err(format!(
        "it is still going after {MOST_WAITS} retries and delays; say how much time should pass, as in `wait = \"1h\"`"
    ))
}

async fn seeded(case: &Case) -> Result<Arc<Buckets>, grants::CallError> {
    let buckets = Arc::new(Buckets::default());
    for (bucket, (key, value)) in
        case.state.iter().flat_map(|(bucket, entries)| entries.iter().map(move |entry| (bucket, entry)))
    {
        grants::check_key(key)?;
        let value = value.as_str().map_or_else(|| toml_as_json(value.clone()).to_string(), str::to_owned);
        buckets.write(bucket, key, Some(value.into()), None).await?;
    }
    Ok(buckets)
}

fn stand_in(plugin: &str, replacement: &Replacement) -> Result<Canned, String> {
    let failure = |reason: &str, retry| {
        Canned::Ends(Err(Box::new(Failure { retry, plugin: plugin.to_owned(), ..*Failure::new(Kind::Failed, reason) })))
    };
    let message = |written: &Written| {
        let Post { subject, headers, payload } = written.to_post()?;
        let to = if subject == REPLIES { Destination::Reply } else { Destination::Subject(subject) };
        Ok(Message { to, headers, payload: payload.into(), delay_ms: None })
    };
    match (&replacement.with, &replacement.out, &replacement.fail, &replacement.reject) {
        (None, None, None, None) => Ok(Canned::Passes),
        (None, Some(out), None, None) => {
            Ok(Canned::Ends(Ok(out.iter().map(message).collect::<Result<_, String>>()?)))
        }
        (None, None, Some(reason), None) => Ok(failure(reason, Retry::Backoff)),
        (None, None, None, Some(reason)) => Ok(failure(reason, Retry::Never)),
        _ => Err("give only one of `with`, `out`, `fail` and `reject`".into()),
    }
}
