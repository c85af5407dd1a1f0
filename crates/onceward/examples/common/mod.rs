//! The terminal and the choice of a model, for both examples.

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

use onceward::Model;
use onceward::model::{ModelError, Provider};

pub(crate) type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The model that the environment names, or else the stand-in.
pub(crate) fn model(stand_in: impl Provider) -> std::result::Result<Model, ModelError> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    match variable("ONCEWARD_MODEL")
        .or(variable("OPENAI_MODEL").map(|name| format!("openai:{name}")))
    {
        Some(name) => {
            say(&format!("Using the model {name}."));
            Model::from_env(&name)
        }
        None => {
            say(
                "Using an offline stand-in for the model. Set OPENAI_MODEL or ONCEWARD_MODEL for a real one.",
            );
            Ok(Model::new("stand-in", stand_in))
        }
    }
}

pub(crate) fn say(text: &str) {
    println!("{}", printable(text));
}

/// A model's words must not move the cursor, reorder a line, or pose as a line of the program's own.
fn printable(text: &str) -> String {
    let escape = |c: char| match c {
        '\n' => "\n  | ".to_owned(),
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => c.escape_unicode().to_string(),
        _ if c.is_control() => c.escape_unicode().to_string(),
        _ => c.to_string(),
    };
    text.trim_end().chars().map(escape).collect()
}

/// A line from the terminal. `None` if it is empty, or if the input has ended.
pub(crate) fn ask(prompt: &str) -> io::Result<Option<String>> {
    print!("{} ", printable(prompt));
    io::stdout().flush()?;
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    if !(line.ends_with('\n') && io::IsTerminal::is_terminal(&io::stdin())) {
        println!();
    }
    Ok(Some(line.trim().to_owned()).filter(|line| !line.is_empty()))
}

/// Asks for a yes, unless a flag has answered ahead. Anything else is a no.
pub(crate) fn confirm(question: &str, ahead: Option<bool>) -> io::Result<bool> {
    let prompt = format!("{question} [y/N]");
    let Some(yes) = ahead else {
        return Ok(
            ask(&prompt)?.is_some_and(|line| matches!(line.to_lowercase().as_str(), "y" | "yes"))
        );
    };
    say(&format!("{prompt} {}", if yes { "y" } else { "n" }));
    Ok(yes)
}

/// The command line.
pub(crate) struct Arguments {
    /// `--yes` or `--no`.
    pub(crate) answer: Option<bool>,
    pub(crate) flags: Vec<String>,
    /// All other words.
    pub(crate) text: Option<String>,
}

impl Arguments {
    /// `usage` names each flag that is allowed.
    pub(crate) fn read(usage: &str) -> Result<Self> {
        let all = std::env::args_os()
            .skip(1)
            .map(|word| word.to_string_lossy().into_owned());
        let (flags, words): (Vec<_>, Vec<_>) =
            all.partition(|word| word.starts_with("--") || word == "-h");
        if flags.iter().any(|flag| flag == "--help" || flag == "-h") {
            println!("{usage}");
            std::process::exit(0);
        }
        if let Some(flag) = flags
            .iter()
            .find(|flag| !usage.split_whitespace().any(|known| known == *flag))
        {
            return Err(format!("there is no flag {flag}: try --help").into());
        }
        let mut arguments = Self {
            answer: None,
            flags,
            text: (!words.is_empty()).then(|| words.join(" ")),
        };
        arguments.answer = match (arguments.has("--yes"), arguments.has("--no")) {
            (true, true) => return Err("give --yes or --no, not both".into()),
            (yes, no) => (yes || no).then_some(yes),
        };
        Ok(arguments)
    }

    pub(crate) fn has(&self, flag: &str) -> bool {
        self.flags.iter().any(|given| given == flag)
    }
}

pub(crate) fn exit(result: Result<()>) -> ExitCode {
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {}", printable(&error.to_string()));
    ExitCode::FAILURE
}
