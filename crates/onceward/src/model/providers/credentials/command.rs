//! Credentials that a program prints, such as `gcloud auth print-access-token`.

use std::process::Stdio;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

use super::{Fetched, Secret, aws};
use crate::model::ModelError;

const MAX_OUTPUT_BYTES: u64 = 64 << 10;

pub(super) async fn run(words: &[String]) -> Result<Fetched, ModelError> {
    let Some((program, args)) = words.split_first() else {
        return Err(ModelError::permanent("the command is empty"));
    };
    let failed = |error| ModelError::permanent(format!("cannot run `{program}`: {error}"));
    let mut child = Command::new(program)
        .args(args)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(failed)?;
    let (output, complaint) = tokio::join!(read(child.stdout.take()), read(child.stderr.take()));
    let status = child.wait().await.map_err(failed)?;
    if !status.success() {
        // Such programs ask a server, so the cause may pass.
        return Err(ModelError::transient(format!(
            "`{program}` ended with {status}: {complaint:.500}"
        )));
    }
    if output.starts_with('{') {
        return match aws::from_json(&output) {
            Some(fetched) => Ok(fetched),
            None => Fetched::token(&output),
        };
    }
    if output.is_empty() || !output.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(ModelError::permanent(format!(
            "`{program}` must print one token, or JSON with `access_token` or `AccessKeyId`"
        )));
    }
    Ok(Fetched::undated(Secret::Bearer(output)))
}

async fn read(pipe: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        // What could not be read shows as a missing token.
        let _ = pipe.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).await;
    }
    let text = String::from_utf8_lossy(&bytes);
    text.trim_start_matches('\u{feff}').trim().to_owned()
}
