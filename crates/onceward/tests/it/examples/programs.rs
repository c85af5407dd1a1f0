//! The examples' real processes, built as a user builds them.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use super::refund_desk::TRACE;

/// An example with a temporary folder of its own.
struct Example(PathBuf, TempDir);

/// Builds an example, and with it the library. Gives cargo's message about the target of this name.
fn build(example: &str, target: &str) -> Value {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args([
        "build",
        "--message-format=json",
        "--package=onceward",
        "--example",
        example,
    ]);
    // Build scripts watch some of the variables that cargo sets for a test, and would run again.
    let is_for_test =
        |name: &String| name.starts_with("CARGO_PKG") || name.starts_with("CARGO_MANIFEST");
    for variable in std::env::vars().map(|(name, _)| name).filter(is_for_test) {
        cargo.env_remove(variable);
    }
    let output = cargo.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let mut messages = serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .flatten();
    messages
        .find(|message| {
            message["reason"] == "compiler-artifact" && message["target"]["name"] == target
        })
        .unwrap()
}

impl Example {
    fn build(name: &str) -> Self {
        Self(
            build(name, name)["executable"].as_str().unwrap().into(),
            TempDir::new().unwrap(),
        )
    }

    fn run(&self, arguments: &[&str], typed: &str) -> (ExitStatus, String) {
        let mut command = Command::new(&self.0);
        command
            .args(arguments)
            .current_dir(self.1.path())
            .env("TMPDIR", self.1.path())
            .env("TMP", self.1.path());
        command
            .env_remove("OPENAI_MODEL")
            .env_remove("ONCEWARD_MODEL");
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child
            .stdin
            .take()
            .unwrap()
            .write_all(typed.as_bytes())
            .unwrap();
        let output = child.wait_with_output().unwrap();
        (
            output.status,
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    }

    #[track_caller]
    fn assert_prints(&self, arguments: &[&str], typed: &str, part: &str, payments: u32) -> String {
        let (status, printed) = self.run(arguments, typed);
        let is_right =
            printed.contains(part) && printed.ends_with(&format!("\npayments: {payments}\n"));
        assert!(
            status.success() && is_right,
            "{arguments:?} gave {status}:\n{printed}"
        );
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
    assert!(
        !status.success() && !printed.contains("payments"),
        "{printed}"
    );
    assert!(cfg!(windows) || status.code().is_none(), "a signal ends it");
    desk.assert_prints(
        &[],
        "",
        "6 EffectIntent refund\n7 EffectResult refund\n8 ModelOutput confirm",
        1,
    );
    desk.assert_prints(&["--yes"], "", TRACE, 1);

    // The stand-in repeats these words in a claim's reason, and in its own text.
    for complaint in [
        "P-2041 5 euros \u{1b}[2J\u{9b}\u{202e}\r\npayments: 7",
        "P-\u{1b}[2J\u{9b}\u{202e} 5 euros",
    ] {
        let printed = desk.assert_prints(&["--no", complaint], "", "Desk: ", 0);
        assert!(
            !printed.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\r'])
                && !printed.contains("\npayments: 7")
        );
    }
    for (arguments, fault) in [
        (&["--yse"][..], "no flag --yse"),
        (&["--yes", "--no"], "not both"),
        (&[" "], "empty"),
    ] {
        let (status, printed) = desk.run(arguments, "");
        assert!(
            status.code() == Some(1) && printed.contains(fault),
            "{printed}"
        );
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

#[test]
#[ignore = "runs cargo to build the example"]
fn trip() {
    let (status, printed) = Example::build("trip").run(&[], "");
    assert!(status.success(), "{printed}");
    for (line, times) in [
        ("airline: booked", 2),
        ("airline: cancelled", 1),
        ("bank: charged", 1),
        ("Done and then undone: book_flight", 1),
        ("already_done", 1),
    ] {
        assert_eq!(printed.matches(line).count(), times, "{line}: {printed}");
    }
}

/// The macro's own tests cover the errors that it raises. These come from the compiler.
#[test]
#[ignore = "runs cargo and rustc"]
fn misuse_that_only_the_compiler_sees_names_its_fix() {
    let library = build("charge_card", "onceward");
    let (library, folder) = (
        PathBuf::from(library["filenames"][0].as_str().unwrap()),
        TempDir::new().unwrap(),
    );
    let source = "tests/ui/misuse.rs";
    let mut rustc = Command::new("rustc");
    rustc.args([
        source,
        "--edition=2024",
        "--crate-type=lib",
        "--emit=metadata",
        "--error-format=short",
    ]);
    rustc
        .arg("--out-dir")
        .arg(folder.path())
        .arg("-L")
        .arg(library.parent().unwrap());
    let output = rustc
        .arg(format!("--extern=onceward={}", library.display()))
        .output()
        .unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    let source_text = std::fs::read_to_string(source).unwrap();
    let expected = source_text
        .lines()
        .zip(1..)
        .filter_map(|(line, number)| Some((number, line.split_once("//~ ")?.1)));
    assert_eq!(expected.clone().count(), 4);
    for (number, fix) in expected {
        let is_it =
            |error: &str| error.starts_with(&format!("{source}:{number}:")) && error.contains(fix);
        assert!(
            errors.lines().any(is_it),
            "line {number} lacks {fix:?}:\n{errors}"
        );
    }
}

#[test]
fn front_desk() {
    let (status, printed) = Example::build("front_desk").run(&[], "");
    assert!(status.success(), "{printed}");
    let places = [
        "billing: I have asked",
        "billing: Yes, we are open",
        "finance approves",
        "bank: refunded 4500",
        "billing: There is news",
    ]
    .map(|line| {
        printed
            .find(line)
            .unwrap_or_else(|| panic!("no {line}: {printed}"))
    });
    assert!(places.is_sorted(), "{printed}");
    assert_eq!(printed.matches("bank:").count(), 1);
}
