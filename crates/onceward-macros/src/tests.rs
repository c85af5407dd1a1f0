//! Each misuse has a message that names the fix. What compiles is tested in the crate `onceward`.

use crate::duration::Duration;
use crate::expand;

const PAY: &str = "async fn pay(order_id: String, cents: u64) -> Result<(), EffectError> {}";

fn expanded(options: &str, function: &str) -> Result<String, String> {
    let tokens = expand::tool(options.parse().unwrap(), function.parse().unwrap());
    tokens
        .map(|tokens| tokens.to_string())
        .map_err(|error| error.to_string())
}

#[track_caller]
fn assert_refused(options: &str, function: &str, fix: &str) {
    let message = expanded(options, function).expect_err(&format!("#[tool({options})] {function}"));
    assert!(
        message.contains(fix),
        "#[tool({options})] {function}: {message}"
    );
}

#[test]
fn bad_options_name_their_fix() {
    for (options, fix) in [
        (
            "",
            "write `#[tool(repeatable)]` if it is safe to run again, or `#[tool(effect)]`",
        ),
        (r#"timeout = "1s""#, "write `#[tool(repeatable)]`"),
        ("effect, repeatable", "keep one"),
        ("effect, effect", "`effect` is given twice"),
        ("effect = false", "`effect` takes no value"),
        (
            "effect, retry",
            "`retry` is no option of #[tool]: use repeatable, effect, name",
        ),
        ("effect, approval", "call `.approval(…)`"),
        (r#"effect, description = "Pays""#, "doc comment"),
        (
            r#"repeatable, key = "{order_id}""#,
            "`key` is for effects: write `effect` in place of `repeatable`",
        ),
        (
            r#"effect, settle = "1m""#,
            "`settle` needs a look-up: add `look_up = function_name`",
        ),
        ("effect, look_up_first", "`look_up_first` needs a look-up"),
        (
            r#"effect, look_up = "find""#,
            "write it as `look_up = function_name`",
        ),
        ("effect, intend", "write it as `intend = function_name`"),
        (
            "effect, key = order_id",
            r#"write it as `key = "charge-{order_id}"`"#,
        ),
        (
            r#"effect, key = "{order_id}", per_call"#,
            "remove it, or `key`",
        ),
        (r#"effect, resend_within = "30s""#, "make `timeout`"),
        (
            r#"effect, timeout = "2m", resend_within = "1m""#,
            "no resend fits",
        ),
        (
            r#"effect, on_cancel = "stop""#,
            r#"`on_cancel = "abandon"`"#,
        ),
        (r#"effect, name = "pay now""#, "ASCII letters, digits"),
        (r#"effect, name = """#, "1 to 64"),
        ("effect, timeout", r#"write it as `timeout = "30s"`"#),
        ("effect, timeout = 30", "write a duration in quotes"),
    ] {
        assert_refused(options, PAY, fix);
    }
}

#[test]
fn bad_keys_name_their_fix() {
    for (key, fix) in [
        (
            "pay-{order}",
            "names `{order}`, which is no argument of this tool: use `{order_id}` or `{cents}`",
        ),
        ("pay-{}", "no argument of this tool"),
        ("pay-{cents:?}", "no argument of this tool"),
        ("pay-{order_id", "unpaired brace"),
        ("pay-order_id}", "unpaired brace"),
        ("order_id", "could act only once, ever"),
        ("{{order_id}}", "could act only once, ever"),
    ] {
        assert_refused(&format!("effect, key = {key:?}"), PAY, fix);
    }
    assert_refused(
        r#"effect, key = "{bank}""#,
        "async fn pay(#[bind] bank: &Bank) -> R {}",
        "in an `intend`",
    );
}

#[test]
fn bad_functions_name_their_fix() {
    for (kind, function, fix) in [
        ("repeatable", "struct Pay;", "#[tool] goes on an `async fn`"),
        ("repeatable", "fn pay() {}", "write `async fn`"),
        (
            "repeatable",
            "async fn pay<T>(to: T) {}",
            "cannot be generic",
        ),
        (
            "repeatable",
            "async fn pay(to: impl Display) {}",
            "cannot be generic",
        ),
        (
            "repeatable",
            "async fn pay(&self) {}",
            "`#[bind] state: &State`",
        ),
        (
            "repeatable",
            "async fn pay((a, b): (u8, u8)) {}",
            "write `name: Type`",
        ),
        (
            "repeatable",
            "async fn pay(bank: &Bank) {}",
            "mark a dependency with `#[bind]`",
        ),
        (
            "repeatable",
            "async fn pay(#[bind] bank: &mut Bank) {}",
            "take `&T`",
        ),
        (
            "repeatable",
            "async fn pay(#[bind(x)] bank: &Bank) {}",
            "one plain `#[bind]`",
        ),
        (
            "repeatable",
            "async fn pay(#[bind] #[serde(default)] bank: &Bank) {}",
            "remove the attribute",
        ),
        ("repeatable", "async fn pay(cx: Context) {}", "`&Context`"),
        (
            "repeatable",
            "async fn pay(attempt: &Attempt) {}",
            "only an effect has attempts",
        ),
        (
            "repeatable",
            "async fn pay(pay: u64) {}",
            "cannot have its tool's name",
        ),
        (
            "repeatable",
            "async fn zahlung_prüfen() {}",
            "give one with `name",
        ),
        (
            "effect",
            "async fn pay(cx: &onceward::Context) -> R {}",
            "take `attempt: &Attempt`",
        ),
        (
            "effect",
            "async fn pay(#[from_intend] cents: u64) -> R {}",
            "intend = function_name",
        ),
        (
            "effect",
            "async fn pay() {}",
            "return `Result<T, EffectError>`",
        ),
    ] {
        assert_refused(kind, function, fix);
    }
}

#[test]
fn a_tool_that_is_not_bound_says_what_to_bind() {
    let tokens = expanded(
        "repeatable",
        "async fn pay(#[bind] bank: &Bank, #[bind] limit: u64) {}",
    )
    .unwrap();
    assert!(tokens.contains("`pay` needs its dependencies: write `pay.bind(bank, limit)`"));
    assert!(!tokens.contains("impl __Ready for"));
    assert!(
        expanded("repeatable", "async fn pay() {}")
            .unwrap()
            .contains("impl __Ready for")
    );
}

#[test]
fn durations_are_whole_units() {
    let ms = |text: &str| {
        syn::parse_str::<Duration>(&format!("{text:?}"))
            .map(|duration| duration.ms)
            .ok()
    };
    for (text, expected) in [
        ("5ms", 5),
        ("2s", 2000),
        ("5m", 300_000),
        ("1h 30m", 5_400_000),
        ("7d", 604_800_000),
    ] {
        assert_eq!(ms(text), Some(expected), "{text}");
    }
    for text in [
        "",
        "30",
        "h",
        "1.5h",
        "-1s",
        "0s",
        "1w",
        "1 h",
        "5min",
        "1M",
        "3651d",
        "99999999999999999d",
        "１s",
    ] {
        assert_eq!(ms(text), None, "{text}");
    }
}
