//! Turns an answer into a table of fields, by way of its `Debug` text, in a form that does not
//! depend on the order of its lists or on the ids that its broker has made up.

use std::collections::BTreeMap;
use std::fmt::Debug;

use uuid::Uuid;

/// By paths such as `.topics["orders"].partitions[0].error_code`.
pub type Fields = BTreeMap<String, String>;

/// An element of a list goes by the first of these that it has, or else by its place.
const KEYS: &[&str] = &[
    "",
    ".transactional_id",
    ".group_id",
    ".member_id",
    ".key",
    ".resource_name",
    ".name",
    ".topic_name",
    ".topic",
    ".topic_id",
    ".partition_index",
    ".partition_id",
    ".partition",
    ".index",
    ".producer_id",
];

/// Each broker has its own words.
const PROSE: &[&str] = &["error_message", "batch_index_error_message", "documentation"];

const UUID_CHARS: usize = 36;
const BASE64_UUID_CHARS: usize = 22;

/// The ids that one broker has made up, by their aliases. The nth of a kind has the same on both.
#[derive(Default)]
pub struct Ids(pub BTreeMap<String, String>);

impl Ids {
    pub fn fields_of(&mut self, answer: &impl Debug) -> Fields {
        let text = format!("{answer:#?}");
        let mut lines = text.lines().map(|line| line.trim().trim_end_matches(','));
        let first = lines.next().expect("it has some text");
        self.read("", first, &mut lines)
    }

    /// Our id of the producer that `other` knows as `id`. One that neither has made up stays as it is.
    pub fn producer_known_to(&self, other: &Self, id: i64) -> i64 {
        let alias =
            other.0.iter().find(|it| it.0.starts_with("producer") && *it.1 == id.to_string());
        alias.and_then(|(alias, _)| self.0.get(alias)?.parse().ok()).unwrap_or(id)
    }

    /// Reads the value of the field `name`, which begins with `first`.
    fn read(&mut self, name: &str, first: &str, lines: &mut dyn Iterator<Item = &str>) -> Fields {
        if !first.ends_with(['{', '[', '(']) {
            return [(String::new(), self.alias(name, first))].into();
        }
        let (mut fields, mut place) = (Fields::new(), 0);
        while let Some(line) = lines.next().filter(|line| !["}", "]", ")"].contains(line)) {
            let (step, inner) = if first.ends_with('{') {
                let (name, value) = line.split_once(": ").expect("a field has a name");
                let inner = self.read(name, value, lines);
                (format!(".{name}"), if PROSE.contains(&name) { Fields::new() } else { inner })
            } else if first.ends_with('[') {
                let inner = self.read(name, line, lines);
                let key = key_of(&inner).filter(|_| name != "synonyms");
                let mut step = format!("[{}]", key.unwrap_or(&place.to_string()));
                while fields.contains_key(&step) {
                    step.insert(step.len() - 1, '\'');
                }
                fields.extend([(String::new(), "[]".into()), (step.clone(), "present".into())]);
                (step, inner)
            } else {
                (String::new(), self.read(name, line, lines))
            };
            fields.extend(inner.into_iter().map(|(path, value)| (format!("{step}{path}"), value)));
            place += 1;
        }
        fields
    }

    fn alias(&mut self, name: &str, value: &str) -> String {
        let id = value.trim_matches('"');
        let kind = match name {
            "topic_id" if id != Uuid::nil().to_string() => "topic",
            "producer_id" if id != "-1" => "producer",
            "member_id" | "leader" if id.len() == BASE64_UUID_CHARS => "member",
            "member_id" | "leader" if id.len() > UUID_CHARS => &id[..id.len() - UUID_CHARS],
            _ => return value.into(),
        };
        let of_kind = || self.0.iter().filter(|(alias, _)| alias.starts_with(kind));
        let known = of_kind().find(|(_, known)| *known == id).map(|(alias, _)| alias.clone());
        let alias = known.unwrap_or_else(|| format!("{kind}#{}", of_kind().count()));
        self.0.insert(alias.clone(), id.into());
        alias
    }
}

/// A topic has an empty name in the versions that go by its id.
fn key_of(element: &Fields) -> Option<&String> {
    let mut keys = KEYS.iter().filter_map(|&key| element.get(key)).filter(|key| *key != "None");
    let first = keys.next()?;
    Some(element.get(".topic_id").filter(|_| first == "\"\"").unwrap_or(first))
}
