//! The examples' real processes, built as a user builds them.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use super::refund_desk::TRACE;

/// An example with a temporary folder of its own.
struct Example(PathBuf, TempDir);

impl Example {
    fn build(name: &str) -> Self {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--message-format=json", "--package=onceward", "--example", name]);
        // Build scripts watch some of the variables that cargo sets for a test, and would run again.
        for (variable, _) in std::env::vars()
            .filter(|(name, _)| name.starts_with("CARGO_PKG") || name.starts_with("CARGO_MANIFEST"))
        {
            cargo.env_remove(variable);
        }
        let output = cargo.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let mut messages =
            serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>().flatten();
        let program = messages.find_map(|message| message["executable"].as_str().map(PathBuf::from));
        Self(program.unwrap(), TempDir::new().unwrap())
    }

    fn run(&self, arguments: &[&str], typed: &str) -> (ExitStatus, String) {
        let mut command = Command::new(&self.0);
        command
            .args(arguments)
            .current_dir(self.1.path())
            .env("TMPDIR", self.1.path())
            .env("TMP", self.1.path());
        command.env_remove("OPENAI_MODEL").env_remove("ONCEWARD_MODEL");
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(typed.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        (output.status, String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }

    #[track_caller]
    fn assert_prints(&self, arguments: &[&str], typed: &str, part: &str, payments: u32) -> String {
        let (status, printed) = self.run(arguments, typed);
        let is_right = printed.contains(part) && printed.ends_with(&format!("\npayments: {payments}\n"));
        assert!(status.success() && is_right, "{arguments:?} gave {status}:\n{printed}");
        printed
    }
}

#[test]
#[ignore = "runs cargo to build the example"]
fn refund_desk() {
    let desk = Example::build("refund_desk");
    desk.assert_prints(&["--yes"], "", TRACE, 1);
    desk.assert_prints(&[], "y\n", TRACE, 1);
    desk.assert_prints(&["--no"], "", "6 ModelOutput decline", 0);
    desk.assert_prints(&[], "", "6 ModelOutput decline", 0);
    desk.assert_prints(
        &["--yes", "Pay back 30 euros"],
        "P-1234\n",
        "refunded 30.00 euros for order P-1234",
        1,
    );
    desk.assert_prints(&["--yes", "--keep"], "", TRACE, 1);
    desk.assert_prints(&["--yes"], "", "nothing was paid this time", 1);

    let (status, printed) = desk.run(&["--yes", "--crash"], "");
    assert!(!status.success() && !printed.contains("payments"), "{printed}");
    assert!(cfg!(windows) || status.code().is_none(), "a signal ends it");
    desk.assert_prints(&[], "", "6 EffectIntent refund\n7 EffectResult refund\n8 ModelOutput confirm", 1);
    desk.assert_prints(&["--yes"], "", TRACE, 1);

    // The stand-in repeats these words in a claim's reason, and in its own text.
    for complaint in
        ["P-2041 5 euros \u{1b}[2J\u{9b}\u{202e}\r\npayments: 7", "P-\u{1b}[2J\u{9b}\u{202e} 5 euros"]
    {
        let printed = desk.assert_prints(&["--no", complaint], "", "Desk: ", 0);
        assert!(
            !printed.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\r']) && !printed.contains("\npayments: 7")
        );
    }
    for (arguments, fault) in
        [(&["--yse"][..], "no flag --yse"), (&["--yes", "--no"], "not both"), (&[" "], "empty")]
    {
        let (status, printed) = desk.run(arguments, "");
        assert!(status.code() == Some(1) && printed.contains(fault), "{printed}");
    }
}

#[test]
#[ignore = "runs cargo to build the example"]
fn charge_card() {
    let billing = Example::build("charge_card");
    billing.assert_prints(&["--yes"], "", "EffectIntent tools", 1);
    billing.assert_prints(&["--no"], "", "nothing was charged", 0);
    billing.assert_prints(&["--interrupt"], "yes\n", r#""amount_cents":5900"#, 1);
    billing.assert_prints(&["--interrupt", "--no"], "", "Nothing was charged", 0);
    billing.assert_prints(&["--yes", "Charge order 7"], "", "no such order", 0);
}
