//! Warnings about a manifest that is valid but probably not what was meant.

use std::collections::{BTreeSet, VecDeque};

use super::{KeyPath, Manifest, Remark};
use crate::{
    event::Event,
    facts::Facts,
    matching::tier_of,
    route::{DeliveryMode, Route},
    subject::Pattern,
};

impl Manifest {
    pub fn warnings(&self) -> Vec<Remark> {
        let mut warnings = Vec::new();
        for subscription in &self.subscriptions {
            never_matching(&subscription.route, &mut Vec::new(), &mut warnings);
        }
        warnings.extend(self.cycles());
        warnings.extend(self.captured_requests());
        warnings.extend(self.unused_plugins.iter().map(|plugin| Remark {
            key: KeyPath::new(["plugin", &plugin.name]),
            message: format!("no route uses the plugin `{}`", plugin.name),
        }));
        warnings
    }

    /// One warning for each cycle, at its first route.
    fn cycles(&self) -> Vec<Remark> {
        let leaves: Vec<_> = self.leaves().collect();
        // Routes share patterns, so the graph of patterns stays small however many routes there are.
        let subjects: BTreeSet<_> = leaves.iter().map(|leaf| &leaf.subject).collect();
        let edges = |subject: &Pattern| -> BTreeSet<_> {
            let emits: BTreeSet<_> =
                leaves.iter().filter(|leaf| leaf.subject == *subject).flat_map(|leaf| &leaf.emits).collect();
            subjects.iter().copied().filter(|next| emits.iter().any(|emitted| emitted.overlaps(next))).collect()
        };
        let graph: std::collections::BTreeMap<_, _> =
            subjects.iter().map(|&subject| (subject, edges(subject))).collect();
        let mut warnings = Vec::new();
        let mut reported = BTreeSet::new();
        for leaf in &leaves {
            if reported.contains(&leaf.subject) {
                continue;
            }
            let first = subjects.iter().copied().filter(|next| leaf.emits.iter().any(|emitted| emitted.overlaps(next)));
            let mut paths: VecDeque<_> = first.map(|next| vec![&leaf.subject, next]).collect();
            let mut seen = BTreeSet::new();
            while let Some(path) = paths.pop_front() {
                let last = path[path.len() - 1];
                if *last == leaf.subject {
                    reported.extend(path.iter().copied());
                    warnings.push(self.cycle_warning(leaf, &path));
                    break;
                }
                paths.extend(
                    graph[last].iter().filter(|next| seen.insert(**next)).map(|next| [&path[..], &[*next]].concat()),
                );
            }
        }
        warnings
    }

    fn cycle_warning(&self, leaf: &Route, subjects: &[&Pattern]) -> Remark {
        let round = subjects.iter().map(|subject| subject.as_str()).collect::<Vec<_>>().join(" → ");
        let path = &leaf.path;
        let hops = self.max_hops;
        let message = format!(
            "route `{path}` is in a cycle through `emits` ({round}); an event that keeps going round fails after {hops} hops"
        );
        Remark { key: KeyPath::of_route(path).join("emits"), message }
    }

    fn captured_requests(&self) -> Vec<Remark> {
        let with = |delivery| {
            self.subscriptions.iter().filter(move |it| it.delivery == delivery && it.replies).map(|it| &it.route)
        };
        let warning = |core: &Route| {
            let durable = with(DeliveryMode::Durable).find(|durable| durable.subject.overlaps(&core.subject))?;
            let message = format!(
                "the stream of route `{}` captures subjects of the core route `{}`, and will answer requests to them first",
                durable.path, core.path
            );
            Some(Remark { key: KeyPath::of_route(&core.path).join("subject"), message })
        };
        with(DeliveryMode::Core).filter_map(warning).collect()
    }
}

fn never_matching<'r>(route: &'r Route, above: &mut Vec<&'r Route>, warnings: &mut Vec<Remark>) {
    if let Some(why) = obstacle(route, above) {
        let message = format!("route `{}` can never match: {why}", route.path);
        warnings.push(Remark { key: KeyPath::of_route(&route.path), message });
        return;
    }
    above.push(route);
    for child in route.children() {
        never_matching(child, above, warnings);
    }
    above.pop();
}

fn obstacle(route: &Route, above: &[&Route]) -> Option<String> {
    let same_types = |other: &Route| other.type_from.source == route.type_from.source && !route.types.is_empty();
    let excludes = |other: &&&Route| {
        same_types(other) && !other.types.is_empty() && !other.types.iter().any(|name| route.types.contains(name))
    };
    if let Some(parent) = above.iter().find(excludes) {
        return Some(format!("`{}` takes none of its types", parent.path));
    }
    if let Some(when) = route.when.as_ref().filter(|when| when.variables.is_empty())
        && Facts::new(&Event::default(), &when.reads).holds(when) != Ok(true)
    {
        return Some("its `when` is never true".into());
    }
    if above.first().is_some_and(|top| top.subject.leaves_alone(route.subject.as_str())) {
        return Some("its parent's leading wildcard does not reach reserved subjects".into());
    }
    let takes_all = |other: &&Route| {
        let types =
            other.types.is_empty() || (same_types(other) && route.types.iter().all(|name| other.types.contains(name)));
        types && other.when.is_none() && other.children().is_empty() && other.subject.covers(&route.subject)
    };
    let siblings = above.last().filter(|_| route.fallback)?.children();
    let sibling = siblings.iter().filter(takes_all).find(|other| tier_of(other) < tier_of(route))?;
    Some(format!("it is a fallback, and `{}` takes all that it would", sibling.path))
}
