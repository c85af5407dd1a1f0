//! `init`.

use std::io::Write;
use std::path::PathBuf;

use crate::stdout::announce;
use crate::{Error, Result};

const FILES: [(&str, &str); 2] = [
    ("onceward.toml", include_str!("starter/onceward.toml")),
    ("billing.yaml", include_str!("starter/billing.yaml")),
];

#[derive(clap::Args)]
pub(super) struct Args {
    /// The folder, which is made if it does not exist
    #[arg(default_value = ".")]
    dir: PathBuf,
}

pub(super) fn run(Args { dir }: Args) -> Result {
    if let Some(path) = FILES
        .iter()
        .map(|(name, _)| dir.join(name))
        .find(|path| path.exists())
    {
        return Err(Error::failed(format!(
            "{} exists already, so nothing was written",
            path.display()
        )));
    }
    for (name, text) in FILES {
        let path = dir.join(name);
        let file = std::fs::create_dir_all(&dir).and_then(|()| std::fs::File::create_new(&path));
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .map_err(|error| Error::failed(format!("cannot write {}: {error}", path.display())))?;
        announce(format!("wrote {}", path.display()));
    }
    announce(
        "Next, in that folder: put in your own URLs, set OPENAI_API_KEY, and run `onceward check` and `onceward dev`.",
    );
    Ok(())
}
