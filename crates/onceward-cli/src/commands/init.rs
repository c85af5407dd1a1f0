//! `init`.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::stdout::announce;
use crate::{Error, Result};

struct Starter {
    /// Each file's name and text.
    files: &'static [(&'static str, &'static str)],
    next_step: &'static str,
}

const WITH_AGENT: Starter = Starter {
    files: &[
        ("onceward.toml", include_str!("starter/onceward.toml")),
        ("billing.yaml", include_str!("starter/billing.yaml")),
        (
            "cases/charge.yaml",
            include_str!("starter/cases/charge.yaml"),
        ),
    ],
    next_step: "Next, in that folder: run `onceward test`, which works offline.\n\
        Then put in your own URLs, set OPENAI_API_KEY, and run `onceward check` and `onceward dev`.\n\
        To protect an agent that you have already, use `onceward init --no-model` instead.",
};

const NO_MODEL: Starter = Starter {
    files: &[
        ("onceward.toml", include_str!("starter/no-model.toml")),
        (
            "cases/refund.yaml",
            include_str!("starter/cases/refund.yaml"),
        ),
    ],
    next_step: "Next, in that folder, each in a terminal of its own:\n  \
        onceward sandbox    # a stand-in shop and bank\n  \
        onceward dev        # the API, and the console where you approve\n  \
        onceward submit refund '{\"order_id\": \"1043\", \"cents\": 5900}' --follow\n\
        `onceward test` runs the case in cases/, and needs none of them.",
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The folder, which is made if it does not exist
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Write a starter that protects the actions of an agent that runs elsewhere. It works offline
    #[arg(long)]
    no_model: bool,
}

pub(super) fn run(Args { dir, no_model }: Args) -> Result {
    let starter = if no_model { NO_MODEL } else { WITH_AGENT };
    for (name, _) in starter.files {
        let path = dir.join(name);
        if path.exists() {
            return Err(Error::failed(format!(
                "{} exists already, so nothing was written",
                path.display()
            )));
        }
    }
    for (name, text) in starter.files {
        let path = dir.join(name);
        write_new(&path, text)
            .map_err(|error| Error::failed(format!("cannot write {}: {error}", path.display())))?;
        announce(format!("wrote {}", path.display()));
    }
    announce(starter.next_step);
    Ok(())
}

fn write_new(path: &Path, text: &str) -> std::io::Result<()> {
    std::fs::create_dir_all(path.parent().unwrap_or(Path::new(".")))?;
    File::create_new(path)?.write_all(text.as_bytes())
}
