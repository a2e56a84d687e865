//! The tables of `docs/settings.md`, made from the declarations.

use super::sources::ALIASES;
use super::table::Setting;
use super::{GroupConfig, NodeConfig, TopicConfig};

/// Every setting, as Markdown.
pub fn reference_page() -> String {
    let node: String = NodeConfig::TABLE.iter().map(row).collect();
    let topic: String = TopicConfig::TABLE.iter().map(row).collect();
    let group: String = GroupConfig::TABLE.iter().map(row).collect();
    let aliases: String =
        ALIASES.iter().map(|(alias, name, _)| format!("| `{alias}` | `{name}` |\n")).collect();
    format!(
        "## Node settings\n\n| Name | Default | Meaning | Values |\n|---|---|---|---|\n{node}\n\
         ## Topic settings\n\n| Name<br>Name of its default on a node | Default | Meaning | Values |\n\
         |---|---|---|---|\n{topic}\n\
         ## Group settings\n\n| Name<br>Name of its default on a node | Default | Meaning | Values |\n\
         |---|---|---|---|\n{group}\n\
         ## Other names\n\n| Name | Stands for |\n|---|---|\n{aliases}"
    )
}

fn row<C>(setting: &Setting<C>) -> String {
    let Setting { name, node_twin, default, doc, is_live, expected, .. } = setting;
    let twin = node_twin.map(|twin| format!("<br>`{twin}`")).unwrap_or_default();
    let default = if default.is_empty() { "none".to_owned() } else { format!("`{default}`") };
    let live = if *is_live { " It can be changed while the node runs." } else { "" };
    format!("| `{name}`{twin} | {default} |{doc}{live} | {} |\n", expected())
}
