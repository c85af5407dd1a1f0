//! `import openapi`: tools for an API's operations. It declares no guarantee, since a description states none.

mod document;
mod inputs;
mod operation;
mod schema;
mod service;
mod swagger;
mod tool;
mod write;

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use document::Document;
use operation::Operation;
use schema::Converter;
use service::Service;
use write::{one_line, quoted};

use crate::config::source::{File, MAX_FILE_BYTES, Variables, choices};
use crate::config::tools::Toolbox;
use crate::stdout::announce;
use crate::{Error, Result};

/// Past this many, an error points to `--list` instead of naming them.
const MAX_CHOICES: usize = 20;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// From an OpenAPI or Swagger file: reads are repeatable, and all else needs approval
    Openapi(Args),
}

#[derive(clap::Args, Default)]
pub(super) struct Args {
    /// The description, in JSON or YAML
    file: PathBuf,
    /// An operationId, a tool's name or "POST /path". Repeat it for more [default: all]
    #[arg(long = "operation", value_name = "NAME")]
    operations: Vec<String>,
    /// Every operation with this tag. Repeat it for more
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
    /// Print the operations instead of their tools
    #[arg(long, conflicts_with = "output")]
    list: bool,
    /// Write to this new file instead of stdout
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Where the API is, in place of the description's servers
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// What its variables start with, as SHOP in SHOP_TOKEN [default: the first word of its title]
    #[arg(long, value_name = "WORD")]
    prefix: Option<String>,
}

pub(super) async fn run(Command::Openapi(args): Command) -> Result {
    let document = Document::read(&args.file)?;
    let chosen = choose(Operation::all(&document), &args)?;
    if args.list {
        for operation in &chosen {
            announce(operation.listing());
        }
        return Ok(());
    }
    let service = Service::new(&document, args.prefix.as_deref(), args.base_url.as_deref())?;
    let text = config_text(&document, &service, &chosen, &args).await?;
    match &args.output {
        Some(path) => write_new(path, &text)?,
        None => announce(text.trim_end()),
    }
    eprintln!("Answer each QUESTION in it, and then run `onceward check`.");
    Ok(())
}

fn choose<'d>(mut all: Vec<Operation<'d>>, args: &Args) -> Result<Vec<Operation<'d>>> {
    if all.is_empty() {
        let file = args.file.display();
        return Err(Error::usage(format!("{file} describes no operation")));
    }
    for wanted in &args.operations {
        if !all.iter().any(|operation| operation.is_called(wanted)) {
            let known = all
                .iter()
                .map(|operation| operation.id().unwrap_or(&operation.name));
            return Err(unknown("operation", wanted, known.collect()));
        }
    }
    let tags: BTreeSet<&str> = all.iter().flat_map(Operation::tags).collect();
    if let Some(wanted) = args.tags.iter().find(|tag| !tags.contains(tag.as_str())) {
        return Err(unknown("tag", wanted, tags));
    }
    if !args.operations.is_empty() || !args.tags.is_empty() {
        all.retain(|operation| {
            let has_tag = args
                .tags
                .iter()
                .any(|tag| operation.tags().contains(&tag.as_str()));
            has_tag || is_named(operation, args)
        });
    }
    Ok(all)
}

fn is_named(operation: &Operation<'_>, args: &Args) -> bool {
    args.operations
        .iter()
        .any(|wanted| operation.is_called(wanted))
}

fn unknown(what: &str, wanted: &str, known: BTreeSet<&str>) -> Error {
    let mut fix = choices(wanted, &Vec::from_iter(&known));
    if known.len() > MAX_CHOICES && !fix.starts_with("Did you mean") {
        fix = "See them all with --list".to_owned();
    }
    Error::usage(format!(
        "there is no {what} {wanted:?}. {}",
        one_line(&fix, 2000)
    ))
}

async fn config_text(
    document: &Document,
    service: &Service<'_>,
    chosen: &[Operation<'_>],
    args: &Args,
) -> Result<String> {
    let converter = Converter::new(document);
    let mut names = String::new();
    let mut tools = String::new();
    let mut shared = BTreeSet::new();
    for operation in chosen {
        let written = match tool::write(operation, service, &converter) {
            Ok(written) => check(&written).await.map(|()| written),
            Err(why) => Err(why),
        };
        match written {
            Ok(written) => {
                names += &format!("    {},\n", quoted(&operation.name));
                tools += &written.tables;
                shared.extend(written.shared);
            }
            Err(why) => {
                let fault = one_line(&format!("{} is left out: {why}", operation.route()), 600);
                if is_named(operation, args) {
                    return Err(Error::failed(fault));
                }
                eprintln!("warning: {fault}");
                tools += &format!("\n# NOTE: {fault}\n");
            }
        }
        if tools.len() > MAX_FILE_BYTES {
            break;
        }
    }
    if names.is_empty() {
        return Err(Error::failed("no operation could be imported"));
    }
    let text = format!(
        "{}\n# What callers may use. To give these to an agent instead, move the list to its `tools`.\n\
         [actions]\ntools = [\n{names}]\n{}{tools}",
        service.heading(),
        String::from_iter(shared),
    );
    if text.len() > MAX_FILE_BYTES {
        return Err(Error::usage(format!(
            "the tools of these {} operations take more than the {} MiB that a config file can have. \
             Choose some with --operation or --tag, which --list shows",
            chosen.len(),
            MAX_FILE_BYTES >> 20
        )));
    }
    Ok(text)
}

/// Reads a tool as start-up will, so that one odd operation cannot spoil the file.
async fn check(written: &tool::Written) -> Result<(), String> {
    check_text(&(written.shared.clone().unwrap_or_default() + &written.tables)).await
}

async fn check_text(text: &str) -> Result<(), String> {
    let variables = Variables::new(|_| None);
    variables.allow_made_up();
    let file = File::parse("its tool", text, PathBuf::new(), variables);
    let file = file.map_err(|error| error.to_string())?;
    let read = Toolbox::read(&file.root(), false).await;
    read.map(drop).map_err(|error| error.to_string())
}

fn write_new(path: &Path, text: &str) -> Result {
    let name = path.display();
    if path.exists() {
        return Err(Error::failed(format!(
            "{name} exists already, so nothing was written"
        )));
    }
    let written =
        std::fs::File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|error| Error::failed(format!("cannot write {name}: {error}")))?;
    eprintln!("wrote {name}");
    Ok(())
}

/// Imports a description. The error says why start-up would refuse the file that it wrote. This is for fuzzers.
#[cfg(feature = "unstable-internals")]
pub async fn import_text(description: &str) -> Result<(), String> {
    let Ok(document) = Document::parse(description) else {
        return Ok(());
    };
    let Ok(service) = Service::new(&document, None, None) else {
        return Ok(());
    };
    let all = Operation::all(&document);
    match config_text(&document, &service, &all, &Args::default()).await {
        Ok(text) => check_text(&text).await,
        Err(_) => Ok(()),
    }
}
