use serde_json::json;

use super::{Scene, refund};
use crate::request::Approval;
use crate::runtime::runner::gate::{Books, Ruling, rule};
use crate::runtime::runner::work::Intended;
use crate::tool::FormerKeys;
use crate::trace::{Action, Audit, Timestamp};
use crate::turn::Turn;

fn finance() -> Approval {
    Approval::by("finance").editable(["cents"])
}

fn ruling(scene: &Scene, approval: &Approval, action: Action, unedited: Option<Action>) -> String {
    let intended = Intended {
        gate: approval.gate(&action, &Turn::for_test()).unwrap(),
        action,
        former_keys: FormerKeys::PerCall,
        unedited,
        approved_at: None,
        approvers: Vec::new(),
        charges: Vec::new(),
        refusal: None,
        step_charges: Vec::new(),
        audit: Audit::default(),
    };
    let now = Timestamp::default();
    match rule(
        &scene.fold,
        scene.place.site,
        &intended,
        &Books::default(),
        now,
    ) {
        Ruling::EditIgnored => "edit ignored".to_owned(),
        Ruling::WaitFor(call) => format!("wait for {call}"),
        Ruling::Rejected(reason) => reason,
        Ruling::OverBudget(charge) => format!("over {}", charge.budget),
        Ruling::Ask { .. } => "ask".to_owned(),
        Ruling::Pass(cleared) => format!("pass {:?}", cleared.approvers),
    }
}

#[test]
fn an_approval_covers_one_action_under_one_gate() {
    let approved = Scene::at("pay")
        .asked(&finance(), &refund(500))
        .answered(json!({"approved": true}));
    let elsewhere = Action {
        target: Some("other bank".to_owned()),
        ..refund(500)
    };
    let with_new_facts = Action {
        facts: json!("shipped"),
        ..refund(500)
    };
    let table = [
        (
            "the same action",
            finance(),
            refund(500),
            r#"pass ["finance-1"]"#,
        ),
        (
            "new facts alone",
            finance(),
            with_new_facts,
            r#"pass ["finance-1"]"#,
        ),
        ("another amount", finance(), refund(501), "ask"),
        ("another target", finance(), elsewhere, "ask"),
        ("another role", Approval::by("legal"), refund(500), "ask"),
        ("a larger quorum", finance().quorum(2), refund(500), "ask"),
        (
            "another amount, and no gate",
            finance().when(|_| false),
            refund(5),
            "pass []",
        ),
    ];
    for (case, approval, action, expected) in table {
        assert_eq!(
            ruling(&approved, &approval, action, None),
            expected,
            "{case}"
        );
    }
    assert_eq!(
        ruling(&Scene::at("pay"), &finance(), refund(500), None),
        "ask"
    );
}

#[test]
fn an_edit_covers_what_the_approver_saw_with_their_change() {
    let answer = json!({"approved": true, "args": {"cents": 100}});
    let edited = Scene::at("pay")
        .asked(&finance(), &refund(500))
        .answered(answer);
    let table = [
        ("the edit", finance(), 100, 500, r#"pass ["finance-1"]"#),
        ("the world has changed", finance(), 100, 600, "ask"),
        ("`intend` changed the edit", finance(), 99, 500, "ask"),
        (
            "it is no longer editable",
            Approval::by("finance"),
            100,
            500,
            "ask",
        ),
        ("`intend` ignored it", finance(), 500, 500, "edit ignored"),
    ];
    for (case, approval, cents, unedited, expected) in table {
        let got = ruling(&edited, &approval, refund(cents), Some(refund(unedited)));
        assert_eq!(got, expected, "{case}");
    }
}

#[test]
fn equal_calls_of_one_reply_wait_for_the_first() {
    let calls = [("pay", json!({})), ("pay", json!({}))];
    let after_request = Scene::calling(&calls)
        .asked(&finance(), &refund(500))
        .of_call(1);
    let after_intent = Scene::calling(&calls).sent(&refund(500)).of_call(1);
    for scene in [after_request, after_intent] {
        assert_eq!(
            ruling(&scene, &finance(), refund(500), None),
            "wait for call_2_0"
        );
        assert_eq!(ruling(&scene, &finance(), refund(501), None), "ask");
    }
}
