use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;
use crate::testing::ScriptedModel;
use crate::trace::Summary;

fn turns(count: usize) -> Story {
    let mut story = Story::new("question 0");
    for turn in 1..=count {
        let seq = story.calls(&["look"]);
        story.result((seq, 0), &format!("result {turn}"));
        story.input(format!("question {turn}"));
    }
    story
}

#[test]
fn every_budget_keeps_the_input_the_newest_result_and_whole_pairs() {
    let mut story = turns(5);
    for step in 0..5 {
        let seq = story.calls(&["a", "b"]);
        (0..2).for_each(|index| _ = story.result((seq, index), &format!("step {step}")));
    }
    let all = lines(&story.request());
    let mut sizes = Vec::new();
    for budget in 0..300 {
        let mut kept = lines(
            &Messages::new()
                .max_history_tokens(budget)
                .build(&story.0)
                .unwrap(),
        );
        assert_eq!(kept[0].starts_with("note: Some earlier"), kept != all);
        assert_eq!(
            kept.iter()
                .filter(|line| *line == "user: question 5")
                .count(),
            1
        );
        assert!(kept.ends_with(&["a: step 4".into(), "b: step 4".into()]));
        kept.retain(|line| !line.starts_with("note"));
        assert!(kept.iter().all(|line| all.contains(line)));
        sizes.push(kept.len());
    }
    assert!(sizes.is_sorted());
    assert_eq!((sizes[0], sizes[299]), (3, all.len()));
}

#[test]
fn a_budget_bounds_the_work() {
    let rendered = |count| {
        let seen = Arc::new(AtomicUsize::new(0));
        let counter = seen.clone();
        let messages = Messages::new()
            .max_history_tokens(100)
            .render_input(move |_: String| {
                counter.fetch_add(1, Ordering::Relaxed);
                "question"
            });
        messages.build(&turns(count).0).unwrap();
        seen.load(Ordering::Relaxed)
    };
    assert_eq!(rendered(120), rendered(900));
}

#[test]
fn a_summary_replaces_its_events_but_not_the_input_or_later_news() {
    let mut story = turns(1);
    let open = story.calls(&["pay"]);
    story.push(
        None,
        Body::Summary(Summary {
            text: "old".into(),
            through: 1,
            ..Summary::default()
        }),
    );
    story.output(ModelOutput::text("One moment."));
    story.push(
        None,
        Body::Summary(Summary {
            text: "new".into(),
            through: open,
            ..Summary::default()
        }),
    );
    let head = "note: A summary of the conversation so far:\nnew";
    assert_eq!(
        lines(&story.request()),
        [head, "user: question 1", "assistant: One moment."]
    );
    story.result((open, 0), "paid");
    assert_eq!(
        lines(&story.request())[0],
        format!("{head}\n\nSince then, the call pay({{}}) has a result:\npaid")
    );
}

#[tokio::test]
async fn the_summarizer_works_in_rounds_until_the_history_is_short() {
    let script = ScriptedModel::from_fn(|_| ModelOutput::text("gist"));
    let summarizer = Summarizer::new(script.clone(), 100);
    assert_eq!(summarizer.summarize(&turns(2).0).await.unwrap(), None);
    let mut story = turns(20);
    while let Some(summary) = summarizer.summarize(&story.0).await.unwrap() {
        story.push(None, Body::Summary(summary));
    }
    let read: Vec<_> = script
        .requests()
        .iter()
        .map(|request| request.last_user_text().to_owned())
        .collect();
    assert!(read.len() > 1 && read[1].contains("gist"));
    let everything = read.concat() + &lines(&story.request()).join("\"") + "\"";
    for turn in 1..=20 {
        assert_eq!(
            everything.matches(&format!("result {turn}\"")).count(),
            1,
            "{turn}"
        );
    }
}

#[tokio::test]
async fn a_cut_off_or_empty_summary_is_not_used() {
    for output in [
        ModelOutput {
            cut_off: true,
            ..ModelOutput::text("gi")
        },
        ModelOutput::text(" "),
    ] {
        assert!(
            Summarizer::new(ScriptedModel::new([output]), 10)
                .summarize(&turns(5).0)
                .await
                .is_err()
        );
    }
}
