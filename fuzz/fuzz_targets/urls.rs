//! A URL template on the first line, and after it the value of `args.a`.

#![no_main]

use libfuzzer_sys::fuzz_target;
use onceward_cli::render_url;
use percent_encoding::percent_decode_str;
use url::{Position, Url};

const TAG: &str = "{{ args.a }}";
/// A value that shows where the author meant values to go.
const PLAIN: &str = "Z";

fuzz_target!(|text: &str| {
    let Some((template, value)) = text.split_once('\n') else {
        return;
    };
    // With any other tag the author may let a value choose the URL. A config file cannot hold U+0000.
    let is_text = |text: &str| {
        ["{{", "{%", "{#", "\0", PLAIN]
            .iter()
            .all(|sign| !text.contains(sign))
    };
    if !template
        .split(TAG)
        .all(|text| is_text(text) && !text.ends_with('{'))
    {
        return;
    }
    let Ok(rendered) = render_url(template, value) else {
        return;
    };
    let meant =
        render_url(template, PLAIN).expect("a template that takes any value takes a plain one");

    let (url, meant_url) = (Url::parse(&rendered).unwrap(), Url::parse(&meant).unwrap());
    assert_eq!(
        url[..Position::BeforePath],
        meant_url[..Position::BeforePath]
    );
    assert_eq!(shape(&url), shape(&meant_url), "{url} for {meant_url}");
    assert_eq!(url.fragment(), None);
    // Without a value, spaces before it may end the URL, and a parser drops those.
    if !value.is_empty() {
        let texts: Vec<_> = meant.split(PLAIN).map(decode).collect();
        assert!(
            decode(&rendered) == texts.join(value.as_bytes()),
            "{url} does not read as {value:?}"
        );
    }
});

/// The separators of the path and the query, in order.
fn shape(url: &Url) -> String {
    url[Position::BeforePath..]
        .matches(['/', ';', '?', '&', '='])
        .collect()
}

fn decode(text: &str) -> Vec<u8> {
    percent_decode_str(text).collect()
}
