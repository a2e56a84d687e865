//! Clients' regular expressions, for topics and for transactional ids.

use regex::{Regex, RegexBuilder};

const MAX_COMPILED_BYTES: usize = 1 << 20;

/// Kafka's syntax is RE2's, which differs from this crate's in having `\Q…\E` for literal text.
pub fn compile_pattern(pattern: &str) -> Result<Regex, regex::Error> {
    let (mut translated, mut rest) = (String::new(), pattern);
    while let Some((before, after)) = rest.split_once('\\') {
        translated += before;
        if let Some(quoted) = after.strip_prefix('Q') {
            let literal;
            (literal, rest) = quoted.split_once("\\E").unwrap_or((quoted, ""));
            translated += &regex::escape(literal);
        } else {
            let escaped;
            (escaped, rest) = after.split_at(after.ceil_char_boundary(1));
            translated.extend(["\\", escaped]);
        }
    }
    translated += rest;
    let build = |pattern: &str| RegexBuilder::new(pattern).size_limit(MAX_COMPILED_BYTES).build();
    // By itself first, or it could close the parenthesis that we put around it.
    build(&translated).and_then(|_| build(&format!("^(?:{translated})$")))
}

#[cfg(test)]
mod tests {
    use super::compile_pattern as compile;

    #[test]
    fn a_pattern_matches_whole_names_in_the_syntax_of_kafka() {
        let matches = |pattern, name| compile(pattern).unwrap().is_match(name);
        assert!(matches("orders-.*|x", "orders-eu") && !matches("orders|x", "orders-eu"));
        assert!(matches(r"\Qa.b\E-\d+", "a.b-12") && !matches(r"\Qa.b\E-\d+", "axb-12"));
        assert!(matches(r"\\Q|\w+", "a_b"));
        assert!(
            ["a)(b", "[", r"a\", "(?=a)", "(a{1000}){1000}"]
                .into_iter()
                .all(|it| compile(it).is_err())
        );
    }
}
