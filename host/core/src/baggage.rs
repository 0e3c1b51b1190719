//! W3C baggage: the key-value pairs that pass from an event to all that comes of it.

use crate::header::{BAGGAGE, Header};

/// What every platform must pass on. A longer list would eat into the size of each output.
const MAX_BYTES: usize = 8_192;
/// The most that the header's grammar allows.
const MAX_MEMBERS: usize = 180;

/// The one header that passes on an event's baggage. Members that are malformed or do not fit are left out, whole.
pub fn inherited(headers: &[Header]) -> Option<Header> {
    let lists = headers.iter().filter(|header| header.is_baggage() && header.check().is_ok());
    let list = extend(Vec::new(), lists.flat_map(|header| members(&header.value)).filter(|it| is_well_formed(it)));
    (!list.is_empty()).then(|| Header::new(BAGGAGE, list))
}

/// A plugin's `own` lists, all kept, followed by the inherited members whose keys it did not set.
pub fn merge<'a>(own: impl IntoIterator<Item = &'a str>, inherited: &'a str) -> String {
    let own = Vec::from_iter(own).join(",");
    // Nothing more would fit, and a plugin could make the list long enough to stall the host while it is parsed.
    if own.len() >= MAX_BYTES {
        return own;
    }
    let own: Vec<_> = members(&own).collect();
    let own_keys: foldhash::HashSet<_> = own.iter().map(|member| key(member)).collect();
    extend(own, members(inherited).filter(|member| !own_keys.contains(key(member))))
}

/// Adds those of `more` that fit within the limits, and writes the list out.
fn extend<'a>(mut list: Vec<&'a str>, more: impl Iterator<Item = &'a str>) -> String {
    let mut bytes_with_commas: usize = list.iter().map(|member| member.len() + 1).sum();
    for member in more {
        if list.len() < MAX_MEMBERS && bytes_with_commas + member.len() <= MAX_BYTES {
            bytes_with_commas += member.len() + 1;
            list.push(member);
        }
    }
    list.join(",")
}

fn members(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim_ascii).filter(|member| !member.is_empty())
}

fn key(member: &str) -> &str {
    member.split_once('=').map_or(member, |(key, _)| key.trim_ascii_end())
}

/// Values and properties are opaque, and need only be fit for an HTTP header.
fn is_well_formed(member: &str) -> bool {
    let key = key(member);
    member.contains('=')
        && !key.is_empty()
        && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
        && member.bytes().all(|byte| byte.is_ascii_graphic() || b" \t".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passed_on(lists: &[&str]) -> Option<String> {
        let headers: Vec<_> = lists.iter().map(|list| Header::new("Baggage", *list)).collect();
        inherited(&headers).map(|header| header.value)
    }

    #[test]
    fn several_headers_become_one_without_their_malformed_members() {
        let lists = ["a=1;ttl=2, b = x=y", "bare,=1,c d=1,e=\u{e9},f=\0,,a=", "g=Nats-Msg-Id"];
        assert_eq!(passed_on(&lists).unwrap(), "a=1;ttl=2,b = x=y,a=");
        assert_eq!(passed_on(&["bare"]), None);
    }

    #[test]
    fn a_list_passes_whole_up_to_its_limits_and_loses_whole_members_past_them() {
        let full = format!("a=1,b={}", "x".repeat(MAX_BYTES - 6));
        assert_eq!(passed_on(&[&full]).unwrap(), full);
        assert_eq!(passed_on(&[&format!("{full}x,c=3")]).unwrap(), "a=1,c=3");
        assert_eq!(passed_on(&["a=1"; 200]).unwrap().split(',').count(), MAX_MEMBERS);
    }

    #[test]
    fn a_plugins_members_replace_those_with_their_keys_and_are_never_dropped() {
        assert_eq!(merge(["b=own", "c=3"], "a=1,b =2,B=4"), "b=own,c=3,a=1,B=4");
        let large = format!("own={}", "x".repeat(MAX_BYTES));
        assert_eq!(merge([large.as_str()], "a=1"), large);
    }
}
