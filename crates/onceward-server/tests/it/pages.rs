//! Reads the console's pages as text, and posts their forms, with no browser.

use serde_json::{Value, json};

use crate::harness::{Harness, OWNER, Reply, eventually, id};

/// What a person reads of this markup.
pub(crate) fn words(html: &str) -> String {
    let pieces = html.split('<').map(|piece| match piece.split_once('>') {
        Some((tag, text)) if tag.contains("bdi") || tag.starts_with("span title") => {
            text.to_owned()
        }
        Some((_, text)) => format!(" {text}"),
        None => piece.to_owned(),
    });
    let text = pieces.collect::<String>().replace("&quot;", "\"");
    let words: Vec<_> = text.split_whitespace().collect();
    words.join(" ").replace(" .", ".").replace(" ,", ",")
}

/// The markup between two marks.
#[track_caller]
pub(crate) fn part<'a>(html: &'a str, from: &str, to: &str) -> &'a str {
    let (_, rest) = html
        .split_once(from)
        .unwrap_or_else(|| panic!("no {from} in {html}"));
    rest.split_once(to).map_or(rest, |(part, _)| part)
}

#[track_caller]
pub(crate) fn assert_says(html: &str, wanted: &str) {
    let words = words(html);
    assert!(words.contains(wanted), "no {wanted:?} in: {words}");
}

impl Harness {
    /// Starts a thread as the owner, and returns it once it stops running.
    pub(crate) async fn chat(&self, agent: &str, input: &str) -> Value {
        let body = json!({"agent": agent, "input": input});
        let reply = self.post(OWNER, "/api/v1/threads?wait=60s", body).await;
        reply.expect(201)
    }

    pub(crate) async fn page(&self, user: &str, path: &str) -> String {
        let reply = self.get(user, path).await;
        assert_eq!(reply.status, 200, "{path}: {}", words(&reply.text));
        reply.text
    }

    /// The page, once it says this.
    pub(crate) async fn page_saying(&self, user: &str, path: &str, wanted: &str) -> String {
        let mut tries = 0;
        eventually(async || {
            let html = self.page(user, path).await;
            tries += 1;
            if tries == 1000 {
                assert_says(&html, wanted);
            }
            words(&html).contains(wanted).then_some(html)
        })
        .await
    }

    /// Posts a form as one of the console's own pages would.
    pub(crate) async fn post_form(&self, user: &str, path: &str, fields: &[(&str, &str)]) -> Reply {
        let page = self.get(user, "/playground").await;
        let cookie = page.headers["set-cookie"].to_str().unwrap();
        let token = part(&page.text, r#"name="csrf" value=""#, "\"");
        let body = form_urlencoded::Serializer::new(String::new())
            .append_pair("csrf", token)
            .extend_pairs(fields)
            .finish();
        let post = self.request(user, "POST", path);
        Reply::of(post.header("cookie", part(cookie, "", ";")).body(body)).await
    }

    pub(crate) async fn effect_with_key(&self, kind: &str, key: &str) -> String {
        let path = format!("/api/v1/effects?kind={kind}&key={key}");
        let list = self.get(crate::harness::OPERATOR, &path).await.expect(200);
        id(&list["items"][0]).to_owned()
    }
}
