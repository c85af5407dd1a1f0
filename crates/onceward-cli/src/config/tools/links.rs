//! The `Link` header, by which many APIs lead to their next page.

use std::collections::BTreeMap;

/// Each relation, such as `next`, with its URL.
pub(super) fn parse(header: &str) -> BTreeMap<String, String> {
    let mut links = BTreeMap::new();
    // A URL may hold a comma or a semicolon, but no angle bracket.
    for link in header.split('<').skip(1) {
        let Some((url, parameters)) = link.split_once('>') else {
            continue;
        };
        for parameter in parameters.to_lowercase().split([';', ',']) {
            let Some((name, relations)) = parameter.split_once('=') else {
                continue;
            };
            if name.trim() != "rel" {
                continue;
            }
            for relation in relations.replace(['"', '\''], " ").split_whitespace() {
                links.entry(relation.to_owned()).or_insert(url.to_owned());
            }
        }
    }
    links
}
