//! What `check` says of channels, people and roles.

use super::rig::{MAIL_LOGIN, Rig};
use crate::harness::{Project, charging};

async fn check_with(rig: &Rig, name: &str, value: &str) -> (bool, String) {
    let output = rig
        .project
        .command(&["check"])
        .env(name, value)
        .output()
        .await
        .unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(
        !printed.contains("ss word") && !printed.contains("ss%20word"),
        "{printed}"
    );
    (output.status.success(), printed)
}

#[tokio::test]
#[ignore = "needs PyPI packages and openssl: run scripts/test"]
async fn check_tries_both_channels_and_sends_nothing() {
    let rig = Rig::new("").await;
    let checked = rig.project.run(&["check"]).await;
    assert_eq!(checked.code, 0, "{checked:?}");
    assert!(
        checked.stdout.contains("slack: ok\nemail: ok"),
        "{checked:?}"
    );
    assert!(!checked.stdout.contains("warning"), "{checked:?}");

    let wrong_password = format!("smtp://approvals:wrong@{}?tls=required", rig.smtp_host);
    for (name, value, cause) in [
        (
            "SLACK_BOT_TOKEN",
            "xoxb-revoked",
            "slack: Slack answered `invalid_auth`",
        ),
        ("SMTP_URL", &wrong_password, "email: permanent error (535)"),
        ("SSL_CERT_FILE", "key.pem", "certificate"),
    ] {
        let (is_ok, printed) = check_with(&rig, name, value).await;
        assert!(!is_ok && printed.contains(cause), "{printed}");
    }
    rig.reconfigure("C0456", "C0999");
    let checked = rig.project.run(&["check"]).await;
    assert!(
        checked.stderr.contains("not in the channel C0999"),
        "{checked:?}"
    );
    assert!(rig.all("messages").await.is_empty() && rig.all("mails").await.is_empty());
}

#[tokio::test]
#[ignore = "needs PyPI packages and openssl: run scripts/test"]
async fn tls_is_from_the_start_or_required() {
    let implicit = Rig::with_tls("", "implicit").await;
    let url = format!("smtps://{MAIL_LOGIN}@{}", implicit.smtp_host);
    let (is_ok, printed) = check_with(&implicit, "SMTP_URL", &url).await;
    assert!(is_ok, "{printed}");

    let plain = Rig::with_tls("", "none").await;
    let url = format!("smtp://{MAIL_LOGIN}@{}", plain.smtp_host);
    let (is_ok, printed) = check_with(&plain, "SMTP_URL", &url).await;
    assert!(is_ok, "{printed}");
    let (is_ok, printed) = check_with(&plain, "SMTP_URL", &format!("{url}?tls=required")).await;
    assert!(!is_ok && printed.contains("STARTTLS"), "{printed}");
}

async fn check_offline(tables: &str) -> String {
    let project = Project::new(tables)
        .await
        .variable("BANK_URL", "https://bank.example");
    let checked = project.run(&["check", "--offline"]).await;
    checked.stdout + &checked.stderr
}

const SLACK: &str = "[slack]\nbot_token = 't'\nsigning_secret = 's'\n";
const EMAIL: &str = "[server]\npublic_url = 'https://a.example'\n[email]\nfrom = 'a@a.example'\n";

#[tokio::test]
async fn check_warns_of_a_role_that_nobody_can_answer_for() {
    let mailed = format!(
        "{EMAIL}smtp = 'smtps://a.example'\n[[people]]\nuser = 'l'\nroles = ['legal']\nemail = 'l@a.example'"
    );
    let channel = format!("{SLACK}channels.finance = 'C01'");
    let unpaired = mailed.replace("legal", "finance");
    for (gate, more, warning) in [
        ("role = 'finance', quorum = 2", "", ""),
        ("role = 'legal'", &mailed, ""),
        (
            "role = 'finance', quorum = 2",
            &unpaired,
            "they can vote twice",
        ),
        (
            "role = 'finanse'",
            "",
            "holds the role `finanse`. Did you mean `finance`?",
        ),
        (
            "role = 'legal'",
            "",
            "tools.charge.approval.role: nobody who can answer holds",
        ),
        (
            "role = 'legal'",
            "[[people]]\nuser = 'l'\nroles = ['legal']",
            "nobody who can answer",
        ),
        (
            "role = '{{ args.order }}'",
            "",
            "a role is a name and not a template",
        ),
        (
            "role = 'finance', quorum = 3",
            "",
            "the quorum is 3, and only 2",
        ),
        (
            "role = 'finance'",
            &mailed,
            "only the console shows its requests",
        ),
        (
            "role = 'finance'",
            &channel,
            "no click in this channel counts",
        ),
    ] {
        let printed = check_offline(&charging(&format!("approval = {{ {gate} }}\n{more}"))).await;
        assert!(
            printed.contains("config: ok") && printed.contains(warning),
            "{printed}"
        );
        let has_warning = printed.contains("warning: onceward.toml:");
        assert_eq!(has_warning, !warning.is_empty(), "{printed}");
    }
}

#[tokio::test]
async fn a_mistake_names_its_line_and_its_fix() {
    let people = |first: &str, second: &str| {
        format!("[[people]]\nuser = 'a'\n{first}\n[[people]]\nuser = 'b'\n{second}")
    };
    for (tables, fix) in [
        (
            people("slack = 'U1'", "slack = ' U1 '"),
            ":4: people: the person \"b\" has the Slack member ID of another",
        ),
        (
            people("email = 'a@a.example'", "email = 'A@a.example'"),
            "has the mail address of another",
        ),
        (
            people("", "email = 'a@a.example, b@a.example'"),
            "needs one mail address",
        ),
        (people("", "slack = '@finance'"), "Copy member ID"),
        (people("", "role = 'finance'"), "Did you mean `roles`?"),
        (
            format!("{SLACK}channels.finance = '#finance'"),
            "must be an ID such as C0123",
        ),
        (SLACK.to_owned(), "`channels` is missing"),
        (
            format!("{EMAIL}smtp = 'mail.a.example:587'"),
            "must be smtps://",
        ),
        (
            format!("{EMAIL}smtp = 'smtp://u:hunter/2@a.example'"),
            "write / as %2F",
        ),
        (
            format!("{EMAIL}smtp = 'smtp://u:hunter2@a.example?tls=off'"),
            "never sent without TLS",
        ),
        (
            "[email]\nsmtp = 'smtps://a.example'\nfrom = 'a@a.example'".to_owned(),
            "`public_url`",
        ),
        (
            "[email]\nsmtp = 'smtps://a.example'\nfrom = 'Approvals'".to_owned(),
            "`from` must be an address",
        ),
    ] {
        let printed = check_offline(&tables).await;
        assert!(
            printed.contains("onceward.toml:") && printed.contains(fix),
            "{printed}"
        );
        assert!(
            !printed.contains("config: ok") && !printed.contains("hunter"),
            "{printed}"
        );
    }
}
