//! The shape of a table of settings.

use super::{ConfigError, Kind};

/// One row of a table. `C` is the struct that the table fills.
pub struct Setting<C> {
    pub name: &'static str,
    /// For a topic's or a group's setting, the node's setting that gives its default.
    pub node_twin: Option<&'static str>,
    pub default: &'static str,
    pub doc: &'static str,
    /// For a node's setting, whether it can be changed while the node runs. All others can.
    pub is_live: bool,
    pub kind: fn() -> Kind,
    pub spelled: fn(&str) -> String,
    pub expected: fn() -> String,
    pub store: fn(&mut C, &str) -> Option<()>,
}

impl<C> Setting<C> {
    /// `name` is what the user called it.
    pub fn apply(&self, config: &mut C, name: &str, value: &str) -> Result<(), ConfigError> {
        (self.store)(config, value.trim()).ok_or_else(|| ConfigError::Invalid {
            name: name.to_owned(),
            value: value.to_owned(),
            expected: (self.expected)(),
        })
    }

    pub fn spell(&self, value: &str) -> String {
        (self.spelled)(value.trim())
    }
}

/// Sets the row that has this name.
pub fn set<C>(
    table: &[Setting<C>],
    config: &mut C,
    name: &str,
    value: &str,
) -> Result<(), ConfigError> {
    match table.iter().find(|setting| setting.name == name) {
        Some(setting) => setting.apply(config, name, value),
        None => Err(ConfigError::unknown(name, table.iter().map(|setting| setting.name))),
    }
}

/// Declares a struct, its `Default`, and its `TABLE`, from rows of the form
/// `"name" | "node twin" => field: Type = "default", parser;`. A node's row may end in `, live`.
macro_rules! settings {
    (@is) => { false };
    (@is live) => { true };
    (
        $(#[$about:meta])*
        $config:ident {$(
            $(#[doc = $doc:literal])+
            $name:literal $(| $twin:literal)? => $field:ident: $type:ty = $default:literal, $parser:expr $(, $live:ident)?;
        )*}
        $($(#[$extra_about:meta])* $extra:ident: $extra_type:ty,)*
    ) => {
        $(#[$about])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $config {
            $($(#[doc = $doc])+ pub $field: $type,)*
            $($(#[$extra_about])* pub $extra: $extra_type,)*
        }

        impl Default for $config {
            fn default() -> Self {
                Self {
                    $($field: $parser.parse($default).expect("defaults are valid"),)*
                    $($extra: Default::default(),)*
                }
            }
        }

        impl $config {
            pub(super) const TABLE: &[super::table::Setting<Self>] = &[$(super::table::Setting {
                name: $name,
                node_twin: [$(Some($twin),)? None][0],
                default: $default,
                doc: concat!($($doc),+),
                is_live: settings!(@is $($live)?),
                kind: || $parser.kind(),
                spelled: |text| $parser.spelled(text),
                expected: || $parser.expected(),
                store: |config, text| $parser.parse(text).map(|value| config.$field = value),
            }),*];
        }
    };
}

pub(super) use settings;
