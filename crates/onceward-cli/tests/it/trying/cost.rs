//! Usage and cost, in the API, the console and the commands.

use onceward::testing::ScriptedModel;
use onceward::trace::{ModelOutput, Usage};
use onceward::{Catalog, Model, ReactAgent};
use reqwest::Method;
use serde_json::Value;

use super::{assert_says, change, shop};
use crate::harness::{OPERATOR, Project, client};

const NAME: &str = "name = 'mock'";
const PRICED: &str = "name = 'mock'\nprices = { input = 2, output = 10.0, cached = 0.5 }";

/// Stores a thread whose one reply was read in part from the vendor's cache, and gives its id.
async fn record(project: &Project) -> String {
    let mut reply = ModelOutput::text("No.");
    reply.usage = Usage::new(3000, 300);
    reply.usage.cached_tokens = 1200;
    let agent = ReactAgent::new(Model::new("mock", ScriptedModel::new([reply])));
    let url = format!("sqlite://{}", project.path("onceward.db").display());
    let catalog = Catalog::open(&url).await.unwrap().agent("main", agent);
    let thread = catalog.start("main", "Refund 7 please").await.unwrap();
    thread.id().to_string()
}

#[tokio::test]
async fn a_thread_shows_its_usage_and_with_prices_its_cost() {
    let (project, _shop, _model) = shop().await;
    let id = record(&project).await;
    let path = format!("/threads/{id}");
    let read = async || {
        let served = project.serve().await;
        served.call(OPERATOR, Method::GET, &path, None).await
    };
    let thread = read().await;
    let usage = &thread["usage"];
    let counts = ["input_tokens", "cached_tokens", "output_tokens"].map(|name| &usage[name]);
    assert_eq!(counts, [3000, 1200, 300]);
    assert_eq!(thread["cost"], Value::Null);

    // 1,800 tokens at 2, 1,200 at 0.5 and 300 at 10 for a million.
    change(&project, NAME, PRICED);
    assert_eq!(read().await["cost"], 0.0072);
    let console = project.listen("dev").await;
    for page in ["/threads", &path] {
        let page = client().get(format!("{}{page}", console.url)).send();
        let page = page.await.unwrap().text().await.unwrap();
        assert!(
            page.contains("3,300 tokens (1,200 cached), cost 0.0072"),
            "{page}"
        );
    }
    console.kill().await;
    let ran = project.run(&["replay", &id]).await;
    assert_says(
        &ran,
        0,
        &[
            "Recorded: 3,300 tokens, costing 0.0072.",
            "Replayed: 1,100 tokens, costing 0.0030.",
        ],
    );
    let ran = project.run(&["export", "--threads", "--format=csv"]).await;
    assert_says(&ran, 0, &[&id, r#""3000","1200","0","300","0.0072""#]);

    assert_says(&project.run(&["threads", "--since=1h"]).await, 0, &[&id]);
    for flags in [["threads", "--until=1h"], ["threads", "--since=2999-01-01"]] {
        assert_says(&project.run(&flags).await, 0, &["No such threads"]);
    }
    let ran = project.run(&["export", "--threads", "--until=1h"]).await;
    assert_eq!((ran.code, &*ran.stdout), (0, ""));
}

#[tokio::test]
async fn a_bad_price_names_its_line() {
    let (project, ..) = shop().await;
    change(&project, NAME, &PRICED.replace("10.0", "'$10'"));
    let ran = project.run(&["check", "--offline"]).await;
    assert_says(&ran, 2, &["onceward.toml:", "a million tokens"]);
}
